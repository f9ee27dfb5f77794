"""What operators' own rules cost: Python plugins against Nova's, and expressions against none."""

import statistics

from benches.cloud import CONFIG, DEFAULTS
from benches.compare import Bench
from benches.measure import Verdict
from lab import conf
from lab.stack import MODES, Mode

FILTERS = ["ComputeFilter", "ComputeCapabilitiesFilter", "ImagePropertiesFilter"]
FILTERS += ["ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter", "ReservedFilter"]
PLUGINS: conf.Config = {
    **DEFAULTS,
    "filter_scheduler": {
        "available_filters": conf.Repeated(
            ["nova.scheduler.filters.all_filters", "lab.plugins.ReservedFilter"]
        ),
        "enabled_filters": FILTERS,
        "weight_classes": ["nova.scheduler.weights.all_weighers", "lab.plugins.ShareWeigher"],
    },
}
EXPRESSIONS: conf.Config = {
    **CONFIG,
    "novasched_filter_spare_avx512": {
        "expression": '!("HW_CPU_X86_AVX512F" in host.traits) || request.vcpus >= 8'
    },
    "novasched_weigher_fullest": {
        "expression": "1.0 - host.free_ram_mb / host.total_ram_mb",
        "multiplier": 50,
    },
}
#: Workers with and without expressions take turns, so that a slow minute hits both.
TURNS = 2


def measure(bench: Bench, python_calls: int, calls: int) -> list[Verdict]:
    def median_ms(mode: Mode, config: conf.Config, count: int) -> float:
        with bench.stack.novasched(mode, config):
            bench.median_ms({}, 5)
            return bench.median_ms({}, count)

    with bench.python_scheduler(PLUGINS):
        nova = bench.median_ms({}, python_calls)
    found = [Verdict("Nova, with a Python filter and weigher", nova, "ms")]
    for mode in MODES:
        ours = median_ms(mode, PLUGINS, calls)
        found.append(Verdict(f"{mode}, with the same", ours, "ms"))
        found.append(Verdict(f"{mode}, against Nova", nova / ours, "x better", at_least=20))
    configs = (CONFIG, EXPRESSIONS)
    turns = [[median_ms("mirror", it, calls // TURNS) for it in configs] for _ in range(TURNS)]
    plain, ruled = map(statistics.mean, zip(*turns, strict=True))
    most = 1.25 if len(bench.cloud.hosts) >= 10_000 else None
    return [
        *found,
        Verdict("mirror, with no rule of the operator's", plain, "ms"),
        Verdict("mirror, with two expressions", ruled, "ms"),
        Verdict("two expressions against none", ruled / plain, "x", at_most=most),
    ]
