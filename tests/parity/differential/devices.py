"""Random NUMA cells, PCI pools and child providers for a host."""

from random import Random
from typing import Any

from lab import hardware
from lab.cloud import Host, Inventory, Provider

GPU = {"vendor_id": "10de", "product_id": "1db4"}
CRYPTO = {"vendor_id": "8086", "product_id": "0443"}
NIC = {"vendor_id": "15b3", "product_id": "101e"}
BANDWIDTH = "NET_BW_EGR_KILOBIT_PER_SEC"
PACKET_RATE = "NET_PACKET_RATE_KILOPACKET_PER_SEC"


def pci_class(device: dict[str, str]) -> str:
    return f"CUSTOM_PCI_{device['vendor_id']}_{device['product_id']}".upper()


def equip(rng: Random, host: Host, pci_in_placement: bool) -> None:
    cells = _numa(rng, host) if rng.random() < 0.8 else 0
    if rng.random() < 0.7:
        _pci(rng, host, cells, pci_in_placement)
    if rng.random() < 0.6:
        _virtual_gpus(rng, host)
    if rng.random() < 0.6:
        _network_agent(rng, host)
    if rng.random() < 0.6:
        fpga = Provider(f"{host.node}_fpga", {"FPGA": Inventory(2)}, {"CUSTOM_FPGA_INTEL"})
        host.provider.children.append(fpga)
    if rng.random() < 0.6:
        traits = {"HW_CPU_X86_AMD_SEV"}
        contexts = {"MEM_ENCRYPTION_CONTEXT": Inventory(15, max_unit=1)}
        host.provider.children.append(Provider(f"{host.node}_amd_sev", contexts, traits))
    if rng.random() < 0.6:
        host.provider.inventories["CUSTOM_PMEM_NAMESPACE_4GB"] = Inventory(rng.randint(1, 3))


def _numa(rng: Random, host: Host) -> int:
    """Return the number of cells."""
    count = rng.choice([1, 2, 2, 2, 4])
    threads = rng.choice([1, 2, 2])
    # A host from before PCPU inventories pins guests to the same CPUs that it shares.
    style = rng.choice(["split", "split", "split", "shared", "legacy"])
    size = host.vcpus // count
    cells = []
    for number in range(count):
        cpus = list(range(number * size, (number + 1) * size))
        shared = cpus[: rng.choice([2, size // 2])] if style == "split" else cpus
        dedicated = {"split": cpus[len(shared) :], "shared": [], "legacy": cpus}[style]
        memory = host.memory_mb // count
        pages = {2048: 1024, 1048576: 2}
        cells.append(
            hardware.numa_cell(
                number,
                shared,
                dedicated,
                memory,
                threads=threads,
                pinned=rng.sample(dedicated, rng.randint(0, len(dedicated) // 2)),
                cpu_usage=rng.randint(0, len(shared)),
                memory_usage=rng.randrange(0, memory // 2, 512),
                huge_pages={
                    page: (total, rng.choice([0, 0, total // 2, total]))
                    for page, total in pages.items()
                    if rng.random() < 0.6
                },
                socket=number // 2,
                physnets=[name for name in ("physnet1", "physnet2") if rng.random() < 0.4],
                tunneled=rng.random() < 0.3,
            )
        )
    host.columns["numa_topology"] = hardware.numa_topology(cells)
    if style == "split":
        host.provider.inventories["PCPU"] = Inventory(sum(len(cell.pcpuset) for cell in cells))
    if threads > 1:
        host.provider.traits.add("HW_CPU_HYPERTHREADING")
    return count


def _pci(rng: Random, host: Host, cells: int, in_placement: bool) -> None:
    kinds: list[dict[str, str]] = [
        GPU | {"dev_type": "type-PCI"},
        GPU | {"dev_type": "type-PCI"},
        CRYPTO | {"dev_type": "type-VF"},
        CRYPTO | {"dev_type": "type-PF"},
        NIC | {"dev_type": "type-VF", "physical_network": "physnet1", "remote_managed": "false"},
        NIC | {"dev_type": "type-VF", "physical_network": "physnet1", "remote_managed": "true"},
        NIC | {"dev_type": "type-PF", "physical_network": "physnet1"},
    ]
    pools = []
    for number, kind in enumerate(kinds):
        if rng.random() < 0.3:
            continue
        address = f"0000:{0x81 + number:x}:00.0"
        count = rng.randint(1, 4) if kind["dev_type"] == "type-VF" else 1
        node = rng.choice([None, *range(cells), *range(cells)])
        pool: dict[str, Any] = kind | {"count": count, "numa_node": node, "address": address}
        if in_placement and "physical_network" not in kind:
            traits = {"COMPUTE_MANAGED_PCI_DEVICE", *(["OWNER_NOVA"] * (rng.random() < 0.9))}
            device = Provider(f"{host.node}_{address}", {pci_class(kind): Inventory(count)}, traits)
            host.provider.children.append(device)
            pool["rp_uuid"] = device.uuid
        pools.append(pool)
    host.columns["pci_stats"] = hardware.pci_stats(pools)


def _virtual_gpus(rng: Random, host: Host) -> None:
    for number in range(rng.randint(1, 3)):
        inventory = {"VGPU": Inventory(rng.choice([1, 2, 4]))}
        traits = {rng.choice(["CUSTOM_NVIDIA_11", "CUSTOM_NVIDIA_12"])}
        host.provider.children.append(Provider(f"{host.node}_gpu{number}", inventory, traits))


def _network_agent(rng: Random, host: Host) -> None:
    """Two switches, each with one bridge, so that `same_subtree` has a wrong pairing to avoid."""
    for number in range(rng.randint(1, 2)):
        rate = {PACKET_RATE: Inventory(rng.choice([100, 1000]))}
        switch = Provider(f"{host.node}:switch{number}", rate, {"CUSTOM_VNIC_TYPE_NORMAL"})
        traits = {"CUSTOM_VNIC_TYPE_NORMAL", f"CUSTOM_PHYSNET_{rng.choice('AAB')}"}
        bandwidth = {BANDWIDTH: Inventory(rng.choice([1000, 10000]))}
        switch.children.append(Provider(f"{switch.name}:br", bandwidth, traits))
        host.provider.children.append(switch)
