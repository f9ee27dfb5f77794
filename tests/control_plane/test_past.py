"""What a worker reads of a cloud with a past, and that no change escapes its checksums."""

import itertools
import zlib
from random import Random

import pytest

from lab import caller, past
from lab.cloud import Aggregate, Cloud, Group, Guest, Host, Migration, uuid_of
from lab.stack import MODES

HOSTS, GUESTS_EACH = 40, 10
#: Only the test's own calls make the worker read.
QUIET = {
    "novasched": {"refresh_interval": 3600, "http_listen": "off"},
    "filter_scheduler": {
        "image_props_weight_multiplier": 1,
        "enabled_filters": [
            "AggregateInstanceExtraSpecsFilter",
            "SameHostFilter",
            "ServerGroupAntiAffinityFilter",
        ],
    },
}
FAST = caller.flavor(extra_specs={"aggregate_instance_extra_specs:disk": "fast"})


def busy_cloud():
    hosts = [Host(f"h{number}") for number in range(HOSTS)]
    for host, number in itertools.product(hosts, range(GUESTS_EACH)):
        host.guests.append(Guest(uuid_of(f"{host.name} {number}"), image_properties={"a": "b"}))
    return Cloud(hosts, [Aggregate("some", ["h1", "h2"], {"disk": "fast"})], cells=[1])


def costs(stack, rows, cloud):
    """By mode and kind of call, the rows that the database reads."""
    group = Group("group", "anti-affinity", [host.guests[0].uuid for host in cloud.hosts[:5]])
    cloud.groups.append(group)
    stack.seed(cloud)
    stack.analyze_tables()
    member = caller.request_spec(instance_group=caller.server_group(group, cloud))
    many = [caller.new_uuid() for _ in range(20)]
    calls = {
        "boot": stack.caller().ranking,
        "boot in a group": lambda: stack.caller().ranking(member),
        "boot of many": lambda: stack.caller().select(caller.request_spec(num_instances=20), many),
        "full refresh": stack.caller().refresh,
    }
    read = {}
    for mode in MODES:
        with stack.novasched(mode, QUIET):
            for name, call in calls.items():
                with rows() as counts:
                    call()
                read[mode, name] = counts["rows_read"]
        for instance in many:
            stack.placement.release(instance)
    return read


def test_cost_follows_the_live_rows(stack, rows):
    clean = costs(stack, rows, busy_cloud())
    old = past.age(busy_cloud(), Random(1), deleted_per_host=200, moves_per_guest=30, share=0.05)

    aged = costs(stack, rows, old)

    print(f"rows read when clean: {clean}, and when aged: {aged}")
    assert min(clean.values()) > GUESTS_EACH
    assert {call: (clean[call], it) for call, it in aged.items() if it > 1.5 * clean[call]} == {}


@pytest.mark.parametrize(("mode", "rows_a_host"), [("mirror", 9), ("ask", 4)])
def test_a_refresh_of_an_unchanged_cloud_reads_only_checksums(stack, rows, mode, rows_a_host):
    cloud = past.age(busy_cloud(), Random(2), share=0.1)
    moving, (source, destination) = cloud.hosts[0].guests[0], cloud.hosts[:2]
    moving.migrations.append(Migration("live-migration", "running", source, destination))
    stack.seed(cloud)
    change = "UPDATE nova_cell1.instances SET task_state = 'migrating' WHERE uuid = %s"
    stack.database.query(change, moving.uuid)

    with stack.novasched(mode, QUIET), rows() as counts:
        stack.caller().refresh()

    # The details of a single host would be more rows than are allowed here beyond its checksums.
    assert HOSTS < counts["rows_sent"] < HOSTS * rows_a_host + 2 * GUESTS_EACH


@pytest.mark.parametrize("mode", MODES)
def test_a_cell_without_the_index_of_hosts_is_served(stack, mode):
    stack.seed(Cloud([Host("a", guests=[Guest(guest := uuid_of("guest"))]), Host("b")]))
    rename = "ALTER TABLE nova_cell1.instances RENAME INDEX {} TO {}"
    stack.database.query(rename.format("instances_host_deleted_cleaned_idx", "other"))
    try:
        with stack.novasched(mode, QUIET):
            assert stack.caller().ranking(beside(guest)) == ["a"]
    finally:
        stack.database.query(rename.format("other", "instances_host_deleted_cleaned_idx"))


def beside(guest):
    return caller.request_spec(hints={"same_host": [guest]})


@pytest.mark.parametrize("mode", MODES)
# The names of the second pair have the same CRC32.
@pytest.mark.parametrize(("busy", "empty"), [("a", "b"), ("buckeroo", "plumless")])
def test_a_guest_that_appears_on_an_empty_host_unsaved_is_found(stack, mode, busy, empty):
    stack.seed(Cloud([Host(busy, guests=[Guest(uuid_of("old"))]), Host(empty)]))
    with stack.novasched(mode, QUIET):
        stack.database.query(
            "INSERT INTO nova_cell1.instances (uuid, host, node, vm_state, deleted)"
            " VALUES (%s, %s, %s, 'active', 0)",
            *(guest := uuid_of("new"), empty, empty),
        )

        assert stack.caller().ranking(beside(guest)) == [empty]


def cancelling_pair(one, other):
    """Two names whose rows, as `one` and `other` write them, can swap and keep their CRCs' sum."""
    seen = {}
    for name in (f"n{number}" for number in range(1000, 10**6)):
        change = zlib.crc32(one(name).encode()) - zlib.crc32(other(name).encode())
        if seen.setdefault(change, name) != name:
            return seen[change], name
    raise LookupError("no two names cancel")


@pytest.mark.parametrize("mode", MODES)
def test_two_hosts_that_swap_aggregates_are_seen(stack, mode):
    first, second = cancelling_pair("1,{}".format, "2,{}".format)
    aggregates = [Aggregate("fast", [first], {"disk": "fast"}), Aggregate("slow", [second])]
    stack.seed(Cloud([Host(first), Host(second)], aggregates))
    with stack.novasched(mode, QUIET):
        stack.database.query("UPDATE nova_api.aggregate_hosts SET aggregate_id = 3 - aggregate_id")

        assert stack.caller().ranking(caller.request_spec(FAST)) == [second]


@pytest.mark.parametrize("mode", MODES)
def test_two_aggregates_that_swap_values_are_seen(stack, mode):
    key = zlib.crc32(b"disk")
    first, second = cancelling_pair(f"1,{key},{{}}".format, f"2,{key},{{}}".format)
    aggregates = [Aggregate("a", ["a"], {"disk": first}), Aggregate("b", ["b"], {"disk": second})]
    stack.seed(Cloud([Host("a"), Host("b")], aggregates))
    flavor = caller.flavor(extra_specs={"aggregate_instance_extra_specs:disk": first})
    with stack.novasched(mode, QUIET):
        swap = "UPDATE nova_api.aggregate_metadata SET value = IF(value = %s, %s, %s)"
        stack.database.query(swap, first, second, first)

        assert stack.caller().ranking(caller.request_spec(flavor)) == ["b"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("status", ["confirming", "error"])
def test_a_migrations_allocation_is_no_build_in_flight(stack, mode, status):
    best, other = Host("best", memory_mb=66000), Host("other")
    held = {best.uuid: {"VCPU": 1}}
    migrations = [Migration("resize", status, best, other, held)]
    other.guests.append(Guest(uuid_of("moved"), migrations=migrations))
    stack.seed(Cloud([best, other]))
    stack.database.query("UPDATE placement.allocations SET created_at = UTC_TIMESTAMP()")
    shun_builds = {"filter_scheduler": {"io_ops_weight_multiplier": -100}}

    with stack.novasched(mode, shun_builds):
        assert stack.caller().select(caller.request_spec())[0][0].service_host == "best"
