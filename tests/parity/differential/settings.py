"""Random scheduler options."""

from random import Random
from typing import Any

from lab.cloud import uuid_of
from lab.conf import Repeated
from parity.differential import rules

Settings = dict[str, dict[str, Any]]

ISOLATED_IMAGE = uuid_of("isolated image")
METRICS = ("cpu.percent", "cpu.frequency")

_PREFILTER_SWITCHES = (
    "limit_tenants_to_placement_aggregate",
    "query_placement_for_image_type_support",
    "query_placement_for_routed_network_aggregates",
    "enable_isolated_aggregate_filtering",
    "image_metadata_prefilter",
)
# Nova refuses to create a group whose filter is off, and its NUMA and PCI accounting expects that
# the filters have run.
_ALWAYS_ON = (
    "NUMATopologyFilter",
    "PciPassthroughFilter",
    "ServerGroupAffinityFilter",
    "ServerGroupAntiAffinityFilter",
)
_SIGNED_MULTIPLIERS = ("ram", "cpu", "disk", "io_ops", "hypervisor_version", "num_instances")
_POSITIVE_MULTIPLIERS = ("pci", "soft_affinity", "soft_anti_affinity", "build_failure")


def generate(seed: int, host_names: list[str]) -> Settings:
    """What must not be left to chance in a short run follows from the seed's last digit."""
    rng = Random(f"settings {seed}")
    digit = seed % 10
    scheduler: dict[str, Any] = {switch: rng.random() < 0.6 for switch in _PREFILTER_SWITCHES}
    scheduler["placement_aggregate_required_for_tenants"] = rng.random() < 0.4
    # So many attempts that the alternates are the whole ranking of the chosen host's cell.
    scheduler["max_attempts"] = None if digit == 4 else 100
    options: Settings = {
        "DEFAULT": {"default_availability_zone": rng.choice([None, "elsewhere"])},
        "scheduler": scheduler,
        "filter_scheduler": {
            **_filters(rng, host_names),
            **_weighers(rng, defaults=digit == 0, some=digit == 6),
            "host_subset_size": 3 if digit == 7 else None,
            "shuffle_best_same_weighed_hosts": rng.random() < 0.3,
            "pci_in_placement": digit % 3 == 2,
            "track_instance_changes": rng.random() < 0.7,
        },
        "metrics": {
            "weight_setting": [f"{METRICS[0]}=-1.0", f"{METRICS[1]}={rng.choice([0.01, 0.05])}"],
            "weight_multiplier": _multiplier(rng),
            "required": digit == 8,
            "weight_of_unavailable": rng.choice([None, -50]),
        },
        "compute": {"packing_host_numa_cells_allocation_strategy": rng.random() < 0.5},
        "workarounds": {"disable_fallback_pcpu_query": rng.random() < 0.3},
        "blazar:physical:host": {"allow_preemptibles": rng.random() < 0.6},
        "novasched": {"count_claims_in_flight": digit % 2 == 1},
    }
    if tries_shy_rules(seed):
        _bring_out_shy_rules(options["filter_scheduler"])
    return options


def tries_shy_rules(seed: int) -> bool:
    """Whether this world is one for the rules that others usually hide, or that are seldom on."""
    return seed % 10 in (3, 9)


def _bring_out_shy_rules(options: dict[str, Any]) -> None:
    shy = ["IoOpsFilter", "AggregateImagePropertiesIsolation"]
    others = [each for each in options["enabled_filters"] if each not in shy]
    options["enabled_filters"] = shy + [each for each in others if each != "AggregateIoOpsFilter"]
    options["max_io_ops_per_host"] = 4
    options["aggregate_image_properties_isolation_namespace"] = None
    if "ImagePropertiesWeigher" in rules.WEIGHER_PATHS:
        options["image_props_weight_multiplier"] = 5.0


def _filters(rng: Random, host_names: list[str]) -> dict[str, Any]:
    names = [*rules.FILTERS, *rules.OUT_OF_TREE]
    enabled = [name for name in names if rng.random() < 0.65 or name in _ALWAYS_ON]
    rng.shuffle(enabled)
    plugins = [f"{module}.{name}" for name, module in rules.OUT_OF_TREE.items()]
    return {
        "available_filters": Repeated(["nova.scheduler.filters.all_filters", *plugins]),
        "enabled_filters": enabled,
        "max_io_ops_per_host": rng.choice([None, 7]),
        "max_instances_per_host": rng.choice([6, 7]),
        "isolated_hosts": rng.sample(host_names, 2),
        "isolated_images": [ISOLATED_IMAGE] if rng.random() < 0.8 else None,
        "restrict_isolated_hosts_to_isolated_images": rng.random() < 0.6,
        "image_properties_default_architecture": rng.choice([None, None, "x86_64"]),
        "aggregate_image_properties_isolation_namespace": rng.choice([None, None, None, "os"]),
        "aggregate_image_properties_isolation_separator": "_",
    }


def _weighers(rng: Random, defaults: bool, some: bool) -> dict[str, Any]:
    if defaults:
        return {}
    multipliers = {name: _multiplier(rng) * rng.choice([1, 1, -1]) for name in _SIGNED_MULTIPLIERS}
    multipliers |= {name: _multiplier(rng) for name in _POSITIVE_MULTIPLIERS}
    multipliers["cross_cell_move"] = rng.choice([1e6, -1e6, 2.0])
    options: dict[str, Any] = {}
    # Nova makes several queries for each host when this weigher is on, so it seldom is.
    if "ImagePropertiesWeigher" in rules.WEIGHER_PATHS and rng.random() < 0.25:
        multipliers["image_props"] = _multiplier(rng) * rng.choice([1, -1])
        options["image_props_weight_setting"] = rng.choice([None, ["os_distro=2", "os_type=-0.5"]])
    if some:
        options["weight_classes"] = rng.sample(list(rules.WEIGHER_PATHS.values()), 6)
    return options | {f"{name}_weight_multiplier": value for name, value in multipliers.items()}


def _multiplier(rng: Random) -> float:
    return round(rng.uniform(0.3, 2.5), 2)
