"""Measures workers on a cloud file: one on a very large cloud, and several under load."""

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
TIMED_CALLS, LOAD_CALLS = 500, 4_000
#: Calls that are under way at one time, under load.
WINDOW = 64


def measure(broker: RabbitMQ) -> list[Verdict]:
    began = time.monotonic()
    with serving(broker, LARGE, 1) as site:
        start_up = time.monotonic() - began
        times = answer_times(broker, TIMED_CALLS, 1)
        gaps = [1000 * (end - start) for start, end in itertools.pairwise(times)]
        found = [
            Verdict(f"{LARGE:,} hosts: start-up", start_up, "s"),
            Verdict(f"{LARGE:,} hosts: memory (PSS)", memory_mb(site.workers[0]), "MiB"),
            Verdict(f"{LARGE:,} hosts: median latency", statistics.median(gaps), "ms"),
            Verdict(f"{LARGE:,} hosts: p99 latency", p99(gaps), "ms"),
        ]
    for workers in (1, 2, 4):
        with serving(broker, USUAL, workers):
            times = answer_times(broker, LOAD_CALLS, WINDOW)
        rate = (len(times) - 1) / (times[-1] - times[0])
        found.append(Verdict(f"{USUAL:,} hosts, workers: {workers}", rate, "calls/s"))
    return found


@contextmanager
def serving(
    broker: RabbitMQ, hosts: int, workers: int, vhost: str = "/", binary: Path | None = None
) -> Iterator[Site]:
    sizes = {"a": "vcpus: 64, memory: 256GiB", "b": "vcpus: 96, memory: 384GiB"}
    entries = [
        f"  - {{name: {zone}, zone: {zone}, count: {hosts // len(sizes)}, {size}, disk: 4TiB,"
        " numa: {nodes: 2}}"
        for zone, size in sizes.items()
    ]
    with Site(run_folder("bench-site"), broker.url(vhost), binary) as site:
        site.serve("\n".join(["hosts:", *entries]), workers)
        yield site


def answer_times(broker: RabbitMQ, calls: int, window: int, vhost: str = "/") -> list[float]:
    """Keep `window` orders under way, and note when each is answered."""
    with pika.BlockingConnection(pika.URLParameters(broker.amqp_url(vhost))) as connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        answers = channel.consume(queue, auto_ack=True, inactivity_timeout=PATIENCE)
        times: list[float] = []
        sent = 0
        while len(times) < calls:
            while sent < min(calls, len(times) + window):
                properties = pika.BasicProperties(reply_to=queue, correlation_id=str(sent))
                channel.basic_publish("nova", "scheduler", ORDER, properties)
                sent += 1
            answer = next(answers)[2]
            if answer is None or "placements" not in json.loads(answer):
                raise LabError(f"an order was not placed: {answer!r}")
            times.append(time.perf_counter())
        return times
