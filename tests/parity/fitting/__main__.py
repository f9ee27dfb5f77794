"""Compare NUMA and PCI fitting with Nova's own functions on many generated cases."""

import argparse
import sys

from parity import recording
from parity.fitting import coverage, oracle, timing

#: The seed, and how many fits and flavors, of a recording.
RECORDED = (1, 1500, 3000)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/parity fitting", description=__doc__)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--cases", type=int, default=50_000, help="instances to fit to hosts")
    parser.add_argument("--flavors", type=int, default=20_000, help="flavors and images to read")
    parser.add_argument("--time", action="store_true", help="only time novasched's own search")
    arguments = recording.parse_arguments(parser)
    if arguments.time:
        timing.main()
        return 0

    asked = arguments.seed, arguments.cases, arguments.flavors
    seed, cases, flavors = RECORDED if arguments.record else asked
    placing, sizing = oracle.compare_placing(seed, cases), oracle.compare_constraints(seed, flavors)
    for name, tally in {"fitting": placing, "constraints": sizing}.items():
        for feature, count in sorted(tally.reached.items()):
            print(f"{count:8} {feature}")
        summary = f"{name}: {tally.cases} cases, {len(tally.disagreements)} disagreements"
        print(*tally.disagreements[:10], summary, sep="\n")
    if placing.disagreements or sizing.disagreements:
        return 1
    if arguments.record:
        if gaps := coverage.PLACING - {*placing.reached} | coverage.CONSTRAINTS - {*sizing.reached}:
            print("never reached:", *sorted(gaps), sep="\n  ")
            return 1
        recording.write("fitting", placing.lines + sizing.lines)
    return 0


if __name__ == "__main__":
    sys.exit(main())
