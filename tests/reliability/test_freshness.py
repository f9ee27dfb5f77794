"""No refusal and no long wait for want of fresh or complete data."""

import contextlib

import pytest

from lab import caller
from lab.cloud import Aggregate, Cloud, Guest, Host, Inventory, uuid_of
from lab.process import wait_until
from lab.stack import ALL_MODES
from reliability.conductor import Call
from reliability.records import spec
from reliability.rig import NOWHERE, SMALL, alike

FAST = spec(caller.flavor(extra_specs={"aggregate_instance_extra_specs:disk": "fast"}))


@pytest.mark.parametrize("kind", ALL_MODES)
def test_the_only_good_host_is_found_beyond_max_placement_results(bare_rig, kind):
    hosts = alike(8)
    bare_rig.seed(Cloud(hosts, [Aggregate("fast", ["h0"], {"disk": "fast"})]))
    bare_rig.start([kind], {"scheduler": {"max_placement_results": 2}})

    # Whichever two Placement puts first, most of these lie beyond them.
    for host in hosts:
        bare_rig.stack.database.query("UPDATE nova_api.aggregate_hosts SET host = %s", host.name)
        assert bare_rig.boot(FAST).host == host.name


@pytest.mark.alone
def test_a_change_to_an_aggregate_needs_no_cast(rig):
    hosts = [Host("big", memory_mb=65536), Host("small", memory_mb=16384)]
    rig.seed(Cloud(hosts, [Aggregate("fast", ["big"], {"disk": "fast"})]))
    change = rig.stack.database.query

    change("UPDATE nova_api.aggregate_hosts SET host = 'small'")
    assert rig.first_choices(FAST) == [["small"]] * 3

    change(
        "INSERT INTO nova_api.aggregate_hosts (aggregate_id, host)"
        " SELECT id, 'big' FROM nova_api.aggregates"
    )
    wait_until(lambda: rig.first_choices(FAST) == [["big"]] * 3, "the better host", timeout=5)

    change("UPDATE nova_api.aggregate_metadata SET value = 'slow'")
    assert rig.first_choices(FAST) == [[]] * 3


@pytest.mark.alone
def test_a_large_quiet_cloud_is_kept_fresh_without_being_read_whole(bare_rig):
    rig, change = bare_rig, bare_rig.stack.database.query
    full = Host("full", memory_mb=2**24, guests=[Guest(uuid_of("guest"), vcpus=1)])
    full.provider.inventories["VCPU"] = Inventory(1)
    # Beyond 500 nodes in a cell, a quick refresh takes only some of their checksums.
    small = [Host(f"small{number}") for number in range(520)]
    rig.seed(Cloud([Host("best", memory_mb=2**20), Host("dead", alive=False), full, *small]))
    rig.start(["mirror"], {"scheduler": {"max_attempts": 1}})
    grow = "UPDATE nova_cell1.compute_nodes SET free_ram_mb = %s, updated_at = {} WHERE host = %s"

    def becomes_best(host, timeout=5):
        wait_until(lambda: rig.first_choices() == [[host]], f"{host} to come first", timeout)

    change(grow.format("UTC_TIMESTAMP()"), 2**21, "small1")
    becomes_best("small1")
    change(grow.format("updated_at"), 2**22, "small2")
    becomes_best("small2", timeout=8)
    change(grow.format("UTC_TIMESTAMP()"), 2**23, "dead")
    change("UPDATE nova_cell1.services SET last_seen_up = UTC_TIMESTAMP() WHERE host = 'dead'")
    becomes_best("dead")
    # By now Placement's tables have been still for so long that its consumers are not counted.
    rig.stack.placement.release(uuid_of("guest"))
    becomes_best("full")


def test_a_cell_that_is_disabled_during_an_outage_and_enabled_again_is_used(bare_rig):
    rig, change = bare_rig, bare_rig.stack.database.query
    rig.seed(Cloud([Host("only", cell=2)]))
    rig.start(["mirror"], {"novasched": {"refresh_interval": 3600}})
    disable = "UPDATE nova_api.cell_mappings SET disabled = %s WHERE name = 'cell2'"

    # The refresh before this refusal reads the cells, and then fails.
    change(disable, 1)
    change("RENAME TABLE placement.inventories TO placement.mislaid")
    try:
        assert rig.first_choices(NOWHERE) == [[]]
    finally:
        change("RENAME TABLE placement.mislaid TO placement.inventories")
    change(disable, 0)

    rig.first_choices(NOWHERE)
    assert rig.first_choices() == [["only"]]


@contextlib.contextmanager
def silent_network(rig):
    rig.cell2.hang()
    yield
    rig.cell2.heal()


@contextlib.contextmanager
def locked_table(rig):
    with rig.stack.database.transaction() as cursor:
        cursor.execute("LOCK TABLES nova_cell2.compute_nodes WRITE")
        yield


@pytest.mark.parametrize("hang", [silent_network, locked_table])
@pytest.mark.alone
def test_the_other_cell_answers_while_one_hangs(rig, hang):
    rig.seed(Cloud([Host("healthy", cell=1), Host("hung", cell=2, memory_mb=2**20)]))
    assert rig.first_choices() == [["hung"]] * 3

    with hang(rig):
        first, *later = [rig.boot() for _ in range(6)]

    assert {call.host for call in [first, *later]} == {"healthy"}
    assert first.took < 5, rig.workers[0].log()[-4000:]
    # Finding a cell hung takes 3 s, so these cannot each have done it.
    assert sum(call.took for call in later) < 5
    wait_until(lambda: rig.first_choices() == [["hung"]] * 3, "the cell to be used again")


def test_a_large_cell_that_hangs_does_not_use_up_a_request(bare_rig, mode):
    better = [Host(f"hung{number}", cell=2, memory_mb=2**20) for number in range(220)]
    bare_rig.seed(Cloud([Host("healthy", cell=1), *better]))
    # Each decision meets one host, and no refresh finds the cell hung first.
    config = {"scheduler": {"max_attempts": 1}, "novasched": {"refresh_interval": 3600}}
    bare_rig.start([mode], config)

    bare_rig.cell2.hang()

    assert bare_rig.boot().host == "healthy"


@pytest.mark.alone
def test_refusals_that_wait_for_a_refresh_hold_up_no_boot(bare_rig, mode):
    rig, slots = bare_rig, 4
    rig.seed(Cloud([Host("healthy", cell=1, memory_mb=2**20), Host("hung", cell=2)]))
    config = {
        "DEFAULT": {"executor_thread_pool_size": slots},
        "novasched": {"refresh_interval": 3600},
    }
    rig.start([mode], config)
    boot = rig.records.boot(SMALL)

    # These refusals wait for every cell to be read, or found hung. The boot needs only the first
    # cell, since its host has no claim whose instance would have to be looked for.
    rig.cell2.hang()
    refusals = [rig.conductor.send(Call(NOWHERE, [])) for _ in range(3 * slots)]
    rig.conductor.send(boot)
    rig.conductor.wait([boot, *refusals])

    assert boot.host == "healthy"
    assert {call.answer.error for call in refusals} == {"NoValidHost"}
    booted_at = boot.sent_at + boot.took
    assert sum(call.sent_at + call.took < booted_at for call in refusals) == 0
