"""Runs three workers under seeded faults on real services, and checks what they leave behind."""

import argparse
import sys
from contextlib import ExitStack

from lab.process import LabError, run_folder
from lab.rabbit import start_cluster
from lab.stack import Stack
from reliability import faults
from reliability.chaos import Run
from reliability.rig import Rig


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/stress chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calls", type=int, default=10_000, help="at least so many (10,000)")
    parser.add_argument("--round", type=int, default=100, help="calls for each fault (100)")
    parser.add_argument("--cluster", action="store_true", help="three brokers, and quorum queues")
    parser.add_argument("--quorum", action="store_true", help="quorum queues on one broker")
    parser.add_argument("--kills", action="store_true", help="no faults but killed workers")
    by_name = {fault.__name__: fault for fault in faults.ALL}
    parser.add_argument("--fault", action="append", choices=by_name, help="only this; repeatable")
    options = parser.parse_args()

    with ExitStack() as cleanup:
        stack = cleanup.enter_context(Stack(run_folder("chaos")))
        print(f"seed {options.seed}, logs in {stack.folder}", flush=True)
        brokers = [stack.rabbit]
        if options.cluster:
            brokers = start_cluster(stack.folder / "cluster")
            for node in brokers:
                stack.adopt(node)
        rig, quorum = cleanup.enter_context(Rig(stack)), options.quorum or options.cluster
        run = Run(rig, brokers, options.seed, options.round, quorum)
        chosen = [by_name[name] for name in options.fault or by_name]
        try:
            run.play(options.calls, faults.KILLS if options.kills else chosen)
        except LabError as error:
            print(f"FAILED: {error}")
            return 1
        finally:
            for what, count in sorted(run.tally.items()):
                print(f"{count:6}  {what}")
    print(f"passed: {run.sent} calls, and no violation")
    return 0


if __name__ == "__main__":
    sys.exit(main())
