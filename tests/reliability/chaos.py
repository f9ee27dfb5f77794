"""A seeded run of calls and faults, in rounds: calls, one fault among them, and a check.

The seed fixes the faults and their order, and draws the calls; the timing is the machine's.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from lab import caller, rabbit, seeding
from lab.cloud import Cloud, Group
from lab.process import LOOPBACK, PATIENCE, LabError
from lab.rabbit import RabbitMQ
from reliability import checker, faults
from reliability.conductor import Call, Conductor
from reliability.proxies import Line, after_effect, drop, page
from reliability.records import spec
from reliability.rig import Rig, alike

#: Calls that are under way at one time.
WINDOW = 12
#: The share of all writes to Placement whose answer is lost, beside the round's fault.
NOISE = 0.04
#: Seconds after which no answer can come any more, so that a leak may be cleaned up.
LEAK_AGE = 120
#: Calls after which there are new server groups. A group that is full has no more races.
GROUPS_LAST = 25
SIZES = [spec(caller.flavor(memory_mb=size)) for size in (512, 1024, 2048)]
POLICIES = [("anti-affinity", None), ("anti-affinity", 2), ("affinity", None)]


class Run:
    """Starts three workers on the rig."""

    def __init__(
        self,
        rig: Rig,
        brokers: Sequence[RabbitMQ],
        seed: int,
        round_size: int,
        quorum: bool = False,
    ) -> None:
        self.rig = rig
        self.brokers = brokers
        self.dice = Random(f"faults {seed}")
        self._draws = Random(f"calls {seed}")
        self._noise = Random(f"noise {seed}")
        self._round_size = round_size
        self.rounds = 0
        self.sent = 0
        self.tally: Counter[str] = Counter()
        #: Every call whose servers have not been deleted.
        self.calls: list[Call] = []
        #: What ends the present fault, beside healing the lines.
        self.repairs: list[Callable[[], object]] = []
        self._round: list[Call] = []
        self._unanswered: list[Call] = []
        self._landed: list[Call] = []
        self._moves: dict[Call, Call] = {}
        self._groups: list[Group] = []

        # A round's calls ask for about as much memory as there is.
        self._hosts = alike(8, memory_mb=max(2048, round_size * 128))
        rig.seed(Cloud(self._hosts))
        self.broker_lines = [Line(node.port) for node in brokers]
        rig.lines += self.broker_lines
        rig.conductor = Conductor([node.amqp_url(rig.vhost) for node in brokers], quorum)
        rig.start(["mirror", "ask", "mirror"], self._config(quorum))

    def play(self, calls: int, chosen: Sequence[faults.Fault] = faults.ALL) -> None:
        """Raises `LabError` at the first check that fails."""
        deck: list[faults.Fault] = []
        while self.sent < calls:
            deck = deck or self.dice.sample(chosen, len(chosen))
            fault, began = deck.pop(), time.monotonic()
            self._play_round(fault)
            verdict = self._settle()
            took = time.monotonic() - began
            print(f"{self.sent:6} calls  {took:5.1f} s  {fault.__name__}", flush=True)
            if self.sent < calls:
                self._delete_servers(verdict)
            else:
                self.tally.update(verdict.excused.values())
        writers = self.rig.placement.writers.values()
        self.tally["instances that several workers wrote"] = sum(len(it) > 1 for it in writers)

    def check(self) -> checker.Verdict:
        return checker.check(self.rig.stack, self.calls)

    def go_on(self, share: float) -> None:
        """Send this share of the calls that the round has left."""
        left = self._round_size - len(self._round)
        self._feed(len(self._round) + int(left * share), PATIENCE)

    def mark(self, event: str) -> None:
        for call in [*self._round, *self._unanswered]:
            call.suffered.add(event)

    def send(self, deaf: bool = False) -> None:
        if len(self._round) % GROUPS_LAST == 0:
            self._groups = [
                Group(f"{policy} {limit} {self.sent}", policy, max_server_per_host=limit)
                for policy, limit in POLICIES
            ]
            seeding.add(self.rig.stack.database, Cloud(groups=self._groups))
        draws, records = self._draws, self.rig.records
        size, group = draws.choice(SIZES), draws.choice([*self._groups, None, None, None])
        count, evacuates = draws.choice([1, 1, 1, 1, 2, 3]), draws.random() < 0.1
        if evacuates and self._landed:
            boot = self._landed.pop()
            call = records.move(boot.spec, boot.instances[0], boot.host, None)
            self._moves[call] = boot
        else:
            call = records.boot(size, group, count)
        call.deaf = deaf
        self.sent += 1
        for calls in (self.calls, self._round, self._unanswered)[: 2 if deaf else 3]:
            calls.append(call)
        self.rig.conductor.send(call)

    def _config(self, quorum: bool) -> dict[str, dict[str, Any]]:
        login = f"{rabbit.WORKER.name}:{rabbit.WORKER.password}"
        nodes = ",".join(f"{login}@{LOOPBACK}:{line.port}" for line in self.broker_lines)
        return {
            "DEFAULT": {"transport_url": f"rabbit://{nodes}/{self.rig.vhost.strip('/')}"},
            "placement": {"timeout": faults.PLACEMENT_TIMEOUT},
            "oslo_messaging_rabbit": {
                "heartbeat_timeout_threshold": 4,
                "rabbit_quorum_queue": quorum,
                "rabbit_transient_quorum_queue": quorum,
            },
        }

    def _play_round(self, fault: faults.Fault) -> None:
        self.rounds += 1
        self._round = []
        effects = [drop, after_effect(drop), after_effect(page(502))]
        self.rig.placement.inject(
            lambda request: self._noise.choice(effects)(request),
            lambda request: request.method != "GET" and self._noise.random() < NOISE,
        )

        self._feed(self._round_size // 2, PATIENCE)
        seconds = fault(self)
        self.tally[f"fault: {fault.__name__}"] += 1
        ends = time.monotonic() + seconds
        self._feed(self._round_size * 3 // 4, seconds)
        while time.monotonic() < ends:
            self._listen()
        while self.repairs:
            self.repairs.pop()()
        self.rig.heal()
        self._feed(self._round_size, PATIENCE)

    def _feed(self, upto: int, seconds: float) -> None:
        """Send calls until the round has `upto`. One that may be lost takes no place."""
        deadline = time.monotonic() + seconds
        while len(self._round) < upto and time.monotonic() < deadline:
            if sum(not call.suffered for call in self._unanswered) < WINDOW:
                self.send()
                self._listen(0)
            else:
                self._listen()

    def _listen(self, seconds: float = 0.05) -> None:
        """Act on the answers that have come, as the conductor and the computes would."""
        self.rig.conductor.listen(seconds)
        for call in [call for call in self._unanswered if call.answers]:
            self._unanswered.remove(call)
            self.tally[f"answer: {call.answer.error or 'placed'}"] += 1
            if call in self._moves:
                continue
            if call.answer.error:
                self.rig.records.bury(call)
            # The others stay in flight.
            elif self._noise.random() < 0.5:
                self.rig.records.land(call, self._hosts)
                if not call.group and len(call.instances) == 1:
                    self._landed.append(call)

    def _settle(self) -> checker.Verdict:
        deadline = time.monotonic() + PATIENCE
        while True:
            self._listen(0.2)
            verdict = self.check()
            problems = verdict.violations or verdict.unsettled
            problems += [f"{each.name} has ended" for each in self.rig.workers if not each.running]
            if not problems:
                return verdict
            if verdict.violations or time.monotonic() > deadline:
                raise LabError("\n".join([f"round {self.rounds}:", *problems]))

    def _delete_servers(self, verdict: checker.Verdict) -> None:
        """Make room: delete most servers that were answered for, and leaks that are old."""
        families: dict[Call, list[Call]] = {}
        for call in self.calls:
            families.setdefault(self._moves.get(call, call), []).append(call)

        def may_go(call: Call) -> bool:
            # A failed call stays for a while, so that a claim of it that lands late is judged.
            is_placed = bool(call.answers) and not call.answer.error and call not in verdict.excused
            return is_placed or time.monotonic() - call.sent_at > LEAK_AGE

        gone = {
            call
            for family in families.values()
            if all(map(may_go, family)) and self._noise.random() < 0.85
            for call in family
        }
        self.tally.update(why for call, why in verdict.excused.items() if call in gone)
        self.rig.records.erase([instance for call in gone for instance in call.instances])
        for calls in (self.calls, self._unanswered, self._landed):
            calls[:] = [call for call in calls if call not in gone]
