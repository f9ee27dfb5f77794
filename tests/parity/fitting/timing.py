"""Measure the user CPU time that one NUMA verdict takes, on ordinary hosts and on the hardest.

Set NOVASCHED_DRIVER to a release build: `cargo build --release --features internals`.
"""

import json
import resource
from collections.abc import Iterator
from typing import Any

from nova import objects

from lab.driver import ask_driver
from parity.fitting import cases, placing


def case(
    host_cells: int,
    guest_cells: int,
    *,
    policy: str = "dedicated",
    no_cpus: range = range(0),
    no_memory: range = range(0),
    physnets: dict[str, list[int]] | None = None,
    devices: dict[str, range] | None = None,
    requests: list[tuple[str, int, str]] | None = None,
) -> dict[str, Any]:
    """Cells of 16 two-thread cores. `devices` puts one of each product on each of its cells."""
    physnets, devices = physnets or {}, devices or {}
    cells = []
    for number in range(host_cells):
        cpus = range(number * 32, number * 32 + 32)
        attached = {name for name, where in physnets.items() if number in where}
        pages = objects.NUMAPagesTopology(
            size_kb=4, total=1 << 24, used=(number in no_memory) << 24
        )
        cells.append(
            objects.NUMACell(
                id=number,
                socket=number // 2,
                cpuset=set(cpus[:8]),
                pcpuset=set(cpus[8:]),
                pinned_cpus=set(cpus[8:] if number in no_cpus else cpus[8:16]),
                siblings=[{cpu, cpu + 1} for cpu in cpus[::2]],
                memory=65536,
                mempages=[pages],
                network_metadata=objects.NetworkMetadata(physnets=attached, tunneled=False),
            )
        )
    pools = [
        {"vendor_id": "8086", "product_id": product, "numa_node": cell, "count": 1}
        for product, where in devices.items()
        for cell in where
    ]
    wanted = [
        objects.InstanceNUMACell(
            id=number,
            cpuset=set(range(number * 4, number * 4 + 4)) if policy == "shared" else set(),
            pcpuset=set() if policy == "shared" else set(range(number * 4, number * 4 + 4)),
            memory=4096,
            cpu_policy=policy,
        )
        for number in range(guest_cells)
    ]
    asked = [
        objects.InstancePCIRequest(
            count=count, spec=[{"product_id": one} for one in products], numa_policy=affinity
        )
        for products, count, affinity in requests or []
    ]
    guest = cases.Guest(
        topology=objects.InstanceNUMATopology(cells=wanted).obj_to_primitive(),
        pci_requests=objects.InstancePCIRequests(requests=asked).obj_to_primitive(),
        ratios=(4.0, 1.0),
        networks=objects.NetworkMetadata(physnets=set(physnets)).obj_to_primitive(),
    )
    host = cases.Host(objects.NUMATopology(cells=cells)._to_json(), json.dumps(pools))
    return placing.question(host, guest)


def scenarios() -> Iterator[tuple[str, dict[str, Any]]]:
    yield "1 shared on 2", case(2, 1, policy="shared")
    yield "1 pinned on 2", case(2, 1)
    yield "2 pinned on 2", case(2, 2)
    yield "1 pinned on 2, full", case(2, 1, no_cpus=range(2))
    yield "1 pinned on 2, far network", case(2, 1, physnets={"a": [1]})
    yield (
        "1 pinned on 2, a device",
        case(2, 1, devices={"a": range(2)}, requests=[("a", 1, "legacy")]),
    )
    everywhere = {"a": range(16)}
    halves = {"a": range(8), "b": range(8, 16)}
    # Five triangles of networks, each on two cells: a triangle needs two of its three cells.
    triangles = {f"n{n}": [n, n - n % 3 + (n + 1) % 3] for n in range(15)}
    hard: dict[str, dict[str, Any]] = {
        "CPUs": {"no_cpus": range(7, 16)},
        "memory": {"no_memory": range(7, 16)},
        "network on a full cell": {"no_cpus": range(15, 16), "physnets": {"a": [15]}},
        "nine networks": {"physnets": {f"n{n}": [n + 7] for n in range(9)}},
        "overlapping networks": {"physnets": triangles},
        "nine devices": {"devices": everywhere, "requests": [("a", 9, "required")]},
        "rival aliases": {
            "devices": everywhere,
            "requests": [("a", 5, "legacy"), ("a", 4, "legacy")],
        },
        "two products": {
            "devices": halves,
            "requests": [("a", 5, "required"), ("b", 4, "required")],
        },
        "devices by socket": {"devices": everywhere, "requests": [("a", 17, "socket")]},
        "devices and networks": {
            "devices": {"a": range(11)},
            "requests": [("a", 4, "required")],
            "physnets": {f"n{n}": [n + 11] for n in range(5)},
        },
        # The first request takes what the second needs, on whichever cells: no count shows it.
        "a greedy alias": {
            "devices": {"a": range(16), "b": range(16)},
            "requests": [("ab", 8, "required"), ("a", 1, "required")],
        },
    }
    yield from ((f"8 on 16: {name}", case(16, 8, **settings)) for name, settings in hard.items())


def user_seconds(question: dict[str, Any], repeats: int) -> tuple[float, str]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    [answer] = ask_driver("fitting", [{"place": question | {"repeats": repeats}}])
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before, answer[
        "misfit"
    ] or "fits"


def main() -> None:
    for name, question in scenarios():
        repeats, seconds, verdict = 4, 0.0, ""
        while seconds < 0.1:
            repeats *= 4
            seconds, verdict = user_seconds(question, repeats)
        print(f"{name:34} {seconds / repeats * 1e6:10.2f} µs  {verdict}")
