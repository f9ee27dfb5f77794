"""What Nova stores of a guest's request, made by Nova's own objects."""

import json

from lab import caller
from lab.cloud import Guest
from lab.mariadb import Row


def extra(guest: Guest) -> Row:
    """Its row in `instance_extra`."""
    size = caller.flavor(guest.vcpus, guest.memory_mb, guest.root_gb)
    return {"flavor": json.dumps({"cur": size.obj_to_primitive(), "old": None, "new": None})}
