"""Compare NUMA and PCI fitting with Nova's own functions on many generated cases.

Needs Nova installed, and `cargo build --features internals --example fitting`.
"""

import argparse
import sys

from parity.fitting import oracle


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--cases", type=int, default=50_000, help="guests to fit to hosts")
    parser.add_argument("--flavors", type=int, default=20_000, help="flavors and images to read")
    options = parser.parse_args()

    tallies = {
        "fitting": oracle.compare_placing(options.seed, options.cases),
        "constraints": oracle.compare_constraints(options.seed, options.flavors),
    }
    for name, tally in tallies.items():
        print(*tally.disagreements[:10], sep="\n")
        print(f"{name}: {tally.cases} cases, {len(tally.disagreements)} disagreements")
        for feature, count in sorted(tally.reached.items()):
            print(f"{count:8} {feature}")
    return int(any(tally.disagreements for tally in tallies.values()))


if __name__ == "__main__":
    sys.exit(main())
