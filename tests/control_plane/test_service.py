"""A worker's life as a Nova service: its row, its periodic tasks, its signals and its logins."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import caller, conf, identity, seeding
from lab.cloud import Aggregate, Cloud, Host, cell_uuid
from lab.placement import Placement
from lab.process import Process, novasched_binary, wait_until
from lab.stack import MODES

NO_PASSWORD = dict.fromkeys(
    ["username", "password", "project_name", "user_domain_name", "project_domain_name"]
)


@pytest.fixture(autouse=True)
def cloud(stack):
    hosts = [Host("big", memory_mb=65536), Host("small", memory_mb=16384)]
    seeded = Cloud(hosts, [Aggregate("tuned", ["big"])], cells=[1])
    stack.seed(seeded)
    return seeded


def assert_schedules(stack):
    spec = caller.request_spec()
    ((chosen, alternate),) = stack.caller().select(spec)

    assert (chosen.service_host, alternate.service_host) == ("big", "small")
    size = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}
    assert stack.allocations() == {spec.instance_uuid: {chosen.compute_node_uuid: size}}


def test_its_row_is_made_once_and_kept_alive(stack):
    def rows():
        return stack.database.query("SELECT * FROM nova_cell0.services")

    with stack.novasched("mirror", {"DEFAULT": {"report_interval": 1}}) as worker:
        (first,) = worker.wait_for(lambda: [r for r in rows() if r["report_count"]], "a heartbeat")
        worker.restart()
        worker.wait_for(lambda: rows()[0]["report_count"] > first["report_count"] + 1, "two more")

    (row,) = rows()
    assert (row["host"], row["binary"], row["topic"]) == (
        worker.name,
        "nova-scheduler",
        "scheduler",
    )
    assert (row["disabled"], row["forced_down"], row["deleted"]) == (0, 0, 0)
    assert row["version"] == seeding.SERVICE_VERSION
    assert row["uuid"] == first["uuid"] is not None
    assert row["last_seen_up"] > first["last_seen_up"]


def test_it_discovers_new_hosts(stack):
    def mappings():
        rows = stack.database.query(
            "SELECT h.host, c.uuid FROM nova_api.host_mappings h"
            " JOIN nova_api.cell_mappings c ON c.id = h.cell_id"
        )
        return {row["host"]: row["uuid"] for row in rows}

    unmapped = "SELECT host FROM nova_cell1.compute_nodes WHERE mapped < 1"
    with stack.novasched("ask", {"scheduler": {"discover_hosts_in_cells_interval": 1}}) as worker:
        seeding.add(stack.database, Cloud([Host("new", mapped=False)], cells=[1]))
        worker.wait_for(lambda: not stack.database.query(unmapped), "the node to be marked")

    assert mappings() == dict.fromkeys(["big", "small", "new"], cell_uuid(1))


@pytest.mark.parametrize("mode", MODES)
def test_sighup_picks_up_a_new_cell(stack, mode):
    with stack.novasched(mode) as worker:
        assert stack.caller().ranking() == ["big", "small"]
        seeding.add(stack.database, Cloud([Host("vast", cell=2, memory_mb=2**20)], cells=[2]))

        worker.signal(signal.SIGHUP)

        worker.wait_for(lambda: stack.caller().ranking() == ["vast"], "the new cell's host")


def test_sigterm_lets_a_running_call_finish(stack):
    def waiting_claims():
        return stack.database.query(
            "SELECT 1 FROM information_schema.processlist"
            " WHERE db = 'placement' AND state LIKE 'Waiting for table%'"
        )

    def consumers():
        return stack.rabbit.queues("consumers")["scheduler"]["consumers"]

    with stack.novasched("ask") as worker, ThreadPoolExecutor() as pool:
        with stack.database.transaction() as cursor:
            cursor.execute("LOCK TABLES placement.consumers READ")
            call = pool.submit(assert_schedules, stack)
            worker.wait_for(waiting_claims, "the claim to reach Placement")

            worker.signal(signal.SIGTERM)

            worker.wait_for(lambda: consumers() == 0, "it to stop taking calls")
            assert worker.running
            assert not call.done()
        call.result()
        assert worker.wait_exit() == 0

    assert len(stack.database.query("SELECT 1 FROM nova_cell0.services WHERE deleted = 0")) == 1


def test_under_the_name_nova_scheduler_it_serves(stack, tmp_path):
    link = tmp_path / "nova-scheduler"
    link.symlink_to(novasched_binary())
    name, config = stack.write_config("renamed", stack.novasched_config("ask"))

    with Process(name, [link, "--config-file", config], stack.folder, None, "ready to schedule"):
        assert_schedules(stack)


def test_it_answers_the_base_api(stack):
    with stack.novasched("ask") as worker:
        argument = {"any": ["value", 1]}
        assert stack.caller().ping(argument) == {"service": "scheduler", "arg": argument}
        worker.wait_for(lambda: stack.caller().answers(worker.name), "a ping to its own queue")


def test_an_unknown_filter_stops_start_up(stack):
    config = {"filter_scheduler": {"enabled_filters": ["ComputeFilter", "HoroscopeFilter"]}}
    worker = stack.novasched("ask", config).spawn()

    assert worker.wait_exit() != 0
    assert "HoroscopeFilter" in worker.log()
    assert "ready to schedule" not in worker.log()


def test_it_logs_in_with_a_password_and_never_shows_it(stack):
    with stack.novasched("mirror", {"DEFAULT": {"debug": True}}) as worker:
        assert_schedules(stack)

    for secret in ("-secret", caller.new_context().auth_token):
        assert secret not in worker.log()


def test_a_wrong_password_stops_start_up(stack):
    worker = stack.novasched("ask", {"placement": {"password": "mistyped"}}).spawn()

    assert worker.wait_exit() != 0
    assert "keystone" in worker.log().lower()
    assert "mistyped" not in worker.log()


def test_it_logs_in_with_an_application_credential(stack):
    credential = stack.keystone.application_credential(identity.WORKER, caller.new_uuid())
    login = {
        "auth_type": "v3applicationcredential",
        "application_credential_id": credential["id"],
        "application_credential_secret": credential["secret"],
    }

    with stack.novasched("ask", {"placement": NO_PASSWORD | login}):
        assert_schedules(stack)


def test_an_admin_token_needs_no_keystone(stack):
    with Placement(stack.folder / "no-auth", stack.placement_url, keystone=None) as placement:
        login = {"auth_type": "admin_token", "token": "admin", "endpoint": placement.url}
        config: conf.Config = {"placement": NO_PASSWORD | {"auth_url": None} | login}

        with stack.novasched("ask", config):
            assert_schedules(stack)


#: None of these sends a cast, or touches a timestamp or a generation.
SILENT_CHANGES = [
    (
        "UPDATE nova_cell1.compute_nodes SET free_ram_mb = 1024 WHERE host = 'big'",
        ["small", "big"],
    ),
    (
        "INSERT INTO nova_api.aggregate_metadata (aggregate_id, `key`, value)"
        " SELECT id, 'cpu_weight_multiplier', '50' FROM nova_api.aggregates",
        ["big", "small"],
    ),
    ("DELETE FROM nova_api.aggregate_hosts", ["small", "big"]),
    ("UPDATE nova_cell1.services SET disabled = 0 WHERE host = 'spare'", ["spare", "small", "big"]),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.alone
def test_a_change_shows_in_the_ranking_within_five_seconds(stack, mode):
    seeding.add(stack.database, Cloud([Host("spare", memory_mb=2**20)], cells=[1]))
    stack.database.query("UPDATE nova_cell1.services SET disabled = 1 WHERE host = 'spare'")

    with stack.novasched(mode):
        assert stack.caller().ranking() == ["big", "small"]
        for statement, ranking in SILENT_CHANGES:
            stack.database.query(statement)
            wait_until(
                lambda ranking=ranking: stack.caller().ranking() == ranking, statement, timeout=5
            )
