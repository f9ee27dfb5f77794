"""Placement, Keystone and the databases come and go, and no worker needs a restart."""

import pytest
import requests

from lab.cloud import Cloud, Host
from lab.process import LOOPBACK, free_port, wait_until
from reliability.proxies import page
from reliability.rig import alike, promised

OUTAGES = {
    "Placement down": lambda rig: rig.placement.down(),
    "Placement's error page": lambda rig: rig.placement.inject(page(503)),
    "Placement's page of 200": lambda rig: rig.placement.inject(page(200)),
    "databases down": lambda rig: rig.database.down(),
}
KEYSTONE_OUTAGES = {
    "Keystone down": lambda rig: rig.keystone.down(),
    "Keystone's error page": lambda rig: rig.keystone.inject(page(502)),
}


def assert_recovers(rig):
    """Every worker comes to place two guests that need a cell each, and nothing else is held."""
    rig.heal()
    for worker in rig.workers:
        call = wait_until(lambda worker=worker: placed(rig.boot(count=2, worker=worker)), "hosts")
        rig.wait_for_allocations(promised([call]))
        rig.records.erase(call.instances)


def placed(call):
    return call if call.answer.hosts else None


@pytest.fixture
def cloud():
    return Cloud(alike(2, memory_mb=512))


@pytest.mark.parametrize(
    "outage", ["Placement down", "Placement's error page", "databases down", *KEYSTONE_OUTAGES]
)
def test_start_up_waits_for_a_service(bare_rig, cloud, mode, outage):
    bare_rig.seed(cloud)
    (OUTAGES | KEYSTONE_OUTAGES)[outage](bare_rig)
    worker = bare_rig.worker(mode).spawn()

    worker.wait_for_log("cannot start yet")
    assert not worker.is_ready()

    bare_rig.heal()
    bare_rig.workers.append(worker.wait_ready())
    assert mode in worker.log().partition("ready to schedule")[2].splitlines()[0]
    assert_recovers(bare_rig)


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_call_during_an_outage_fails_and_leaves_nothing(rig, cloud, outage):
    rig.seed(cloud)
    OUTAGES[outage](rig)

    # It is the only error after which a conductor tidies up every kind of move.
    assert rig.boot().answer.error == "NoValidHost"

    assert rig.stack.allocations() == {}
    assert_recovers(rig)


def test_readiness_follows_every_service_that_a_call_needs(bare_rig, mode):
    rig, address = bare_rig, f"{LOOPBACK}:{free_port()}"
    rig.seed(Cloud([Host("only", cell=2)], cells=[2]))
    rig.start([mode], {"novasched": {"http_listen": address, "refresh_interval": 1}})

    def says(status, why):
        answer = requests.get(f"http://{address}/readyz", timeout=10)
        return (answer.status_code, answer.json().get("why")) == (status, why)

    for line, why in [
        (rig.cell2, "no cell's database answers"),
        (rig.database, "the fleet is stale"),
        (rig.placement, "Placement does not answer, or refuses us"),
    ]:
        line.down()
        wait_until(lambda why=why: says(503, why), why, timeout=60)
        line.heal()
        wait_until(lambda: says(200, None), "readiness")


@pytest.mark.alone
def test_a_placement_that_hangs_is_given_up_and_its_late_work_undone(bare_rig, cloud, mode):
    bare_rig.seed(cloud)
    bare_rig.start([mode], {"placement": {"timeout": 3}})
    bare_rig.placement.hang()

    assert bare_rig.boot().answer.error == "NoValidHost"

    assert_recovers(bare_rig)


@pytest.mark.alone
def test_databases_that_hang_are_given_up_after_read_timeout(bare_rig, cloud, mode):
    rig = bare_rig
    rig.seed(cloud)
    limit = {"connection_parameters": "read_timeout=3"}
    rig.start([mode], {"api_database": limit, "database": limit})
    rig.database.hang()

    assert rig.boot().answer.error == "NoValidHost"

    assert rig.stack.allocations() == {}
    assert_recovers(rig)


def test_slow_services_only_slow_a_call(rig, cloud):
    rig.seed(cloud)
    for line in rig.lines:
        line.slow(0.25 if line is rig.placement else 0.03)

    call = rig.boot(count=2)

    assert sorted(call.answer.hosts) == ["h0", "h1"]
    assert rig.stack.allocations() == promised([call])


def test_connections_to_the_databases_that_were_cut_silently_are_replaced(rig, cloud):
    rig.seed(cloud)
    rig.database.cut_silently()
    rig.cell2.cut_silently()

    assert sorted(rig.boot(count=2).answer.hosts) == ["h0", "h1"]


@pytest.mark.parametrize("outage", KEYSTONE_OUTAGES)
def test_keystone_is_missed_only_once_the_token_is_refused(rig, cloud, outage):
    rig.seed(cloud)
    KEYSTONE_OUTAGES[outage](rig)
    call = rig.boot()
    assert call.host
    rig.records.erase(call.instances)

    rig.placement.inject(page(401))
    assert rig.boot().answer.error == "NoValidHost"

    assert rig.stack.allocations() == {}
    assert_recovers(rig)


def test_a_revoked_token_is_replaced(rig, cloud):
    rig.seed(cloud)
    keystone, name = rig.stack.keystone, rig.workers[0].name
    assert rig.boot().host
    revoked = rig.placement.tokens[name]
    headers = {"X-Auth-Token": keystone.token(), "X-Subject-Token": revoked}

    keystone.request("DELETE", "/v3/auth/tokens", None, headers)
    # Otherwise it would go on trusting the token for five minutes.
    rig.stack.placement.kill()
    rig.stack.placement.start()

    assert rig.boot().host
    assert rig.placement.tokens[name] != revoked
