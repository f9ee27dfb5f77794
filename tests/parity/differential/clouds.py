"""Random clouds, in which every rule has something to object to and most hosts are still fit."""

import json
from random import Random

import os_traits

from lab import hardware
from lab.cloud import (
    PROJECT,
    Aggregate,
    Cloud,
    Group,
    Guest,
    Host,
    Inventory,
    Provider,
    uuid_of,
)
from lab.standins import Record
from parity.differential import devices
from parity.differential.settings import METRICS, Settings

HOST_NAMES = [f"host{number:02}" for number in range(20)]
#: A project with an aggregate of its own, and one that no aggregate names.
TENANT = "7e4a4700000040008000000000000001"
STRANGER = "57a46e20000040008000000000000001"
RESERVATION = uuid_of("reservation")
DISTROS = ("ubuntu", "fedora", "windows")

_OPTIONAL_TRAITS = """
    COMPUTE_ACCELERATORS COMPUTE_ADDRESS_SPACE_EMULATED COMPUTE_ADDRESS_SPACE_PASSTHROUGH
    COMPUTE_EPHEMERAL_ENCRYPTION COMPUTE_EPHEMERAL_ENCRYPTION_LUKS COMPUTE_GRAPHICS_MODEL_VIRTIO
    COMPUTE_IMAGE_TYPE_RAW COMPUTE_NET_VIF_MODEL_E1000 COMPUTE_NET_VIRTIO_PACKED
    COMPUTE_REMOTE_MANAGED_PORTS COMPUTE_SECURITY_STATELESS_FIRMWARE COMPUTE_SECURITY_TPM_1_2
    COMPUTE_SECURITY_TPM_2_0 COMPUTE_SECURITY_TPM_CRB COMPUTE_SECURITY_TPM_TIS
    COMPUTE_SECURITY_TPM_SECRET_SECURITY_HOST COMPUTE_SECURITY_TPM_SECRET_SECURITY_USER
    COMPUTE_SECURITY_UEFI_SECURE_BOOT COMPUTE_SOCKET_PCI_NUMA_AFFINITY COMPUTE_SOUND_MODEL_VIRTIO
    COMPUTE_STORAGE_BUS_SCSI CUSTOM_GOLD CUSTOM_LICENSED HW_ARCH_X86_64 HW_CPU_X86_AVX2
"""
_CUSTOM_TRAITS = "GOLD LICENSED FPGA_INTEL NVIDIA_11 NVIDIA_12 PHYSNET_A PHYSNET_B VNIC_TYPE_NORMAL"


def _exists_in_this_release(trait: str) -> bool:
    return bool(os_traits.is_custom(trait) or hasattr(os_traits, trait))


def generate(seed: int, settings: Settings) -> Cloud:
    rng = Random(f"cloud {seed}")
    cells = [1] * 13 + [2] * 5 + [3] * 2
    hosts = [_host(rng, name, cell) for name, cell in zip(HOST_NAMES, cells, strict=True)]
    for host in hosts:
        devices.equip(rng, host, settings["filter_scheduler"]["pci_in_placement"])
    _spoil(rng, hosts)
    cloud = Cloud(
        hosts,
        _aggregates(rng, settings),
        _groups(rng, hosts),
        cells=[1, 2, 3],
        disabled_cells=rng.choice([[], [3]]),
        custom_traits={f"CUSTOM_{name}" for name in _CUSTOM_TRAITS.split()},
        custom_classes={devices.pci_class(device) for device in (devices.GPU, devices.CRYPTO)},
    )
    _share_storage(rng, cloud)
    _route_networks(rng, cloud)
    cloud.hosts += _twins() + _bare_metal()
    return cloud


def neutron_records() -> dict[str, list[Record]]:
    """The same in every cloud. Each record's id is `uuid_of` its name."""
    subnets = {"subnet-a": "segment-a", "subnet-b": "segment-b", "subnet-lost": "segment-lost"}
    networks = {"subnet-a": "routed", "subnet-b": "routed", "subnet-lost": "broken"}

    def subnet(name: str) -> Record:
        segment = uuid_of(subnets[name]) if name in subnets else None
        network = uuid_of(networks.get(name, "flat"))
        return {"id": uuid_of(name), "network_id": network, "segment_id": segment}

    def port(name: str, on: str | None, vnic_type: str = "normal") -> Record:
        return {
            "id": uuid_of(name),
            "network_id": subnet(on or "subnet-a")["network_id"],
            "fixed_ips": [{"subnet_id": uuid_of(on), "ip_address": "192.0.2.9"}] if on else [],
            "binding:vnic_type": vnic_type,
        }

    return {
        "subnets": [subnet(name) for name in [*subnets, "subnet-flat"]],
        "ports": [
            port("port-a", "subnet-a"),
            port("port-b", "subnet-b"),
            port("port-lost", "subnet-lost"),
            port("port-deferred", None),
            port("port-flat", "subnet-flat"),
            port("port-remote", "subnet-flat", "remote-managed"),
        ],
    }


def _host(rng: Random, name: str, cell: int) -> Host:
    host = Host(
        name,
        cell,
        vcpus=rng.choice([32, 48, 64]),
        memory_mb=rng.choice([32, 48, 64, 96, 128]) * 1024,
        disk_gb=rng.randrange(200, 2000, 50),
        cpu_ratio=rng.choice([1.0, 2.0, 4.0, 16.0]),
        ram_ratio=rng.choice([1.0, 1.0, 1.1, 1.5]),
        disk_ratio=rng.choice([1.0, 0.9, 2.0]),
        node=rng.choice([name, f"{name}.example.org"]),
        guests=[_guest(rng, f"{name} guest {n}") for n in range(rng.choice([0, 1, 2, 3, 4, 5]))],
        stats={
            "io_workload": rng.choice([0, 0, 1, 2, 3, 5]),
            "failed_builds": rng.choice([0] * 8 + [1, 3]),
            "rack": rng.choice(["r1", "r2", "r10"]),
        },
    )
    cpu_info = {
        "arch": "x86_64",
        "vendor": rng.choice(["Intel", "Intel", "AMD"]),
        "topology": {"sockets": 1, "cores": host.vcpus // 2, "threads": 2},
        "features": ["aes", *rng.sample(["avx2", "avx512f", "pdpe1gb", "vmx"], 3)],
        "maxphysaddr": {"mode": "emulate", "bits": rng.choice([42, 46, 52])},
    }
    supported = [["x86_64", "qemu", "hvm"], ["x86_64", "kvm", "hvm"], ["i686", "kvm", "hvm"]]
    supported += [["aarch64", "qemu", "hvm"], ["x86_64", "lxc", "exe"]]
    host.columns = {
        "host_ip": f"10.0.{rng.randint(1, 3)}.{rng.randint(1, 250)}",
        "hypervisor_version": rng.choice([6002000, 7002011, 8002000, 9000000]),
        "disk_available_least": rng.choice([None, host.disk_gb, host.disk_gb // 2, -5]),
        "cpu_info": json.dumps(cpu_info),
        "supported_instances": json.dumps([each for each in supported if rng.random() < 0.7]),
        "metrics": _metrics(rng.randint(1, 99) / 100, rng.randrange(1200, 3600, 100)),
    }
    provider = host.provider
    drawn = {trait for trait in _OPTIONAL_TRAITS.split() if rng.random() < 0.75}
    provider.traits |= set(filter(_exists_in_this_release, drawn))
    provider.traits.add("COMPUTE_IMAGE_TYPE_QCOW2")
    provider.inventories["MEMORY_MB"].reserved = rng.choice([0, 512, 4096])
    provider.inventories["VCPU"].max_unit = rng.choice([None, None, 8])
    provider.inventories["DISK_GB"].step_size = rng.choice([1] * 9 + [10])
    return host


def _metrics(load: float, megahertz: int) -> str:
    return hardware.metrics(dict(zip(METRICS, (load, megahertz), strict=True)))


def _guest(rng: Random, name: str) -> Guest:
    return Guest(
        uuid_of(name),
        vcpus=rng.choice([1, 2, 4]),
        memory_mb=rng.choice([512, 2048, 4096]),
        root_gb=rng.choice([10, 20, 30]),
        project=rng.choice([PROJECT, PROJECT, TENANT]),
        image_properties={"os_distro": rng.choice(DISTROS), "os_type": "linux"},
        moving=rng.random() < 0.2,
    )


def _spoil(rng: Random, hosts: list[Host]) -> None:
    """Give one host each of the faults that some rule looks for."""

    def victim() -> Host:
        return rng.choice(hosts[:15])

    disabled = victim()
    disabled.enabled = False
    disabled.provider.traits.add("COMPUTE_STATUS_DISABLED")
    # The service and its trait change one after the other, so either can be seen alone.
    rng.choice(hosts).enabled = False
    victim().provider.traits.add("COMPUTE_STATUS_DISABLED")
    victim().alive = False
    rng.choice(hosts).forced_down = True
    victim().provider.traits.discard("OWNER_NOVA")
    victim().stats["io_workload"] = 8
    victim().columns["metrics"] = "[]"
    crowded = victim()
    crowded.guests = [_guest(rng, f"{crowded.name} guest {number}") for number in range(7)]


def _aggregates(rng: Random, settings: Settings) -> list[Aggregate]:
    def some(count: int) -> list[str]:
        return rng.sample(HOST_NAMES, count)

    zoned, domains = some(20), some(20)
    aggregates = [
        Aggregate("east", zoned[:6], {"availability_zone": "east"}),
        Aggregate("east-annex", zoned[6:9], {"availability_zone": "east"}),
        Aggregate("west", zoned[9:15], {"availability_zone": "west"}),
        Aggregate("empty-zone", [], {"availability_zone": "north"}),
        Aggregate(RESERVATION, zoned[15:17], {"availability_zone": "blazar_1", PROJECT: "True"}),
        Aggregate("freepool", zoned[17:18]),
        *(Aggregate(f"domain{n}", domains[n:18:3], {"failure_domain": f"d{n}"}) for n in range(3)),
        Aggregate("tenant", some(3), {"filter_tenant_id": TENANT}),
        Aggregate("licensed", some(2), {"trait:CUSTOM_LICENSED": "required"}),
        Aggregate("windows", some(4), {"os_distro": "windows, fedora"}),
        Aggregate("scsi", some(3), {"hw_disk_bus": "scsi"}),
        Aggregate("large", some(2), {"instance_type": "large, huge"}),
        Aggregate("fast", some(12), {"ssd": "true", "speed": "10, 25", "tier": "gold"}),
        Aggregate("slow", some(8), {"ssd": "false", "speed": "1", "tier": "silver"}),
        # AggregateInstanceExtraSpecsFilter takes this extra spec, too, for one of its own.
        Aggregate("granular", some(18), {"group_policy": "none,isolate"}),
        Aggregate("quiet", some(5), {"max_io_ops_per_host": "2", "max_instances_per_host": "3"}),
        Aggregate("busy", some(4), {"max_io_ops_per_host": "20", "max_instances_per_host": "20"}),
        Aggregate("typo", some(2), {"max_io_ops_per_host": "few", "ram_weight_multiplier": "big"}),
    ]
    if settings["scheduler"]["placement_aggregate_required_for_tenants"]:
        aggregates.append(Aggregate("everyone", some(17), {"filter_tenant_id_2": PROJECT}))
    weighers = "ram cpu disk io_ops pci metrics soft_affinity soft_anti_affinity build_failure"
    weighers += " cross_cell_move hypervisor_version num_instances image_props"
    for number in range(3):
        overrides = {
            f"{name}_weight_multiplier": str(round(rng.uniform(-1, 3), 1))
            for name in rng.sample(weighers.split(), 4)
        }
        aggregates.append(Aggregate(f"weights{number}", some(5), overrides))
    return aggregates


def _groups(rng: Random, hosts: list[Host]) -> list[Group]:
    occupied = [host for host in hosts if host.guests]
    free = {host.name: [guest.uuid for guest in host.guests] for host in occupied}

    def members(host_count: int, most_per_host: int) -> list[str]:
        """No guest is in two groups."""
        names = [name for name, guests in free.items() if guests]
        return [
            free[name].pop()
            for name in rng.sample(names, min(host_count, len(names)))
            for _ in range(min(rng.randint(1, most_per_host), len(free[name])))
        ]

    return [
        Group("together", "affinity", members(1, 2)),
        Group("together-new", "affinity"),
        Group("apart", "anti-affinity", members(6, 1)),
        Group("apart-few", "anti-affinity", members(1, 1)),
        Group("pairs", "anti-affinity", members(6, 2), max_server_per_host=2),
        Group("near", "soft-affinity", members(6, 3)),
        Group("far", "soft-anti-affinity", members(6, 3)),
    ]


def _share_storage(rng: Random, cloud: Cloud) -> None:
    link = uuid_of("shared storage")
    pool = Provider("nfs", {"DISK_GB": Inventory(100_000)}, {"MISC_SHARES_VIA_AGGREGATE"}, {link})
    cloud.providers.append(pool)
    for host in rng.sample(cloud.hosts, 3):
        host.provider.aggregates.add(link)
        if rng.random() < 0.7:
            del host.provider.inventories["DISK_GB"]
            for guest in host.guests:
                own = {"VCPU": guest.vcpus, "MEMORY_MB": guest.memory_mb}
                guest.allocations = {host.uuid: own, pool.uuid: {"DISK_GB": guest.root_gb}}


def _route_networks(rng: Random, cloud: Cloud) -> None:
    wired = rng.sample(HOST_NAMES, 16)
    for name, hosts in (("segment-a", wired[:9]), ("segment-b", wired[9:])):
        aggregate = Aggregate(name, hosts)
        cloud.aggregates.append(aggregate)
        addresses = {"IPV4_ADDRESS": Inventory(250)}
        cloud.providers.append(Provider(name, addresses, aggregates={aggregate.uuid}))
    cloud.providers.append(Provider("segment-lost"))


def _twins() -> list[Host]:
    """Hosts that weigh exactly the same."""
    twins = [Host(f"twin{number}", columns={"metrics": _metrics(0.5, 2000)}) for number in (1, 2)]
    for twin in twins:
        twin.provider.traits.add("COMPUTE_IMAGE_TYPE_QCOW2")
    return twins


def _bare_metal() -> list[Host]:
    """One service with several nodes."""
    columns = {"hypervisor_type": "ironic", "hypervisor_version": 1, "metrics": _metrics(0, 0)}
    nodes = [Host("ironic", 1, 0, 0, 0, node=f"metal{n}", columns=columns) for n in range(3)]
    for node in nodes:
        node.provider.inventories = {"CUSTOM_BAREMETAL": Inventory(1)}
        node.provider.traits.add("COMPUTE_IMAGE_TYPE_QCOW2")
    return nodes
