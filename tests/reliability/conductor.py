"""A light stand-in for the conductor's RPC client: one thread, and any number of calls at once."""

import contextlib
import json
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pika
from oslo_serialization import jsonutils

from lab import caller
from lab.cloud import Allocations, Group
from lab.process import PATIENCE, LabError, wait_until

DATA = "nova_object.data"
TOPIC = "scheduler"
#: Those in which a call can wait.
QUEUES = [TOPIC, f"{TOPIC}.novasched-retry", f"{TOPIC}.novasched-retry-alone"]


@dataclass
class Answer:
    """For each instance its host and allocation, or else the class of an exception."""

    hosts: list[str] = field(default_factory=list)
    allocations: list[Allocations] = field(default_factory=list)
    error: str | None = None
    #: For each instance, all else that the conductor is told of its host.
    details: list[Any] = field(default_factory=list)

    @classmethod
    def parse(cls, reply: Any) -> "Answer":
        if reply["failure"]:
            return cls(error=json.loads(reply["failure"])["class"])
        chosen = [selections[0][DATA] for selections in reply["result"]]
        claims = [json.loads(each["allocation_request"]) or {} for each in chosen]
        return cls(
            [each["service_host"] for each in chosen],
            [{p: s["resources"] for p, s in c.get("allocations", {}).items()} for c in claims],
            details=[
                each | {"allocation_request": claim}
                for each, claim in zip(chosen, claims, strict=True)
            ],
        )


@dataclass(eq=False)
class Call:
    """`spec` is a RequestSpec as it travels. Without `instances`, nothing is claimed."""

    spec: Any
    instances: list[str]
    group: Group | None = None
    #: Whether its reply is to go to a queue that does not exist.
    deaf: bool = False
    answers: list[Answer] = field(default_factory=list)
    sent_at: float = 0
    took: float = 0
    #: Its message's ids, and when the API took its request. Sending it again repeats the message.
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    began: datetime = field(default_factory=lambda: datetime.now(UTC))
    #: How many replies have come, alike or not.
    replies: int = 0
    #: What befell the broker while it may have been running.
    suffered: set[str] = field(default_factory=set)

    @property
    def answer(self) -> Answer:
        """The first, since a conductor ignores any other."""
        return self.answers[0]

    @property
    def host(self) -> str:
        if self.answer.error:
            raise LabError(f"the call failed with {self.answer.error}")
        (host,) = self.answer.hosts
        return host


class Conductor:
    """Connects to the first of `urls` that answers, and again whenever it must."""

    def __init__(self, urls: Sequence[str], quorum: bool = False) -> None:
        self._urls = urls
        self._quorum = quorum
        self._queue = f"reply_{uuid.uuid4().hex}"
        self._calls: dict[str, Call] = {}
        context = jsonutils.to_primitive(caller.new_context().to_dict())
        self._context = {f"_context_{key}": value for key, value in context.items()}
        self._channel: Any = None

    def close(self) -> None:
        """Also throws away the calls that no worker has finished."""
        with contextlib.suppress(pika.exceptions.AMQPError):
            if self._channel is not None:
                self._channel.queue_delete(self._queue)
                for queue in QUEUES:
                    # The broker takes a moment to get a killed worker's messages back.
                    with contextlib.suppress(LabError):
                        wait_until(partial(self._is_unattended, queue), "the workers to go", 1)
                    self._channel.queue_purge(queue)
        with contextlib.suppress(pika.exceptions.AMQPError):
            if self._channel is not None:
                self._channel.connection.close()

    def send(self, call: Call, worker: str | None = None) -> Call:
        """To one worker's own queue, or else to the queue that they share."""
        key = call.key
        self._calls[key] = call
        arguments = {"spec_obj": call.spec, "instance_uuids": call.instances or None}
        message = self._context | {
            "method": "select_destinations",
            "version": "4.5",
            "args": arguments | {"return_objects": True, "return_alternates": True},
            "_msg_id": key,
            "_unique_id": key,
            "_reply_q": f"{self._queue}_gone" if call.deaf else self._queue,
            "_context_request_id": f"req-{uuid.UUID(key)}",
            "_context_timestamp": call.began.strftime("%Y-%m-%dT%H:%M:%S.%f"),
        }
        body = json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(message)})
        kind = pika.BasicProperties("application/json", "utf-8", delivery_mode=2)
        route = f"{TOPIC}.{worker}" if worker else TOPIC
        call.sent_at = time.monotonic()
        wait_until(
            lambda: self._try(lambda it: it.basic_publish("nova", route, body, kind, True)),
            f"the queue {route} to take a call",
        )
        return call

    def call(self, call: Call, worker: str | None = None) -> Call:
        self.wait([self.send(call, worker)])
        return call

    def redeliver(self, call: Call) -> Call:
        """Leave the call in the queue as a killed worker does. No worker may be running."""
        wait_until(lambda: self._try(lambda _: None) and self._is_unattended(TOPIC), "no worker")
        self.send(call)
        method = wait_until(lambda: self._channel.basic_get(TOPIC)[0], "the call")
        self._channel.basic_nack(method.delivery_tag)
        return call

    def wait(self, calls: Sequence[Call], replies: int = 1) -> None:
        deadline = time.monotonic() + PATIENCE
        while any(call.replies < replies for call in calls):
            if time.monotonic() > deadline:
                raise LabError(f"no answer within {PATIENCE:g} s")
            self.listen()

    def listen(self, seconds: float = 0.05) -> None:
        self._try(lambda channel: channel.connection.process_data_events(seconds))

    def delete_shared_queue(self) -> None:
        wait_until(lambda: self._try(lambda it: it.queue_delete(TOPIC)), "the queue to be deleted")

    def _is_unattended(self, queue: str) -> bool:
        return not self._channel.queue_declare(queue, passive=True).method.consumer_count

    def _try(self, action: Callable[[Any], object]) -> bool:
        try:
            if self._channel is None or not self._channel.is_open:
                self._connect()
            action(self._channel)
        except pika.exceptions.AMQPError:
            return False
        return True

    def _connect(self) -> None:
        if self._channel is not None and self._channel.connection.is_open:
            connection = self._channel.connection
        else:
            urls = [pika.URLParameters(f"{url}?heartbeat=0") for url in self._urls]
            connection = pika.BlockingConnection(urls)
        self._channel = connection.channel()
        self._channel.confirm_delivery()
        kind = {"x-queue-type": "quorum"} if self._quorum else {}
        self._channel.queue_declare(self._queue, durable=self._quorum, arguments=kind)
        self._channel.basic_consume(self._queue, self._hear)

    def _hear(self, channel: Any, method: Any, _properties: Any, body: bytes) -> None:
        reply = json.loads(json.loads(body)["oslo.message"])
        call = self._calls[reply["_msg_id"]]
        call.replies += bool(reply.get("ending"))
        # A reply that was not confirmed is sent again, and that is no second answer.
        if reply.get("ending") and (answer := Answer.parse(reply)) not in call.answers:
            call.took = call.took or time.monotonic() - call.sent_at
            call.answers.append(answer)
        channel.basic_ack(method.delivery_tag)
