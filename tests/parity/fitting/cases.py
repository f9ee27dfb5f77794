"""Seeded hosts, guests and PCI requests, built from Nova's own objects."""

import json
import uuid
from dataclasses import dataclass
from random import Random
from typing import Any

from nova import objects
from nova.objects import pci_device_pool

objects.register_all()

PHYSNETS = ["physnet0", "physnet1", "physnet2"]
HUGE_PAGES_KB = [2048, 1048576]


@dataclass
class Host:
    """The two columns of a compute node's row."""

    numa_column: str
    pci_column: str


@dataclass
class Guest:
    """What a request asks of a host. Objects are held as primitives, since Nova changes them."""

    topology: dict[str, Any] | None
    pci_requests: dict[str, Any]
    mappings: dict[str, list[str]] | None = None
    ratios: tuple[float, float] | None = None
    networks: dict[str, Any] | None = None
    pack: bool = False


def new_uuid(rng: Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def host(rng: Random, roomy: bool) -> Host:
    """On a `roomy` host most cells would do, so that devices and networks decide."""
    count = rng.choice([3, 4, 4, 5, 6] if roomy else [1, 2, 2, 2, 3, 4, 4, 4, 5, 8])
    # Ids need be neither consecutive nor in order.
    ids = list(range(count)) if rng.random() < 0.8 else rng.sample(range(count * 2), count)
    threads = rng.choice([1, 2, 2, 2, 4])
    style = rng.choice(["legacy", "legacy", "split", "split", "split", "dedicated", "shared"])
    style = rng.choice(["legacy", "split"]) if roomy else style
    has_pages, has_sockets = rng.random() < 0.9, rng.random() < 0.85
    stride = rng.choice([None, 64, 100])
    cells = []
    for position, cell_id in enumerate(ids):
        numbers = range(position * 8, position * 8 + rng.randint(6 if roomy else 2, 8))
        cores = [
            {
                core + thread * stride if stride else core * threads + thread
                for thread in range(threads)
            }
            for core in numbers
        ]
        cell = _host_cell(rng, cell_id, cores, style, has_pages)
        if roomy and rng.random() < 0.8:
            cell.memory_usage = rng.choice([0, 1024])
            for pool in cell.mempages:
                pool.used = 0
        cell.socket = position // 2 if has_sockets else None
        cells.append(cell)
    column = json.dumps(objects.NUMATopology(cells=cells).obj_to_primitive())
    return Host(column, _pci_column(rng, ids, rng.choice([5, 9] if roomy else [0, 2, 4, 6])))


def _host_cell(
    rng: Random, cell_id: int, cores: list[set[int]], style: str, has_pages: bool
) -> Any:
    # The operator keeps some threads for the host itself.
    cores = [core - {max(core)} if len(core) > 1 and rng.random() < 0.1 else core for core in cores]
    cpus = set().union(*cores)
    if style == "split":
        shared = set().union(*cores[: rng.randint(1, len(cores) // 2)])
        if rng.random() < 0.2:
            shared.add(max(cpus))
    else:
        shared = set() if style == "dedicated" else cpus
    dedicated = cpus if style == "legacy" else cpus - shared
    busy = rng.choice([0, 0, 0.2, 0.5])
    memory = rng.choice([4096, 8192, 8192, 16384])
    cell = objects.NUMACell(
        id=cell_id,
        cpuset=shared,
        pcpuset=dedicated,
        pinned_cpus={cpu for cpu in sorted(dedicated) if rng.random() < busy},
        siblings=cores,
        cpu_usage=rng.choice([0, 0, rng.randint(0, 2 * len(shared))]),
        memory=memory,
        memory_usage=rng.choice([0, 0, 1024, 2048, memory - 1024, memory]),
        mempages=_pages(rng, memory) if has_pages else [],
    )
    if rng.random() < 0.7:
        cell.network_metadata = objects.NetworkMetadata(
            physnets={name for name in PHYSNETS if rng.random() < 0.3}, tunneled=rng.random() < 0.3
        )
    return cell


def _pages(rng: Random, memory_mb: int) -> list[Any]:
    huge = {size: rng.choice([0, 1, 1, 2]) * memory_mb * 256 for size in HUGE_PAGES_KB}
    if rng.random() < 0.2:
        del huge[HUGE_PAGES_KB[1]]
    pools = []
    for size, kb in [(4, memory_mb * 1024 - sum(huge.values())), *huge.items()]:
        total = kb // size
        pool = objects.NUMAPagesTopology(
            size_kb=size, total=total, used=rng.choice([0, 0, 0, total // 2, total])
        )
        if rng.random() < 0.5:
            pool.reserved = rng.choice([0, 0, 1])
        pools.append(pool)
    rng.shuffle(pools)
    return pools


def _pci_column(rng: Random, cell_ids: list[int], count: int) -> str:
    pools: list[dict[str, Any]] = []
    tracked = rng.random() < 0.4
    for _ in range(count):
        pool: dict[str, Any] = {
            "vendor_id": "8086",
            "product_id": rng.choice(["15b3", "15b3", "15B3", "1db4"]),
            "numa_node": rng.choice([*cell_ids, *cell_ids, None]),
            "count": rng.choice([0, 1, 1, 2, 2, 4]),
            "dev_type": rng.choice(["type-VF"] * 5 + ["type-PCI", "type-PF", "vdpa"]),
        }
        if rng.random() < 0.5:
            pool["physical_network"] = rng.choice([*PHYSNETS[:2], None])
        if rng.random() < 0.3:
            pool["remote_managed"] = rng.choice(["true", "false", "False", True])
        if rng.random() < 0.3:
            pool["live_migratable"] = rng.choice(["true", "true", "false", "True"])
        if tracked and rng.random() < 0.9:
            shares = pools and "rp_uuid" in pools[-1] and rng.random() < 0.04
            pool["rp_uuid"] = pools[-1]["rp_uuid"] if shares else new_uuid(rng)
        pools.append(pool)
    if rng.random() < 0.2:
        return json.dumps(pools[0] if pools and rng.random() < 0.3 else pools)
    return json.dumps(pci_device_pool.from_pci_stats(pools).obj_to_primitive())


def guest(rng: Random, target: Host, roomy: bool) -> Guest:
    cells = len(json.loads(target.numa_column)["nova_object.data"]["cells"])
    topology = _topology(rng, cells, roomy) if rng.random() < 0.88 else None
    pools = [pool.to_dict() for pool in pci_device_pool.from_pci_stats(target.pci_column)]
    wants_devices = topology is None or rng.random() < (0.5 if pools else 0.05)
    requests = [
        _pci_request(rng, pools) for _ in range(rng.choice([1, 1, 2, 3]) if wants_devices else 0)
    ]
    mappings = _allot(rng, requests, pools)
    networks = objects.NetworkMetadata()
    if rng.random() < 0.9:
        networks.physnets = {name for name in PHYSNETS if rng.random() < 0.45}
        networks.tunneled = rng.random() < 0.35
    ratios = (rng.choice([1.0, 1.1, 1.5, 4.0, 16.0]), rng.choice([0.75, 1.0, 1.1, 1.5]))
    return Guest(
        topology=topology,
        pci_requests=objects.InstancePCIRequests(requests=requests).obj_to_primitive(),
        mappings=mappings,
        ratios=ratios if rng.random() < 0.9 else None,
        networks=networks.obj_to_primitive() if rng.random() < 0.35 else None,
        pack=rng.random() < 0.5,
    )


def _topology(rng: Random, host_cells: int, small: bool) -> dict[str, Any]:
    # Nova would take seconds over more than three cells on eight.
    most = 3 if host_cells == 8 else min(4, host_cells + (rng.random() < 0.1))
    count = rng.randint(1, most)
    policy = rng.choice([None, "shared", "dedicated", "dedicated", "dedicated", "mixed"])
    pins = policy in ("dedicated", "mixed")
    threads = rng.choice([None, None, "prefer", "isolate", "require"]) if pins else None
    pages = rng.choice([None] * 8 + [-1, -2, -2, -3, -3, 4, 2048, 2048, 1048576, 64])
    if small:
        count = rng.randint(1, min(most, host_cells - 1))
        pages = rng.choice([None, None, None, -2, -3])
    # A guest that moves carries the ids of the cells that it is on, or -1.
    ids = rng.choice([range(count)] * 8 + [rng.sample(range(6), count), [-1] * count])

    def size() -> tuple[int, int, int]:
        vcpus = rng.choice([1, 1, 2, 4] if small else [1, 1, 2, 2, 2, 3, 4, 6])
        pinned = {"dedicated": vcpus, "mixed": rng.randint(0, vcpus)}.get(policy or "", 0)
        memory = rng.choice([512, 1024, 2048] if small else [511, 512, 1024, 1024, 2048, 4096])
        return vcpus, pinned, memory

    sizes = [size()] * count if rng.random() < 0.6 else [size() for _ in range(count)]
    cells, first = [], 0
    for cell_id, (vcpus, pinned, memory) in zip(ids, sizes, strict=True):
        cells.append(
            objects.InstanceNUMACell(
                id=cell_id,
                pcpuset=set(range(first, first + pinned)),
                cpuset=set(range(first + pinned, first + vcpus)),
                memory=memory,
                pagesize=pages,
                cpu_policy=policy,
                cpu_thread_policy=threads,
            )
        )
        first += vcpus
    emulator = rng.choice([None, "share", "isolate" if pins else None])
    topology = objects.InstanceNUMATopology(cells=cells, emulator_threads_policy=emulator)
    return dict(topology.obj_to_primitive())


def _pci_request(rng: Random, pools: list[dict[str, Any]]) -> Any:
    is_port = rng.random() < 0.3
    extras: list[tuple[str, str | None]] = [
        ("dev_type", "type-PF"),
        ("dev_type", "vdpa"),
        ("dev_type", "type-VF"),
        ("remote_managed", "True"),
        ("remote_managed", "False"),
        ("live_migratable", "true"),
        ("live_migratable", "false"),
        ("resource_class", "CUSTOM_GPU"),
    ]

    def spec() -> dict[str, str | None]:
        if pools and rng.random() < 0.5:
            model = rng.choice(pools)
            keys = ["physical_network" if is_port else "product_id", "dev_type", "remote_managed"]
            keys += ["live_migratable"] * (rng.random() < 0.5)
            return {key: model[key] for key in keys if key in model}
        tags: dict[str, str | None] = (
            {"physical_network": rng.choice([PHYSNETS[0], None])}
            if is_port
            else {"vendor_id": "8086", "product_id": rng.choice(["15b3", "15b3", "15B3", "1db4"])}
        )
        return tags | dict(rng.sample(extras, rng.choice([0, 0, 1])))

    return objects.InstancePCIRequest(
        count=1 if is_port else rng.choice([1] * 8 + [2] * 4 + [3, 0]),
        spec=[spec() for _ in range(rng.choice([1, 1, 1, 2]))],
        alias_name=None if is_port else "alias",
        request_id=new_uuid(rng),
        requester_id=new_uuid(rng) if is_port else None,
        numa_policy=rng.choice([None, "legacy", "required", "preferred", "socket"]),
    )


def _allot(
    rng: Random, requests: list[Any], pools: list[dict[str, Any]]
) -> dict[str, list[str]] | None:
    """Plays Placement, without its care: a provider may have too few devices, or the wrong ones."""
    providers = [pool["rp_uuid"] for pool in pools if "rp_uuid" in pool]
    mappings = {"": [new_uuid(rng)]}
    if not providers or rng.random() < 0.2:
        return rng.choice([None, {}, mappings])
    already_placed = rng.random() < 0.2
    for request in requests:
        product = request.spec[0].get("product_id")
        alike = [
            one["rp_uuid"] for one in pools if "rp_uuid" in one and one["product_id"] == product
        ]
        chosen = rng.choices(alike or providers, k=request.count)
        if already_placed:
            request.spec = [request.spec[0] | {"rp_uuids": ",".join(chosen)}, *request.spec[1:]]
        mappings |= {f"{request.request_id}-{n}": [one] for n, one in enumerate(chosen)}
    return None if already_placed else mappings
