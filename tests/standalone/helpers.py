"""What the tests of a standalone fleet say again and again."""

import json
from typing import Any

from lab.plain import REPLY, PlainClient
from lab.site import Site

TINY = {"vcpus": 1, "memory": "1GiB"}


def alike(count: int, more: str = "", memory: str = "8GiB") -> str:
    """A cloud file with the hosts h-1, h-2 and so on."""
    sizes = f"vcpus: 8, memory: {memory}, disk: 1TiB"
    return f"hosts:\n- {{name: h, count: {count}, {sizes}, {more}}}\n"


def hosts(*replies: Any) -> list[str]:
    return [placement["host"] for reply in replies for placement in reply["placements"]]


def place(plain: PlainClient, **order: Any) -> str:
    """Place one instance, and return its UUID."""
    reply = plain.call(TINY | order)
    assert "placements" in reply, reply
    return str(reply["placements"][0]["instance"])


def act(plain: PlainClient, action: str, **fields: Any) -> Any:
    return plain.call({"action": action, **fields})


def report(plain: PlainClient, name: str, ttl: int | None = None, **keys: Any) -> Any:
    host = {"name": name, "vcpus": 8, "memory": "8GiB", "disk": "1TiB"} | keys
    return act(plain, "report_host", host=host, **({"ttl": ttl} if ttl else {}))


def error(reply: Any) -> str:
    return f"{reply['error']['type']}: {reply['error']['message']}"


def offline(site: Site, command: str, *statuses: int) -> Any:
    """What a command that reads the cloud file and the ledger prints as JSON."""
    files = ["--cloud", str(site.cloud_file), "--ledger", site.ledger]
    done = site.command(*command.split(), *files, "--json")
    assert done.returncode in (statuses or (0,)), done.stdout + done.stderr
    return json.loads(done.stdout)


def answer(site: Site, command: str, status: int = 0) -> Any:
    """What a command that talks to the workers prints as JSON."""
    done = site.command(*command.split(), "--json")
    assert done.returncode == status, done.stdout + done.stderr
    REPLY.validate(printed := json.loads(done.stdout))
    return printed
