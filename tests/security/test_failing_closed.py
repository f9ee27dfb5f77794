"""What cannot be read, or is too old, costs hosts or stops start-up. It never lifts a rule."""

import json

import pytest
from nova import exception

from lab import caller, conf, rabbit
from lab.cloud import PROJECT, Aggregate, Cloud, Host
from lab.process import ROOT, Process, novasched_binary
from lab.stack import MODES
from security.tools import JSON_LOG, Recorder, arguments, records, refusal_to_start, two_hosts

CORRUPTIONS = {
    "numa_topology": '{"nova_object.name": "NUMATopology", "nova_object.data": {"cells": [{',
    "pci_stats": '[{"count": "many"}]',
    "stats": '{"num_instances": "1e999"}',
    "metrics": "[NaN]",
    "supported_instances": "[" * 10_000,
}


@pytest.mark.parametrize("mode", MODES)
def test_a_corrupt_row_costs_one_host_and_one_warning(stack, mode):
    broken = [
        Host(column, memory_mb=2**20, columns={column: text})
        for column, text in CORRUPTIONS.items()
    ]
    stack.seed(Cloud([*broken, *two_hosts().hosts], cells=[1]))
    with stack.novasched(mode, JSON_LOG) as worker:
        assert stack.caller().ranking() == ["big", "small"]
        # The row of a host that is about to be chosen is read again.
        stack.database.query(
            "UPDATE nova_cell1.compute_nodes SET numa_topology = '{' WHERE host = 'big'"
        )
        assert stack.caller().ranking() == ["small"]

    warned = [record["node"] for record in records(worker, level="WARN") if "node" in record]
    assert sorted(warned) == sorted(host.uuid for host in [*broken, Host("big")])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("option", "metadata"),
    [
        ("limit_tenants_to_placement_aggregate", {"filter_tenant_id": PROJECT}),
        ("enable_isolated_aggregate_filtering", {"trait:HW_CPU_X86_AVX2": "required"}),
    ],
    ids=["tenant's", "isolated"],
)
def test_an_aggregate_that_cannot_be_read_still_confines(stack, mode, option, metadata):
    cloud = two_hosts()
    member = "small" if "filter_tenant_id" in metadata else "big"
    cloud.aggregates = [Aggregate("special", [member], metadata)]
    stack.seed(cloud)
    with stack.novasched(mode, {"scheduler": {option: True}}) as worker:
        assert stack.caller().ranking() == ["small"]
        stack.database.query("UPDATE nova_api.aggregates SET uuid = 'mangled'")

        with pytest.raises(exception.NovaException):
            stack.caller().select(caller.request_spec())

    assert "has no valid uuid" in worker.log()
    assert stack.allocations() == {}


def test_beside_a_cloud_file_a_mistyped_zone_is_not_any_zone(stack, sender, tmp_path):
    config = {"DEFAULT": {"transport_url": stack.rabbit.url("/", rabbit.WORKER)}}
    argv = [novasched_binary(), "serve", "--cloud", ROOT / "config/cloud.yaml"]
    argv += [
        "--ledger",
        tmp_path / "ledger",
        "--config-file",
        conf.write(tmp_path / "conf", config),
    ]
    with Process("standalone", argv, tmp_path, ready_text="ready to schedule"):
        for dry_run in (False, True):
            order = {"vcpus": 1, "memory": "1GiB", "dry_run": dry_run}
            answer = sender.plain(json.dumps(order | {"zone": "wesst"}))
            assert '"west"' in answer["error"]["message"]
            answer = sender.plain(json.dumps(order | {"zone": "west"}))
            assert answer["placements"][0]["zone"] == "west"
        call = arguments(caller.request_spec(availability_zone="wesst"))
        assert sender.failure(call)["class"] == "Invalid"


def test_a_placement_that_is_too_old_is_refused_by_name(seeded):
    # The answer to a microversion that Placement lacks.
    asked = seeded.placement.headers("1.999")
    with pytest.raises(Exception, match="gave 406"):
        seeded.placement.request("GET", "/resource_providers", None, asked)

    with Recorder(406) as old:
        worker = seeded.novasched("ask", {"placement": {"endpoint_override": old.url}})
        assert "Placement is too old: it lacks microversion 1.36" in refusal_to_start(worker)


@pytest.mark.parametrize(
    ("table", "column"),
    [
        ("nova_api.instance_mappings", "queued_for_delete"),
        ("nova_api.cell_mappings", "disabled"),
        ("nova_cell0.services", "version"),
        ("nova_cell1.services", "version"),
        ("nova_cell1.compute_nodes", "disk_allocation_ratio"),
    ],
)
def test_a_schema_that_is_too_old_is_refused_by_name(seeded, table, column):
    worker = seeded.novasched("ask")
    seeded.database.query(f"ALTER TABLE {table} RENAME COLUMN {column} TO not_yet")
    try:
        worker.spawn().wait_for(lambda: not worker.running or worker.is_ready(), "its verdict")
    finally:
        status = worker.stop()
        seeded.database.query(f"ALTER TABLE {table} RENAME COLUMN not_yet TO {column}")

    assert status == 1
    assert column in worker.log().splitlines()[-1]
    assert "Nova 26" in worker.log().splitlines()[-1]


def test_an_unknown_placement_schema_is_not_mirrored(seeded):
    seeded.database.query("UPDATE placement.alembic_version SET version_num = REVERSE(version_num)")
    try:
        with seeded.novasched("mirror") as worker:
            assert seeded.caller().ranking() == ["big", "small"]
    finally:
        seeded.database.query(
            "UPDATE placement.alembic_version SET version_num = REVERSE(version_num)"
        )

    assert "unknown schema revision" in worker.log()
    assert "ready to schedule mode=ask" in worker.log()
