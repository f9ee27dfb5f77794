"""Compares the binary under test with an earlier one.

A machine's speed drifts by more than the two differ. So both run at once, each on a virtual host
of its own, and take short turns.
"""

import statistics
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

from benches import standalone
from benches.cloud import CONFIG
from benches.compare import BATCH, CALLERS, PINNED, Bench
from benches.measure import Verdict
from lab.cloud import Cloud
from lab.process import novasched_binary
from lab.rabbit import RabbitMQ
from lab.stack import FILLED, MODES, Stack

#: How much slower counts as no slower, since two runs of one binary differ by about as much.
NOISE = 1.05
#: The ratio within one turn strays by about a fifth, so it takes many turns to see a twentieth.
TURNS = 40

T = TypeVar("T")


def measure(stack: Stack, cloud: Cloud, baseline: Path) -> list[Verdict]:
    stack.rabbit.add_vhosts("baseline", "new")
    found = measure_standalone(stack.rabbit, baseline)
    for mode in MODES:
        with ExitStack() as running:
            benches = []
            for vhost, binary in (("baseline", baseline), ("new", novasched_binary())):
                worker = stack.novasched(mode, CONFIG, vhost, binary)
                # An earlier binary may ask on every call, and so never say that it is filled.
                worker.fills_mirror &= FILLED.encode() in binary.read_bytes()
                running.enter_context(worker)
                benches.append(Bench(stack, cloud, vhost))
            calls = 10 if mode == "mirror" else 1
            figures = {
                "plain request": partial(Bench.median_ms, extra_specs={}, calls=calls),
                "pinned NUMA request": partial(Bench.median_ms, extra_specs=PINNED, calls=calls),
                f"{BATCH} instances": partial(
                    Bench.median_ms, extra_specs={}, calls=1, count=BATCH
                ),
                f"a call among {CALLERS} callers": partial(Bench.ms_among_callers, calls=2 * calls),
            }
            for name, figure in figures.items():
                old, new, ratio = _in_turns(benches, figure)
                what = f"{mode}: {name}, {old:,.0f} ms and now {new:,.0f}"
                found.append(Verdict(what, ratio, "x the time", at_most=NOISE))
    return found


def measure_standalone(broker: RabbitMQ, baseline: Path) -> list[Verdict]:
    def milliseconds_a_call(calls: int, window: int, vhost: str) -> float:
        times = standalone.answer_times(broker, calls, window, vhost)
        return 1000 * (times[-1] - times[0]) / (calls - 1)

    figures = {
        "plain request": partial(milliseconds_a_call, 50, 1),
        f"a call among {standalone.WINDOW}": partial(milliseconds_a_call, 300, standalone.WINDOW),
    }
    found = []
    with (
        standalone.serving(broker, standalone.USUAL, 1, "baseline", baseline),
        standalone.serving(broker, standalone.USUAL, 1, "new"),
    ):
        for name, figure in figures.items():
            old, new, ratio = _in_turns(["baseline", "new"], figure)
            what = f"standalone: {name}, {old:.2f} ms and now {new:.2f}"
            found.append(Verdict(what, ratio, "x the time", at_most=NOISE))
    return found


def _in_turns(benches: list[T], figure: Callable[[T], float]) -> tuple[float, float, float]:
    """The medians of each one's figure, and of the ratio within a turn."""
    pairs = []
    for turn in range(1 + TURNS):
        order = 1 if turn % 2 else -1
        old, new = [figure(bench) for bench in benches[::order]][::order]
        pairs.append((old, new, new / old))
    # The first turn warms both up.
    old, new, ratio = map(statistics.median, zip(*pairs[1:], strict=True))
    return old, new, ratio
