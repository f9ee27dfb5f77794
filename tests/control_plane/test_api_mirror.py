"""Ask mode's mirror: how it is filled, what a call costs, and that no change spoils an answer."""

import threading
import time

import pytest

from lab import caller
from lab.cloud import Aggregate, Cloud, Guest, Host, Inventory, Provider, uuid_of
from lab.process import wait_until
from lab.stack import FILLED, MODES
from reliability.proxies import page, preceded_by
from reliability.records import spec
from reliability.rig import Rig

#: Only the test's own calls make the worker read.
QUIET = {"novasched": {"refresh_interval": 3600}}
EDGE = uuid_of("aggregate edge")
STORAGE, LEAK = uuid_of("storage"), uuid_of("leak")
SHARES = "MISC_SHARES_VIA_AGGREGATE"


@pytest.fixture
def rig(stack):
    with Rig(stack) as rig:
        yield rig


def cloud():
    """Three hosts in one zone, which rank as their names say."""
    hosts = [
        Host(name, memory_mb=2**power)
        for name, power in (("best", 17), ("second", 16), ("third", 15))
    ]
    for host in hosts:
        host.provider.traits.add("CUSTOM_GOOD")
    names = [host.name for host in hosts]
    return Cloud(hosts, [Aggregate("edge", names, {"availability_zone": "edge"})])


def with_gpus(made):
    for host in made.hosts:
        host.provider.children.append(Provider(f"{host.name} card", {"VGPU": Inventory(1)}))
    return made


def provider(stack, name):
    (found,) = stack.placement.call("GET", f"/resource_providers?name={name}")["resource_providers"]
    return found


def put(name, part, value):
    def change(stack):
        found = provider(stack, name)
        body = {part: value, "resource_provider_generation": found["generation"]}
        stack.placement.call("PUT", f"/resource_providers/{found['uuid']}/{part}", body)

    return change


def old_put_aggregates(name, aggregates):
    """This microversion moves no generation."""

    def change(stack):
        path = f"/resource_providers/{provider(stack, name)['uuid']}/aggregates"
        stack.placement.call("PUT", path, aggregates, version="1.1")

    return change


def delete(name):
    return lambda stack: stack.placement.call(
        "DELETE", f"/resource_providers/{provider(stack, name)['uuid']}"
    )


def reads(rig):
    """From now on, the GETs that reach Placement. Health checks name a provider by `?uuid=`."""
    rule = rig.placement.inject(
        lambda it: it.forward(), lambda it: it.method == "GET" and "?uuid=" not in it.path
    )
    return rule.struck


def asks(requests):
    return [it for it in requests if it.path.startswith("/allocation_candidates")]


GOOD = {"trait:CUSTOM_GOOD": "required"}
SMALL = {"VCPU": {"total": 8}, "MEMORY_MB": {"total": 1}, "DISK_GB": {"total": 100}}
#: Changes that take a host's candidates away, and whether the request wants a GPU.
LOSSES = {
    "a trait": (lambda host: put(host, "traits", ["OWNER_NOVA"]), False),
    "memory": (lambda host: put(host, "inventories", SMALL), False),
    "an aggregate": (lambda host: put(host, "aggregates", []), False),
    "an aggregate, silently": (lambda host: old_put_aggregates(host, []), False),
    "the provider": (delete, False),
    "a child's inventory": (lambda host: put(f"{host} card", "inventories", {}), True),
    "a child": (lambda host: delete(f"{host} card"), True),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_host_that_has_just_lost_something_is_neither_chosen_nor_an_alternate(rig, loss):
    change, wants_gpu = LOSSES[loss]
    rig.seed(with_gpus(cloud()) if wants_gpu else cloud())
    rig.start(["ask"], QUIET)
    specs = GOOD | ({"resources:VGPU": "1"} if wants_gpu else {})
    zone = "edge" if "aggregate" in loss else None
    request = caller.request_spec(caller.flavor(extra_specs=specs), availability_zone=zone)
    assert rig.stack.caller().ranking(request) == ["best", "second", "third"]

    seen = reads(rig)
    change("second")(rig.stack)
    assert rig.stack.caller().ranking(request) == ["best", "third"]
    change("best")(rig.stack)
    assert rig.stack.caller().ranking(request) == ["third"]
    assert asks(seen) == []


def test_a_provider_that_is_made_again_with_the_same_generation_is_not_mistaken(rig):
    stack, made = rig.stack, cloud()
    rig.seed(made)

    def make_again(traits):
        delete("best")(stack)
        body = {"name": "best", "uuid": made.hosts[0].uuid}
        stack.placement.call("POST", "/resource_providers", body)
        put("best", "inventories", SMALL | {"MEMORY_MB": {"total": 2**17}})(stack)
        put("best", "traits", traits)(stack)

    make_again(["CUSTOM_GOOD", "OWNER_NOVA"])
    rig.start(["ask"], QUIET)
    request = caller.request_spec(caller.flavor(extra_specs=GOOD))
    assert stack.caller().ranking(request) == ["best", "second", "third"]
    # Placement dates a provider to the second.
    time.sleep(1)
    make_again(["OWNER_NOVA"])
    assert stack.caller().ranking(request) == ["second", "third"]


def test_a_later_read_that_leaves_out_the_aggregates_does_not_hide_their_change(rig):
    made = cloud()
    made.hosts[0].guests.append(Guest(uuid_of("guest")))
    rig.seed(made)
    rig.start(["ask"], QUIET | {"scheduler": {"max_attempts": 1}})
    old_put_aggregates("best", [])(rig.stack)
    others = []
    overtake = preceded_by(lambda _: others.extend(rig.stack.caller().ranking()))
    rig.placement.inject(overtake, lambda it: it.path.endswith("/aggregates"), times=1)

    assert rig.first_choices(spec(availability_zone="edge")) == [["second"]]
    assert others == ["best"]


@pytest.mark.parametrize("mode", MODES)
def test_a_call_that_claims_nothing_sees_that_shared_storage_is_gone(rig, mode):
    made = cloud()
    del made.hosts[0].provider.inventories["DISK_GB"]
    made.hosts[0].provider.aggregates.add(STORAGE)
    made.providers.append(Provider("pool", {"DISK_GB": Inventory(100)}, {SHARES}, {STORAGE}))
    rig.seed(made)
    rig.start([mode], QUIET)
    request = caller.request_spec(caller.flavor(root_gb=1))
    assert rig.stack.caller().ranking(request) == ["best", "second", "third"]
    put("pool", "aggregates", [])(rig.stack)
    assert rig.stack.caller().ranking(request) == ["second", "third"]


def test_our_own_claims_cost_no_second_read_and_hide_no_other_change(rig):
    made = cloud()
    del made.hosts[1:]
    made.hosts[0].guests.append(Guest(uuid_of("guest")))
    rig.seed(Cloud(made.hosts))
    rig.start(["ask"], QUIET)
    good = spec(caller.flavor(extra_specs=GOOD))

    seen = reads(rig)
    assert [rig.boot(good).host for _ in range(3)] == ["best"] * 3
    # One read verifies the host, and one shows that no other claim has met ours.
    best = f"/resource_providers/{made.hosts[0].uuid}"
    assert [it.path for it in seen] == [f"{best}/allocations", best] * 3

    put("best", "traits", ["OWNER_NOVA"])(rig.stack)
    assert rig.boot(good).answer.error == "NoValidHost"


def test_calls_are_served_while_the_mirror_fills_and_if_it_cannot(rig):
    rig.seed(cloud())
    allowed, is_traits = threading.Event(), lambda it: it.path.endswith("/traits")
    refusal = rig.placement.inject(page(403), is_traits, times=2)
    rig.placement.inject(preceded_by(lambda _: allowed.wait(60)), is_traits)
    worker = rig.worker("ask", QUIET)
    worker.fills_mirror = False
    rig.workers.append(worker.start())
    seen = reads(rig)

    wait_until(lambda: "cannot fill the mirror yet" in worker.log(), "the warning")
    assert rig.boot().host == "best"
    assert (len(asks(seen)), FILLED in worker.log(), bool(refusal.struck)) == (1, False, True)

    allowed.set()
    wait_until(lambda: FILLED in worker.log(), "the mirror to be filled")
    assert not rig.boot().answer.error
    assert len(asks(seen)) == 1


def test_always_ask_placement_asks_on_every_call_and_reads_no_provider(rig):
    rig.seed(cloud())
    seen = reads(rig)
    rig.start(["asking"])
    assert [rig.first_choices() for _ in range(3)] == [[["best"]]] * 3
    assert len(asks(seen)) == 3
    assert [it.path for it in seen if it.path.endswith(("/traits", "/resource_providers"))] == []


def leak(name, held):
    return lambda rig: rig.write_allocation(LEAK, {provider(rig.stack, name)["uuid"]: held})


def on_stack(change):
    return lambda rig: change(rig.stack)


def delete_leak(rig):
    rig.stack.placement.release(LEAK)


#: What takes the best host's candidates away, and what gives them back.
GAINS = {
    "a trait": (
        on_stack(put("best", "traits", [])),
        on_stack(put("best", "traits", ["CUSTOM_GOOD", "OWNER_NOVA"])),
    ),
    "an aggregate, silently": (
        on_stack(old_put_aggregates("best", [])),
        on_stack(old_put_aggregates("best", [EDGE, STORAGE])),
    ),
    "memory": (leak("best", {"MEMORY_MB": 2**17}), delete_leak),
    "shared storage": (leak("pool", {"DISK_GB": 100}), delete_leak),
}


@pytest.mark.parametrize("gain", GAINS)
def test_what_a_host_gains_reaches_the_ranking_by_itself(rig, gain):
    made, (spoil, mend) = cloud(), GAINS[gain]
    best = made.hosts[0]
    del best.provider.inventories["DISK_GB"]
    best.provider.inventories["MEMORY_MB"] = Inventory(best.memory_mb)
    best.provider.aggregates.add(STORAGE)
    made.providers.append(Provider("pool", {"DISK_GB": Inventory(100)}, {SHARES}, {STORAGE, EDGE}))
    rig.seed(made)
    spoil(rig)
    rig.start(["ask"], {"novasched": {"refresh_interval": 1}, "scheduler": {"max_attempts": 1}})
    # `second` always has a candidate, so no refusal makes the worker ask.
    request = spec(caller.flavor(root_gb=1, extra_specs=GOOD), availability_zone="edge")
    assert rig.first_choices(request) == [["second"]]

    mend(rig)
    wait_until(lambda: rig.first_choices(request) == [["best"]], "the best host to be back")


def test_a_deleted_guest_frees_its_host_and_its_device_without_a_search(rig):
    made, guest = with_gpus(cloud()), uuid_of("guest")
    best = made.hosts[0]
    held = {best.uuid: {"VCPU": 1}, best.provider.children[0].uuid: {"VGPU": 1}}
    best.guests += [Guest(guest, allocations=held), Guest(uuid_of("neighbour"))]
    rig.seed(made)
    # Neither a search nor the sweep can find it.
    rig.placement.inject(page(500), lambda it: bool(asks([it])))
    rig.start(["ask"], {"novasched": {"refresh_interval": 1}, "scheduler": {"max_attempts": 1}})
    request = spec(caller.flavor(extra_specs={"resources:VGPU": "1"}))
    assert rig.first_choices(request) == [["second"]]
    rig.placement.inject(page(500), lambda it: it.path.endswith("/traits"))

    rig.stack.placement.release(guest)
    rig.stack.database.query(
        "UPDATE nova_cell1.instances SET deleted = id, deleted_at = UTC_TIMESTAMP(),"
        " updated_at = UTC_TIMESTAMP(), vm_state = 'deleted' WHERE uuid = %s",
        guest,
    )
    rig.stack.database.query("UPDATE nova_cell1.compute_nodes SET updated_at = UTC_TIMESTAMP()")
    wait_until(lambda: rig.first_choices(request) == [["best"]], "the device to be free")


def test_a_pool_with_many_consumers_is_read_by_its_sums(rig):
    storage, host = uuid_of("storage"), Host("diskless")
    pool = Provider("pool", {"DISK_GB": Inventory(1003)}, {SHARES}, {storage})
    del host.provider.inventories["DISK_GB"]
    host.provider.aggregates.add(storage)
    host.guests = [
        Guest(uuid_of(f"guest {number}"), allocations={pool.uuid: {"DISK_GB": 1}})
        for number in range(1001)
    ]
    rig.seed(Cloud([host], providers=[pool]))
    rig.start(["ask"], QUIET)

    seen = reads(rig)
    errors = [rig.boot(spec(caller.flavor(root_gb=1))).answer.error for _ in range(3)]
    assert errors == [None, None, "NoValidHost"]
    assert [it for it in seen if it.path == f"/resource_providers/{pool.uuid}/allocations"] == []
