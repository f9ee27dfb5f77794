"""Calls a scheduler as nova-conductor does: with Nova's own objects and RPC client."""

import functools
import threading
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import nova.conf
import oslo_messaging
from nova import baserpc, config, context, exception, objects, rpc
from nova.scheduler import rpcapi
from nova.virt import hardware

from lab.cloud import PROJECT, USER, Cloud, Group, cell_uuid, uuid_of
from lab.process import PATIENCE, LabError

objects.register_all()

_CONF = nova.conf.CONF
# Nova's clients take their transport and version cap from globals, when they are constructed.
_globals_lock = threading.Lock()


@functools.cache
def _configure() -> None:
    config.parse_args(
        ["caller", "--config-file", "/dev/null"], [], configure_db=False, init_rpc=False
    )
    _CONF.set_override("long_rpc_timeout", int(3 * PATIENCE))


def new_context(project: str = PROJECT, token: str = "tenant-token") -> Any:
    _configure()
    return context.RequestContext(USER, project, is_admin=False, auth_token=token, roles=["member"])


def new_uuid() -> str:
    return str(uuid.uuid4())


def flavor(
    vcpus: int = 1,
    memory_mb: int = 512,
    root_gb: int = 1,
    extra_specs: Mapping[str, str] | None = None,
    **fields: object,
) -> Any:
    defaults = {"id": 1, "flavorid": "1", "name": "test", "ephemeral_gb": 0, "swap": 0}
    unused = {"rxtx_factor": 1.0, "vcpu_weight": 0, "disabled": False, "is_public": True}
    return objects.Flavor(
        vcpus=vcpus,
        memory_mb=memory_mb,
        root_gb=root_gb,
        extra_specs=dict(extra_specs or {}),
        **defaults | unused | fields,
    )


def image(properties: Mapping[str, object] | None = None, **fields: object) -> Any:
    defaults = {"id": uuid_of("image"), "disk_format": "qcow2", "container_format": "bare"}
    return objects.ImageMeta.from_dict(defaults | fields | {"properties": dict(properties or {})})


def server_group(group: Group, cloud: Cloud) -> Any:
    """A group as the conductor puts it in a request."""
    limit = group.max_server_per_host
    return objects.InstanceGroup(
        uuid=group.uuid,
        name=group.name,
        project_id=PROJECT,
        user_id=USER,
        policy=group.policy,
        policies=[group.policy],
        _rules={"max_server_per_host": str(limit)} if limit else {},
        members=list(group.members),
        hosts=cloud.hosts_of(group),
    )


def cell_mapping(number: int) -> Any:
    """A seeded cell, for `Destination.cell`. Its URLs are templates, as in the database."""
    server = "{scheme}://{username}:{password}@{hostname}:{port}"
    return objects.CellMapping(
        id=number + 1,
        uuid=cell_uuid(number),
        name=f"cell{number}",
        database_connection=f"{server}/nova_cell{number}",
        transport_url=f"{server}/{{path}}",
        disabled=False,
    )


def request_spec(
    size: Any = None,
    boot_image: Any = None,
    *,
    instance: str | None = None,
    project: str = PROJECT,
    hints: Mapping[str, object] | None = None,
    pci_requests: Sequence[Any] = (),
    **fields: object,
) -> Any:
    """A RequestSpec as nova-api builds it; `fields` are then set on it."""
    size = size or flavor()
    boot_image = boot_image or image()
    spec = objects.RequestSpec.from_components(
        new_context(project),
        instance or new_uuid(),
        boot_image,
        size,
        hardware.numa_get_constraints(size, boot_image),
        objects.InstancePCIRequests(requests=list(pci_requests)),
        {"scheduler_hints": dict(hints or {})},
        None,
        None,
    )
    for name, value in ({"is_bfv": False} | fields).items():
        setattr(spec, name, value)
    return spec


def request_for_no_host() -> Any:
    """novasched refuses it only after a full refresh, since any cell might have the host by now."""
    return request_spec(force_hosts=["no such host"])


class Caller:
    """A connection to the schedulers of one virtual host. Threads may share it."""

    def __init__(self, transport_url: str) -> None:
        _configure()
        self.transport = rpc.create_transport(rpc.get_transport_url(transport_url))
        self._apis: dict[str, Any] = {}
        with _globals_lock:
            rpc.TRANSPORT = self.transport
            self.base_api = baserpc.BaseAPI("scheduler")
            # The option exists only once a client does.
            _CONF.set_override("rpc_response_timeout", int(PATIENCE))

    def close(self) -> None:
        self.transport.cleanup()

    def api(self, version: str = "4.5") -> Any:
        """Nova's `SchedulerAPI`, capped at `version`. It also sends the casts."""
        with _globals_lock:
            if version not in self._apis:
                rpc.TRANSPORT = self.transport
                _CONF.set_override("scheduler", version, group="upgrade_levels")
                self._apis[version] = rpcapi.SchedulerAPI()
            return self._apis[version]

    def select(self, spec: Any, instances: Sequence[str] | None = None) -> list[list[Any]]:
        """Claim for `instances`, by default the spec's own: a Selection and alternates for each."""
        uuids = list(instances or [spec.instance_uuid])
        return list(self.api().select_destinations(new_context(), spec, uuids, True, True))

    def ranking(self, spec: Any = None) -> list[str]:
        """The best host and its alternates, with nothing claimed."""
        spec = spec or request_spec()
        (selections,) = self.api().select_destinations(new_context(), spec, None, True, True)
        return [selection.service_host for selection in selections]

    def ping(self, argument: object = "hello") -> Any:
        return self.base_api.ping(new_context(), argument)

    def answers(self, host: str) -> bool:
        """Whether the scheduler with this `host` answers a ping within a second."""
        client = self.base_api.client.prepare(server=host, timeout=1)
        try:
            client.call(new_context(), "ping", arg=None)
        except oslo_messaging.MessagingTimeout:
            return False
        return True

    def refresh(self) -> None:
        """Make novasched read the whole cloud again."""
        try:
            self.ranking(request_for_no_host())
        except exception.NoValidHost:
            return
        raise LabError("a host that does not exist was found")
