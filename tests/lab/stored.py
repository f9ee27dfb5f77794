"""What Nova stores of a guest's request, made by Nova's own objects."""

import functools
import json

from lab import caller
from lab.cloud import Guest, uuid_of
from lab.mariadb import Row

_ANY_GUEST = uuid_of("any guest")


@functools.cache
def _texts(vcpus: int, memory_mb: int, root_gb: int, project: str) -> tuple[str, str]:
    size = caller.flavor(vcpus, memory_mb, root_gb)
    flavors = {"cur": size.obj_to_primitive(), "old": None, "new": None}
    spec = caller.request_spec(size, instance=_ANY_GUEST, project=project)
    return json.dumps(flavors), json.dumps(spec.obj_to_primitive())


def extra(guest: Guest) -> Row:
    """Its row in `instance_extra`."""
    return {"flavor": _texts(guest.vcpus, guest.memory_mb, guest.root_gb, guest.project)[0]}


def request(guest: Guest) -> Row:
    """Its row in `request_specs`."""
    spec = _texts(guest.vcpus, guest.memory_mb, guest.root_gb, guest.project)[1]
    return {"instance_uuid": guest.uuid, "spec": spec.replace(_ANY_GUEST, guest.uuid)}
