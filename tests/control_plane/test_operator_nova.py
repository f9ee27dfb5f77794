"""`capacity` and `explain` beside Nova's real API, conductor and compute."""

import json
import subprocess

from lab.nova import Nova
from lab.process import PATIENCE, novasched_binary, wait_until
from lab.stack import MODES


def explain_a_batch(nova, answer):
    group = {"server_group": {"name": "apart", "policy": "anti-affinity"}}
    hints = {"group": nova.call("POST", "/os-server-groups", group)["server_group"]["id"]}
    servers = nova.create(nova.add_flavor("member"), 2, hints)
    for server in servers:
        nova.wait(server, "ERROR")

    for mode in MODES:
        found = answer(mode, "explain", servers[1])
        assert found["summary"] == "No valid host: there is room for only 1 of the 2 instances."
        assert found["outlook"] == "never"
        assert answer(mode, "explain", servers[1], "--count", "1")["outlook"] == "fits"


def explain_moves(stack, nova, answer):
    (server,) = nova.boot(nova.add_flavor("small"))
    same_host = {"DEFAULT": {"allow_resize_to_same_host": True}}

    def fail(action, arguments):
        def failures():
            statement = "SELECT id FROM nova_cell1.migrations WHERE status = 'error'"
            return len(stack.database.query(statement))

        before = failures()
        nova.act(server, action, arguments)
        wait_until(lambda: failures() > before, "the move to be refused")
        nova.wait(server["id"], "ACTIVE")

    fail("resize", {"flavorRef": nova.add_flavor("vast", ram=9_000_000)})
    for mode in MODES:
        found = answer(mode, "explain", server["id"], config=same_host)
        assert (found["request"].split()[0], found["outlook"]) == ("vast", "never")
        assert found["report"]["main_cause"]["cause"] == "not enough MEMORY_MB"
        smaller = ["explain", server["id"], "--memory", "1GiB"]
        found = answer(mode, *smaller, config=same_host)
        assert (found["request"][:18], found["outlook"]) == ("vast (1 vCPU, 1GiB", "fits")
        assert answer(mode, *smaller)["report"]["main_cause"]["cause"] == "the request ignores it"

    fail("os-migrateLive", {"host": None, "block_migration": "auto"})
    found = answer("mirror", "explain", server["id"], config=same_host)
    assert found["request"].startswith("small")
    assert found["report"]["main_cause"]["cause"] == "the request ignores it"


def test_capacity_is_the_boots_that_succeed_and_each_failure_is_explained(stack):
    def answer(mode, *arguments, config=None):
        _, path = stack.write_config("operator", stack.novasched_config(mode), config)
        argv = [novasched_binary(), *arguments, "--json", "--config-file", path]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    discovery = {"scheduler": {"discover_hosts_in_cells_interval": 1}}
    with Nova(stack, ["compute1"]) as nova, stack.novasched("mirror", discovery) as worker:
        worker.wait_for_log("discovered a host")
        explain_a_batch(nova, answer)
        explain_moves(stack, nova, answer)
        nova.delete_servers()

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
