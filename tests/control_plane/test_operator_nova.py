"""`capacity` and `explain` beside Nova's real API, conductor and compute."""

import json
import subprocess

from lab.nova import Nova
from lab.process import PATIENCE, novasched_binary
from lab.stack import MODES


def test_capacity_is_the_boots_that_succeed_and_the_next_ones_error_is_explained(stack):
    def answer(mode, *arguments):
        _, path = stack.write_config("operator", stack.novasched_config(mode))
        argv = [novasched_binary(), *arguments, "--json", "--config-file", path]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    discovery = {"scheduler": {"discover_hosts_in_cells_interval": 1}}
    with Nova(stack, ["compute1"]) as nova, stack.novasched("mirror", discovery) as worker:
        worker.wait_for_log("discovered a host")
        large = nova.add_flavor("large", ram=250_000)
        (room,) = {answer(mode, "capacity", "--flavor", "large")["instances"] for mode in MODES}
        assert room > 1

        for _ in range(room):
            nova.boot(large)
        (refused,) = nova.create(large)
        assert "No valid host" in nova.wait(refused, "ERROR")["fault"]["message"]

        for mode in MODES:
            assert answer(mode, "capacity", "--flavor", "large")["instances"] == 0
            found = answer(mode, "explain", refused)
            (reason,) = found["report"]["steps"][0]["reasons"]
            assert (found["outlook"], reason["cause"]) == ("not_now", "not enough MEMORY_MB")
