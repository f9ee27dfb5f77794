"""Measures what one very large request costs, and whether the worker stays alive meanwhile."""

import statistics
from contextlib import closing
from dataclasses import dataclass, field

from benches.measure import Verdict, cpu_seconds
from lab.plain import PlainClient
from lab.process import run_folder
from lab.rabbit import RabbitMQ
from lab.site import Site
from standalone import large_call

FEW, MANY = 2_500, 10_000
RUNS = 3
#: Weights under which the hosts that the request has filled rank first.
PACKING = {
    "OS_FILTER_SCHEDULER__RAM_WEIGHT_MULTIPLIER": "-10",
    "OS_FILTER_SCHEDULER__IO_OPS_WEIGHT_MULTIPLIER": "0",
}


@dataclass
class Case:
    name: str
    hosts: int
    policy: str | None = None
    #: By default, one host has room for all of the instances.
    size: str = "vcpus: 16384, memory: 16TiB, disk: 64TiB"
    options: dict[str, str] = field(default_factory=dict)


APART = Case("anti-affinity", MANY, "anti-affinity")
CASES = [
    APART,
    Case("soft anti-affinity", 4, "soft-anti-affinity"),
    Case("affinity", 4, "affinity"),
    Case("no group", 4),
    Case("packing small hosts", MANY, None, "vcpus: 4, memory: 4GiB, disk: 1TiB", PACKING),
]


def measure(broker: RabbitMQ) -> list[Verdict]:
    found = []
    for case in CASES:
        runs = [[_run(broker, case, count)[0] for count in (FEW, MANY)] for _ in range(RUNS)]
        few, many = map(statistics.median, zip(*runs, strict=True))
        name = f"{case.name}, {case.hosts:,} hosts"
        found += [
            Verdict(f"{name}: CPU for {FEW:,}", few, "s"),
            Verdict(f"{name}: CPU for {MANY:,}", many, "s"),
            Verdict(f"{name}: four times the count", many / few, "x the CPU", at_most=5),
        ]
    _, watched = _run(broker, APART, MANY, large_call.OTHER_CALLERS)
    beats, checks = map(watched.longest_silence, (watched.heartbeats, watched.health_checks))
    return [
        *found,
        Verdict(f"{MANY:,} anti-affine beside other callers: the call", watched.took, "s"),
        Verdict("longest without a heartbeat", beats, "s", at_most=large_call.MONITOR_TIMEOUT),
        Verdict("longest without an answer from /healthz", checks, "s", at_most=1),
    ]


def _run(
    broker: RabbitMQ, case: Case, count: int, others: int = 0
) -> tuple[float, large_call.Watched]:
    """On a new worker and an empty ledger. Also gives the worker's CPU seconds."""
    with (
        Site(run_folder("bench-large"), broker.url()) as site,
        closing(PlainClient(broker.amqp_url())) as plain,
    ):
        site.env |= case.options
        worker = large_call.serve(site, case.hosts, case.size)
        before = cpu_seconds(worker)
        watched = large_call.watch(worker, plain, count, case.policy, others)
        return cpu_seconds(worker) - before, watched
