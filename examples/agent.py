#!/usr/bin/env python3
"""Reports the machine that it runs on to standalone workers, again and again.

Needs `pip install 'pika<2'`. If the workers want a token, put it in NOVASCHED_TOKEN.
"""

import argparse
import json
import os
import platform
import shutil
import socket
import sys
import time
from typing import Any

import pika


def this_machine(options: argparse.Namespace) -> dict[str, Any]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    host = {
        "name": options.name,
        "vcpus": os.cpu_count(),
        "memory": f"{memory >> 20}MiB",
        "disk": f"{shutil.disk_usage(options.disk).total >> 30}GiB",
        "arch": platform.machine(),
        "labels": dict(label.partition("=")[::2] for label in options.label),
    }
    return host | ({"zone": options.zone} if options.zone else {})


def keep_reporting(options: argparse.Namespace) -> None:
    # Two reports may be lost before the host counts as down.
    pause = options.ttl / 3
    with pika.BlockingConnection(pika.URLParameters(options.url)) as connection:
        channel = connection.channel()
        answers = channel.queue_declare("", exclusive=True).method.queue
        channel.basic_consume(answers, print_error, auto_ack=True)
        # Otherwise a report that waited long in the queue would bring a dead host back.
        properties = pika.BasicProperties(reply_to=answers, expiration=str(int(pause * 1000)))
        while True:
            report = {"action": "report_host", "host": this_machine(options), "ttl": options.ttl}
            report["token"] = os.environ.get("NOVASCHED_TOKEN", "")
            channel.basic_publish("nova", "scheduler", json.dumps(report), properties)
            connection.sleep(pause)


def print_error(_channel: Any, _method: Any, _properties: Any, body: bytes) -> None:
    if error := json.loads(body).get("error"):
        print(f"{error['type']}: {error['message']}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "amqp://guest:guest@127.0.0.1:5672/%2F"
    parser.add_argument("url", nargs="?", default=default, help="the broker, as amqp[s]://…")
    parser.add_argument("--name", default=socket.gethostname())
    parser.add_argument("--zone")
    parser.add_argument("--label", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--disk", default="/", help="a path on the disk that instances use")
    parser.add_argument("--ttl", type=int, default=30, help="seconds (30)")
    options = parser.parse_args()
    if not options.url.startswith(("amqp://", "amqps://")):
        parser.error("pika needs a URL that begins with amqp:// or amqps://, not rabbit://")
    while True:
        try:
            keep_reporting(options)
        except (pika.exceptions.AMQPError, OSError) as error:
            print(f"cannot report, and will keep trying: {error!r}", file=sys.stderr)
            time.sleep(min(5, options.ttl / 3))


if __name__ == "__main__":
    main()
