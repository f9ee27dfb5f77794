"""What a sender can and cannot make a worker do, what it is told, and what goes on record."""

import json
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from nova import exception, objects

from lab import caller, conf, identity
from lab.cloud import PROJECT, USER, Group
from lab.process import LOOPBACK
from lab.stack import MODES
from security.tools import DATA, JSON_LOG, Recorder, arguments, records, two_hosts, with_port

OTHER = "0c1ea5e0000040008000000000000003"


def test_an_unexpected_failure_tells_the_caller_only_where_to_look(seeded):
    group = Group("web", "anti-affinity")
    spec = caller.request_spec(instance_group=caller.server_group(group, two_hosts()))
    context = caller.new_context()
    with seeded.novasched("ask", JSON_LOG) as worker:
        seeded.database.query("RENAME TABLE nova_api.instance_group_member TO nova_api.mislaid")
        try:
            with pytest.raises(exception.NoValidHost) as raised:
                seeded.caller().api().select_destinations(context, spec, [spec.instance_uuid], True)
        finally:
            seeded.database.query("RENAME TABLE nova_api.mislaid TO nova_api.instance_group_member")

    assert raised.value.format_message() == (
        "No valid host was found. "
        f"The scheduler failed unexpectedly. Its log has the cause under {context.request_id}."
    )
    assert "instance_group_member" not in str(raised.value)
    (record,) = records(worker, event="decision", request_id=context.request_id)
    assert (record["outcome"], record["level"]) == ("failed", "ERROR")
    assert "instance_group_member" in record["why"]
    # A group that could not be read did not count as no group.
    assert seeded.allocations() == {}


def test_a_refusal_says_nothing_of_the_fleet(seeded, sender):
    picky = caller.request_spec(caller.flavor(extra_specs={"capabilities:vcpus_total": "1"}))
    with seeded.novasched("mirror", JSON_LOG) as worker:
        failure = sender.failure(arguments(picky))
        plain = sender.plain('{"vcpus": 1, "memory": "1PiB"}')
        dry_run = sender.plain('{"vcpus": 1, "memory": "1GiB", "dry_run": true}')

    message = "No valid host was found. There are not enough hosts available."
    assert (failure["class"], failure["message"], failure["tb"]) == ("NoValidHost", message, [])
    assert "error" in dry_run
    for word in ("big", "small", "Filter", "MEMORY_MB"):
        assert word not in json.dumps([failure, plain, dry_run])
    assert "ComputeCapabilitiesFilter removed 2" in records(worker, outcome="refused")[0]["why"]


def test_each_decision_claim_undo_and_rejection_is_on_record(seeded, sender):
    quick = {"oslo_messaging_rabbit": {"kombu_missing_consumer_retry_timeout": 0}}
    placed, orphaned = arguments(), arguments()
    with seeded.novasched("mirror", conf.merged(JSON_LOG, quick)) as worker:
        sender.host(placed, request_id="placed")
        large = caller.request_spec(caller.flavor(memory_mb=2**30))
        sender.failure(arguments(large), request_id="refused")
        sender.failure({}, request_id="malformed")
        sender.failure("[]", request_id="no call")
        sender.failure({}, request_id="unknown", method="reboot")
        sender.publish(sender.body(orphaned, request_id="orphaned").replace("amq.gen-", "gone-"))
        worker.wait_for(lambda: records(worker, event="undo"), "the undo")

    def trail(request):
        return records(worker, target="audit", request_id=request)

    for request, events in {
        "placed": ["claim", "decision"],
        "refused": ["decision"],
        "malformed": ["message"],
        "no call": ["message"],
        "unknown": ["message"],
        "orphaned": ["claim", "decision", "undo"],
    }.items():
        assert [record["event"] for record in trail(request)] == events, request
        for record in trail(request):
            assert record["outcome"]
            if record["event"] in ("decision", "message"):
                assert (record["user"], record["caller_project"]) == (USER, PROJECT)
    claim, decision = trail("placed")
    assert claim["instance"] == placed["instance_uuids"][0]
    assert claim["instance"] in decision["instances"]
    assert (decision["outcome"], decision["hosts"]) == ("placed", '["big"]')
    assert "MEMORY_MB" in trail("refused")[0]["why"]
    assert "spec_obj" in trail("malformed")[0]["why"]
    assert "could not be delivered" in trail("orphaned")[-1]["why"]
    assert list(seeded.allocations()) == placed["instance_uuids"]


def test_callers_can_be_kept_to_their_own_project(seeded, sender):
    with seeded.novasched("ask"):
        sender.host(arguments(project_id=OTHER))
    before = seeded.allocations()

    restricted = {"novasched": {"restrict_callers_to_own_project": True}}
    with seeded.novasched("ask", restricted):
        for context in ({}, {"is_admin": "true"}, {"roles": ["admin"]}, {"project_id": None}):
            assert sender.failure(arguments(project_id=OTHER), **context)["class"] == "Forbidden"
        order = {"vcpus": 1, "memory": "1GiB", "project": OTHER}
        assert sender.plain(json.dumps(order))["error"]["type"] == "Forbidden"
        assert seeded.allocations() == before

        sender.host(arguments())
        sender.host(arguments(project_id=OTHER), is_admin=True)
    assert len(seeded.allocations()) == len(before) + 2


@pytest.mark.parametrize("mode", MODES)
def test_no_address_in_a_message_is_dialled(seeded, sender, mode):
    with Recorder(404) as trap, Recorder(404) as neutron:
        endpoint = {"internalURL": trap.url, "publicURL": trap.url, "region": identity.REGION}
        catalog = [{"type": kind, "endpoints": [endpoint]} for kind in ("network", "placement")]
        context = {"service_catalog": catalog, "auth_token": "token"}
        cell = caller.cell_mapping(1)
        cell.database_connection = seeded.database.url("nova_cell1", port=trap.port)
        cell.transport_url = f"rabbit://{LOOPBACK}:{trap.port}/"

        def tied_to(cell):
            spec = caller.request_spec(requested_destination=objects.Destination(cell=cell))
            return arguments(spec)

        with seeded.novasched(mode, {"neutron": {"endpoint_override": neutron.url}}):
            assert sender.host(tied_to(cell), **context) == "big"
            cell.uuid = caller.new_uuid()
            assert sender.failure(tied_to(cell), **context)["class"] == "NoValidHost"
            port = arguments(with_port(caller.new_uuid()))
            assert sender.failure(port, **context)["class"] == "PortNotFound"

    assert (trap.connections, len(neutron.requests)) == (0, 1)


AWKWARD = [
    "x' OR '1'='1",
    "x\\'; DELETE FROM nova_api.host_mappings; --",
    "%",
    "x&limit=1&required=COMPUTE_NODE#",
    "x,!COMPUTE_NODE",
]


@pytest.mark.parametrize("mode", MODES)
def test_request_text_stays_text_in_sql_and_queries(seeded, sender, mode):
    tenants = {"scheduler": {"limit_tenants_to_placement_aggregate": True}}
    with seeded.novasched(mode, conf.merged(JSON_LOG, tenants)) as worker:
        for text in AWKWARD:
            for spec in (
                caller.request_spec(availability_zone=text, force_hosts=[text]),
                caller.request_spec(requested_destination=objects.Destination(host=text)),
                caller.request_spec(requested_destination=objects.Destination(node=text)),
                caller.request_spec(caller.flavor(extra_specs={f"trait:{text}": "required"})),
            ):
                assert sender.failure(arguments(spec))["class"] == "NoValidHost", text
            group = objects.InstanceGroup(policy="anti-affinity", members=[text], hosts=[text])
            group.uuid = caller.new_uuid()
            spec = caller.request_spec(project=text, user_id=text, instance_group=group)
            sender.host(arguments(spec))
            owner = seeded.placement.call("GET", f"/allocations/{spec.instance_uuid}")
            assert (owner["project_id"], owner["user_id"]) == (text, text)

    assert records(worker, outcome="failed") == []


def test_request_text_stays_text_in_paths_and_headers(seeded, sender):
    text = "../../v2.0/networks?admin=1&x=#\r\nX-Forged: 1"
    with Recorder(404) as neutron:
        login = seeded.keystone.auth_options(identity.WORKER)
        config = {
            "neutron": login | {"endpoint_override": neutron.url},
            "scheduler": {"query_placement_for_routed_network_aggregates": True},
        }
        with seeded.novasched("ask", config):
            for field in ("port_id", "network_id"):
                args = arguments(with_port(caller.new_uuid()))
                (network,) = args["spec_obj"][DATA]["requested_networks"][DATA]["objects"]
                network[DATA] = {field: text}
                sender.failure(args, auth_token="token", global_request_id=text)
            sender.failure(arguments(with_port(caller.new_uuid())), auth_token=text)

    port, subnets = (urlsplit(path) for path, _ in neutron.requests)
    assert [unquote(part) for part in port.path.split("/")] == ["", "v2.0", "ports", text]
    assert port.query == ""
    assert parse_qs(subnets.query) == {"network_id": [text], "fields": ["segment_id"]}
    assert not any("x-forged" in headers for _, headers in neutron.requests)
