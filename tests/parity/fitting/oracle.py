"""Puts generated cases to Nova and to novasched, and collects where they differ."""

import json
import logging
import os
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from random import Random
from typing import Any

from lab.process import ROOT
from parity.fitting import cases
from parity.fitting.placing import Trial
from parity.fitting.sizing import Sizing

BATCH = 250


@dataclass
class Tally:
    cases: int = 0
    reached: Counter[str] = field(default_factory=Counter)
    disagreements: list[str] = field(default_factory=list)


def driver() -> Path:
    path = Path(os.environ.get("FITTING_DRIVER") or ROOT / "target/debug/examples/fitting")
    if not path.exists():
        raise FileNotFoundError(f"{path}: run `cargo build --features internals --example fitting`")
    return path


def ask(questions: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    lines = "".join(json.dumps(question) + "\n" for question in questions)
    run = subprocess.run([driver()], input=lines, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in run.stdout.splitlines()]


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
        answers = ask({kind: trial.question} for trial in batch)
        for trial, answer in zip(batch, answers, strict=True):
            tally.disagreements += [
                f"case {tally.cases}, {what}:\n  Nova: {theirs}\n  ours: {ours}\n"
                f"  case: {json.dumps({kind: trial.question})}"
                for what, theirs, ours in trial.differences(answer)
            ]
            tally.cases += 1
            tally.reached.update(trial.reached)
    return tally
