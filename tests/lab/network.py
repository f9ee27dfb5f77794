"""A machine of its own for a program: a network namespace, and files that no other sees."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from lab.process import run

#: The range that is set aside for testing networks, and how many pairs of addresses it has.
FIRST, LINKS = IPv4Address("198.18.0.0"), 2**15


@dataclass
class Machine:
    name: str
    #: Our address on the link to it, and the only one that it can reach.
    gateway: str

    def command(self, hidden: Path, *argv: str | Path) -> list[str | Path]:
        """Runs `argv` there, in an empty file system that covers the folder `hidden`."""
        cover = 'mount -t tmpfs none "$0" && cd "$0" && exec "$@"'
        return ["ip", "netns", "exec", self.name, "sh", "-c", cover, hidden, *argv]


@contextmanager
def machine() -> Iterator[Machine]:
    """Needs root."""
    name, link = f"ns{secrets.token_hex(4)}", FIRST + 4 * secrets.randbelow(LINKS)
    with ExitStack() as cleanup:
        run(["ip", "netns", "add", name])
        cleanup.callback(run, ["ip", "netns", "delete", name])
        for command in [
            f"link add {name} type veth peer name eth0 netns {name}",
            f"address add {link + 1}/30 dev {name}",
            f"link set {name} up",
            f"-n {name} address add {link + 2}/30 dev eth0",
            f"-n {name} link set eth0 up",
            f"-n {name} link set lo up",
        ]:
            run(["ip", *command.split()])
        yield Machine(name, str(link + 1))
