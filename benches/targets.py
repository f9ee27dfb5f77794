"""The comparison's table, and how much better than Nova's scheduler novasched must be."""

from collections.abc import Sequence

from benches.compare import BATCH, CALLERS
from benches.measure import Figures, Verdict, number

#: Each figure's label, and whether more of it is better.
FIGURES = {
    "plain_median_ms": ("plain request, median ms", False),
    "plain_p99_ms": ("plain request, p99 ms", False),
    "pinned_median_ms": ("pinned NUMA request, median ms", False),
    "pinned_p99_ms": ("pinned NUMA request, p99 ms", False),
    "batch_median_ms": (f"{BATCH} instances, median ms", False),
    "batch_with_numa_ms": ("the same with NUMATopologyFilter, once", False),
    "calls_per_second": (f"calls a second, {CALLERS} callers", True),
    "cpu_ms_per_call": ("scheduler CPU per call, ms", False),
    "memory_mb": ("memory (PSS), MiB", False),
    "start_seconds": ("seconds to start and fill the mirror", False),
}
#: How many times better than Nova's scheduler a mode must be, by number of hosts.
TARGETS = {
    ("mirror", "plain_median_ms"): {1_000: 40, 10_000: 100},
    ("mirror", "pinned_median_ms"): {1_000: 40, 10_000: 100},
    ("mirror", "calls_per_second"): {1_000: 50, 10_000: 150},
    ("mirror", "batch_median_ms"): {1_000: 10, 10_000: 15},
    ("mirror", "cpu_ms_per_call"): {1_000: 300, 10_000: 300},
    ("mirror", "memory_mb"): {1_000: 10, 10_000: 8},
    ("ask", "plain_median_ms"): {1_000: 15, 10_000: 40},
    ("ask", "pinned_median_ms"): {1_000: 15, 10_000: 40},
    ("ask", "calls_per_second"): {1_000: 15, 10_000: 40},
}


def verdicts(hosts: int, results: dict[str, Figures]) -> list[Verdict]:
    found = []
    for (mode, figure), targets in TARGETS.items():
        label, more_is_better = FIGURES[figure]
        ratio = results[mode][figure] / results["python"][figure]
        better = ratio if more_is_better else 1 / ratio
        found.append(Verdict(f"{mode}: {label}", better, "x better", targets.get(hosts)))
    for mode, aim in (("mirror", 1.2), ("ask", 2.5)):
        for figure in ("plain_median_ms", "batch_median_ms"):
            what = f"{mode}: {FIGURES[figure][0]} (the aim is {aim})"
            found.append(Verdict(what, results[mode][figure] / results["floor"][figure], "x floor"))
    return found


def table(hosts: int, results: dict[str, Figures]) -> str:
    def row(label: str, cells: Sequence[str]) -> str:
        return f"{label:<42}" + "".join(f"{cell:>12}" for cell in cells)

    lines = [row(f"{hosts:,} hosts", list(results))]
    lines += [
        row(label, [number(each[figure]) if figure in each else "-" for each in results.values()])
        for figure, (label, _) in FIGURES.items()
    ]
    lines.append(row("calls timed", [f"{each['calls']:.0f}" for each in results.values()]))
    return "\n".join(lines)
