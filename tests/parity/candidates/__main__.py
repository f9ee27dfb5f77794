"""Compare the in-memory search for allocation candidates with real Placement."""

import argparse
from collections import Counter
from random import Random

from parity import recording
from parity.candidates import scenarios, upstream
from parity.candidates.judge import Judge, services

RECORDED_CASES = 300


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/parity candidates", description=__doc__)
    parser.add_argument("--cases", type=int, default=5000, help="how many to generate (5,000)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = recording.parse_arguments(parser)
    if arguments.cases < RECORDED_CASES:
        parser.error(f"--cases must be at least {RECORDED_CASES}, to reach every feature")
    cases = RECORDED_CASES if arguments.record else arguments.cases

    judges: list[Judge] = []
    with services() as running:

        def new_judge() -> Judge:
            judges.append(Judge(*running))
            return judges[-1]

        scenarios.generated_cases(new_judge(), arguments.seed, cases)
        for name, fixture in upstream.load(running[0].folder).items():
            rng = Random(f"{arguments.seed} {name}")
            scenarios.placements_own_tests(new_judge(), fixture, rng, extra=cases // 100)
        for scenario in scenarios.EDGE_CASES:
            scenario(new_judge())

    for what, count in sorted(sum((judge.counts for judge in judges), Counter[str]()).items()):
        print(f"{count:8} {what}")
    if arguments.record:
        recording.write("candidates", (line for judge in judges for line in judge.lines))


if __name__ == "__main__":
    main()
