"""Compare novasched with Nova's scheduler on seeded random clouds."""

import argparse
import math
import sys
import time

from differential import world
from differential.judge import Score, Trial
from lab.process import run_folder
from lab.schemas import nova_release
from lab.stack import MODES, Stack

#: Fewer cases than this cannot be expected to put every rule to the test.
ENOUGH_FOR_EVERY_RULE = 500


def show(text: str) -> None:
    print(text, end="\n\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/differential", description=__doc__)
    parser.add_argument("--cases", type=int, help="how many, at least (default 10,000)")
    parser.add_argument("--seed", type=int, help="the first world; alone, the only one")
    parser.add_argument("--case", type=int, action="append", help="only this case of each world")
    parser.add_argument(
        "--subject",
        action="append",
        choices=[*MODES, "nova"],
        help="what to judge (default: both modes); `nova` tries the judge on Nova itself",
    )
    arguments = parser.parse_args()
    count = arguments.cases or (10_000 if arguments.seed is None else 1)
    first = arguments.seed or 0
    thorough = count >= ENOUGH_FOR_EVERY_RULE and not arguments.case

    score = Score()
    with Stack(run_folder("differential")) as stack:
        print(f"Nova {nova_release()}; logs in {stack.folder}", flush=True)
        for seed in range(first, first + math.ceil(count / world.CASES_PER_WORLD)):
            began = time.monotonic()
            with Trial(stack, world.generate(seed), score, show) as trial:
                found = trial.run(arguments.subject or MODES, arguments.case, prove=thorough)
            took = time.monotonic() - began
            show(f"seed {seed}: {len(found)} disagreements, {took:.0f} s")

    print(f"{score.cases} cases, {score.placed} placed, {len(score.disagreements)} disagreements")
    unproven = score.unproven() if thorough else []
    if unproven:
        print("never affected an outcome:", *unproven, sep="\n  ")
    return int(bool(score.disagreements or unproven))


if __name__ == "__main__":
    sys.exit(main())
