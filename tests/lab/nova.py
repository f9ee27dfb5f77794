"""A whole Nova but for its scheduler: API, conductor, and computes on the fake virt driver."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from lab import conf, identity, schemas
from lab.cloud import Cloud
from lab.process import LabError, Process, wait_until
from lab.stack import Stack
from lab.standins import Glance, Neutron
from lab.wsgi import WebService, body_of

#: New enough to name a host at boot, and old enough that evacuation keeps a server running.
MICROVERSION = "2.90"

Server = dict[str, Any]


class Nova:
    """Replaces the stack's cloud with real computes in cell 1. `with` starts and stops it.

    It uses the virtual host `/`. The computes are not mapped until a scheduler discovers them.
    """

    def __init__(self, stack: Stack, hosts: Sequence[str]) -> None:
        self.stack = stack
        self.glance = Glance()
        self.neutron = Neutron()
        self.image = self.glance.add_image()

        conductor_name, conductor_file = self._write_config("conductor", {})
        self.conductor = self._service(conductor_name, "nova-conductor", conductor_file)
        self.computes = {host: self._compute(host) for host in hosts}
        _, api_file = self._write_config("api", {"database": self._database(cell=0)})
        paste = Path(sys.prefix) / "etc/nova/api-paste.ini"
        self.api = WebService(
            "nova_api", stack.folder, {"OS_NOVA_CONFIG_FILES": f"{paste};{api_file}"}
        )
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self.stack.seed(Cloud(cells=[1]))
        with ExitStack() as cleanup:
            cleanup.enter_context(self.glance)
            cleanup.enter_context(self.neutron)
            services = [self.conductor, self.api, *self.computes.values()]
            for service in services:
                cleanup.callback(service.kill)
                service.spawn()
            self.api.wait_ready()
            for host in self.computes:
                self.wait_for_compute(host)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Call the compute API as the administrator."""
        headers = {
            "X-Auth-Token": self.stack.keystone.token(),
            "OpenStack-API-Version": f"compute {MICROVERSION}",
        }
        return body_of(self.api.request(method, f"/v2.1{path}", body, headers))

    def add_flavor(self, name: str, vcpus: int = 1, ram: int = 512, disk: int = 1) -> str:
        flavor = {"name": name, "vcpus": vcpus, "ram": ram, "disk": disk}
        return str(self.call("POST", "/flavors", {"flavor": flavor})["flavor"]["id"])

    def create(
        self, flavor: str, count: int = 1, hints: object = None, **fields: object
    ) -> list[str]:
        """Ask for servers, and return their ids without waiting for them."""
        server = {"name": "test", "flavorRef": flavor, "imageRef": self.image, "networks": "none"}
        several = {"min_count": count, "max_count": count, "return_reservation_id": True}
        body = {"server": server | several | fields, "os:scheduler_hints": hints or {}}
        reservation = self.call("POST", "/servers", body)["reservation_id"]

        def listed() -> list[str] | None:
            # A listing can miss a server in the moment when it passes into its cell.
            servers = self.call("GET", f"/servers?reservation_id={reservation}")["servers"]
            return [each["id"] for each in servers] if len(servers) == count else None

        return wait_until(listed, f"{count} servers to be listed")

    def boot(
        self, flavor: str, count: int = 1, hints: object = None, **fields: object
    ) -> list[Server]:
        """Create servers, and return them once they are active."""
        return [self.wait(each, "ACTIVE") for each in self.create(flavor, count, hints, **fields)]

    def act(self, server: Server, action: str, arguments: object = None) -> None:
        self.call("POST", f"/servers/{server['id']}/action", {action: arguments})

    def wait(
        self, server_id: str, status: str, also: Callable[[Server], bool] = lambda _: True
    ) -> Server:
        """The server, once it has `status`, no task, and satisfies `also`. It gains a `host`."""

        def settled() -> Server | None:
            server: Server = self.call("GET", f"/servers/{server_id}")["server"]
            server["host"] = server.get("OS-EXT-SRV-ATTR:host")
            if server["status"] == "ERROR" != status:
                raise LabError(f"server {server_id} failed: {server.get('fault')}")
            idle = server["OS-EXT-STS:task_state"] is None
            return server if server["status"] == status and idle and also(server) else None

        return wait_until(settled, f"server {server_id} to be {status}")

    def delete_servers(self) -> None:
        for server in self.call("GET", "/servers")["servers"]:
            self.call("DELETE", f"/servers/{server['id']}")
        wait_until(lambda: not self.call("GET", "/servers")["servers"], "the servers to go")

    def update_service(self, host: str, **fields: object) -> None:
        (service,) = self.call("GET", f"/os-services?binary=nova-compute&host={host}")["services"]
        self.call("PUT", f"/os-services/{service['id']}", fields)

    def provider(self, host: str) -> str:
        """The UUID of a compute's resource provider."""
        found = self.stack.placement.call("GET", f"/resource_providers?name={host}")
        return str(found["resource_providers"][0]["uuid"])

    def wait_for_compute(self, host: str) -> None:
        """Wait for its next heartbeat, the first of which is the last step of starting."""

        def heartbeats() -> int:
            statement = "SELECT report_count FROM nova_cell1.services WHERE host = %s"
            return sum(row["report_count"] for row in self.stack.database.query(statement, host))

        before = heartbeats()
        self.computes[host].wait_for(lambda: heartbeats() > before, "a heartbeat")

    def _database(self, cell: int) -> dict[str, str]:
        return {
            "connection": self.stack.database.url(schemas.CELL_SCHEMAS[cell], schemas.OPENSTACK)
        }

    def _write_config(self, kind: str, own: conf.Config) -> tuple[str, Path]:
        keystone = self.stack.keystone
        login = keystone.auth_options(identity.SERVICE)
        common: conf.Config = {
            "database": self._database(cell=1),
            "conductor": {"workers": 1},
            "keystone_authtoken": keystone.middleware_options(),
            "glance": {"endpoint_override": self.glance.url},
            "neutron": login | {"endpoint_override": self.neutron.url},
            "quota": {"driver": "nova.quota.NoopQuotaDriver"},
            "vnc": {"enabled": False},
            # Otherwise computes would put right the scheduler's server-group mistakes.
            "workarounds": {"disable_group_policy_check_upcall": True},
        }
        return self.stack.write_config(kind, self.stack.nova_config(), common, own)

    def _service(self, name: str, command: str, config: Path) -> Process:
        return Process(name, [schemas.command(command), "--config-file", config], self.stack.folder)

    def _compute(self, host: str) -> Process:
        state = self.stack.folder / f"state-{host}-{self.conductor.name}"
        state.mkdir()
        driver = "fake.FakeDriverWithoutFakeNodes"
        own: conf.Config = {
            "DEFAULT": {
                "host": host,
                "state_path": state,
                "compute_driver": driver,
                "report_interval": 2,
            },
            "api_database": {"connection": None},
            "database": {"connection": None},
        }
        name, config = self._write_config(host, own)
        return self._service(name, "nova-compute", config)
