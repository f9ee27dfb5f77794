"""What processes use, and how figures are held to their targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import psutil

from lab.process import Process

Figures = dict[str, float]


@dataclass
class Verdict:
    what: str
    measured: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and self.measured < self.at_least
        return too_low or (self.at_most is not None and self.measured > self.at_most)

    def __str__(self) -> str:
        line = f"{self.what:<60}{number(self.measured):>10} {self.unit:<12}"
        for word, bound in (("least", self.at_least), ("most", self.at_most)):
            if bound is not None:
                line += f"at {word} {bound:g}: {'MISSED' if self.missed else 'met'}"
        return line.rstrip()


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 2}f}"


def p99(times: Sequence[float]) -> float:
    """By nearest rank: of up to a hundred calls, about the slowest."""
    return sorted(times)[math.ceil(0.99 * len(times)) - 1]


def cpu_seconds(process: Process) -> float:
    return float(sum(sum(each.cpu_times()[:2]) for each in _family(process)))


def memory_mb(process: Process) -> float:
    """Pages that a parent shares with its children count once."""
    return float(sum(each.memory_full_info().pss for each in _family(process)) / 2**20)


def _family(process: Process) -> list[Any]:
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]
