"""Runs worlds, and keeps the score."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

from lab import conf, identity
from lab.process import Process
from lab.stack import ALL_MODES, Stack, Worker
from lab.standins import Neutron
from parity.differential import clouds, rules
from parity.differential.case import Case
from parity.differential.features import FEATURES
from parity.differential.outcome import Ledger, Outcome, observe
from parity.differential.world import World

#: Each costs a call to Nova.
_PROOFS_TRIED_PER_CASE = 3

#: An outcome of Nova's, and the rules that acted in it.
Agreed = tuple[Outcome, list[str]]


@dataclass
class Score:
    cases: int = 0
    #: How many cases were answered with hosts, and how many had each feature and call form.
    placed: int = 0
    features: Counter[str] = field(default_factory=Counter)
    disagreements: list[str] = field(default_factory=list)
    #: Each rule, with claims or without, whose omission changed an outcome that was agreed on.
    proven: set[tuple[str, bool]] = field(default_factory=set)
    attempts: Counter[tuple[str, bool]] = field(default_factory=Counter)

    def __add__(self, other: "Score") -> "Score":
        return Score(
            self.cases + other.cases,
            self.placed + other.placed,
            self.features + other.features,
            self.disagreements + other.disagreements,
            self.proven | other.proven,
            self.attempts + other.attempts,
        )

    def unproven(self) -> list[str]:
        return [
            f"{rule} {'with' if claims else 'without'} claims never affected an outcome"
            for rule in sorted(rules.ALL)
            for claims in (True, False)
            if (rule, claims) not in self.proven
        ]

    def thin_spots(self) -> list[str]:
        """What the cases tried too seldom to be worth recording."""
        operations = ["multi_create", "migrate", "resize_across_cells", "evacuate", "rebuild"]
        forms = [f"RPC 4.{minor}" for minor in (0, 3, 4, 5)]
        wanted = [*(feature.__name__ for feature in FEATURES), *operations, *forms]
        thin = [f"{name} is in under 3 cases" for name in wanted if self.features[name] < 3]
        if self.placed < self.cases / 2:
            thin.append("most cases are refusals, which agree too easily")
        return thin


class Trial:
    """One world on a stack, with Nova's scheduler running as the reference.

    A subject is a mode, or `nova`: an untouched nova-scheduler, to try the judge itself.
    """

    def __init__(
        self,
        stack: Stack,
        world: World,
        score: Score,
        on_disagreement: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._on_disagreement = on_disagreement
        self.stack = stack
        self.world = world
        self.score = score
        self._folder = stack.folder / f"world-{world.seed}"
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._folder.mkdir(exist_ok=True)
        self.stack.seed(self.world.cloud)
        self._ledger = Ledger(self.stack.database)
        with ExitStack() as cleanup:
            neutron = cleanup.enter_context(Neutron())
            neutron.records |= clouds.neutron_records()
            login = self.stack.keystone.auth_options(identity.SERVICE)
            network = {"neutron": login | {"endpoint_override": neutron.url}}
            self._config = conf.merged(self.world.settings, network)
            launcher = [sys.executable, "-m", "parity.differential.reference", str(self._folder)]
            self._reference = self.stack.python_scheduler(self._config, "python", launcher)
            cleanup.callback(self._reference.kill)
            # It loads while the first subject answers.
            self._reference.spawn()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(
        self,
        subjects: Sequence[str] = ALL_MODES,
        only: Collection[int] | None = None,
        subject_config: conf.Config | None = None,
        prove: bool = True,
    ) -> list[str]:
        """Judge every case, or `only` those numbered, and return the disagreements."""
        cases = [case for case in self.world.cases if only is None or case.number in only]
        answers = {subject: self._answers(subject, cases, subject_config) for subject in subjects}
        self._reference.wait_ready()
        found = []
        for index, case in enumerate(cases):
            for report in self._judge(
                case, {name: answers[name][index] for name in subjects}, prove
            ):
                found.append(report)
                self._on_disagreement(report)
        self.score.disagreements += found
        return found

    def _answers(self, name: str, cases: list[Case], extra: conf.Config | None) -> list[Outcome]:
        config = conf.merged(self._config, extra)
        process: Process
        if name in ALL_MODES:
            process, vhost = self.stack.novasched(name, config, name), str(name)
        else:
            process, vhost = self.stack.python_scheduler(config), "/"
        outcomes: list[Outcome] = []
        with process:
            caller = self.stack.caller(vhost)
            remembers = name != "asking" or self._config["novasched"]["count_claims_in_flight"]
            for case in cases:
                # The last claim was removed behind its back, which it need not notice at once.
                if remembers and isinstance(process, Worker) and outcomes and outcomes[-1].written:
                    process.reload() if process.fills_mirror else caller.refresh()
                outcomes.append(observe(case, caller, self.world.cloud, self._ledger))
        return outcomes

    def _judge(
        self, case: Case, answers: dict[str, Outcome], prove: bool, agreed: Agreed | None = None
    ) -> list[str]:
        """Nova is not asked about an answer that it has given already, such as `agreed`."""
        disagreements = []
        for name, answer in answers.items():
            if agreed and answer == agreed[0]:
                continue
            expected, notes = self._ask_nova(case, answer)
            if answer == expected:
                agreed = answer, notes["active"]
            else:
                disagreements.append(self._report(case, name, answer, expected, notes))
        self.score.cases += 1
        self.score.features.update([*case.features, f"RPC {case.version}"])
        if agreed and not disagreements:
            self.score.placed += bool(agreed[0].selections)
            if prove:
                self._prove(case, *agreed)
        return disagreements

    def _prove(self, case: Case, agreed: Outcome, active: list[str]) -> None:
        score = self.score
        unproven = [key for rule in active if (key := (rule, case.claims)) not in score.proven]
        unproven.sort(key=lambda key: score.attempts[key])
        for key in unproven[:_PROOFS_TRIED_PER_CASE]:
            score.attempts[key] += 1
            if self._ask_nova(case, agreed, omit=key[0])[0].choice() != agreed.choice():
                score.proven.add(key)

    def _ask_nova(
        self, case: Case, like: Outcome, omit: str | None = None, recording: bool = False
    ) -> tuple[Outcome, Any]:
        brief = {"rounds": _rounds(case, like), "omit": omit, "recording": recording}
        (self._folder / "brief.json").write_text(json.dumps(brief))
        outcome = observe(case, self.stack.caller("python"), self.world.cloud, self._ledger)
        outcome.failure = outcome.failure and _without_host(outcome.failure)
        return outcome, json.loads((self._folder / "notes.json").read_text())

    def _report(self, case: Case, name: str, answer: Outcome, expected: Outcome, notes: Any) -> str:
        again = f"scripts/parity differential --seed {self.world.seed} --case {case.number}"
        again += " --plugins" if "run_in_python" in self.world.settings["novasched"] else ""
        weights = [{node: round(w, 6) for node, w in each.items()} for each in notes["weights"]]
        return "\n".join(
            [
                f"=== seed {self.world.seed}, case {case.number}: {name} disagrees with Nova",
                f"to see it again: {again}",
                str(case),
                expected.difference(answer, "Nova", name),
                f"rules that acted in Nova: {', '.join(notes['active'])}",
                *(f"Nova's weights: {each}" for each in weights),
                f"settings: {self._reference.log_path.with_suffix('.conf')}",
            ]
        )


def _without_host(failure: str) -> str:
    """A listed departure: the one message in which Nova tells a tenant a host's name."""
    if not failure.startswith("ComputeHostMetricNotFound: "):
        return failure
    return re.sub(r" on the compute host node \S+\.$", " on a compute host node.", failure)


def _rounds(case: Case, outcome: Outcome) -> list[dict[str, Any]]:
    """Nova ranks once for each instance, and after several once more for their alternates."""
    # An old call form's reply has no allocation, so that is known only from what was written.
    rows = [
        [(each["nodename"], each.get("allocation_request", outcome.shares(uuid))) for each in row]
        for uuid, row in zip(case.instances, outcome.selections, strict=False)
    ]
    if len(rows) > 1:
        rows = [*(row[:1] for row in rows), [each for row in rows for each in row[1:]]]
    return [dict(row) for row in rows]
