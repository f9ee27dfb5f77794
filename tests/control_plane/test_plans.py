"""Plans are carried out through Nova's real API, and leaks are mended with the commands given."""

import json
import subprocess

import pytest

from lab import identity, schemas
from lab.cloud import uuid_of
from lab.nova import Nova
from lab.process import PATIENCE, novasched_binary, run, wait_until
from lab.stack import MODES

ZONES = {"east": ["c1", "c2", "c3"], "west": ["c4"]}
HOSTS = [host for hosts in ZONES.values() for host in hosts]
FILTERS = [
    "ComputeFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
    "NUMATopologyFilter",
]
CONFIG = {
    "DEFAULT": {"scheduler_instance_sync_interval": 8},
    "filter_scheduler": {"enabled_filters": FILTERS},
}


@pytest.fixture(scope="module")
def running_nova(stack):
    """Nova's own scheduler judges each move."""
    with Nova(stack, HOSTS, CONFIG, has_numa=True) as nova:
        nova.discover_hosts()
        for zone, hosts in ZONES.items():
            body = {"aggregate": {"name": zone, "availability_zone": zone}}
            number = nova.call("POST", "/os-aggregates", body)["aggregate"]["id"]
            for host in hosts:
                nova.call("POST", f"/os-aggregates/{number}/action", {"add_host": {"host": host}})
        nova.plain = nova.add_flavor("plain", ram=2048)
        nova.pinned = nova.add_flavor("pinned", vcpus=4, ram=2048)
        specs = {"extra_specs": {"hw:cpu_policy": "dedicated"}}
        nova.call("POST", f"/flavors/{nova.pinned}/os-extra_specs", specs)
        # The planners are not told of this filter, so that a test can make Nova refuse a move.
        stricter = {"filter_scheduler": {"enabled_filters": [*FILTERS, "DifferentHostFilter"]}}
        with stack.python_scheduler(stricter):
            yield nova


@pytest.fixture
def nova(stack, running_nova):
    yield running_nova
    running_nova.delete_servers()
    wait_until(lambda: stack.allocations() == {}, "every allocation to go")


def command(nova, words, *statuses, mode="mirror", user=identity.SERVICE, cloud=None):
    stack = nova.stack
    login = stack.keystone.auth_options(user) | {"endpoint_override": f"{nova.api.url}/v2.1"}
    own = stack.novasched_config(mode)
    _, path = stack.write_config("plan", own, CONFIG, {"novasched_compute": login})
    argv = [novasched_binary(), *words.split(), "--config-file", path, "--json"]
    argv += ["--cloud", cloud] if cloud else []
    done = subprocess.run(argv, capture_output=True, text=True, check=False, timeout=3 * PATIENCE)
    assert done.returncode in (statuses or (0,)), done.stdout + done.stderr
    return json.loads(done.stdout) if done.stdout else done.stderr


def boot(nova, flavor, host, **fields):
    return nova.boot(flavor, host=host, **fields)[0]


def group(nova, policy):
    body = {"server_group": {"name": policy, "policy": policy}}
    return {"group": nova.call("POST", "/os-server-groups", body)["server_group"]["id"]}


def where(nova):
    servers = nova.call("GET", "/servers/detail")["servers"]
    return {it["id"]: it["OS-EXT-SRV-ATTR:host"] for it in servers}


def endings(nova):
    """The status of each migration of the servers that exist."""
    return [it["status"] for it in nova.call("GET", "/os-migrations")["migrations"]]


def assert_applied(nova, before, plan):
    assert plan["applied"] == [{"status": "done"}] * len(plan["moves"])
    assert where(nova) == before | {move["instance"]: move["to"] for move in plan["moves"]}
    assert set(endings(nova)) <= {"completed", "confirmed", "done"}


@pytest.mark.parametrize("mode", MODES)
def test_a_host_is_drained_and_the_cloud_balanced(nova, mode):
    apart = group(nova, "anti-affinity")
    member = boot(nova, nova.plain, "c1", hints=apart, availability_zone="east")
    boot(nova, nova.plain, "c2", hints=apart)
    pinned = [boot(nova, nova.pinned, "c1", availability_zone="east") for _ in range(2)]
    # Placement would give c3 another of these, but neither of its cells has the CPUs.
    nova.boot(nova.pinned, 2, host="c3")
    stopped = boot(nova, nova.plain, "c1")
    nova.act(stopped, "os-stop")
    nova.wait(stopped["id"], "SHUTOFF")
    before = where(nova)

    planned = command(nova, "plan drain c1", mode=mode)
    assert (where(nova), endings(nova)) == (before, [])
    snapshot = nova.stack.folder / f"snapshot-{mode}.yaml"
    _, path = nova.stack.write_config("snapshot", nova.stack.novasched_config(mode))
    run([novasched_binary(), "snapshot", "--config-file", path, "-o", snapshot])
    assert "providers:" not in snapshot.read_text()
    assert command(nova, "plan drain c1", cloud=snapshot)["moves"] == planned["moves"]
    assert "snapshot cannot be changed" in command(nova, "plan drain c1 --apply", 1, cloud=snapshot)

    drained = command(nova, "plan drain c1 --apply", mode=mode)
    assert_applied(nova, before, drained)
    after = where(nova)
    assert [after[it["id"]] for it in (member, *pinned)] == ["c3", "c2", "c2"]
    methods = {move["instance"]: move["method"] for move in drained["moves"]}
    assert sorted(methods.values()) == ["cold", "live", "live", "live"]
    assert nova.wait(stopped["id"], "SHUTOFF")["host"] != "c1"
    assert command(nova, "plan drain c1 --apply", mode=mode)["moves"] == []

    balanced = command(nova, "plan balance --apply", mode=mode)
    assert_applied(nova, after, balanced)
    assert balanced["after"]["deviation"] < balanced["before"]["deviation"] / 2
    assert command(nova, "plan balance", mode=mode)["moves"] == []
    assert command(nova, "leaks", mode=mode) == {"leaks": [], "missing": [], "notes": []}
    assert command(nova, "simulate --history", mode=mode)["requests"] >= len(after)


def test_a_member_may_follow_another_that_has_just_left_a_host(nova):
    apart = group(nova, "anti-affinity")
    for host in ("c1", "c2"):
        boot(nova, nova.plain, host, hints=apart, availability_zone="east")
    for host, free in [("c1", "c3"), ("c2", "c1")]:
        before, plan = where(nova), command(nova, f"plan drain {host} --apply")
        assert [move["to"] for move in plan["moves"]] == [free]
        assert_applied(nova, before, plan)


def test_what_nova_would_not_move_stays(nova):
    together = nova.boot(nova.plain, 2, group(nova, "affinity"), host="c4")
    bound = boot(nova, nova.plain, "c4", availability_zone="west")
    locked, suspended, free = nova.boot(nova.plain, 3, host="c4")
    nova.act(locked, "lock")
    nova.act(suspended, "suspend")
    nova.wait(suspended["id"], "SUSPENDED")

    plan = command(nova, "plan drain --zone west", 3)
    assert [move["instance"] for move in plan["moves"]] == [free["id"]]
    why = {it["instance"]: it["why"] for it in plan["stuck"]}
    causes = [(together[0], "affinity"), (bound, "zone"), (locked, "locked")]
    for server, cause in [*causes, (suspended, "suspended")]:
        assert cause in why[server["id"]]
    nova.act(locked, "unlock")


def test_apply_stops_at_the_first_failure(nova):
    others = [boot(nova, nova.plain, host)["id"] for host in HOSTS[1:]]
    nova.boot(nova.plain, 3, {"different_host": others}, host="c1")
    before = where(nova)
    assert "administrator" in command(nova, "plan drain c1 --apply", 1, user=identity.WORKER)
    plan = command(nova, "plan drain c1 --apply --parallel 1", 1)
    assert [it["status"] for it in plan["applied"]] == ["failed", "not_begun", "not_begun"]
    assert where(nova) == before


def test_leaks_are_found_and_a_resize_under_way_is_none(nova):
    placement = nova.stack.placement
    bare, resized = nova.boot(nova.plain, 2, host="c1")
    nova.act(resized, "migrate")
    nova.wait(resized["id"], "VERIFY_RESIZE")
    held = placement.call("GET", f"/allocations/{bare['id']}")
    ghost = uuid_of("ghost")
    placement.call("DELETE", f"/allocations/{bare['id']}")
    placement.call("PUT", f"/allocations/{ghost}", held | {"consumer_generation": None})

    for mode in MODES:
        found = command(nova, "leaks", 3, mode=mode)
        assert [(it["consumer"], it["host"]) for it in found["leaks"]] == [(ghost, "c1")]
        assert [it["instance"] for it in found["missing"]] == [bare["id"]]
    assert found["leaks"][0]["command"].endswith(f"resource provider allocation delete {ghost}")
    placement.call("DELETE", f"/allocations/{ghost}")
    program, *words = found["missing"][0]["command"].split()
    _, path = nova.stack.write_config("manage", nova.stack.nova_config())
    run([schemas.command(program), "--config-file", path, *words, "--skip-port-allocations"])
    assert command(nova, "leaks")["missing"] == []


def test_a_dead_host_is_evacuated_only_when_asked(running_nova):
    nova = running_nova
    nova.boot(nova.pinned, 2, host="c1", availability_zone="east")
    nova.computes["c1"].kill()
    nova.update_service("c1", forced_down=True)
    before = where(nova)

    assert "--evacuate" in command(nova, "plan drain c1 --apply", 1)
    plan = command(nova, "plan drain c1 --apply --evacuate")
    assert [move["method"] for move in plan["moves"]] == ["evacuate"] * 2
    assert_applied(nova, before, plan)
    # The dead compute frees these when it is back.
    assert command(nova, "leaks")["leaks"] == []
