"""Messages that Nova's client would not send, and servers that note what reaches them."""

import json
import subprocess
import uuid
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any, Self

import pika
from nova import objects

from lab import caller, conf
from lab.cloud import PROJECT, USER, Cloud, Host
from lab.process import PATIENCE, Process, novasched_binary, wait_until
from lab.rabbit import RabbitMQ
from lab.stack import Stack
from lab.webserver import Page, WebServer

DATA = "nova_object.data"
JSON_LOG: conf.Config = {"DEFAULT": {"use_json": True}}

Json = dict[str, Any]


def two_hosts() -> Cloud:
    return Cloud([Host("big", memory_mb=65536), Host("small", memory_mb=16384)], cells=[1])


def on_network(**fields: str) -> Any:
    networks = objects.NetworkRequestList(objects=[objects.NetworkRequest(**fields)])
    return caller.request_spec(requested_networks=networks)


def with_port(port: str) -> Any:
    return on_network(port_id=port)


def arguments(spec: Any = None, **fields: object) -> Json:
    """Those of a call that claims, with `fields` put into the RequestSpec unchecked."""
    spec = spec or caller.request_spec()
    primitive = json.loads(json.dumps(spec.obj_to_primitive(), default=list))
    primitive[DATA].update(fields)
    flags = {"return_objects": True, "return_alternates": True}
    return {"spec_obj": primitive, "instance_uuids": [spec.instance_uuid], **flags}


def records(worker: Process, **fields: object) -> list[Json]:
    """The lines of a JSON log that have these fields."""
    lines = (json.loads(line) for line in worker.log().split("\n")[:-1])
    return [line for line in lines if fields.items() <= line.items()]


def refusal_to_start(worker: Process) -> str:
    """The message with which the worker gives up."""
    assert worker.spawn().wait_exit() == 1
    assert "ready to schedule" not in worker.log()
    return worker.log().splitlines()[-1]


def findings(stack: Stack, config: conf.Config) -> list[Json]:
    """What `novasched check` finds."""
    own: conf.Config = {"novasched": {"http_listen": "off"}}
    _, path = stack.write_config("check", stack.novasched_config("ask"), own, config)
    argv = [str(novasched_binary()), "check", "--json", "--config-file", str(path)]
    done = subprocess.run(argv, capture_output=True, text=True, check=False, timeout=PATIENCE)
    assert done.stdout, done.stderr
    found: list[Json] = json.loads(done.stdout)["findings"]
    return found


class Sender:
    """Writes oslo.messaging's format by hand."""

    def __init__(self, rabbit: RabbitMQ) -> None:
        self._url = rabbit.amqp_url() + "?heartbeat=0"

    def __enter__(self) -> Self:
        self._connection = pika.BlockingConnection(pika.URLParameters(self._url))
        self.channel = self._connection.channel()
        self._replies = self.channel.queue_declare("", exclusive=True).method.queue
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def body(self, args: Json | str, method: str = "select_destinations", **context: object) -> str:
        """`args` may be JSON text. `context` overrides that of a member of `PROJECT`."""
        context = {"user_id": USER, "project_id": PROJECT, "is_admin": False} | context
        rest = {"method": method, "version": "4.5", "_reply_q": self._replies}
        rest |= {"_msg_id": uuid.uuid4().hex, "_unique_id": uuid.uuid4().hex}
        tail = json.dumps(rest | {f"_context_{key}": value for key, value in context.items()})
        message = f'{{"args": {args if isinstance(args, str) else json.dumps(args)}, {tail[1:]}'
        return json.dumps({"oslo.version": "2.0", "oslo.message": message})

    def publish(self, body: str | bytes, **properties: object) -> None:
        self.channel.basic_publish("nova", "scheduler", body, pika.BasicProperties(**properties))

    def poll(self) -> Any:
        """The next reply, if it has come."""
        body = self.channel.basic_get(self._replies, auto_ack=True)[2]
        return body and json.loads(body)

    def reply(self) -> Any:
        return wait_until(self.poll, "a reply")

    def call(self, args: Json | str, **context: Any) -> tuple[Any, Json | None]:
        """The result and the failure."""
        self.publish(self.body(args, **context))
        reply = json.loads(self.reply()["oslo.message"])
        return reply["result"], reply["failure"] and json.loads(reply["failure"])

    def host(self, args: Json, **context: Any) -> str:
        result, failure = self.call(args, **context)
        assert failure is None
        return str(result[0][0][DATA]["service_host"])

    def failure(self, args: Json | str, **context: Any) -> Json:
        result, failure = self.call(args, **context)
        assert failure is not None, result
        return failure

    def plain(self, body: str | bytes, **properties: object) -> Any:
        self.publish(body, reply_to=self._replies, **properties)
        return self.reply()


class Recorder(WebServer):
    """Gives one answer to everything, and keeps what it was sent."""

    def __init__(self, status: int, headers: Mapping[str, str] | None = None) -> None:
        super().__init__()
        #: Each request's path and headers.
        self.requests: list[tuple[str, dict[str, str]]] = []
        self._status, self._headers = status, dict(headers or {})

    def serve(self, request: BaseHTTPRequestHandler, sent: bytes) -> Page:
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.requests.append((request.path, headers))
        # Like some proxies' error pages, it repeats the request.
        return self._status, self._headers, str(request.headers).encode() + sent
