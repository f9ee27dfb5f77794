"""RabbitMQ, MariaDB, Keystone and Placement together, and the schedulers that run on them."""

import itertools
import shutil
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, Self

from lab import conf, identity, rabbit, schemas, seeding
from lab.caller import Caller
from lab.cloud import Allocations, Cloud
from lab.identity import Keystone
from lab.mariadb import MariaDB
from lab.placement import Placement
from lab.process import LOOPBACK, Process, novasched_binary

#: `asking` is ask mode with `always_ask_placement`, which is also how it serves while it fills.
Mode = Literal["mirror", "ask", "asking"]
MODES: tuple[Mode, ...] = ("mirror", "ask")
ALL_MODES: tuple[Mode, ...] = (*MODES, "asking")
FILLED = "the mirror is filled"

#: Schedulers on different virtual hosts can serve one cloud without sharing its requests.
#: `cell2` is for the services of a second cell.
#: The last two are for queues of those kinds, which cannot take the place of plain ones.
VHOSTS = ("/", "python", "mirror", "ask", "asking", "cell2", "quorum", "durable")


class Stack:
    """A control plane with no Nova service in it. `with` starts and stops it."""

    def __init__(
        self,
        folder: Path,
        placement_workers: int = 1,
        database_options: Sequence[str] = (),
        database: type[MariaDB] = MariaDB,
        broker: type[rabbit.RabbitMQ] = rabbit.RabbitMQ,
    ) -> None:
        self.folder = folder
        self.rabbit = broker(folder, VHOSTS)
        self.database = database(folder, schemas.template(database), database_options)
        self.keystone = Keystone(folder, self.database.url("keystone", schemas.OPENSTACK))
        self.placement_url = self.database.url("placement", schemas.OPENSTACK)
        self.placement = Placement(folder, self.placement_url, self.keystone, placement_workers)
        self._callers: dict[str, Caller] = {}
        self._numbers = itertools.count(1)
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, self.database.data)
            for service in (self.database, self.rabbit, self.keystone, self.placement):
                cleanup.callback(service.kill)
            self.rabbit.spawn()
            self.database.start()
            self.keystone.spawn()
            self.placement.spawn()
            self.keystone.wait_ready()
            self._register_services()
            self.placement.wait_ready()
            self.rabbit.wait_ready()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def seed(self, cloud: Cloud, generation: int = 1) -> None:
        """Replace everything in Nova's and Placement's databases with `cloud`."""
        seeding.wipe(self.database)
        seeding.add(self.database, cloud, generation)

    def analyze_tables(self) -> None:
        """Renew the query planner's statistics, which a large `seed` leaves far from the truth."""
        for table in self.database.query(
            "SELECT table_schema AS db, table_name AS name FROM information_schema.tables"
            " WHERE table_schema IN %s",
            schemas.SCHEMAS,
        ):
            self.database.query(f"ANALYZE TABLE {table['db']}.`{table['name']}`")

    def allocations(self) -> dict[str, Allocations]:
        """Everything that is allocated, by consumer."""
        held: dict[str, Allocations] = {}
        for row in self.database.query(
            "SELECT a.consumer_id, p.uuid, c.name, a.used FROM placement.allocations a"
            " JOIN placement.resource_providers p ON p.id = a.resource_provider_id"
            " JOIN placement.resource_classes c ON c.id = a.resource_class_id"
        ):
            amounts = held.setdefault(row["consumer_id"], {}).setdefault(row["uuid"], {})
            amounts[row["name"]] = row["used"]
        return held

    def caller(self, vhost: str = "/") -> Caller:
        if vhost not in self._callers:
            self._callers[vhost] = Caller(self.rabbit.url(vhost))
            self._cleanup.callback(self._callers[vhost].close)
        return self._callers[vhost]

    def nova_config(self, vhost: str = "/") -> dict[str, dict[str, Any]]:
        """A nova.conf for Nova's own services."""
        return {
            "DEFAULT": {
                "transport_url": self.rabbit.url(vhost),
                "my_ip": LOOPBACK,
                "state_path": self.folder,
                "use_stderr": True,
                "periodic_fuzzy_delay": 0,
                "service_down_time": seeding.SERVICE_DOWN_TIME,
            },
            "api_database": {"connection": self.database.url("nova_api", schemas.OPENSTACK)},
            "database": {"connection": self.database.url("nova_cell0", schemas.OPENSTACK)},
            "oslo_concurrency": {"lock_path": self.folder / "locks"},
            "placement": self.keystone.auth_options(identity.SERVICE),
            "scheduler": {"workers": 1},
        }

    def novasched_config(self, mode: Mode, vhost: str = "/") -> dict[str, dict[str, Any]]:
        """The same, with accounts that have the least rights that novasched needs."""
        mirrored = self.database.url("placement", schemas.WORKER)
        options: dict[Mode, dict[str, Any]] = {
            "mirror": {"placement_database": mirrored},
            "ask": {},
            "asking": {"always_ask_placement": True},
        }
        own: conf.Config = {
            "DEFAULT": {"transport_url": self.rabbit.url(vhost, rabbit.WORKER)},
            "api_database": {"connection": self.database.url("nova_api", schemas.WORKER)},
            "database": {"connection": self.database.url("nova_cell0", schemas.WORKER)},
            "placement": self.keystone.auth_options(identity.WORKER),
            "novasched": options[mode],
        }
        return conf.merged(self.nova_config(vhost), own)

    def write_config(self, kind: str, *configs: conf.Config | None) -> tuple[str, Path]:
        """Write a service's file. Return its new name, by default its `host` too, and the path."""
        name = f"{kind}-{next(self._numbers)}"
        config = conf.merged({"DEFAULT": {"host": name}}, *configs)
        return name, conf.write(self.folder / f"{name}.conf", config)

    def novasched(
        self,
        mode: Mode,
        config: conf.Config | None = None,
        vhost: str = "/",
        binary: Path | None = None,
    ) -> "Worker":
        """A worker, not yet started. Its `name` is its `host`, unless `config` says otherwise."""
        name, path = self.write_config(mode, self.novasched_config(mode, vhost), config)
        argv = [str(binary or novasched_binary()), "serve", "--config-file", str(path)]
        worker = Worker(name, argv, self.folder, ready_text="ready to schedule")
        worker.fills_mirror = mode == "ask"
        self.adopt(worker)
        return worker

    def python_scheduler(
        self,
        config: conf.Config | None = None,
        vhost: str = "/",
        launcher: Sequence[str] = (),
    ) -> Process:
        """Nova's scheduler, not yet started. `launcher` replaces the `nova-scheduler` command."""
        name, path = self.write_config("python", self.nova_config(vhost), config)
        argv = [*(launcher or [str(schemas.command("nova-scheduler"))]), "--config-file", str(path)]
        return self.adopt(_PythonScheduler(name, argv, self.folder, self.caller(vhost)))

    def adopt(self, process: Process) -> Process:
        """See to it that `process` does not outlive the stack."""
        self._cleanup.callback(process.kill)
        return process

    def _register_services(self) -> None:
        self.keystone.add_user(identity.SERVICE, "admin", "service")
        self.keystone.add_user(identity.WORKER, "service")
        self.keystone.add_endpoint("identity", self.keystone.auth_url)
        self.keystone.add_endpoint("placement", self.placement.url)


class Worker(Process):
    """In ask mode it counts as ready once its mirror is filled, unless `fills_mirror` is unset."""

    fills_mirror = False

    def is_ready(self) -> bool:
        return super().is_ready() and (not self.fills_mirror or FILLED in self.log())

    def reload(self) -> None:
        """Send SIGHUP, and wait until it has read all that has changed."""
        before = self.log().count("reloaded")
        self.signal(signal.SIGHUP)
        self.wait_for(lambda: self.log().count("reloaded") > before, "it to reload")


class _PythonScheduler(Process):
    def __init__(self, name: str, argv: Sequence[str], folder: Path, caller: Caller) -> None:
        super().__init__(name, argv, folder, {"PYTHONPATH": str(Path(__file__).parents[1])})
        self._caller = caller

    def is_ready(self) -> bool:
        # It logs nothing once it consumes.
        return "Starting scheduler node" in self.log() and self._caller.answers(self.name)

    def stop(self, timeout: float = 0) -> int | None:
        """By default at once: its own way of stopping takes many seconds."""
        return super().stop(timeout)
