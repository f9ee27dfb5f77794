"""A private RabbitMQ, alone or in a cluster. Standard library only."""

import json
import os
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from lab import conda
from lab.process import LOOPBACK, LabError, Process, free_port, port_is_open, run


@dataclass(frozen=True)
class User:
    """An account, with the patterns of the names that it may use in every virtual host."""

    name: str
    password: str
    configure: str = ".*"
    write: str = ".*"
    read: str = ".*"


ADMIN = User("openstack", "openstack-secret")

#: The least that a worker needs. Replies go through `amq.default`; it can read none of them.
WORKER = User(
    "novasched",
    "novasched-secret",
    configure=r"^(nova$|scheduler|novasched|(versioned_)?notifications\.)",
    write=r"^(nova$|scheduler|novasched|(versioned_)?notifications\.|amq\.default$)",
    read=r"^(nova$|scheduler|novasched)",
)


class _PortMapper(Process):
    """Erlang's `epmd`. Left to itself, RabbitMQ would start a shared one that never ends."""

    def __init__(self, folder: Path, path: str) -> None:
        self.port = free_port()
        self.cookie = secrets.token_hex(16)
        self.nodes: list[RabbitMQ] = []
        argv = ["epmd", "-address", LOOPBACK, "-port", str(self.port)]
        super().__init__("epmd", argv, folder, {"PATH": path})

    def is_ready(self) -> bool:
        return port_is_open(self.port)


class RabbitMQ(Process):
    """One broker node. Its users and durable queues survive `kill` and `restart`."""

    def __init__(
        self,
        folder: Path,
        vhosts: Sequence[str] = ("/",),
        users: Sequence[User] = (ADMIN, WORKER),
        settings: str = "",
        name: str = "rabbit",
        beside: "RabbitMQ | None" = None,
    ) -> None:
        """`settings` are extra lines of rabbitmq.conf; `beside` is a node that we may join."""
        self._scripts, self._path = self._installation()
        self.port = free_port()
        self.node = f"{name}@localhost"
        self.users = list(users)
        self._mapper: _PortMapper = beside._mapper if beside else _PortMapper(folder, self._path)
        self._mapper.nodes.append(self)
        self.home = folder / name
        self.home.mkdir(parents=True)
        self._write_files(vhosts, settings)
        super().__init__(
            name,
            [self._scripts / "rabbitmq-server"],
            folder,
            env=self._environment(),
            ready_text="Server startup complete",
        )

    def url(self, vhost: str = "/", user: User = ADMIN, port: int | None = None) -> str:
        """An oslo.messaging `transport_url`. Give `port` to go through a proxy."""
        return f"rabbit://{_authority(user, port or self.port)}/{quote(vhost, safe='')}"

    def amqp_url(self, vhost: str = "/", user: User = ADMIN) -> str:
        return f"amqp://{_authority(user, self.port)}/{quote(vhost, safe='')}"

    def ctl(self, *arguments: str) -> str:
        """Run `rabbitmqctl`, which takes about a second."""
        port = str(free_port())
        ports = {"RABBITMQ_CTL_DIST_PORT_MIN": port, "RABBITMQ_CTL_DIST_PORT_MAX": port}
        return run([self._scripts / "rabbitmqctl", "--quiet", *arguments], {**self.env, **ports})

    def add_vhosts(self, *vhosts: str) -> None:
        """Add virtual hosts for all our users. Naming them to the constructor is quicker."""
        for vhost in vhosts:
            self.ctl("add_vhost", vhost)
            for user in self.users:
                rights = (user.configure, user.write, user.read)
                self.ctl("set_permissions", "-p", vhost, user.name, *rights)

    def queues(self, *columns: str, vhost: str = "/") -> dict[str, dict[str, Any]]:
        """The given columns of `rabbitmqctl list_queues`, by queue name."""
        listing = self.ctl("list_queues", "-p", vhost, "--formatter", "json", "name", *columns)
        return {queue["name"]: queue for queue in json.loads(listing)}

    def unacknowledged(self, queue: str, vhost: str = "/") -> int:
        column = "messages_unacknowledged"
        return int(self.queues(column, vhost=vhost)[queue][column])

    def spawn(self) -> Self:
        if not self._mapper.running:
            self._mapper.start()
        return super().spawn()

    def stop(self, timeout: float = 60) -> int | None:
        status = super().stop(timeout)
        self._release_mapper()
        return status

    def kill(self) -> None:
        super().kill()
        self._release_mapper()

    def _installation(self) -> tuple[Path, str]:
        """The folder of its scripts, and a PATH that has its Erlang."""
        # The commands on the PATH are wrappers that switch to the system's user and files.
        scripts = Path("/usr/lib/rabbitmq/bin")
        if not (scripts / "rabbitmq-server").exists() or not shutil.which("epmd"):
            raise LabError("RabbitMQ is not installed: apt-get install rabbitmq-server")
        return scripts, os.environ["PATH"]

    def _release_mapper(self) -> None:
        if not any(node.running for node in self._mapper.nodes):
            self._mapper.kill()

    def _write_files(self, vhosts: Sequence[str], settings: str) -> None:
        definitions = {
            "vhosts": [{"name": vhost} for vhost in vhosts],
            "users": [{"name": u.name, "password": u.password, "tags": ""} for u in self.users],
            "permissions": [
                {"user": user.name, "vhost": vhost}
                | {right: asdict(user)[right] for right in ("configure", "write", "read")}
                for user in self.users
                for vhost in vhosts
            ],
        }
        (self.home / "definitions.json").write_text(json.dumps(definitions))
        (self.home / "enabled_plugins").write_text("[].\n")
        (self.home / "rabbitmq-env.conf").write_text("")
        (self.home / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {LOOPBACK}:{self.port}\n"
            f"load_definitions = {self.home / 'definitions.json'}\n"
            "log.console = true\n"
            "log.console.use_colors = off\n"
            "log.file = false\n"
            f"{settings}\n"
        )
        cookie = self.home / ".erlang.cookie"
        cookie.write_text(self._mapper.cookie)
        cookie.chmod(0o400)

    def _environment(self) -> dict[str, str]:
        loopback_only = "-kernel inet_dist_use_interface {127,0,0,1}"
        return {
            "HOME": str(self.home),
            "PATH": self._path,
            "LC_ALL": "C.UTF-8",
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(self._mapper.port),
            # Also reaches the short-lived nodes that RabbitMQ and its commands start.
            "ERL_FLAGS": f"{loopback_only} -start_epmd false +sbwt none +sbwtdcpu none",
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.home / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.home / "rabbitmq.conf"),
            "RABBITMQ_CONFIG_FILES": str(self.home / "conf.d"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.home / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.home / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.home / "data"),
            "RABBITMQ_LOG_BASE": str(self.home / "log"),
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            # Makes the start script become the broker, so that our signals reach it.
            "RUNNING_UNDER_SYSTEMD": "true",
        }


class RabbitMQ4(RabbitMQ):
    """The same from conda-forge, for the wider suite."""

    def wait_ready(self) -> Self:
        super().wait_ready()
        if f"Starting RabbitMQ {conda.RABBITMQ_VERSION}." not in self.log():
            raise LabError(f"{self.log_path} is not the log of RabbitMQ {conda.RABBITMQ_VERSION}")
        return self

    def _installation(self) -> tuple[Path, str]:
        prefix = conda.prefix("rabbitmq", conda.RABBITMQ_VERSION)
        return prefix / "lib/rabbitmq/sbin", f"{prefix / 'bin'}:{os.environ['PATH']}"


def start_cluster(
    folder: Path, size: int = 3, vhosts: Sequence[str] = ("/",), kind: type[RabbitMQ] = RabbitMQ
) -> list[RabbitMQ]:
    """Start `size` nodes as one cluster. The caller stops each of them."""
    seed = "cluster_formation.classic_config.nodes.1 = rabbit1@localhost"
    settings = f"cluster_formation.peer_discovery_backend = classic_config\n{seed}"
    nodes = [kind(folder, vhosts, name="rabbit1").start()]
    for number in range(2, size + 1):
        node = kind(folder, vhosts, settings=settings, name=f"rabbit{number}", beside=nodes[0])
        nodes.append(node.start())
    return nodes


def cluster_url(nodes: Sequence[RabbitMQ], vhost: str = "/", user: User = ADMIN) -> str:
    """A `transport_url` that names every node."""
    brokers = ",".join(_authority(user, node.port) for node in nodes)
    return f"rabbit://{brokers}/{quote(vhost, safe='')}"


def _authority(user: User, port: int) -> str:
    return f"{quote(user.name, safe='')}:{quote(user.password, safe='')}@{LOOPBACK}:{port}"
