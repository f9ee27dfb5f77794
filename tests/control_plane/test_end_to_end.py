"""Servers live their whole life through Nova's real API, with novasched as the only scheduler."""

import os

import pytest

from lab import schemas
from lab.nova import Nova
from lab.process import LOOPBACK, wait_until
from lab.stack import MODES

HOSTS = ["compute1", "compute2", "compute3"]
SMALL = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}
MEDIUM = {"VCPU": 2, "MEMORY_MB": 1024, "DISK_GB": 2}

# `NOVASCHED_SUBJECTS=nova` runs these tests on Nova's own scheduler, to try the tests themselves.
SUBJECTS = os.environ.get("NOVASCHED_SUBJECTS", " ".join(MODES)).split()


@pytest.fixture(scope="module")
def running_nova(stack):
    with Nova(stack, HOSTS) as nova:
        yield nova


@pytest.fixture(scope="module")
def flavors(running_nova):
    return {
        "small": running_nova.add_flavor("small"),
        "medium": running_nova.add_flavor("medium", vcpus=2, ram=1024, disk=2),
        "vast": running_nova.add_flavor("vast", ram=10**9),
    }


@pytest.fixture(scope="module", params=SUBJECTS)
def scheduler(request, stack, running_nova):
    config = {"scheduler": {"discover_hosts_in_cells_interval": 1}}
    mode = request.param
    worker = stack.novasched(mode, config) if mode in MODES else stack.python_scheduler(config)
    with worker:
        worker.wait_for(
            lambda: len(stack.database.query("SELECT 1 FROM nova_api.host_mappings")) == len(HOSTS),
            "the computes to be discovered",
        )
        yield worker


@pytest.fixture
def nova(stack, running_nova, scheduler):
    """After each test every server is deleted, and then no allocation may be left."""
    yield running_nova
    running_nova.delete_servers()
    wait_until(lambda: stack.allocations() == {}, "every allocation to go")
    assert stack.database.query("SELECT uuid FROM placement.consumers") == []
    assert scheduler.running


def assert_holds(nova, server, size):
    """The server comes to hold its size on its host, and nobody holds anything else."""
    expected = {server["id"]: {nova.provider(server["host"]): size}}
    wait_until(lambda: nova.stack.allocations() == expected, f"the allocations to be {expected}")


def group_hint(nova, policy):
    body = {"server_group": {"name": policy, "policy": policy}}
    return {"group": nova.call("POST", "/os-server-groups", body)["server_group"]["id"]}


def assert_refused(nova, server_id, reason):
    server = nova.wait(server_id, "ERROR")
    assert server["fault"]["message"] == f"No valid host was found. {reason}"
    assert server_id not in nova.stack.allocations()


@pytest.mark.quick
def test_boot(nova, flavors):
    (server,) = nova.boot(flavors["small"])

    assert server["host"] in HOSTS
    assert_holds(nova, server, SMALL)


def test_multi_create_spreads_over_the_hosts(nova, flavors):
    # A compute counts an evacuated server that was deleted until its next audit, or a restart.
    in_use = "SELECT host FROM nova_cell1.compute_nodes WHERE vcpus_used > 0"
    for node in nova.stack.database.query(in_use):
        nova.restart_compute(node["host"])
    assert not nova.stack.database.query(in_use)

    servers = nova.boot(flavors["small"], count=4)

    assert {server["host"] for server in servers} == set(HOSTS)
    expected = {server["id"]: {nova.provider(server["host"]): SMALL} for server in servers}
    assert nova.stack.allocations() == expected


def test_boot_into_a_zone_made_a_moment_before(nova, flavors):
    body = {"aggregate": {"name": "new", "availability_zone": "new-zone"}}
    path = f"/os-aggregates/{nova.call('POST', '/os-aggregates', body)['aggregate']['id']}"
    nova.call("POST", f"{path}/action", {"add_host": {"host": "compute2"}})

    servers = nova.boot(flavors["small"], count=2, availability_zone="new-zone")

    placed = [(server["host"], server["OS-EXT-AZ:availability_zone"]) for server in servers]
    assert placed == [("compute2", "new-zone")] * 2
    nova.delete_servers()
    nova.call("POST", f"{path}/action", {"remove_host": {"host": "compute2"}})
    nova.call("DELETE", path)


def test_affinity_group(nova, flavors):
    hint = group_hint(nova, "affinity")

    servers = nova.boot(flavors["small"], 2, hint) + nova.boot(flavors["small"], 1, hint)

    assert len({server["host"] for server in servers}) == 1


@pytest.mark.quick
def test_anti_affinity_group(nova, flavors):
    hint = group_hint(nova, "anti-affinity")

    servers = nova.boot(flavors["small"], 2, hint) + nova.boot(flavors["small"], 1, hint)
    (one_too_many,) = nova.create(flavors["small"], 1, hint)

    assert sorted(server["host"] for server in servers) == HOSTS
    assert_refused(nova, one_too_many, "There are not enough hosts available.")


def test_a_flavor_that_is_too_big(nova, flavors):
    (server_id,) = nova.create(flavors["vast"])

    assert_refused(nova, server_id, "")


@pytest.mark.quick
def test_boot_right_after_disabling_hosts(nova, flavors):
    # The one host left is the fullest, which a stale view would choose last.
    (first,) = nova.boot(flavors["medium"])
    others = [host for host in HOSTS if host != first["host"]]
    try:
        for host in others:
            nova.update_service(host, status="disabled")
        (second,) = nova.boot(flavors["small"])
    finally:
        for host in others:
            nova.update_service(host, status="enabled")

    assert second["host"] == first["host"]


def test_resize(nova, flavors):
    (before,) = nova.boot(flavors["small"])

    nova.act(before, "resize", {"flavorRef": flavors["medium"]})
    nova.wait(before["id"], "VERIFY_RESIZE")
    nova.act(before, "confirmResize")
    after = nova.wait(before["id"], "ACTIVE")

    assert after["host"] != before["host"]
    assert_holds(nova, after, MEDIUM)


def test_cold_migration(nova, flavors):
    (before,) = nova.boot(flavors["small"])

    nova.act(before, "migrate")
    nova.wait(before["id"], "VERIFY_RESIZE")
    nova.act(before, "confirmResize")
    after = nova.wait(before["id"], "ACTIVE")

    assert after["host"] != before["host"]
    assert_holds(nova, after, SMALL)


@pytest.mark.quick
def test_live_migration(nova, flavors):
    (before,) = nova.boot(flavors["small"])

    nova.act(before, "os-migrateLive", {"host": None, "block_migration": "auto"})
    after = nova.wait(before["id"], "ACTIVE", lambda server: server["host"] != before["host"])

    assert_holds(nova, after, SMALL)


@pytest.mark.parametrize("policy", ["anti-affinity", "soft-anti-affinity", "soft-affinity"])
def test_live_migration_of_a_member_to_a_named_host(nova, flavors, policy):
    (before,) = nova.boot(flavors["small"], 1, group_hint(nova, policy))
    named = next(host for host in HOSTS if host != before["host"])

    nova.act(before, "os-migrateLive", {"host": named, "block_migration": "auto"})

    assert migration_status(nova, before) == "completed"
    assert nova.wait(before["id"], "ACTIVE")["host"] == named


def migration_status(nova, server):
    """How the server's only migration ends."""

    def ended():
        rows = nova.call("GET", f"/os-migrations?instance_uuid={server['id']}")["migrations"]
        return next(
            (row["status"] for row in rows if row["status"] in ("completed", "error")), None
        )

    return wait_until(ended, "the migration to end")


def test_a_running_server_is_unharmed_if_the_scheduler_cannot_read_its_cell(
    nova, flavors, scheduler
):
    (before,) = nova.boot(flavors["small"], 1, group_hint(nova, "anti-affinity"))
    database, right = nova.stack.database, "SELECT ON nova_cell1.*"
    database.query(f"REVOKE {right} FROM %s@%s", schemas.WORKER.name, LOOPBACK)
    try:
        database.disconnect(schemas.WORKER)
        nova.act(before, "os-migrateLive", {"host": None, "block_migration": "auto"})

        assert migration_status(nova, before) == "error"
        assert nova.wait(before["id"], "ACTIVE")["host"] == before["host"]
        assert_holds(nova, before, SMALL)
    finally:
        database.query(f"GRANT {right} TO %s@%s", schemas.WORKER.name, LOOPBACK)
        scheduler.wait_for_log("a cell's database answers again")


def test_rebuild_asks_the_scheduler_and_stays_put(nova, flavors):
    (before,) = nova.boot(flavors["small"])
    image = nova.glance.add_image()

    nova.act(before, "rebuild", {"imageRef": image})
    after = nova.wait(before["id"], "ACTIVE", lambda server: server["image"]["id"] == image)

    assert after["host"] == before["host"]
    assert_holds(nova, after, SMALL)

    nova.act(before, "rebuild", {"imageRef": nova.glance.add_image(hw_architecture="s390x")})
    assert nova.wait(before["id"], "ERROR")["fault"]["message"].startswith("No valid host")


def test_shelve_and_unshelve(nova, flavors):
    (before,) = nova.boot(flavors["small"])

    nova.act(before, "shelve")
    nova.wait(before["id"], "SHELVED_OFFLOADED", lambda server: server["host"] is None)
    assert nova.stack.allocations() == {}
    nova.act(before, "unshelve")
    after = nova.wait(before["id"], "ACTIVE", lambda server: server["host"] is not None)

    assert_holds(nova, after, SMALL)


@pytest.mark.parametrize("named", [False, True], ids=["anywhere", "a member to a named host"])
def test_evacuate(nova, flavors, named):
    (before,) = nova.boot(flavors["small"], 1, group_hint(nova, "anti-affinity") if named else None)
    nova.update_service(before["host"], forced_down=True)
    other = next(host for host in HOSTS if host != before["host"])

    nova.act(before, "evacuate", {"host": other} if named else {})
    after = nova.wait(before["id"], "ACTIVE", lambda server: server["host"] != before["host"])

    if named:
        assert after["host"] == other
    # The source keeps its share until that compute comes back and clears up.
    both = {nova.provider(server["host"]): SMALL for server in (before, after)}
    assert nova.stack.allocations() == {before["id"]: both}
    nova.restart_compute(before["host"])
    nova.update_service(before["host"], forced_down=False)
    assert_holds(nova, after, SMALL)
