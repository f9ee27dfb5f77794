"""Puts generated cases to Nova and to novasched, and collects where they differ."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from random import Random
from typing import Any

from lab.driver import ask_driver
from parity.fitting import cases
from parity.fitting.placing import Trial
from parity.fitting.sizing import Sizing

BATCH = 250
#: A long run keeps no more answers than a recording can use.
MOST_RECORDED = 3000


@dataclass
class Tally:
    cases: int = 0
    reached: Counter[str] = field(default_factory=Counter)
    disagreements: list[str] = field(default_factory=list)
    #: Each question with our answer, as a recording holds them.
    lines: list[dict[str, Any]] = field(default_factory=list)


def compare_placing(seed: int, cases_wanted: int) -> Tally:
    """Guests arrive on a host one after another, each finding it as Nova left it."""

    def trials() -> Iterator[Trial]:
        for number in count():
            rng = Random(f"{seed}/{number}")
            roomy = rng.random() < 0.5
            first = host = cases.host(rng, roomy)
            for _ in range(rng.randint(1, 6)):
                trial = Trial(host, cases.guest(rng, host, roomy))
                if trial.fitted and host is not first:
                    trial.reached.add("fits: after other guests")
                host = trial.after
                yield trial

    return _compare("place", islice(trials(), cases_wanted))


def compare_constraints(seed: int, cases_wanted: int) -> Tally:
    sizings = (Sizing(Random(f"{seed}/{number}")) for number in range(cases_wanted))
    return _compare("constraints", sizings)


def _compare(kind: str, trials: Iterator[Trial | Sizing]) -> Tally:
    tally = Tally()
    # Nova logs a line or more for every cell that it tries.
    logging.getLogger("nova").setLevel(logging.CRITICAL)
    while batch := list(islice(trials, BATCH)):
        answers = ask_driver("fitting", ({kind: trial.question} for trial in batch))
        for trial, answer in zip(batch, answers, strict=True):
            tally.disagreements += [
                f"case {tally.cases}, {what}:\n  Nova: {theirs}\n  ours: {ours}\n"
                f"  case: {json.dumps({kind: trial.question})}"
                for what, theirs, ours in trial.differences(answer)
            ]
            if tally.cases < MOST_RECORDED:
                question = {kind: trial.question}
                tally.lines.append({"question": question, "answer": _judged(trial, answer)})
            tally.cases += 1
            tally.reached.update(trial.reached)
    return tally


def _judged(trial: Trial | Sizing, answer: dict[str, Any]) -> dict[str, Any]:
    """The part of an answer that Nova has an opinion on."""
    kept = dict(answer)
    if "misfit" in kept:
        kept["fits"] = kept.pop("misfit") is None
    if isinstance(trial, Trial) and not trial.used:
        kept.pop("host", None)
    return kept
