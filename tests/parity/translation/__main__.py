"""Compare calls, queries, replies, failures and notifications with Nova's own code."""

import argparse
import importlib
import logging
import sys
import warnings

from parity import recording
from parity.translation import judge

#: Fewer cases than this cannot be expected to reach every rule. A recording holds so many.
ENOUGH_FOR_EVERY_RULE = 300


def prepare_nova() -> None:
    """This must come before the rest of Nova is imported."""
    warnings.simplefilter("ignore")
    logging.disable()
    monkey_patch = importlib.import_module("nova.monkey_patch")
    if hasattr(monkey_patch, "poison_eventlet"):
        monkey_patch.patch(backend="threading")
    importlib.import_module("nova.objects").register_all()


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/parity translation", description=__doc__)
    parser.add_argument("--cases", type=int, default=ENOUGH_FOR_EVERY_RULE)
    parser.add_argument("--seed", type=int, default=0)
    arguments = recording.parse_arguments(parser)
    prepare_nova()
    from parity.translation.cases import run

    cases = run(arguments.cases, arguments.seed)
    found = [difference for case in cases for difference in judge.differences(case)]
    gaps = judge.gaps(cases) if len(cases) >= ENOUGH_FOR_EVERY_RULE else []
    print(*found[:10], *gaps, f"{len(cases)} cases, {len(found)} disagreements", sep="\n")
    if found or gaps:
        return 1
    if arguments.record:
        recording.write("translation", (case["line"] for case in cases))
    return 0


if __name__ == "__main__":
    sys.exit(main())
