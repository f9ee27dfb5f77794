"""Workers that reach the stack's services through proxies, and a conductor to call them."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Self

from lab import conf, schemas
from lab.cloud import PROJECT, USER, Allocations, Cloud, Host, cell_uuid
from lab.process import LabError, Process, wait_until
from lab.stack import Mode, Stack, Worker
from reliability.conductor import Call, Conductor
from reliability.proxies import Line, WebProxy
from reliability.records import Records, spec

SMALL = spec()
#: A worker refuses it after a full refresh.
NOWHERE = spec(force_hosts=["no such host"])
_FILTERS = [
    "ComputeFilter",
    "AggregateInstanceExtraSpecsFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
    "FailureDomainFilter",
    "PciPassthroughFilter",
    "NUMATopologyFilter",
]
_AVAILABLE = conf.Repeated(
    [
        "nova.scheduler.filters.all_filters",
        "nova_scheduler_filters.failure_domain_filter.FailureDomainFilter",
    ]
)
_numbers = itertools.count(1)
#: The workers outlive a cloud, and Placement never gives a provider the same generation twice.
_generations = itertools.count(10_000, 10_000)


def alike(count: int, **sizes: Any) -> list[Host]:
    """Hosts h0, h1 and so on, dealt out over two cells."""
    return [Host(f"h{number}", cell=1 + number % 2, **sizes) for number in range(count)]


def promised(calls: Iterable[Call]) -> dict[str, Allocations]:
    """What the answers say that their instances hold."""
    placed = (call for call in calls if not call.answer.error)
    return {i: a for c in placed for i, a in zip(c.instances, c.answer.allocations, strict=True)}


class Rig:
    """`with` ends its workers and proxies. The workers read the databases at `database_port`."""

    def __init__(self, stack: Stack, vhost: str = "/", database_port: int | None = None) -> None:
        self.stack = stack
        self.vhost = vhost
        self.placement = WebProxy(stack.placement.port)
        self.keystone = WebProxy(stack.keystone.port)
        #: To every database but the second cell's.
        self.database = Line(database_port or stack.database.port)
        self.cell2 = Line(database_port or stack.database.port)
        self.lines = [self.placement, self.keystone, self.database, self.cell2]
        self.records = Records(stack.database)
        self.conductor = Conductor([stack.rabbit.amqp_url(vhost)])
        self.workers: list[Worker] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        self.conductor.close()
        for line in self.lines:
            line.close()

    def worker(self, mode: Mode, config: conf.Config | None = None) -> Worker:
        """A worker, not yet started. Its `name` is its `host`."""
        name = f"worker{next(_numbers)}"

        def url(schema: str) -> str:
            return self.stack.database.url(schema, schemas.WORKER, self.database.port)

        own: conf.Config = {
            "DEFAULT": {"host": name},
            "api_database": {"connection": url("nova_api")},
            "database": {"connection": url("nova_cell0")},
            "placement": {
                "auth_url": f"{self.keystone.url(name)}/v3",
                "endpoint_override": self.placement.url(name),
            },
            "filter_scheduler": {
                "available_filters": _AVAILABLE,
                "enabled_filters": _FILTERS,
                # At its default, the weigher that shuns hosts with builds under way cancels it out.
                "soft_affinity_weight_multiplier": 2,
            },
            "oslo_messaging_rabbit": {
                "kombu_missing_consumer_retry_timeout": 1,
                "rabbit_interval_max": 1,
            },
            "novasched": {
                "http_listen": "off",
                "placement_database": url("placement") if mode == "mirror" else None,
            },
        }
        worker = self.stack.novasched(mode, conf.merged(own, config), self.vhost)
        worker.name = name
        self._cleanup.callback(worker.kill)
        return worker

    def start(self, modes: Sequence[Mode], config: conf.Config | None = None) -> list[Worker]:
        started = [self.worker(mode, config).spawn() for mode in modes]
        self.workers += [worker.wait_ready() for worker in started]
        return started

    def heal(self) -> None:
        for line in self.lines:
            line.heal()

    def seed(self, cloud: Cloud) -> None:
        """Replace the cloud, and have every worker read it."""
        self.stack.seed(cloud, next(_generations))
        self.stack.database.query(
            "UPDATE nova_api.cell_mappings"
            " SET database_connection = REPLACE(database_connection, '{port}', %s) WHERE uuid = %s",
            self.cell2.port,
            cell_uuid(2),
        )
        for worker in self.workers:
            if worker.fills_mirror:
                worker.reload()
        for call in self.at_once([Call(NOWHERE, []) for _ in self.workers]):
            if call.answer.error != "NoValidHost":
                raise LabError(f"a request for no host was answered with {call.answer}")

    def at_once(self, calls: Sequence[Call]) -> Sequence[Call]:
        """Deal the calls out to the workers, and only then wait."""
        for call, worker in zip(calls, itertools.cycle(self.workers)):
            self.conductor.send(call, worker.name)
        self.conductor.wait(calls)
        return calls

    def race(self, calls: Sequence[Call]) -> Sequence[Call]:
        """The same, with no claim reaching Placement until every call has made one."""
        self.placement.gather_claims(sum(len(call.instances) for call in calls))
        return self.at_once(calls)

    def in_turn(self, calls: Iterable[Call]) -> list[Call]:
        """Each call goes to the next worker, once the one before has been answered."""
        workers = itertools.cycle(self.workers)
        return [self.conductor.call(call, next(workers).name) for call in calls]

    def boot(self, template: Any = SMALL, count: int = 1, worker: Process | None = None) -> Call:
        call = self.records.boot(template, count=count)
        return self.conductor.call(call, (worker or self.workers[0]).name)

    def first_choices(self, template: Any = SMALL) -> list[list[str]]:
        """Each worker's best host, or none, with nothing claimed."""
        calls = self.at_once([Call(template, []) for _ in self.workers])
        return [call.answer.hosts for call in calls]

    def write_allocation(self, consumer: str, allocations: Allocations) -> None:
        """Replace what a consumer holds, as another service would."""
        path = f"/allocations/{consumer}"
        body = {
            "allocations": {provider: {"resources": it} for provider, it in allocations.items()},
            "consumer_generation": self.stack.placement.call("GET", path).get(
                "consumer_generation"
            ),
            "project_id": PROJECT,
            "user_id": USER,
        }
        self.stack.placement.call("PUT", path, body)

    def wait_for_allocations(self, expected: dict[str, Allocations]) -> None:
        wait_until(lambda: self.stack.allocations() == expected, f"the allocations {expected}")
