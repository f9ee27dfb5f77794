"""A whole Nova but for its scheduler: API, conductor, and computes on the fake virt driver."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from lab import conf, identity, schemas
from lab.cloud import Cloud, cell_uuid
from lab.process import LabError, Process, run, wait_until
from lab.stack import Stack
from lab.standins import Glance, Neutron
from lab.wsgi import WebService, body_of

#: New enough to name a host at unshelve, and old enough that evacuation keeps a server running.
MICROVERSION = "2.91"

#: By cell.
_VHOSTS = {1: "/", 2: "cell2"}

Server = dict[str, Any]


class Nova:
    """Replaces the stack's cloud with real computes in cell 1. `with` starts and stops it.

    It uses the virtual host `/`. The computes are not mapped until a scheduler discovers them.
    """

    def __init__(
        self,
        stack: Stack,
        hosts: Sequence[str],
        config: conf.Config | None = None,
        far_hosts: Sequence[str] = (),
        has_numa: bool = False,
    ) -> None:
        """Every service gets `config`. `far_hosts` are in cell 2, with a conductor of their own."""
        self.stack = stack
        self._config = config
        self._has_numa = has_numa
        self.glance = Glance()
        self.neutron = Neutron()
        self.image = self.glance.add_image()

        self._cells = dict.fromkeys(hosts, 1) | dict.fromkeys(far_hosts, 2)
        self._conductors = {cell: self._conductor(cell) for cell in {1, *self._cells.values()}}
        self.conductor = self._conductors[1]
        self.computes = {host: self._compute(host, cell) for host, cell in self._cells.items()}
        _, self._api_file = self._write_config("api", {"database": self._database(cell=0)})
        paste = Path(sys.prefix) / "etc/nova/api-paste.ini"
        self.api = WebService(
            "nova_api", stack.folder, {"OS_NOVA_CONFIG_FILES": f"{paste};{self._api_file}"}
        )
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self.stack.seed(Cloud(cells=sorted(self._conductors)))
        self.stack.database.query(
            "UPDATE nova_api.cell_mappings"
            " SET transport_url = REPLACE(transport_url, '{path}', %s) WHERE uuid = %s",
            _VHOSTS[2],
            cell_uuid(2),
        )
        with ExitStack() as cleanup:
            cleanup.enter_context(self.glance)
            cleanup.enter_context(self.neutron)
            services = [*self._conductors.values(), self.api, *self.computes.values()]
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

    @property
    def project(self) -> str:
        """The project of the servers."""
        return str(self.stack.keystone.login(identity.ADMIN)[1]["project"]["id"])

    def discover_hosts(self) -> None:
        """Map the computes without a scheduler's help."""
        manage = schemas.command("nova-manage")
        run([manage, "--config-file", self._api_file, "cell_v2", "discover_hosts"])

    def call(
        self, method: str, path: str, body: object = None, user: identity.User = identity.ADMIN
    ) -> Any:
        """Call the compute API."""
        headers = {
            "X-Auth-Token": self.stack.keystone.token(user),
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

    def restart_compute(self, host: str) -> None:
        self.computes[host].kill()
        self.computes[host].start()
        self.wait_for_compute(host)

    def wait_for_compute(self, host: str) -> None:
        """Wait for its next heartbeat, the first of which is the last step of starting."""

        def heartbeats() -> int:
            schema = schemas.CELL_SCHEMAS[self._cells[host]]
            statement = f"SELECT report_count FROM {schema}.services WHERE host = %s"
            return sum(row["report_count"] for row in self.stack.database.query(statement, host))

        before = heartbeats()
        self.computes[host].wait_for(lambda: heartbeats() > before, "a heartbeat")

    def _database(self, cell: int) -> dict[str, str]:
        return {
            "connection": self.stack.database.url(schemas.CELL_SCHEMAS[cell], schemas.OPENSTACK)
        }

    def _write_config(self, kind: str, own: conf.Config, cell: int = 1) -> tuple[str, Path]:
        keystone = self.stack.keystone
        login = keystone.auth_options(identity.SERVICE)
        common: conf.Config = {
            "database": self._database(cell),
            "conductor": {"workers": 1},
            "keystone_authtoken": keystone.middleware_options(),
            "glance": {"endpoint_override": self.glance.url},
            "neutron": login | {"endpoint_override": self.neutron.url},
            "quota": {"driver": "nova.quota.NoopQuotaDriver"},
            "vnc": {"enabled": False},
            # Otherwise computes would put right the scheduler's server-group mistakes.
            "workarounds": {"disable_group_policy_check_upcall": True},
        }
        base = self.stack.nova_config(_VHOSTS[cell])
        return self.stack.write_config(kind, base, common, self._config, own)

    def _service(self, name: str, command: str, config: Path) -> Process:
        return Process(name, [schemas.command(command), "--config-file", config], self.stack.folder)

    def _conductor(self, cell: int) -> Process:
        name, config = self._write_config("conductor", {}, cell)
        return self._service(name, "nova-conductor", config)

    def _compute(self, host: str, cell: int) -> Process:
        state = self.stack.folder / f"state-{host}-{self.conductor.name}"
        state.mkdir()
        driver = "fake.NumaDriver" if self._has_numa else "fake.FakeDriverWithoutFakeNodes"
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
        name, config = self._write_config(host, own, cell)
        if self._has_numa:
            argv = [sys.executable, "-m", "lab.numa_compute", "--config-file", str(config)]
            path = {"PYTHONPATH": str(Path(__file__).parents[1])}
            return Process(name, argv, self.stack.folder, path)
        return self._service(name, "nova-compute", config)
