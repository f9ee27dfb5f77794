"""Three standalone workers under seeded requests, while one after another is killed."""

import argparse
import contextlib
import sys
import time
import uuid
from collections import Counter, defaultdict
from random import Random
from typing import Any

from lab.plain import PlainClient
from lab.process import PATIENCE, LabError, run_folder
from lab.rabbit import RabbitMQ, RabbitMQ4
from lab.site import Site

HOSTS, ROOM = 20, 20
CLOUD = f"hosts: [{{name: h, count: {HOSTS}, vcpus: 64, memory: {ROOM}GiB, disk: 1TiB}}]"
#: Messages that are under way at one time.
WINDOW = 48
QUORUM = {"OS_OSLO_MESSAGING_RABBIT__RABBIT_QUORUM_QUEUE": "true"}


class Run:
    """The fleet stays about full, so that releases turn refusals into placements all the time."""

    def __init__(self, site: Site, client: PlainClient, seed: int) -> None:
        self.site = site
        self.client = client
        self.tally: Counter[str] = Counter()
        self._dice = Random(seed)
        self._workers = site.serve(CLOUD, 3)
        #: Each message, with the correlation ids under which it was sent.
        self._calls: list[tuple[Any, list[str]]] = []
        self._unanswered: dict[str, Any] = {}
        self._placed: set[str] = set()
        self._to_release: list[str] = []

    def play(self, calls: int, kills: int) -> None:
        moments = set(self._dice.sample(range(WINDOW, calls), kills))
        for number in range(calls):
            self._wait_for(WINDOW)
            self._send(number)
            if number in moments:
                victim = self._dice.choice(self._workers)
                self.tally["answers inherited"] += victim.log().count("inherited=true")
                victim.kill()
                victim.start()
                self.tally["workers killed"] += 1
        self._wait_for(0)
        # A repeat of a message that has been answered may still be in a queue.
        time.sleep(1)
        for worker in self._workers:
            self.tally["answers inherited"] += worker.log().count("inherited=true")
            worker.stop()
        self.client.listen()

    def problems(self) -> list[str]:
        """Compares the ledger with the replies. Nothing is excused."""
        problems, released = [], set()
        due: dict[str, list[str]] = {}
        members = defaultdict(list)
        for message, ids in self._calls:
            first, *others = [reply for each in ids for reply in self.client.replies[each]]
            kind = first["error"]["type"] if "error" in first else next(iter(first))
            self.tally[f"answer: {kind}"] += 1
            if any(reply != first for reply in others):
                problems.append(f"the answers differ: {message} {first} {others}")
            if kind not in ("placements", "released", "NoValidHost") or first.get("unknown"):
                problems.append(f"a wrong answer: {message} {first}")
            released.update(first.get("released", []))
            for placement in first.get("placements", []):
                due[placement["instance"]] = [placement["host"]]
                members[message.get("group"), placement["host"]].append(placement["instance"])
        held = defaultdict(list)
        for stay in self.site.stays():
            held[stay["instance"]].append(stay["host"])
        for instance in due.keys() | held.keys():
            answered = None if instance in released else due.get(instance)
            if held.get(instance) != answered:
                problems.append(f"answered with {answered}, but holds {held.get(instance)}")
        for (group, host), instances in members.items():
            if group and len(set(instances) - released) > 1:
                problems.append(f"group violated: {group} on {host}")
        used = Counter(host for hosts in held.values() for host in hosts)
        return problems + [f"over capacity: {host}" for host, n in used.items() if n > ROOM]

    def _send(self, number: int) -> None:
        dice, copies = self._dice, 1
        message: dict[str, Any] = {"vcpus": 1, "memory": "1GiB", "count": dice.choice([1, 1, 1, 3])}
        if len(self._to_release) > HOSTS * ROOM * 0.9 and dice.random() < 0.35:
            gone = [self._to_release.pop(dice.randrange(HOSTS)) for _ in range(2)]
            message = {"action": "release", "instances": gone}
        elif dice.random() < 0.4:
            message["instances"] = [str(uuid.uuid4()) for _ in range(message["count"])]
        if "count" in message and dice.random() < 0.3:
            message |= {"group": f"group {number // 30}", "policy": "anti-affinity"}
        if dice.random() < 0.2:
            message["idempotency_key"], copies = f"key {number}", 2
        ids = [self.client.send(message) for _ in range(copies)]
        self._calls.append((message, ids))
        self._unanswered |= dict.fromkeys(ids, message)

    def _wait_for(self, most_unanswered: int) -> None:
        deadline = time.monotonic() + PATIENCE
        while len(self._unanswered) > most_unanswered:
            if time.monotonic() > deadline:
                raise LabError(f"no answer for {list(self._unanswered.values())}")
            self.client.listen()
            for each in [each for each in self._unanswered if each in self.client.replies]:
                del self._unanswered[each]
                placements = self.client.replies[each][0].get("placements", [])
                new = [it["instance"] for it in placements if it["instance"] not in self._placed]
                self._placed.update(new)
                self._to_release += new


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/stress kills", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calls", type=int, default=10_000, help="10,000 by default")
    parser.add_argument("--kills", type=int, default=100, help="100 by default")
    parser.add_argument("--quorum", action="store_true", help="quorum queues")
    parser.add_argument("--rabbitmq-4", action="store_true", help="in place of the system's")
    options = parser.parse_args()

    folder = run_folder("kills")
    print(f"seed {options.seed}, logs in {folder}", flush=True)
    with (
        (RabbitMQ4 if options.rabbitmq_4 else RabbitMQ)(folder) as broker,
        Site(folder, broker.url()) as site,
        contextlib.closing(PlainClient(broker.amqp_url())) as client,
    ):
        site.env |= QUORUM if options.quorum else {}
        run = Run(site, client, options.seed)
        run.play(options.calls, options.kills)
        problems = run.problems()
    for what, count in sorted(run.tally.items()):
        print(f"{count:6}  {what}")
    print("\n".join(["FAILED:", *problems]) if problems else "passed: no violation")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
