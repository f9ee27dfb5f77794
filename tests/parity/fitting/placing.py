"""What Nova decides for a guest and a host, and whether novasched's answer is the same."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import nova.conf
from nova import exception, objects
from nova.objects import pci_device_pool
from nova.pci import stats
from nova.virt import hardware

from parity.fitting import mending
from parity.fitting.cases import Guest, Host

PAGE_WORDS = {-1: "small", -2: "large", -3: "any"}


def question(host: Host, guest: Guest) -> dict[str, Any]:
    """The case as the driver reads it."""
    return {
        "numa_column": host.numa_column,
        "pci_column": host.pci_column,
        "guest": guest.topology,
        "ratios": guest.ratios,
        "networks": guest.networks,
        "pci_requests": guest.pci_requests,
        "mappings": guest.mappings,
        "pack": guest.pack,
    }


def guest_view(topology: Any) -> dict[str, Any]:
    """An InstanceNUMATopology in the form of novasched's model."""
    cells = [
        {
            "id": cell.id,
            "shared_cpus": sorted(cell.cpuset),
            "dedicated_cpus": sorted(cell.pcpuset),
            "memory_mb": cell.memory,
            "page_size": PAGE_WORDS.get(cell.pagesize, {"kb": cell.pagesize})
            if cell.pagesize
            else None,
            "cpu_policy": cell.cpu_policy,
            "thread_policy": cell.cpu_thread_policy,
            "pinning": {str(vcpu): cpu for vcpu, cpu in (cell.cpu_pinning or {}).items()},
            "reserved_cpus": sorted(cell.cpuset_reserved or []),
        }
        for cell in topology.cells
    ]
    return {"cells": cells, "emulator_policy": topology.emulator_threads_policy}


@dataclass
class _Shared:
    """Host cells for PciDeviceStats, which only reads them, yet copies them on every check."""

    cells: list[Any]

    def __deepcopy__(self, _memo: object) -> "_Shared":
        return self


class Trial:
    """Runs one case through Nova. `reached` names what it exercised, `after` is the host next."""

    def __init__(self, host: Host, guest: Guest) -> None:
        self.question = question(host, guest)
        self.guest = guest
        self.reached: set[str] = set()
        self.host = _topology(host.numa_column)
        pools = pci_device_pool.from_pci_stats(host.pci_column)
        self.stats = stats.PciDeviceStats(_Shared(self.host.cells), pools)
        self.requests = objects.InstancePCIRequests.obj_from_primitive(guest.pci_requests).requests
        self.limits = _limits(guest)
        # Which thread of a core Nova takes follows Python's hash order. Unless that is ascending,
        # CPUs are compared by their core.
        cores = [core for cell in self.host.cells for core in cell.siblings]
        free = [core for cell in self.host.cells for core in cell.free_siblings]
        self.exact_threads = all(list(core) == sorted(core) for core in free)
        self.name_of = {
            cpu: cpu if self.exact_threads else min(core) for core in cores for cpu in core
        }

        self.supports_pci = self.stats.support_requests(self.requests, guest.mappings)
        self.fitted = self._fit() if guest.topology else None
        self.used: Any = None
        self.pools: list[dict[str, Any]] | None = None
        self.after = self._consume(host) if self.fitted or not guest.topology else host
        self.reached.update(self._features())

    def _asked(self) -> Any:
        return objects.InstanceNUMATopology.obj_from_primitive(self.guest.topology)

    def _fit(self) -> Any:
        option = "packing_host_numa_cells_allocation_strategy"
        nova.conf.CONF.set_override(option, self.guest.pack, group="compute")
        fitted = self._call_nova(self._asked())
        if fitted is None:
            return None
        checked = mending.rechecked(fitted, self._asked(), self.host, self.limits)
        if checked is None:
            self.reached.add("departure: Nova overfills a cell")
            return mending.first_with_room(lambda: self._call_nova(self._asked()))
        if guest_view(checked) != guest_view(fitted):
            self.reached.add("departure: Nova keeps stale pins or pages")
        return checked

    def _call_nova(self, asked: Any) -> Any:
        return hardware.numa_fit_instance_to_host(
            self.host, asked, self.guest.mappings, self.limits, self.requests, self.stats
        )

    def _consume(self, before: Host) -> Host:
        try:
            self.used = hardware.numa_usage_from_instance_numa(self.host, self.fitted)
        except (IndexError, exception.CPUPinningInvalid):
            # A cell without pages, or an emulator's CPU on a half-used core under "isolate".
            self.reached.add("departure: Nova cannot count the guest")
        try:
            cells = self.fitted.cells if self.fitted else None
            self.stats.apply_requests(self.requests, self.guest.mappings, cells)
        except exception.PciDeviceRequestFailed:
            return before
        self.pools = self.stats.pools
        pci_column = json.dumps(self.stats.to_device_pools_obj().obj_to_primitive())
        return Host(self.used._to_json() if self.used else before.numa_column, pci_column)

    def _features(self) -> Iterator[str]:
        if self.guest.topology:
            verdict, asked = "fits" if self.fitted else "refused", self._asked()
            first = asked.cells[0]
            yield verdict
            yield f"{verdict}: {len(asked.cells)} cells"
            yield f"{verdict}: cpu policy {first.cpu_policy}"
            yield f"{verdict}: thread policy {first.cpu_thread_policy}"
            yield f"{verdict}: emulator policy {asked.emulator_threads_policy}"
            yield f"{verdict}: pages {PAGE_WORDS.get(first.pagesize, first.pagesize)}"
            yield f"{verdict}: {'pack' if self.guest.pack else 'spread'}"
            if len({(len(cell), cell.memory) for cell in asked.cells}) > 1:
                yield f"{verdict}: asymmetric"
            if first.cpu_policy == "mixed" and not all(cell.pcpuset for cell in asked.cells):
                yield f"{verdict}: a mixed cell pins nothing"
            if self.limits and "network_metadata" in self.limits:
                yield f"{verdict}: networks"
            if self.fitted and self.fitted.cpu_pinning and self.exact_threads:
                yield "fits: threads compared exactly"
            yield from (f"{verdict}: pci policy {one.numa_policy}" for one in self.requests)
        verdict = "devices" if self.supports_pci else "no devices"
        for request in self.requests:
            yield f"{verdict}: {'alias' if request.alias_name else 'port'}"
            if self.stats._get_rp_uuids_for_request(self.guest.mappings, request):
                yield f"{verdict}: allotted by {'mappings' if self.guest.mappings else 'spec'}"
            if len(request.spec) == 1:
                tags = ("dev_type", "remote_managed", "live_migratable")
                yield from (f"{verdict}: {k} {v}" for k, v in request.spec[0].items() if k in tags)

    def differences(self, answer: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
        """What differs, Nova's value and ours."""
        pairs = [("supports_pci", self.supports_pci, answer["supports_pci"])]
        if self.limits:
            ours = objects.NUMATopologyLimits.obj_from_primitive(answer["limits"])
            pairs.append(("limits", _limits_view(self.limits), _limits_view(ours)))
        if self.guest.topology:
            expected = guest_view(self.fitted) if self.fitted else None
            pairs.append(("fits", expected is not None, answer["misfit"] is None))
            pairs.append(("fitted", self._named(expected), self._named(answer["fitted"])))
            if answer["misfit"]:
                self.reached.add(f"reason: {answer['misfit'].split(' ')[0]}")
        if "host" in answer and self.used:
            pairs.append(("usage", self._nova_usage(), self._our_usage(answer["host"])))
        if "pools" in answer:
            pairs.append(("pools", _pools_view(self.pools), answer["pools"]))
        return (pair for pair in pairs if pair[1] != pair[2])

    def _names(self, cpus: Any) -> list[int]:
        return sorted(self.name_of[cpu] for cpu in cpus)

    def _named(self, guest: dict[str, Any] | None) -> list[Any] | None:
        if guest is None:
            return None
        return [guest["emulator_policy"]] + [
            cell
            | {"pinning": {vcpu: self.name_of[cpu] for vcpu, cpu in cell["pinning"].items()}}
            | {"reserved_cpus": self._names(cell["reserved_cpus"])}
            for cell in guest["cells"]
        ]

    def _nova_usage(self) -> list[Any]:
        return [
            {
                "usage": (cell.id, cell.cpu_usage, cell.memory_usage),
                "pinned": self._names(cell.pinned_cpus),
                "pages": {pool.size_kb: pool.used for pool in cell.mempages},
            }
            for cell in self.used.cells
        ]

    def _our_usage(self, host: dict[str, Any]) -> list[Any]:
        return [
            {
                "usage": (cell["id"], cell["shared_cpus_used"], cell["memory_used_mb"]),
                "pinned": self._names(cell["pinned_cpus"]),
                "pages": {pool["size_kb"]: pool["used"] for pool in cell["pages"]},
            }
            for cell in host["cells"]
        ]


@functools.lru_cache(maxsize=1)
def _topology(column: str) -> Any:
    """Parsing is Nova's slowest step, and a host stays the same while it refuses guests."""
    return objects.NUMATopology.obj_from_db_obj(column)


def _limits(guest: Guest) -> Any:
    if guest.ratios is None:
        return None
    cpu, ram = guest.ratios
    limits = objects.NUMATopologyLimits(cpu_allocation_ratio=cpu, ram_allocation_ratio=ram)
    if guest.networks:
        limits.network_metadata = objects.NetworkMetadata.obj_from_primitive(guest.networks)
    return limits


def _limits_view(limits: Any) -> list[Any]:
    view = [limits.cpu_allocation_ratio, limits.ram_allocation_ratio]
    if "network_metadata" in limits:
        networks = limits.network_metadata
        view.append(set(networks.physnets) if "physnets" in networks else set())
        view.append("tunneled" in networks and networks.tunneled)
    return view


def _pools_view(pools: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
    if pools is None:
        return None
    own = ("count", "numa_node")
    return [
        {key: pool[key] for key in own}
        | {"tags": {k: v for k, v in pool.items() if k not in own and v is not None}}
        for pool in pools
    ]
