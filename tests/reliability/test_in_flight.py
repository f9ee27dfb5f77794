"""Claims count before their computes report them, and no longer than their allocations last."""

from collections import Counter

import pytest
from nova import objects

from lab import caller, hardware
from lab.cloud import Cloud, Host, Inventory, Provider
from lab.process import wait_until
from reliability.records import spec
from reliability.rig import SMALL, Rig, alike, promised

DEVICE = {"vendor_id": "10de", "product_id": "1db4"}


def scarce_hosts():
    """Two hosts with room for one of each `SCARCE` guest. The weighers much prefer the first."""
    hosts = [Host("big", memory_mb=2**20, vcpus=512), Host("small", memory_mb=16384)]
    for host in hosts:
        pool = DEVICE | {"dev_type": "type-PCI", "count": 1, "numa_node": 0}
        cell = hardware.numa_cell(0, [0, 1, 2, 3], [4, 5], 16384, huge_pages={2048: (256, 0)})
        host.columns["pci_stats"] = hardware.pci_stats([pool])
        host.columns["numa_topology"] = hardware.numa_topology([cell])
        # More than the cell has, so that Placement does not settle the matter.
        host.provider.inventories["PCPU"] = Inventory(16)
    return hosts


SCARCE = {
    "device": spec(pci_requests=[objects.InstancePCIRequest(count=1, spec=[DEVICE])]),
    "pinned CPUs": spec(caller.flavor(2, extra_specs={"hw:cpu_policy": "dedicated"})),
    "huge pages": spec(caller.flavor(extra_specs={"hw:mem_page_size": "2MB"})),
}


def test_boots_in_a_row_are_weighed_as_if_the_earlier_ones_had_landed(rig):
    rig.seed(Cloud(alike(8)))

    hosts = [call.host for call in rig.in_turn(rig.records.boot(SMALL) for _ in range(12))]

    assert len(set(hosts[:8])) == 8
    assert sorted(Counter(hosts).values()) == [1] * 4 + [2] * 4


@pytest.mark.parametrize("kind", SCARCE)
def test_what_one_worker_has_given_away_no_other_gives_again(rig, kind):
    rig.seed(Cloud(scarce_hosts()))

    first, second, third = rig.in_turn(rig.records.boot(SCARCE[kind]) for _ in range(3))

    assert {first.host, second.host} == {"big", "small"}
    assert third.answer.error == "NoValidHost"


@pytest.mark.parametrize("kind", SCARCE)
def test_simultaneous_boots_on_one_worker_share_out_what_is_scarce(rig, kind):
    rig.seed(Cloud(scarce_hosts()))
    rig.placement.gather_claims(2)

    calls = [rig.records.boot(SCARCE[kind]) for _ in range(2)]
    rig.conductor.wait([rig.conductor.send(call, rig.workers[0].name) for call in calls])

    assert {call.host for call in calls} == {"big", "small"}


def test_a_claim_counts_on_a_worker_that_got_no_hint_of_it(rig, mode):
    rig.seed(Cloud(scarce_hosts()))

    # On another virtual host, it hears none of its peers.
    with Rig(rig.stack, vhost="/") as apart:
        apart.start([mode])
        for template in SCARCE.values():
            assert {rig.boot(template).host, apart.boot(template).host} == {"big", "small"}


def test_a_claim_counts_once_when_its_guest_lands(rig):
    hosts = [Host("first", memory_mb=8192), Host("second", memory_mb=8192 - 768)]
    for host in hosts:
        host.columns |= {"vcpus": 10_000, "free_disk_gb": 100_000}
    rig.seed(Cloud(hosts))

    rig.records.land(rig.boot(), hosts)

    # Counted twice, the guest would leave the first host with less memory than the second.
    assert rig.first_choices() == [["first"]] * 3


@pytest.mark.alone
def test_a_deleted_allocation_stops_counting_within_five_seconds(rig):
    rig.seed(Cloud([Host("first", memory_mb=8192), Host("second", memory_mb=8000)]))
    call = rig.boot()
    assert call.host == "first"
    wait_until(lambda: rig.first_choices() == [["second"]] * 3, "every worker to count the claim")

    rig.stack.placement.release(call.instances[0])

    wait_until(lambda: rig.first_choices() == [["first"]] * 3, "the claim to end", timeout=5)


def test_two_guests_of_one_request_get_a_gpu_each(rig):
    host = Host("host")
    gpus = [Provider(f"gpu{number}", {"VGPU": Inventory(4)}) for number in range(2)]
    host.provider.children += gpus
    rig.seed(Cloud([host]))

    call = rig.boot(spec(caller.flavor(extra_specs={"resources:VGPU": "4"})), count=2)

    assert call.answer.hosts == ["host", "host"]
    held = rig.stack.allocations()
    assert held == promised([call])
    assert {provider for each in held.values() for provider in each} == {
        each.uuid for each in host.provider.tree()
    }


def test_two_guests_of_one_request_get_a_gpu_each_on_a_cloud_file(site, plain):
    gpus = "child_providers: [{name: gpu, count: 2, resources: {VGPU: 4}}]"
    site.serve(f"hosts: [{{name: h, vcpus: 8, memory: 8GiB, disk: 1TiB, {gpus}}}]")

    plain.call({"vcpus": 1, "memory": "1GiB", "count": 2, "extra_specs": {"resources:VGPU": 4}})

    first, second = (set(stay["allocations"]) for stay in site.stays())
    assert len(first ^ second) == 2


def test_a_scramble_for_the_last_room_wastes_none_of_it(rig):
    rig.seed(Cloud(alike(4, memory_mb=1024)))

    calls = rig.race([rig.records.boot(SMALL) for _ in range(12)])

    assert Counter(call.answer.error for call in calls) == {None: 8, "NoValidHost": 4}
    assert rig.stack.allocations() == promised(calls)
