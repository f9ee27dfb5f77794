#!/usr/bin/env python3
"""Places two instances with a plain JSON request, then frees them.

Needs `pip install 'pika<2'`.

Usage: pika_client.py [amqp://guest:guest@127.0.0.1:5672/%2F]
"""

import json
import sys
import time
import uuid
from typing import Any

import pika

TIMEOUT_SECONDS = 30


def call(connection: Any, message: dict[str, Any]) -> Any:
    """Publish a message to the workers, and wait for its answer."""
    with connection.channel() as channel:
        answers = channel.queue_declare("", exclusive=True, auto_delete=True).method.queue
        properties = pika.BasicProperties(
            reply_to=answers,
            correlation_id=str(uuid.uuid4()),
            expiration=str(TIMEOUT_SECONDS * 1000),
            timestamp=int(time.time()),
        )
        channel.basic_publish("nova", "scheduler", json.dumps(message), properties)
        arrivals = channel.consume(answers, auto_ack=True, inactivity_timeout=TIMEOUT_SECONDS)
        _, _, body = next(arrivals)
    if body is None:
        sys.exit("No answer. Is a worker running?")
    answer = json.loads(body)
    if "error" in answer:
        sys.exit(f"{answer['error']['type']}: {answer['error']['message']}")
    return answer


def main() -> None:
    url = sys.argv[1] if len(sys.argv) > 1 else "amqp://guest:guest@127.0.0.1:5672/%2F"
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        placements = call(connection, {"flavor": "medium", "count": 2})["placements"]
        for placement in placements:
            print(f"{placement['instance']} is on {placement['host']} in {placement['zone']}")

        instances = [placement["instance"] for placement in placements]
        released = call(connection, {"action": "release", "instances": instances})["released"]
        print(f"released {len(released)}")


if __name__ == "__main__":
    main()
