"""A plain AMQP client, which holds every reply to the published schema."""

import json
import time
import uuid
from collections.abc import Sequence
from typing import Any

import jsonschema  # type: ignore[import-untyped]
import pika

from lab.process import PATIENCE, ROOT, LabError

SCHEMA = json.loads((ROOT / "config/messages.schema.json").read_text())
REQUEST = jsonschema.Draft202012Validator(SCHEMA)
REPLY = jsonschema.Draft202012Validator(SCHEMA | {"$ref": "#/$defs/reply"})


class PlainClient:
    def __init__(self, amqp_url: str) -> None:
        # No heartbeats: the tests leave the connection alone while they wait for other things.
        self.connection = pika.BlockingConnection(pika.URLParameters(f"{amqp_url}?heartbeat=0"))
        self.channel = self.connection.channel()
        self.queue = self.channel.queue_declare("", exclusive=True).method.queue
        #: By correlation id, every reply that has come.
        self.replies: dict[str, list[Any]] = {}
        self.channel.basic_consume(self.queue, self._hear, auto_ack=True)

    def close(self) -> None:
        self.connection.close()

    def send(self, message: Any, queue: str = "scheduler", **more: Any) -> str:
        """Publish without waiting, and return the correlation id. Bytes go as they are."""
        more = {"reply_to": self.queue, "correlation_id": str(uuid.uuid4())} | more
        properties = pika.BasicProperties(**more)
        body = message if isinstance(message, bytes) else json.dumps(message)
        self.channel.basic_publish("nova", queue, body, properties)
        return str(properties.correlation_id)

    def call(self, message: Any) -> Any:
        return self.call_all([message])[0]

    def call_all(self, messages: Sequence[Any]) -> list[Any]:
        """Publish them all, and only then wait. What a worker accepts, the schema must too."""
        replies = [self.wait(sent) for sent in [self.send(message) for message in messages]]
        for message, reply in zip(messages, replies, strict=True):
            REPLY.validate(reply)
            if "error" not in reply:
                REQUEST.validate(message)
        return replies

    def wait(self, correlation_id: str) -> Any:
        deadline = time.monotonic() + PATIENCE
        while correlation_id not in self.replies:
            if time.monotonic() > deadline:
                raise LabError(f"no reply within {PATIENCE:g} s")
            self.listen()
        return self.replies[correlation_id][0]

    def listen(self) -> int:
        """Take in what has come, and return how many messages have been answered."""
        self.connection.process_data_events(0.05)
        return len(self.replies)

    def backlog(self, queue: str) -> int:
        return int(self.channel.queue_declare(queue, passive=True).method.message_count)

    def _hear(self, _channel: Any, _method: Any, properties: Any, body: bytes) -> None:
        self.replies.setdefault(properties.correlation_id, []).append(json.loads(body))
