"""Filters and weighers with the habits of operators' own. Nova and novasched load them alike."""

import os
import time
import zlib
from collections.abc import Iterator
from typing import Any

import nova.conf
from nova import context, exception, objects, servicegroup
from nova.scheduler import filters, weights
from nova.scheduler.client import report
from nova.scheduler.filters import utils
from oslo_config import cfg
from oslo_log import log

CONF = nova.conf.CONF
CONF.register_opt(cfg.FloatOpt("share_weight_multiplier", default=1.0), group="acme")
LOG = log.getLogger(__name__)


def _chance(*facts: object) -> float:
    """From 0 to 1. It changes with any of the facts, so a wrong one changes the ranking."""
    return zlib.crc32(repr(facts).encode()) / 2**32


class ReservedFilter(filters.BaseHostFilter):
    """The typical filter: the request against the metadata of the host's aggregates."""

    run_filter_once_per_request = True

    def host_passes(self, host: Any, spec: Any) -> bool:
        tiers = utils.aggregate_values_from_key(host, "tier")
        return bool("silver" not in tiers or spec.flavor.vcpus > 1)


class ShareWeigher(weights.BaseHostWeigher):
    """The typical weigher: the share that is free, with an option of its own."""

    minval = 0

    def weight_multiplier(self, host: Any) -> float:
        usual = CONF.acme.share_weight_multiplier
        overrides = [it.metadata.get("ram_weight_multiplier", "") for it in host.aggregates]
        return float(usual * (1 + any(overrides)))

    def _weigh_object(self, host: Any, _: Any) -> float:
        return float(host.free_ram_mb / max(host.total_usable_ram_mb, 1))


class RoomiestFilter(filters.BaseHostFilter):
    """Judges hosts together, on two instances only, and stops all filtering for one size."""

    def run_filter_for_index(self, index: int) -> bool:
        return index in (0, 2)

    def filter_all(self, hosts: list[Any], spec: Any) -> list[Any] | None:
        if (spec.vcpus, spec.memory_mb, spec.root_gb) == (4, 8192, 40):
            return None
        ranked = sorted(hosts, key=lambda host: (-host.free_ram_mb, host.nodename))
        return ranked[: len(ranked) - len(ranked) // 6]


class RebuildFilter(filters.BaseHostFilter):
    """Has a say only in a rebuild."""

    RUN_ON_REBUILD = True

    def host_passes(self, host: Any, spec: Any) -> bool:
        return not spec.get_scheduler_hint("_nova_check_type") or _chance(host.host) < 0.5


class NeighboursFilter(filters.BaseHostFilter):
    """Loads the flavors of a host's instances from their cell."""

    def host_passes(self, host: Any, spec: Any) -> bool:
        members = spec.instance_group.members if spec.instance_group else []
        others = [it for uuid, it in host.instances.items() if uuid not in members]
        return not others or min(others, key=lambda it: it.uuid).flavor.memory_mb != 512


class TraitsFilter(filters.BaseHostFilter):
    """Asks Placement and Nova's API database, with the caller's context."""

    run_filter_once_per_request = True

    def __init__(self) -> None:
        self.placement = report.SchedulerReportClient()

    def filter_all(self, hosts: list[Any], spec: Any) -> Iterator[Any]:
        caller = spec._context
        assert (caller.auth_token, caller.is_admin) == ("tenant-token", False)
        cells = {cell.uuid: cell.name for cell in objects.CellMappingList.get_all(caller)}
        query = "/resource_providers?required=CUSTOM_LICENSED"
        found = self.placement.get(query, version="1.18").json().get("resource_providers", [])
        licensed = {provider["uuid"] for provider in found}
        for host in hosts:
            luck = _chance(
                host.host, cells[host.cell_uuid], caller.project_id, spec.flavor.flavorid
            )
            if host.uuid in licensed or luck > 0.1:
                yield host


class MarkingFilter(filters.BaseHostFilter, filters.CandidateFilterMixin):
    """Writes to the HostState: a mark for MarkWeigher, limits, and fewer candidates."""

    def host_passes(self, host: Any, spec: Any) -> bool:
        host.marks = getattr(host, "marks", 0) + _chance(host.host, spec.instance_uuid)
        host.limits["memory_mb"] = int(host.total_usable_ram_mb * host.ram_allocation_ratio)
        if not host.allocation_candidates:
            return True
        drawn_on = {uuid for it in host.allocation_candidates for uuid in it["allocations"]}
        shunned = {uuid for uuid in drawn_on - {host.uuid} if _chance(uuid) < 0.3}
        return bool(self.filter_candidates(host, lambda it: not shunned & set(it["allocations"])))


class MarkWeigher(weights.BaseHostWeigher):
    """Weighs all hosts together, and sets its bounds as it goes."""

    def weight_multiplier(self, _: Any) -> float:
        return 40.0

    def weigh_objects(self, weighed: list[Any], _: Any) -> list[float]:
        marks = [getattr(each.obj, "marks", 0) for each in weighed]
        self.minval, self.maxval = -1, 2 * max(marks)
        return marks

    def _weigh_object(self, *_: Any) -> float:
        raise NotImplementedError


class EverythingWeigher(weights.BaseHostWeigher):
    """Reads every attribute of the HostState that novasched promises."""

    def __init__(self) -> None:
        self.services = servicegroup.API()

    def weight_multiplier(self, _: Any) -> float:
        """Large, so that a wrong attribute changes the ranking."""
        return 10.0

    def _weigh_object(self, host: Any, spec: Any) -> float:
        names = "host nodename uuid cell_uuid total_usable_ram_mb free_ram_mb total_usable_disk_gb"
        names += " disk_mb_used free_disk_mb vcpus_total vcpus_used num_instances num_io_ops"
        names += " failed_builds hypervisor_type hypervisor_version hypervisor_hostname host_ip"
        names += " cpu_allocation_ratio ram_allocation_ratio disk_allocation_ratio"
        cells = host.numa_topology.cells if host.numa_topology else []
        return _chance(
            [getattr(host, name) for name in [*names.split(), "supported_instances"]],
            sorted(host.stats.items()),
            sorted(host.instances),
            sorted((metric.name, metric.value) for metric in host.metrics),
            sorted(
                (it.id, it.uuid, it.name, sorted(it.hosts), sorted(it.metadata.items()))
                for it in host.aggregates
            ),
            [(it.id, sorted(it.cpuset), sorted(it.free_pcpus), it.avail_memory) for it in cells],
            [[(pages.size_kb, pages.free) for pages in cell.mempages] for cell in cells],
            sorted(repr(sorted(pool.items())) for pool in host.pci_stats.pools if pool["count"]),
            (host.service["disabled"], self.services.service_is_up(host.service)),
            sorted(spec.instance_group.hosts) if spec.instance_group else None,
        )


class TroubleFilter(filters.BaseHostFilter):
    """Misbehaves as the hint `trouble` says."""

    def host_passes(self, host: Any, spec: Any) -> bool:
        trouble, token = spec.get_scheduler_hint("trouble"), spec._context.auth_token
        if trouble == "raise":
            raise ValueError(f"no rack for {host.host} with {token}, password='hush-hush'")
        if trouble == "refuse":
            raise exception.NoValidHost(reason="Not on a Friday.")
        if trouble == "hang":
            LOG.warning("hanging in %d", os.getpid())
            time.sleep(3600)
        if trouble == "crash":
            os._exit(7)
        if trouble == "print":
            print('{"done": "a line that looks like an answer"}')
        if trouble == "scribble":
            host.free_ram_mb, host.limits["vcpu"] = -1, 1
            host.stats["scribble"] = "yes"
            host.aggregates.clear()
            return True
        if trouble == "owners":
            admin = context.get_admin_context()
            assert len(objects.AggregateList.get_by_host(admin, host.host)) == len(host.aggregates)
            owners = {instance.project_id for instance in host.instances.values()}
            return spec.project_id in owners and "COMPUTE_NODE" in host.traits
        return bool(host.free_ram_mb > 0 and host.aggregates and "scribble" not in host.stats)


def habits() -> list[type]:
    """An entry of `available_filters` may be a function."""
    judges = [ReservedFilter, RoomiestFilter, RebuildFilter, NeighboursFilter, TraitsFilter]
    return [*judges, MarkingFilter]


WEIGHERS = [ShareWeigher, MarkWeigher, EverythingWeigher]


def path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"
