"""A toy worker on novasched's RPC layer, and the Python that talks to it."""

import contextlib
import json
import subprocess
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import oslo_messaging
import pika
import pytest
from oslo_config import cfg

from lab.driver import driver_binary
from lab.process import PATIENCE, Process, wait_until
from lab.rabbit import WORKER, RabbitMQ

TOKEN = "planted-token"
CONTEXT = {
    "request_id": "req-test",
    "user_id": "ann",
    "project_id": "shop",
    "user_name": "Ann",
    "is_admin": False,
    "roles": ["member"],
    "auth_token": TOKEN,
}

Settings = Mapping[str, Mapping[str, object]]


class Toy(Process):
    """`tests/driver/rpc.rs`, logging in JSON."""

    def __init__(self, mode: str, conf: Path) -> None:
        super().__init__(conf.stem, [driver_binary(), mode, conf], conf.parent)

    def is_ready(self) -> bool:
        return bool(self.events("ready"))

    def events(self, message: str, **fields: object) -> list[dict[str, Any]]:
        lines = (json.loads(line) for line in self.log().split("\n")[:-1])
        wanted = {"message": message, **fields}
        return [line for line in lines if wanted.items() <= line.items()]

    def expect(self, message: str, count: int = 1, **fields: object) -> dict[str, Any]:
        """Wait for the `count`th such event."""
        found = self.wait_for(
            lambda: self.events(message, **fields)[count - 1 :], f"{count} of {message} {fields}"
        )
        return found[0]


class Rig:
    """Everything that one test starts in one virtual host."""

    def __init__(self, rabbit: RabbitMQ, vhost: str, folder: Path) -> None:
        self.rabbit = rabbit
        self.vhost = vhost
        self.folder = folder
        self.cleanup = contextlib.ExitStack()
        self.toys: list[Toy] = []

    def conf(self, settings: Settings | None = None, **rabbit_options: object) -> Path:
        sections: dict[str, dict[str, object]] = {
            "DEFAULT": {
                "transport_url": self.rabbit.url(self.vhost, WORKER),
                "host": "toy",
                "use_json": True,
                "debug": True,
            },
            "oslo_messaging_rabbit": {"rabbit_interval_max": 1, **rabbit_options},
            "oslo_concurrency": {"lock_path": self.folder},
        }
        for name, options in (settings or {}).items():
            sections.setdefault(name, {}).update(options)
        path = self.folder / f"{self.vhost.strip('/') or 'root'}-{uuid.uuid4().hex[:6]}.conf"
        path.touch(0o600)
        with path.open("w") as file:
            for name, options in sections.items():
                file.write(f"[{name}]\n" + "".join(f"{k} = {v}\n" for k, v in options.items()))
        return path

    def toy(self, conf: Path | None = None, mode: str = "serve") -> Toy:
        toy = Toy(mode, conf or self.conf())
        self.cleanup.callback(toy.kill)
        self.toys.append(toy)
        return toy.start()

    def send(
        self, conf: Path, how: str, method: str, seconds: float = PATIENCE, **args: object
    ) -> subprocess.CompletedProcess[str]:
        """Use novasched's own client."""
        argv = [
            str(driver_binary()),
            "send",
            str(conf),
            how,
            method,
            json.dumps(args),
            str(seconds),
        ]
        return subprocess.run(argv, capture_output=True, text=True, check=False, timeout=PATIENCE)

    def transport(
        self, notifications: bool = False, url: object = None, **rabbit_options: object
    ) -> Any:
        settings = {"DEFAULT": {"transport_url": url or self.rabbit.url(self.vhost)}}
        conf = cfg.ConfigOpts()
        conf([f"--config-file={self.conf(settings, **rabbit_options)}"], default_config_dirs=[])
        oslo_messaging.set_transport_defaults("nova")
        kind = "notification" if notifications else "rpc"
        make = getattr(oslo_messaging, f"get_{kind}_transport")
        transport = make(conf, allowed_remote_exmods=["nova.exception"])
        self.cleanup.callback(transport.cleanup)
        return transport

    def client(self, **rabbit_options: object) -> Any:
        target = oslo_messaging.Target(topic="scheduler", version="4.5")
        transport = self.transport(False, **rabbit_options)
        return oslo_messaging.get_rpc_client(transport, target, timeout=PATIENCE)

    def python_server(self, endpoint: object, **rabbit_options: object) -> None:
        target = oslo_messaging.Target(topic="scheduler", server="toy")
        transport = self.transport(False, **rabbit_options)
        self.start(oslo_messaging.get_rpc_server(transport, target, [endpoint]))

    def start(self, server: Any) -> None:
        server.start()
        self.cleanup.callback(server.wait)
        self.cleanup.callback(server.stop)

    def channel(self) -> Any:
        """A plain AMQP channel, with publisher confirms."""
        url = self.rabbit.amqp_url(self.vhost) + "?heartbeat=0"
        connection = pika.BlockingConnection(pika.URLParameters(url))
        self.cleanup.callback(_close, connection)
        channel = connection.channel()
        channel.confirm_delivery()
        return channel


def _close(connection: Any) -> None:
    with contextlib.suppress(pika.exceptions.AMQPError):
        connection.close()


def remote_error(client: Any, method: str, **args: object) -> tuple[str, str]:
    """The class and message of the error with which a call must fail."""
    with pytest.raises(oslo_messaging.RemoteError) as caught:
        client.call(CONTEXT, method, **args)
    return caught.value.exc_type, caught.value.value


def raw_call(method: str, reply_queue: str, **args: object) -> str:
    """A call as oslo.messaging writes it, for the cases that its client will not produce."""
    ids = {"_msg_id": uuid.uuid4().hex, "_reply_q": reply_queue, "_unique_id": uuid.uuid4().hex}
    message = {"method": method, "args": args, "version": "4.5", **ids, "_timeout": None}
    return json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(message)})


def fetch(channel: Any, queue: str) -> tuple[Any, Any]:
    """Wait for a message, and return its properties and its JSON."""

    def get() -> Any:
        got = channel.basic_get(queue, auto_ack=True)
        return got if got[0] else None

    _, properties, body = wait_until(get, f"a message in {queue}")
    return properties, json.loads(body)


def fetch_reply(channel: Any, queue: str) -> Any:
    return json.loads(fetch(channel, queue)[1]["oslo.message"])
