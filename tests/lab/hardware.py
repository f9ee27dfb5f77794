"""The JSON columns in which a compute node describes its hardware, written by Nova's objects."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from nova import objects

objects.register_all()


def numa_cell(
    number: int,
    shared: Sequence[int],
    dedicated: Sequence[int],
    memory_mb: int,
    *,
    threads: int = 1,
    pinned: Sequence[int] = (),
    cpu_usage: int = 0,
    memory_usage: int = 0,
    huge_pages: Mapping[int, tuple[int, int]] | None = None,
    socket: int | None = None,
    physnets: Sequence[str] = (),
    tunneled: bool = False,
) -> Any:
    """`huge_pages` gives the total and the used count by page size in KiB."""
    cpus = sorted({*shared, *dedicated})
    pages = dict(huge_pages or {})
    small = (memory_mb * 1024 - sum(size * total for size, (total, _) in pages.items())) // 4
    return objects.NUMACell(
        id=number,
        cpuset=set(shared),
        pcpuset=set(dedicated),
        memory=memory_mb,
        cpu_usage=cpu_usage,
        memory_usage=memory_usage,
        pinned_cpus=set(pinned),
        siblings=[set(cpus[first : first + threads]) for first in range(0, len(cpus), threads)],
        mempages=[
            objects.NUMAPagesTopology(size_kb=size, total=total, used=used, reserved=0)
            for size, (total, used) in {4: (small, 0), **pages}.items()
        ],
        network_metadata=objects.NetworkMetadata(physnets=set(physnets), tunneled=tunneled),
        socket=socket,
    )


def numa_topology(cells: Sequence[Any]) -> str:
    return json.dumps(objects.NUMATopology(cells=list(cells)).obj_to_primitive())


def pci_stats(pools: Sequence[Mapping[str, object]]) -> str:
    """Each pool has `vendor_id`, `product_id`, `count`, `numa_node` and any tags."""
    parsed = [objects.PciDevicePool.from_dict(dict(pool)) for pool in pools]
    return json.dumps(objects.PciDevicePoolList(objects=parsed).obj_to_primitive())


def metrics(values: Mapping[str, float]) -> str:
    """Percentages are given as they are stored: as fractions."""
    common = {"timestamp": "2024-01-01T00:00:00.000000", "source": "libvirt.LibvirtDriver"}
    return json.dumps([{"name": name, "value": value, **common} for name, value in values.items()])
