"""Measures what it costs a worker and the database to keep the mirror fresh."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from random import Random
from threading import Event
from typing import NamedTuple

from benches.cloud import CONFIG
from benches.measure import Verdict, cpu_seconds
from benches.refusals import refuse
from lab.cloud import Cloud
from lab.process import Process, wait_until
from lab.schemas import CELL_SCHEMAS, WORKER
from lab.stack import Stack

IDLE_SECONDS = 60
#: The default `reconcile_interval`.
RECONCILE_SECONDS = 300
#: Nova's default `report_interval`.
HEARTBEAT_SECONDS = 10
CHANGES = 5
FLOOD = 32
#: Refusals that need a full refresh, for each caller, and ordinary ones for all together.
REFRESHES_EACH = 2
REFUSALS = 320


def measure(stack: Stack, cloud: Cloud) -> list[Verdict]:
    stack.database.query("SET GLOBAL userstat = 1")
    refresh = stack.caller().refresh
    with _repeating(_heartbeats(stack, cloud)), stack.novasched("mirror", CONFIG) as worker:
        quick = _usage(stack, worker, partial(time.sleep, IDLE_SECONDS))
        delay = max(_seconds_until_seen(stack, cloud, seed) for seed in range(CHANGES))
        thorough = _usage(stack, worker, refresh)
        # A worker knows how long to rest only after its second refresh.
        refresh()
        refreshes = [
            _usage(stack, worker, partial(_flood, refresh, callers, callers * REFRESHES_EACH))
            for callers in (1, FLOOD)
        ]
        refusals = [
            _usage(stack, worker, partial(_flood, partial(refuse, stack), callers, REFUSALS))
            for callers in (1, FLOOD)
        ]
    stack.database.query("SET GLOBAL userstat = 0")
    idle_worker = quick.worker / quick.seconds + thorough.worker / RECONCILE_SECONDS
    idle_database = quick.database_load + thorough.database / RECONCILE_SECONDS
    return [
        Verdict("idle: the worker", 100 * idle_worker, "% core"),
        Verdict("idle: the database", 100 * idle_database, "% core"),
        Verdict("idle: both", 100 * (idle_worker + idle_database), "% core", at_most=5),
        Verdict(f"a change reaches the ranking, slowest of {CHANGES}", delay, "s", at_most=5),
        Verdict("a refusal that needs a full refresh", thorough.seconds, "s"),
        Verdict("that refresh, in the database", thorough.database, "CPU s"),
        Verdict("such refusals in a row: each", refreshes[0].seconds / REFRESHES_EACH, "s"),
        *_loads("such refusals", *refreshes),
        *_loads("ordinary refusals", *refusals),
    ]


def _loads(what: str, alone: "Usage", flood: "Usage") -> list[Verdict]:
    growth = flood.database_load / alone.database_load
    return [
        Verdict(f"{what} from one caller: the database", 100 * alone.database_load, "% core"),
        Verdict(f"{what} from {FLOOD}: the database", 100 * flood.database_load, "% core"),
        Verdict(f"{what}: {FLOOD} callers against one", growth, "x", at_most=1.5),
    ]


class Usage(NamedTuple):
    """Time that passed, and CPU seconds of the worker and of the database on its behalf."""

    seconds: float
    worker: float
    database: float

    @property
    def database_load(self) -> float:
        return self.database / self.seconds


def _usage(stack: Stack, worker: Process, during: Callable[[], None]) -> Usage:
    def so_far() -> Usage:
        statement = "SELECT cpu_time FROM information_schema.user_statistics WHERE user = %s"
        (row,) = stack.database.query(statement, WORKER.name)
        return Usage(time.monotonic(), cpu_seconds(worker), row["cpu_time"])

    before = so_far()
    during()
    return Usage(*(end - start for start, end in zip(before, so_far(), strict=True)))


def _flood(call: Callable[[], object], callers: int, calls: int) -> None:
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(lambda _: call(), range(calls)))


@contextmanager
def _repeating(work: Callable[[], None]) -> Iterator[None]:
    ending = Event()

    def repeat() -> None:
        while not ending.is_set():
            work()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            ending.set()
        running.result()


def _heartbeats(stack: Stack, cloud: Cloud) -> Callable[[], None]:
    """Even in an idle cloud every compute reports. Each call is one second's reports."""
    turns = itertools.cycle(range(HEARTBEAT_SECONDS))

    def report() -> None:
        turn = next(turns)
        for cell in cloud.cells:
            stack.database.query(
                f"UPDATE {CELL_SCHEMAS[cell]}.services SET report_count = report_count + 1,"
                " last_seen_up = UTC_TIMESTAMP(), updated_at = UTC_TIMESTAMP()"
                " WHERE MOD(id, %s) = %s",
                HEARTBEAT_SECONDS,
                turn,
            )
        time.sleep(1 - time.time() % 1)

    return report


def _seconds_until_seen(stack: Stack, cloud: Cloud, seed: int) -> float:
    """A small host, which no answer names and so no call reads, comes to have the most memory."""
    rng = Random(seed)
    host = rng.choice([host for host in cloud.hosts if host.vcpus <= 32])

    def add_memory(amount: int) -> None:
        stack.database.query(
            f"UPDATE {CELL_SCHEMAS[host.cell]}.compute_nodes SET free_ram_mb = free_ram_mb + %s,"
            " updated_at = UTC_TIMESTAMP(), vcpus = vcpus + %s WHERE uuid = %s",
            amount,
            amount,
            host.uuid,
        )

    time.sleep(rng.uniform(0, 3))
    began = time.monotonic()
    add_memory(2**24)
    wait_until(lambda: stack.caller().ranking()[0] == host.name, "the change to be seen")
    took = time.monotonic() - began
    add_memory(-(2**24))
    return took
