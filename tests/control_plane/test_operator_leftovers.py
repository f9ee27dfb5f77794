"""`explain`, `capacity` and `check` are not misled by what an old cloud has left lying around."""

import json
import subprocess

import pytest

from lab import schemas
from lab.caller import flavor, new_uuid, request_spec
from lab.cloud import Aggregate, Cloud, Guest, Host, uuid_of
from lab.process import PATIENCE, novasched_binary
from reliability.proxies import WebProxy, page

OLD = uuid_of("old")
SMALL = ["--vcpus=1", "--memory=1GiB"]


@pytest.fixture
def ask(stack):
    def run(*arguments, config=None, mode="mirror"):
        _, path = stack.write_config("leftovers", stack.novasched_config(mode), config)
        argv = [novasched_binary(), *arguments, "--json", "--config-file", path]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout) | {"status": done.returncode, "text": done.stdout}

    return run


def said(checkup, severity):
    return "\n".join(
        f"{each['detail']}; {each['fix']}"
        for each in checkup["findings"]
        if each["severity"] == severity
    )


def seed_a_server(stack, spec, without=()):
    """A server on `a`, with this stored request. `b` is the only other host."""
    stack.seed(
        Cloud([Host("a", disk_gb=10, guests=[Guest(OLD, root_gb=0)]), Host("b", disk_gb=10)])
    )
    stored = spec.obj_to_primitive()
    for field in without:
        del stored["nova_object.data"][field]
    statement = "REPLACE INTO nova_api.request_specs (instance_uuid, spec) VALUES (%s, %s)"
    stack.database.query(statement, OLD, json.dumps(stored))


def fail_a_move(stack, kind, host=None, node=None):
    stack.database.query(
        "INSERT INTO nova_cell1.migrations (created_at, deleted, uuid, instance_uuid,"
        " source_compute, status, migration_type, dest_compute, dest_node)"
        " VALUES (UTC_TIMESTAMP() - INTERVAL 1 MINUTE, 0, %s, %s, 'a', 'error', %s, %s, %s)",
        *(new_uuid(), OLD, kind, host, node),
    )


def test_a_volume_backed_server_from_before_rocky_needs_no_root_disk(stack, ask):
    seed_a_server(stack, request_spec(flavor(root_gb=40), instance=OLD), without=["is_bfv"])
    assert ask("explain", OLD)["outlook"] == "never"
    stack.database.query("UPDATE nova_cell1.instances SET image_ref = ''")
    assert ask("explain", OLD)["outlook"] == "fits"


def test_a_host_that_was_forced_at_boot_binds_nothing_later(stack, ask):
    seed_a_server(stack, request_spec(instance=OLD, force_hosts=["retired"]))
    assert ask("explain", OLD)["outlook"] == "fits"


@pytest.mark.parametrize(
    ("host", "node", "note"),
    [("a", "a", "had been given a"), ("retired", None, "retired, which is gone")],
)
def test_a_failed_moves_host_binds_only_if_it_was_named_and_exists(stack, ask, host, node, note):
    seed_a_server(stack, request_spec(instance=OLD))
    fail_a_move(stack, "live-migration", host, node)
    found = ask("explain", OLD)
    assert (found["chosen"], note in found["text"]) == (["b"], True)


def test_a_refused_move_gets_no_advice_that_nova_could_not_follow(stack, ask):
    seed_a_server(stack, request_spec(instance=OLD))
    fail_a_move(stack, "migration")
    stack.database.query("UPDATE nova_cell1.services SET disabled = 1 WHERE host = 'b'")
    changes = [each["change"] for each in ask("explain", OLD)["remedies"]]
    assert changes == ["enable nova-compute on b"]


@pytest.mark.parametrize(
    "since", ["launched_at = UTC_TIMESTAMP()", "host = NULL, vm_state = 'shelved_offloaded'"]
)
def test_a_failed_move_is_past_once_the_server_is_shelved_or_unshelved(stack, ask, since):
    seed_a_server(stack, request_spec(instance=OLD))
    fail_a_move(stack, "resize")
    assert "instance's resize" in ask("explain", OLD)["text"]
    stack.database.query(f"UPDATE nova_cell1.instances SET {since}")
    assert "instance's resize" not in ask("explain", OLD)["text"]


@pytest.mark.parametrize(
    ("statement", "fix"),
    [
        ("DELETE FROM nova_api.host_mappings", "discover_hosts"),
        (
            "UPDATE nova_api.host_mappings"
            " SET cell_id = (SELECT id FROM nova_api.cell_mappings WHERE name = 'cell2')",
            "delete_host",
        ),
    ],
    ids=["no mapping", "another cell's"],
)
def test_a_host_without_the_right_mapping_has_no_room(stack, ask, statement, fix):
    stack.seed(Cloud([Host("moved", cell=1)]))
    assert ask("capacity", *SMALL)["instances"] > 0
    stack.database.query(statement)

    for command in (["explain", *SMALL], ["capacity", *SMALL], ["check"]):
        found = ask(*command)
        assert (found["status"], fix in found["text"]) == (3, True), found["text"]
    assert ask("capacity", *SMALL)["excluded"][0]["cause"] == "is not mapped to its cell"


def test_nova_apis_default_zone_and_the_missing_project_are_told_of(stack, ask):
    east = Aggregate("east", ["small"], {"availability_zone": "east", "filter_tenant_id": "shop"})
    stack.seed(Cloud([Host("small", memory_mb=512), Host("big")], [east]))
    assert "Give --project" in ask("explain", *SMALL)["text"]
    assert ask("explain", *SMALL, "--project=shop")["notes"] == []

    found = ask("explain", *SMALL, config={"DEFAULT": {"default_schedule_zone": "east"}})
    assert (found["status"], "default_schedule_zone" in found["text"]) == (3, True)


def test_check_warns_of_hosts_that_are_never_chosen(stack, ask):
    stale = Host("stale.example")
    stale.provider.traits.add("COMPUTE_STATUS_DISABLED")
    stack.seed(Cloud([stale], [Aggregate("short", [])], disabled_cells=[1]))
    stack.database.query(
        "INSERT INTO nova_api.aggregate_hosts (host, aggregate_id)"
        " SELECT 'stale', id FROM nova_api.aggregates"
    )
    warnings = said(ask("check"), "warning")
    for cause in (
        "disabled cells: 1",
        "COMPUTE_STATUS_DISABLED: 1",
        "no compute's host: 1 (stale)",
    ):
        assert cause in warnings


def test_a_cell_that_is_gone_stops_check_unless_it_is_disabled(stack, ask):
    stack.seed(Cloud([Host("one", cell=1)]))
    cell2 = "UPDATE nova_api.cell_mappings SET {} WHERE name = 'cell2'"
    gone = stack.database.url("retired", schemas.WORKER)
    stack.database.query(cell2.format("database_connection = %s"), gone)
    assert ask("check")["status"] == 3
    assert "cell2 does not answer" in ask("capacity", *SMALL)["text"]

    stack.database.query(cell2.format("disabled = 1"))
    found = ask("check")
    assert (found["status"], "delete this disabled cell" in said(found, "warning")) == (0, True)


def test_check_asks_for_a_candidate_in_ask_mode(stack, ask):
    stack.seed(Cloud([Host("one")]))
    placement = WebProxy(stack.placement.port)
    try:
        placement.inject(page(500), lambda request: "allocation_candidates" in request.path)
        config = {"placement": {"endpoint_override": placement.url("check")}}
        assert "answered 500" in said(ask("check", config=config, mode="ask"), "problem")
    finally:
        placement.close()


def test_an_option_file_that_is_gone_stops_no_worker(stack, tmp_path):
    stack.seed(Cloud([Host("one")]))
    url = stack.database.url("nova_api", schemas.WORKER)
    leftover = f"{url}?read_default_file={tmp_path}/tripleo.cnf&read_default_group=tripleo"
    config = {"api_database": {"connection": leftover}}
    with stack.novasched("mirror", config) as worker:
        assert stack.caller().ranking() == ["one"]
    assert "cannot read" in worker.log()
