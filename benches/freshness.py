"""Measures what it costs a worker and the database to keep the mirror fresh."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from threading import Event

from benches.cloud import CONFIG
from benches.measure import Verdict, cpu_seconds
from lab.cloud import Cloud
from lab.process import Process, wait_until
from lab.schemas import CELL_SCHEMAS, WORKER
from lab.stack import Stack

#: The default `reconcile_interval`, so that one thorough refresh is counted.
IDLE_SECONDS = 60
FLOOD_SECONDS = 25
#: Nova's default `report_interval`.
HEARTBEAT_SECONDS = 10
CHANGES = 5
FLOOD = 32


def measure(stack: Stack, cloud: Cloud) -> list[Verdict]:
    stack.database.query("SET GLOBAL userstat = 1")
    with _repeating(_heartbeats(stack, cloud)), stack.novasched("mirror", CONFIG) as worker:
        time.sleep(1)
        of_worker, idle = _load(IDLE_SECONDS, stack, worker)
        delay = max(_seconds_until_seen(stack, cloud, seed) for seed in range(CHANGES))
        refusing = {}
        for callers in (1, FLOOD):
            with _repeating(stack.caller().refresh, callers):
                refusing[callers] = _load(FLOOD_SECONDS, stack, worker)[1]
    stack.database.query("SET GLOBAL userstat = 0")
    return [
        Verdict("idle: the worker", of_worker, "% core"),
        Verdict("idle: the database", idle, "% core"),
        Verdict("idle: both", of_worker + idle, "% core", at_most=5),
        Verdict(f"a change reaches the ranking, slowest of {CHANGES}", delay, "s", at_most=5),
        Verdict("the database, while one caller asks the impossible", refusing[1], "% core"),
        Verdict(f"the database, while {FLOOD} do", refusing[FLOOD], "% core"),
        Verdict(f"{FLOOD} callers against one", refusing[FLOOD] / refusing[1], "x", at_most=1.5),
    ]


def _load(seconds: float, stack: Stack, worker: Process) -> list[float]:
    """The per cent of a core that the worker uses, and the database on the worker's behalf."""

    def used() -> list[float]:
        statement = "SELECT cpu_time FROM information_schema.user_statistics WHERE user = %s"
        (row,) = stack.database.query(statement, WORKER.name)
        return [cpu_seconds(worker), row["cpu_time"]]

    before = used()
    time.sleep(seconds)
    return [100 * (end - start) / seconds for start, end in zip(before, used(), strict=True)]


@contextmanager
def _repeating(work: Callable[[], None], threads: int = 1) -> Iterator[None]:
    ending = Event()

    def repeat() -> None:
        while not ending.is_set():
            work()

    with ThreadPoolExecutor(threads) as pool:
        running = [pool.submit(repeat) for _ in range(threads)]
        try:
            yield
        finally:
            ending.set()
        for each in running:
            each.result()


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
