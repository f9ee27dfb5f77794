"""Compare novasched with Nova's scheduler on seeded random clouds."""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from lab.process import run_folder
from lab.schemas import nova_release
from lab.stack import ALL_MODES, Stack
from parity import recording
from parity.differential import world
from parity.differential.judge import Score, Trial
from parity.differential.record import Recorder

#: Fewer cases than this cannot be expected to put every rule to the test.
ENOUGH_FOR_EVERY_RULE = 500
#: A seed's last digit fixes some of the options, so these worlds have each such choice once.
RECORDED_SEEDS = range(10)


def show(text: str) -> None:
    print(text, end="\n\n", flush=True)


#: Shared by the jobs: how many worlds have been handed out, and how many cases they hold.
_handed_out = multiprocessing.Array("q", 2)


def worlds(first_seed: int, cases_wanted: int) -> Iterator[world.World]:
    """Those that no other job has taken, until there are enough cases."""
    while True:
        with _handed_out.get_lock():
            if _handed_out[1] >= cases_wanted:
                return
            generated = world.generate(first_seed + _handed_out[0])
            _handed_out[0] += 1
            _handed_out[1] += len(generated.cases)
        yield generated


def run_job(arguments: argparse.Namespace, prove: bool) -> Score:
    score = Score()
    with Stack(run_folder("differential")) as stack:
        print(f"Nova {nova_release()}; logs in {stack.folder}", flush=True)
        for generated in worlds(arguments.seed or 0, arguments.cases):
            began = time.monotonic()
            if arguments.plugins:
                world.with_plugins(generated)
            with Trial(stack, generated, score, show) as trial:
                found = trial.run(arguments.subject or ALL_MODES, arguments.case, prove=prove)
            took = time.monotonic() - began
            show(f"seed {generated.seed}: {len(found)} disagreements, {took:.0f} s")
    return score


def passes(score: Score, gaps: list[str]) -> bool:
    print(f"{score.cases} cases, {score.placed} placed, {len(score.disagreements)} disagreements")
    for gap in gaps:
        print(gap)
    return not score.disagreements and not gaps


def compare(arguments: argparse.Namespace) -> bool:
    arguments.cases = arguments.cases or (10_000 if arguments.seed is None else 1)
    thorough = arguments.cases >= ENOUGH_FOR_EVERY_RULE and not (
        arguments.case or arguments.plugins
    )

    # Proofs cost calls to Nova, so only as many jobs make them as a short run needs.
    one_is_enough = arguments.cases >= 4 * ENOUGH_FOR_EVERY_RULE * arguments.jobs
    proving = [thorough and (job == 0 or not one_is_enough) for job in range(arguments.jobs)]
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork")) as pool:
        score = sum(pool.map(run_job, [arguments] * arguments.jobs, proving), Score())
    return passes(score, score.unproven() if thorough else [])


def record() -> bool:
    score, lines = Score(), []
    with Stack(run_folder("differential")) as stack:
        print(f"Nova {nova_release()}; logs in {stack.folder}", flush=True)
        for seed in RECORDED_SEEDS:
            with Recorder(stack, world.generate(seed), score, show) as recorder:
                lines.append(recorder.record())
            show(f"seed {seed}: {score.cases} cases so far")
    if agreed := passes(score, score.unproven() + score.thin_spots()):
        recording.write("differential", lines)
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/parity differential", description=__doc__)
    parser.add_argument("--cases", type=int, help="how many, at least (default 10,000)")
    parser.add_argument("--seed", type=int, help="the first world; alone, the only one")
    parser.add_argument("--case", type=int, action="append", help="only this case of each world")
    parser.add_argument(
        "--subject",
        action="append",
        choices=[*ALL_MODES, "nova"],
        help="what to judge (default: every mode); `nova` tries the judge on Nova itself",
    )
    parser.add_argument("--plugins", action="store_true", help="add Python filters and weighers")
    parser.add_argument("--jobs", type=int, default=1, help="worlds at once, a core each (1)")
    arguments = recording.parse_arguments(parser)
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return int(not (record() if arguments.record else compare(arguments)))


if __name__ == "__main__":
    sys.exit(main())
