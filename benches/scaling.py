"""Measures what more standalone workers serve and cost, on each kind of ledger."""

import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pika

from benches.measure import Verdict, cpu_seconds
from benches.standalone import USUAL, WINDOW, answer_times, fleet
from benches.throttle import throttled
from lab.database_site import LEDGERS, DatabaseSite
from lab.driver import driver_binary
from lab.mariadb import MariaDB
from lab.process import Process, run_folder
from lab.rabbit import RabbitMQ
from lab.site import Site

SHARE = 0.2
#: Calls under way in a long queue. Otherwise each worker has as many as it takes at a time.
DEEP = 640
WARM_UP, CALLS = 1_000, 6_000
#: One round's ratios are off by a tenth or more, which is as much as two of them have to spare.
ROUNDS = 15
#: Every worker then wants the fullest host that has room, and eight instances fill one.
PACKING = {f"OS_FILTER_SCHEDULER__{it}_WEIGHT_MULTIPLIER": "-1" for it in ("RAM", "CPU", "DISK")}
PACKING["OS_FILTER_SCHEDULER__IO_OPS_WEIGHT_MULTIPLIER"] = "0"
SMALL_HOSTS = f"hosts: [{{name: h, count: {USUAL}, vcpus: 16, memory: 16GiB, disk: 4TiB}}]"


@dataclass
class Run:
    rate: float
    cpu_ms: float
    conflicts: float


class Scaling:
    def __init__(self, broker: RabbitMQ, database: MariaDB) -> None:
        self.broker, self.database = broker, database

    def run(
        self, ledger: str, workers: int, share: float = 0, packs: bool = False, window: int = 0
    ) -> Run:
        window = window or WINDOW * workers
        calls = CALLS // 2 if share and workers == 1 else CALLS
        with self._site(ledger) as site, ExitStack() as limits:
            site.env |= PACKING if packs else {}
            site.serve(SMALL_HOSTS if packs else fleet(USUAL), workers)
            answer_times(self.broker, WARM_UP, window)
            for worker in site.workers if share else []:
                limits.enter_context(throttled(worker.pid, share))
            before = sum(map(cpu_seconds, site.workers))
            rate = self._rate("scheduler", calls, window)
            cpu = sum(map(cpu_seconds, site.workers)) - before
            conflicts = sum(it.log().count("event=claim outcome=refused") for it in site.workers)
        return Run(rate, 1000 * cpu / calls, conflicts / (WARM_UP + calls))

    def echo(self, window: int = WINDOW) -> float:
        url = self.broker.amqp_url()
        with pika.BlockingConnection(pika.URLParameters(url)) as connection:
            channel = connection.channel()
            channel.queue_declare("echo", auto_delete=True)
            channel.queue_bind("echo", "nova", "echo")
        argv = [str(driver_binary()), "echo", url, "echo"]
        with Process("echo", argv, run_folder("echo"), ready_text="echoing"):
            return self._rate("echo", CALLS, window)

    def _rate(self, queue: str, calls: int, window: int) -> float:
        times = answer_times(self.broker, calls, window, queue=queue)
        return (len(times) - 1) / (times[-1] - times[0])

    @contextmanager
    def _site(self, ledger: str) -> Iterator[Site]:
        folder, url = run_folder("bench-site"), self.broker.url()
        with (
            Site(folder, url)
            if ledger == "sqlite"
            else DatabaseSite(folder, url, self.database) as site
        ):
            yield site


def measure(broker: RabbitMQ, database: MariaDB) -> list[Verdict]:
    """A machine's speed drifts, so each ratio is taken within a round, and the median counts."""
    scaling, found = Scaling(broker, database), []
    for ledger in LEDGERS:
        rounds = [_round(scaling, ledger) for _ in range(ROUNDS)]
        for alike in zip(*rounds, strict=True):
            alike[0].what = f"{ledger}: {alike[0].what}"
            values = sorted(each.measured for each in alike)
            print(alike[0].what, *(f"{value:.2f}" for value in values), file=sys.stderr)
            alike[0].measured = statistics.median(values)
            found.append(alike[0])
    return found


def _round(scaling: Scaling, ledger: str) -> list[Verdict]:
    slow, four = (scaling.run(ledger, workers, SHARE) for workers in (1, 4))
    eight, one, echo = scaling.run(ledger, 8), scaling.run(ledger, 1), scaling.echo()
    packing, idle = scaling.run(ledger, 8, packs=True), scaling.run(ledger, 8, window=WINDOW)
    deep = scaling.run(ledger, 1, window=DEEP).rate / scaling.echo(DEEP)
    return [
        Verdict("one worker on a fifth of a core", slow.rate, "calls/s"),
        Verdict("four such workers", four.rate, "calls/s"),
        Verdict("four such workers", four.rate / slow.rate, "x one", at_least=3),
        Verdict("one worker", one.rate, "calls/s"),
        Verdict("an echo service", echo, "calls/s"),
        Verdict("one worker", one.rate / echo, "x echo", at_least=0.5),
        Verdict(f"one worker, {DEEP} calls under way", deep, "x echo"),
        Verdict("CPU for a call, one worker", one.cpu_ms, "ms"),
        Verdict("CPU for a call, eight workers", eight.cpu_ms, "ms"),
        Verdict("CPU for a call, eight workers", eight.cpu_ms / one.cpu_ms, "x one", at_most=1.5),
        Verdict(f"the same, {WINDOW} calls under way in all", idle.cpu_ms / one.cpu_ms, "x one"),
        Verdict("eight workers", eight.rate, "calls/s"),
        Verdict("eight workers that pack", packing.rate, "calls/s"),
        Verdict("eight workers that pack: refused claims", packing.conflicts, "a call", at_most=1),
    ]
