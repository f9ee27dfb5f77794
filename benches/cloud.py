"""The cloud that is measured, and the options that every scheduler gets on it."""

import os
from random import Random

from lab import conf, hardware, past
from lab.cloud import Aggregate, Cloud, Guest, Host, Inventory, uuid_of

CORES = len(os.sched_getaffinity(0))
DEFAULTS: conf.Config = {"scheduler": {"workers": CORES}}
#: Nova's default filters, and the one that pinned requests need.
CONFIG: conf.Config = {
    **DEFAULTS,
    "filter_scheduler": {
        "enabled_filters": [
            "ComputeFilter",
            "ComputeCapabilitiesFilter",
            "ImagePropertiesFilter",
            "ServerGroupAntiAffinityFilter",
            "ServerGroupAffinityFilter",
            "NUMATopologyFilter",
        ]
    },
}


def mixed_cloud(size: int) -> Cloud:
    """Hosts of four kinds with about ten guests each, in two cells and three zones, and a past."""
    rng = Random(size)
    hosts = []
    for number in range(size):
        vcpus, gibibytes = rng.choice([(32, 128), (64, 256), (96, 384), (128, 512)])
        host = Host(f"host{number:05}", 1 + number % 2, vcpus, gibibytes * 1024, 4000)
        host.guests = [
            Guest(uuid_of(f"{host.name} {n}"), cpus, cpus * 2048, rng.choice([20, 40, 80]))
            for n, cpus in enumerate(rng.choices([1, 2, 4], k=rng.randint(5, 15)))
        ]
        # As under libvirt, every host reports its cells. Half of them set CPUs aside for pinning.
        half = vcpus // 2
        shared = half // 2 if rng.random() < 0.5 else half
        cpus_of = [range(cell * half, (cell + 1) * half) for cell in (0, 1)]
        host.columns["numa_topology"] = hardware.numa_topology(
            [
                hardware.numa_cell(cell, cpus[:shared], cpus[shared:], gibibytes * 512, threads=2)
                for cell, cpus in enumerate(cpus_of)
            ]
        )
        if shared < half:
            host.provider.inventories["PCPU"] = Inventory(vcpus - 2 * shared)
            host.provider.inventories["VCPU"].total = host.vcpus = 2 * shared
        hosts.append(host)
    names = [host.name for host in hosts]
    zones = [
        Aggregate(f"zone{n}", names[n::3], {"availability_zone": f"zone{n}"}) for n in range(3)
    ]
    return past.age(Cloud(hosts, zones), rng, deleted_per_host=30, moves_per_guest=1)
