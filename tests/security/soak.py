"""Checks that a standalone worker's memory and descriptors stay flat under a mix of requests."""

import argparse
import json
import sys
import time
import uuid
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pika
import psutil

from lab import conf, rabbit
from lab.process import (
    LOOPBACK,
    PATIENCE,
    ROOT,
    LabError,
    Process,
    free_port,
    novasched_binary,
    run_folder,
)

#: Placements, their releases, refusals and malformed messages, a quarter each.
ROUND = 100
SAMPLES = 10
#: The first samples are left out: caches, the ledger's journal and the allocator are filling.
WARM_UP = 3
#: Over the other 70,000 requests of a full run, this shows a leak of 60 bytes a request.
MOST_GROWTH = 4 * 2**20
MOST_NEW_DESCRIPTORS = 2


@dataclass(frozen=True)
class Sample:
    requests: int
    resident: int
    descriptors: int


def growth(samples: list[Sample]) -> list[str]:
    """What is wrong, if anything."""
    settled, last = samples[WARM_UP - 1], samples[-1]
    faults = []
    if last.resident - settled.resident > MOST_GROWTH:
        faults.append(f"memory grew by {(last.resident - settled.resident) / 2**20:.1f} MiB")
    if last.descriptors - settled.descriptors > MOST_NEW_DESCRIPTORS:
        faults.append(f"descriptors grew by {last.descriptors - settled.descriptors}")
    return faults


def exchange(channel: Any, queue: str, messages: list[dict[str, Any]]) -> Counter[str]:
    """Send them all, and count the answers by kind."""
    for message in messages:
        properties = pika.BasicProperties(reply_to=queue)
        channel.basic_publish("nova", "scheduler", json.dumps(message), properties)
    answers = channel.consume(queue, auto_ack=True, inactivity_timeout=PATIENCE)
    kinds: Counter[str] = Counter()
    for _ in messages:
        if (body := next(answers)[2]) is None:
            raise LabError("a request was not answered")
        answer = json.loads(body)
        kinds[answer["error"]["type"] if "error" in answer else next(iter(answer))] += 1
    return kinds


def one_round(channel: Any, queue: str) -> None:
    """Every name is new, so that whatever is kept by name would grow."""
    names = [str(uuid.uuid4()) for _ in range(ROUND // 4)]
    messages: list[dict[str, Any]] = []
    for name in names:
        order = {"vcpus": 1, "memory": "1GiB", "project": name, "user": name}
        grouped = {"group": name, "policy": "anti-affinity", "extra_specs": {f"x:{name}": name}}
        messages += [order | grouped | {"instances": [name]}, order | {"memory": "1PiB"}, {name: 1}]
    kinds = exchange(channel, queue, messages)
    kinds += exchange(channel, queue, [{"action": "release", "instances": [n]} for n in names])
    if kinds != dict.fromkeys(["placements", "NoValidHost", "Invalid", "released"], len(names)):
        raise LabError(f"unexpected answers: {dict(kinds)}")


def soak(broker: rabbit.RabbitMQ, folder: Path, requests: int) -> list[Sample]:
    config: conf.Config = {
        "DEFAULT": {"transport_url": broker.url("/", rabbit.WORKER)},
        "novasched": {"http_listen": f"{LOOPBACK}:{free_port()}"},
    }
    argv: list[str | Path] = [novasched_binary(), "serve", "--cloud", ROOT / "config/cloud.yaml"]
    argv += ["--ledger", folder / "soak.ledger"]
    argv += ["--config-file", conf.write(folder / "soak.conf", config)]
    rounds = max(1, requests // (SAMPLES * ROUND))
    samples: list[Sample] = []
    with (
        Process("soak", argv, folder, ready_text="ready to schedule") as worker,
        pika.BlockingConnection(pika.URLParameters(broker.amqp_url())) as connection,
    ):
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        process = psutil.Process(worker.pid)
        for number in range(1, SAMPLES + 1):
            for _ in range(rounds):
                one_round(channel, queue)
            sample = Sample(number * rounds * ROUND, process.memory_info().rss, process.num_fds())
            samples.append(sample)
            print(
                f"{sample.requests:>8} requests {sample.resident / 2**20:7.1f} MiB"
                f" {sample.descriptors:4} descriptors",
                flush=True,
            )
    return samples


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/stress soak", description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000, help="in steps of 1,000")
    requests = parser.parse_args().requests
    folder, began = run_folder("soak"), time.monotonic()
    with rabbit.RabbitMQ(folder) as broker:
        faults = growth(soak(broker, folder, requests))
    print(f"{'; '.join(faults) or 'flat'} ({time.monotonic() - began:.0f} s)")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
