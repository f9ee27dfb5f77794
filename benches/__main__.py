"""Measures novasched against Nova's scheduler, and alone.

The parts are `compare`, `refusals`, `rules` (plugins and expressions), `planning`, `freshness` (the
cost of staying fresh), `standalone`, `scaling` (more standalone workers), `large` (one very large
request) and, given an earlier binary, `baseline`. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import platform
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from benches import (
    baseline,
    chart,
    following,
    freshness,
    large,
    planning,
    refusals,
    rules,
    scaling,
    standalone,
    targets,
)
from benches.cloud import CONFIG, CORES, mixed_cloud
from benches.compare import Bench
from benches.measure import Figures, Verdict
from lab.process import novasched_binary, run_folder
from lab.schemas import nova_release
from lab.stack import ALL_MODES, Stack

ON_A_CLOUD = ("compare", "refusals", "rules", "planning")
PARTS = (*ON_A_CLOUD, "freshness", "standalone", "scaling", "large", "baseline")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "hosts", type=int, nargs="*", default=[1_000, 10_000], help="cloud sizes (1000 10000)"
    )
    parser.add_argument("--only", action="append", choices=PARTS, help="repeatable")
    parser.add_argument("--python-calls", type=int, default=15, help="calls for each figure (15)")
    parser.add_argument("--ask-calls", type=int, default=5, help="with always_ask_placement (5)")
    parser.add_argument("--calls", type=int, default=200, help="for both modes and the floor (200)")
    parser.add_argument("--json", type=Path, help="where to write the figures (beside the logs)")
    parser.add_argument("--baseline", type=Path, help="an earlier binary to compare with")
    arguments = parser.parse_args()
    if "baseline" in (arguments.only or ()) and not arguments.baseline:
        parser.error("--only baseline needs --baseline")
    return arguments


def compare(bench: Bench, arguments: argparse.Namespace) -> dict[str, Figures]:
    calls = {"mirror": arguments.calls, "ask": arguments.calls, "asking": arguments.ask_calls}
    steps = {"python": partial(bench.python, arguments.python_calls)}
    for mode in ALL_MODES:
        steps[mode] = partial(bench.novasched, bench.stack.novasched(mode, CONFIG), calls[mode])
    steps["floor"] = partial(bench.floor, bench.stack.novasched("asking", CONFIG), arguments.calls)
    results = {}
    for name, step in steps.items():
        print(f"{len(bench.cloud.hosts):,} hosts: measuring {name}", file=sys.stderr)
        results[name] = step()
    return results


def main() -> int:
    arguments = parse_arguments()
    parts = arguments.only or PARTS
    folder = run_folder("bench")
    output = arguments.json or folder / "results.json"
    record: dict[str, Any] = {
        "binary": str(novasched_binary()),
        "nova": nova_release(),
        "machine": {"cores": CORES, "platform": platform.platform(), "load": os.getloadavg()[0]},
        "figures": {},
        "verdicts": {},
    }

    def show(title: str, verdicts: list[Verdict]) -> None:
        print(f"\n{title}", *verdicts, "", sep="\n", flush=True)
        record["verdicts"][title] = [asdict(each) | {"missed": each.missed} for each in verdicts]
        output.write_text(json.dumps(record, indent=2) + "\n")

    # Commits wait for the disk here, as they do in a real cloud.
    with Stack(folder, CORES, ["--innodb-flush-log-at-trx-commit=1"]) as stack:
        if "standalone" in parts:
            show("Standalone", standalone.measure(stack.rabbit))
        if "scaling" in parts:
            show("More standalone workers", scaling.measure(stack.rabbit, stack.database))
        if "large" in parts:
            show("One large request", large.measure(stack.rabbit))
        has_baseline = "baseline" in parts and arguments.baseline
        plans: dict[int, planning.Seconds] = {}
        for hosts in arguments.hosts:
            is_fresh_measured = "freshness" in parts and hosts == max(arguments.hosts)
            if not (is_fresh_measured or has_baseline or set(ON_A_CLOUD) & set(parts)):
                continue
            cloud = mixed_cloud(hosts)
            cloud.has_requests = "planning" in parts
            stack.seed(cloud)
            stack.analyze_tables()
            if "compare" in parts:
                results = record["figures"][hosts] = compare(Bench(stack, cloud), arguments)
                print(f"\n{targets.table(hosts, results)}")
                output.with_suffix(".svg").write_text(chart.draw(record["figures"]))
                show(f"Against Nova at {hosts:,} hosts", targets.verdicts(hosts, results))
            if "refusals" in parts:
                show(f"Refusals at {hosts:,} hosts", refusals.measure(stack, cloud))
            if "rules" in parts:
                costs = rules.measure(Bench(stack, cloud), arguments.python_calls, arguments.calls)
                show(f"Operators' rules at {hosts:,} hosts", costs)
            if "planning" in parts:
                costs, plans[hosts] = planning.measure(stack, cloud, plans.get(hosts // 10, {}))
                show(f"Planners at {hosts:,} hosts", costs)
            if has_baseline:
                verdicts = baseline.measure(stack, cloud, arguments.baseline.resolve())
                show(f"Against {arguments.baseline} at {hosts:,} hosts", verdicts)
            if is_fresh_measured:
                show(f"Staying fresh at {hosts:,} hosts", freshness.measure(stack, cloud))
                show(f"The same in ask mode at {hosts:,} hosts", following.measure(stack, cloud))
    print(f"Figures in {output}, and any chart beside them")
    return int(any(each["missed"] for part in record["verdicts"].values() for each in part))


if __name__ == "__main__":
    sys.exit(main())
