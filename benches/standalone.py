"""Measures one standalone worker on a very large cloud."""

import itertools
import json
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pika

from benches.measure import Verdict, memory_mb, p99
from lab.process import PATIENCE, LabError, run_folder
from lab.rabbit import RabbitMQ
from lab.site import Site

LARGE, USUAL = 100_000, 1_000
ORDER = json.dumps({"vcpus": 2, "memory": "2GiB", "disk": "20GiB"})
TIMED_CALLS = 500
#: Calls that are under way at one time, under load.
WINDOW = 64


def measure(broker: RabbitMQ) -> list[Verdict]:
    began = time.monotonic()
    with serving(broker, LARGE, 1) as site:
        start_up = time.monotonic() - began
        times = answer_times(broker, TIMED_CALLS, 1)
        gaps = [1000 * (end - start) for start, end in itertools.pairwise(times)]
        return [
            Verdict(f"{LARGE:,} hosts: start-up", start_up, "s"),
            Verdict(f"{LARGE:,} hosts: memory (PSS)", memory_mb(site.workers[0]), "MiB"),
            Verdict(f"{LARGE:,} hosts: median latency", statistics.median(gaps), "ms"),
            Verdict(f"{LARGE:,} hosts: p99 latency", p99(gaps), "ms"),
        ]


def fleet(hosts: int) -> str:
    sizes = {"a": "vcpus: 64, memory: 256GiB", "b": "vcpus: 96, memory: 384GiB"}
    entries = [
        f"  - {{name: {zone}, zone: {zone}, count: {hosts // len(sizes)}, {size}, disk: 4TiB,"
        " numa: {nodes: 2}}"
        for zone, size in sizes.items()
    ]
    return "\n".join(["hosts:", *entries])


@contextmanager
def serving(
    broker: RabbitMQ, hosts: int, workers: int, vhost: str = "/", binary: Path | None = None
) -> Iterator[Site]:
    with Site(run_folder("bench-site"), broker.url(vhost), binary) as site:
        site.serve(fleet(hosts), workers)
        yield site


def answer_times(
    broker: RabbitMQ, calls: int, window: int, vhost: str = "/", queue: str = "scheduler"
) -> list[float]:
    """Keep `window` orders under way, and note when each is answered."""
    with pika.BlockingConnection(pika.URLParameters(broker.amqp_url(vhost))) as connection:
        channel = connection.channel()
        own = channel.queue_declare("", exclusive=True).method.queue
        answers = channel.consume(own, auto_ack=True, inactivity_timeout=PATIENCE)
        times: list[float] = []
        sent = 0
        while len(times) < calls:
            while sent < min(calls, len(times) + window):
                properties = pika.BasicProperties(reply_to=own, correlation_id=str(sent))
                channel.basic_publish("nova", queue, ORDER, properties)
                sent += 1
            answer = next(answers)[2]
            if answer is None or "error" in json.loads(answer):
                raise LabError(f"an order was not placed: {answer!r}")
            times.append(time.perf_counter())
        return times
