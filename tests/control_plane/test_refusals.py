"""A refusal reads little, yet misses nothing that was written before its request arrived."""

import pytest
from nova import exception

from lab import caller, seeding
from lab.cloud import Aggregate, Cloud, Guest, Host, Inventory, Provider, uuid_of
from lab.stack import ALL_MODES, MODES

#: Only the test's own calls make the worker read.
QUIET = {
    "novasched": {"refresh_interval": 3600, "http_listen": "off"},
    "filter_scheduler": {"enabled_filters": ["ComputeFilter", "AggregateInstanceExtraSpecsFilter"]},
}
SHARES = "MISC_SHARES_VIA_AGGREGATE"
OTHERS = 100


def request(vcpus=1, memory_mb=512, root_gb=0, specs=None, **fields):
    return caller.request_spec(caller.flavor(vcpus, memory_mb, root_gb, specs), **fields)


def only_on(name, **fields):
    """A request that no host but this one can serve."""
    return request(**fields | {"specs": {f"trait:CUSTOM_{name.upper()}": "required"}})


def untidy_cloud():
    """Each named host has a trait of its name, and one reason to be refused."""
    named = {
        "small": Host("small", memory_mb=1000),
        "full": Host("full", 1, 2, cpu_ratio=1, guests=[Guest(uuid_of("on full"), vcpus=2)]),
        "zoned": Host("zoned", memory_mb=1024),
        "plain": Host("plain"),
        "gpu": Host("gpu"),
        "diskless": Host("diskless"),
        "down": Host("down", forced_down=True),
        "closed": Host("closed", cell=2),
    }
    for name, host in named.items():
        host.provider.traits.add(f"CUSTOM_{name.upper()}")
    card = Provider("card", {"VGPU": Inventory(1)})
    named["gpu"].provider.children.append(card)
    named["gpu"].guests.append(Guest(uuid_of("on gpu"), allocations={card.uuid: {"VGPU": 1}}))
    storage = uuid_of("storage")
    pool = Provider("pool", {"DISK_GB": Inventory(5000)}, {SHARES}, {storage})
    del named["diskless"].provider.inventories["DISK_GB"]
    named["diskless"].provider.aggregates.add(storage)
    on_pool = Guest(uuid_of("on pool"), allocations={pool.uuid: {"DISK_GB": 4999}})
    named["diskless"].guests.append(on_pool)
    return Cloud(
        [*named.values(), *(Host(f"other{number}") for number in range(OTHERS))],
        [
            Aggregate("edge", ["zoned"], {"availability_zone": "edge"}),
            Aggregate("spare", ["plain"], {"disk": "slow"}),
        ],
        providers=[pool],
        disabled_cells=[2],
        custom_traits={"CUSTOM_NEW"},
    )


def sql(statement, *values):
    """Written behind Placement's back, so that no generation moves."""
    return lambda stack: stack.database.query(statement, *values)


def release(guest):
    return lambda stack: stack.placement.release(uuid_of(guest))


def add_host(host):
    return lambda stack: seeding.add(stack.database, Cloud([host]))


def set_inventory(provider, name, change):
    return sql(
        "UPDATE placement.inventories i JOIN placement.resource_providers p"
        " ON p.id = i.resource_provider_id JOIN placement.resource_classes c"
        f" ON c.id = i.resource_class_id SET {change} WHERE p.name = %s AND c.name = %s",
        provider,
        name,
    )


def link(table, column, names, key, provider, value):
    return sql(
        f"INSERT INTO placement.{table} (resource_provider_id, {column}) SELECT p.id, n.id"
        f" FROM placement.resource_providers p, placement.{names} n"
        f" WHERE p.name = %s AND n.{key} = %s",
        provider,
        value,
    )


def add_trait(provider):
    return link("resource_provider_traits", "trait_id", "traits", "name", provider, "CUSTOM_NEW")


def join_edge(host):
    table, names = "resource_provider_aggregates", "placement_aggregates"
    return link(table, "aggregate_id", names, "uuid", host, uuid_of("aggregate edge"))


IN_EDGE = {"memory_mb": 2048, "availability_zone": "edge"}
NEW = {"trait:CUSTOM_NEW": "required"}
FAST = {"trait:CUSTOM_PLAIN": "required", "aggregate_instance_extra_specs:disk": "fast"}
METADATA = "UPDATE nova_api.aggregate_metadata SET {} WHERE `key` = 'disk'"
#: A request that is refused, what then happens, and the host that it gets afterwards.
CASES = {
    "a larger host": (
        lambda: request(memory_mb=2**20),
        add_host(Host("large", memory_mb=2**20)),
        "large",
    ),
    "a higher ratio": (
        lambda: only_on("small", memory_mb=1500),
        set_inventory("small", "MEMORY_MB", "allocation_ratio = 1.5, max_unit = 1500"),
        "small",
    ),
    "a deleted guest": (lambda: only_on("full", vcpus=2), release("on full"), "full"),
    "a free device": (lambda: request(specs={"resources:VGPU": "1"}), release("on gpu"), "gpu"),
    "free shared storage": (lambda: request(root_gb=2000), release("on pool"), "diskless"),
    "a new trait": (lambda: request(specs=NEW), add_trait("plain"), "plain"),
    "a trait of shared storage": (
        lambda: request(root_gb=1, specs=NEW),
        add_trait("pool"),
        "diskless",
    ),
    "a host joins the zone": (lambda: request(**IN_EDGE), join_edge("plain"), "plain"),
    "an aggregate joins the zone": (
        lambda: request(**IN_EDGE),
        sql(METADATA.format("`key` = 'availability_zone', value = 'edge'")),
        "plain",
    ),
    "new metadata": (lambda: request(specs=FAST), sql(METADATA.format("value = 'fast'")), "plain"),
    "a service comes up": (
        lambda: only_on("down"),
        sql("UPDATE nova_cell1.services SET forced_down = 0"),
        "down",
    ),
    "a cell is enabled": (
        lambda: only_on("closed"),
        sql("UPDATE nova_api.cell_mappings SET disabled = 0"),
        "closed",
    ),
}


def refuse(stack, spec):
    with pytest.raises(exception.NoValidHost) as raised:
        stack.caller().ranking(spec)
    assert "The scheduler failed" not in str(raised.value)


@pytest.mark.parametrize("mode", ALL_MODES)
@pytest.mark.parametrize("case", CASES)
def test_the_next_request_sees_what_has_changed(stack, mode, case):
    spec, change, host = CASES[case]
    stack.seed(untidy_cloud())
    with stack.novasched(mode, QUIET):
        refuse(stack, spec())
        change(stack)
        assert stack.caller().ranking(spec()) == [host]


@pytest.mark.parametrize("mode", MODES)
def test_a_refusal_reads_few_rows(stack, rows, mode):
    stack.seed(untidy_cloud())
    sent = {}
    with stack.novasched(mode, QUIET):
        for case, (spec, _, _) in CASES.items():
            with rows() as counts:
                refuse(stack, spec())
            sent[case] = counts["rows_sent"]
        with rows() as whole:
            stack.caller().refresh()

    # For a node in a disabled cell, an incremental refresh finds out whether that is still so.
    del sent["a cell is enabled"]
    assert whole["rows_sent"] > OTHERS
    assert {case: count for case, count in sent.items() if count > OTHERS / 2} == {}


@pytest.mark.parametrize("mode", MODES)
def test_an_old_compute_that_comes_back_is_used_at_once(stack, mode):
    # Nova asks for this trait only while every compute is new enough to report it.
    old = Host("old", memory_mb=2**20, forced_down=True)
    old.provider.traits.remove("OWNER_NOVA")
    stack.seed(Cloud([Host("new"), old]))
    change = "UPDATE nova_cell1.services SET {} WHERE host = 'old'"
    stack.database.query(change.format("version = 72"))
    with stack.novasched(mode, QUIET):
        refuse(stack, request(memory_mb=2**20))
        stack.database.query(change.format("forced_down = 0"))
        assert stack.caller().ranking(request(memory_mb=2**20)) == ["old"]


def test_a_deleted_claim_on_another_host_does_not_hold_shared_storage(stack):
    storage = uuid_of("storage")
    hosts = [Host("one"), Host("two")]
    for host in hosts:
        del host.provider.inventories["DISK_GB"]
        host.provider.aggregates.add(storage)
        host.provider.traits.add(f"CUSTOM_{host.name.upper()}")
    pool = Provider("pool", {"DISK_GB": Inventory(10)}, {SHARES}, {storage})
    stack.seed(Cloud(hosts, providers=[pool]))
    with stack.novasched("mirror", QUIET):
        stack.caller().select(first := only_on("one", root_gb=10))
        stack.placement.release(first.instance_uuid)
        assert stack.caller().ranking(only_on("two", root_gb=10)) == ["two"]


@pytest.mark.parametrize("mode", MODES)
def test_a_trait_that_placement_cannot_store_is_an_ordinary_refusal(stack, mode):
    stack.seed(Cloud([Host("one")]))
    with stack.novasched(mode, QUIET):
        for name in ("CUSTOM_快", "CUSTOM_'?"):
            refuse(stack, request(specs={f"trait:{name}": "required"}))
