"""Judges a world as usual, and keeps what a replay without any service needs.

The replay cannot ask Nova to follow novasched's choices, as a live run does. So the answer kept is
the one that Nova gives with equal weights in the order of the nodes' names, and with the best host
drawn from the subset. With it go Nova's weights, and every allocation that Nova might have taken.
"""

import json
from typing import Any

from lab import conf
from lab.process import novasched_binary, run
from parity.differential.case import Case
from parity.differential.judge import Agreed, Trial
from parity.differential.outcome import Outcome


class Recorder(Trial):
    def record(self) -> dict[str, Any]:
        """The world's line in the recording. It is of no use if the score has disagreements."""
        self._cases: list[dict[str, Any]] = []
        self._undrawn: list[Outcome] = []
        # Nova needs to be told which of like devices to take, on the hosts that it will choose.
        if self.world.settings["filter_scheduler"]["host_subset_size"]:
            no_draw = {"filter_scheduler": {"host_subset_size": 1}}
            self._undrawn = self._answers("mirror", self.world.cases, no_draw)
        self.run()
        return {
            "seed": self.world.seed,
            "options": conf.render(self.world.settings),
            "cloud": self._snapshot(),
            "cases": self._cases,
        }

    def _judge(
        self, case: Case, answers: dict[str, Outcome], prove: bool, agreed: Agreed | None = None
    ) -> list[str]:
        like = self._undrawn[case.number] if self._undrawn else answers["mirror"]
        outcome, notes = self._ask_nova(case, like, recording=True)
        self._cases.append(_recorded(case, outcome, notes))
        return super()._judge(case, answers, prove, (outcome, notes["active"]))

    def _snapshot(self) -> Any:
        """`novasched snapshot`, without what differs from one run to the next."""
        _, path = self.stack.write_config("snapshot", self.stack.novasched_config("mirror"))
        cloud = json.loads(run([novasched_binary(), "snapshot", "--json", "--config-file", path]))
        del cloud["captured"]
        for host in cloud["hosts"]:
            host["nodes"].sort(key=lambda node: node["name"])
        roots: dict[str, str] = {}
        for provider in cloud["providers"]:
            roots[provider["uuid"]] = roots.get(provider["parent"], provider["uuid"])
        cloud["providers"].sort(key=lambda provider: roots[provider["uuid"]])
        return cloud


def _recorded(case: Case, outcome: Outcome, notes: dict[str, Any]) -> dict[str, Any]:
    rounds = notes["candidates"]

    def choice(instance: int, place: int, selection: dict[str, Any]) -> dict[str, Any]:
        # The alternates come from Nova's last ranking.
        candidates = rounds[-1 if place else instance][selection["nodename"]]
        return {
            "fields": {key: it for key, it in selection.items() if key != "allocation_request"},
            "allocations": candidates if case.claims else [None],
        }

    added = (line.split()[1:4] for line in outcome.written if line.startswith("+ "))
    return {
        "number": case.number,
        "args": notes["args"],
        "network": notes["network"],
        "failure": outcome.failure,
        "selections": [
            [choice(instance, place, selection) for place, selection in enumerate(row)]
            for instance, row in enumerate(outcome.selections)
        ],
        "consumers": {consumer: [project, user] for consumer, project, user in added},
        "weights": notes["weights"],
    }
