"""Measures what one very large request costs, and whether the worker stays alive meanwhile."""

import statistics
from contextlib import closing

from benches.measure import Verdict, cpu_seconds
from lab.plain import PlainClient
from lab.process import run_folder
from lab.rabbit import RabbitMQ
from lab.site import Site
from standalone import large_call

FEW, MANY = 2_500, 10_000
RUNS = 3
#: Room for all of the instances on one host.
SIZE = "vcpus: 16384, memory: 16TiB, disk: 64TiB"
#: The server group's policy and the number of hosts.
CASES = [("anti-affinity", MANY), ("soft-anti-affinity", 4), ("affinity", 4), (None, 4)]


def measure(broker: RabbitMQ) -> list[Verdict]:
    found = []
    for policy, hosts in CASES:
        runs = [
            [_run(broker, hosts, count, policy)[0] for count in (FEW, MANY)] for _ in range(RUNS)
        ]
        few, many = map(statistics.median, zip(*runs, strict=True))
        case = f"{policy or 'no group'}, {hosts:,} hosts"
        found += [
            Verdict(f"{case}: CPU for {FEW:,}", few, "s"),
            Verdict(f"{case}: CPU for {MANY:,}", many, "s"),
            Verdict(f"{case}: four times the count", many / few, "x the CPU", at_most=5),
        ]
    _, watched = _run(broker, MANY, MANY, "anti-affinity", large_call.OTHER_CALLERS)
    beats, checks = map(watched.longest_silence, (watched.heartbeats, watched.health_checks))
    return [
        *found,
        Verdict(f"{MANY:,} anti-affine beside other callers: the call", watched.took, "s"),
        Verdict("longest without a heartbeat", beats, "s", at_most=large_call.MONITOR_TIMEOUT),
        Verdict("longest without an answer from /healthz", checks, "s", at_most=1),
    ]


def _run(
    broker: RabbitMQ, hosts: int, count: int, policy: str | None, others: int = 0
) -> tuple[float, large_call.Watched]:
    """On a new worker and an empty ledger. Also gives the worker's CPU seconds."""
    with (
        Site(run_folder("bench-large"), broker.url()) as site,
        closing(PlainClient(broker.amqp_url())) as plain,
    ):
        worker = large_call.serve(site, hosts, SIZE)
        before = cpu_seconds(worker)
        watched = large_call.watch(worker, plain, count, policy, others)
        return cpu_seconds(worker) - before, watched
