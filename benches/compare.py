"""Measure Nova's scheduler and novasched in turn, on one real stack, through Nova's RPC client.

Both get the same options: Nova's defaults, plus NUMATopologyFilter. Nova's scheduler gets a worker
per core, no debug logging, and a warm instance cache. Every call claims in Placement and asks for
alternates, as the conductor's do. The floor is an RPC ping plus the claim alone.

Exits with 1 if a target is missed.
"""

import argparse
import http.client
import json
import math
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import psutil

from lab import caller, conf, hardware
from lab.cloud import PROJECT, USER, Aggregate, Cloud, Guest, Host, Inventory, uuid_of
from lab.process import LOOPBACK, PATIENCE, LabError, Process, novasched_binary, run_folder
from lab.schemas import nova_release
from lab.stack import MODES, Stack

CALLERS = 8
BATCH = 50
CORES = len(os.sched_getaffinity(0))
SIZE = {"VCPU": 2, "MEMORY_MB": 2048, "DISK_GB": 20}
PINNED = {"hw:cpu_policy": "dedicated", "hw:numa_nodes": "2"}
CONFIG: conf.Config = {
    "scheduler": {"workers": CORES},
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

#: Each figure's label, and whether more of it is better.
FIGURES = {
    "plain_median_ms": ("plain request, median ms", False),
    "plain_p99_ms": ("plain request, p99 ms", False),
    "pinned_median_ms": ("pinned NUMA request, median ms", False),
    "pinned_p99_ms": ("pinned NUMA request, p99 ms", False),
    "batch_median_ms": (f"{BATCH} instances, median ms", False),
    "calls_per_second": (f"calls a second, {CALLERS} callers", True),
    "cpu_ms_per_call": ("scheduler CPU per call, ms", False),
    "memory_mb": ("memory (PSS), MiB", False),
}
#: How many times better than Nova's scheduler a mode must be, by number of hosts.
TARGETS = {
    ("mirror", "plain_median_ms"): {1_000: 40, 10_000: 100},
    ("mirror", "pinned_median_ms"): {1_000: 40, 10_000: 100},
    ("mirror", "calls_per_second"): {1_000: 50, 10_000: 150},
    ("mirror", "batch_median_ms"): {1_000: 10, 10_000: 15},
    ("mirror", "cpu_ms_per_call"): {1_000: 300, 10_000: 300},
    ("mirror", "memory_mb"): {1_000: 10, 10_000: 8},
    ("ask", "plain_median_ms"): {1_000: 4},
}
#: What mirror mode aims for, as a multiple of the floor.
AIM = 1.2

Figures = dict[str, float]
#: Given the UUIDs of new instances, prepares a call; only making that call is timed.
Prepare = Callable[[list[str]], Callable[[], object]]


@dataclass
class Verdict:
    mode: str
    figure: str
    times_better: float
    target: int | None

    @property
    def missed(self) -> bool:
        return self.target is not None and self.times_better < self.target


def mixed_cloud(size: int) -> Cloud:
    """Hosts of four kinds with about ten guests each, in two cells and three zones."""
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
    return Cloud(hosts, zones)


class Bench:
    def __init__(self, stack: Stack, cloud: Cloud) -> None:
        self.stack = stack
        self.cloud = cloud
        self.caller = stack.caller()
        self._claimed: list[str] = []

    def python(self, calls: int) -> Figures:
        scheduler = self.stack.python_scheduler(CONFIG)
        try:
            # At 10,000 hosts it takes minutes to load their instances.
            scheduler.spawn().wait_for(scheduler.is_ready, "readiness", 10 * PATIENCE)
            self._warm_instance_cache(scheduler)
            return self._measure(scheduler, calls, warm_up=CORES)
        finally:
            scheduler.kill()

    def novasched(self, worker: Process, calls: int) -> Figures:
        with worker:
            return self._measure(worker, calls, warm_up=max(1, calls // 20))

    def floor(self, worker: Process, calls: int) -> Figures:
        """`worker` only answers the pings, and is gone before the claims are timed."""
        with worker:
            ping = statistics.median(self._times(lambda _: self.caller.ping, calls))
        single = [ping + each for each in self._times(self._claim, calls)]
        batch = statistics.median(self._times(self._claim, _batches(calls), BATCH))
        return {
            "plain_median_ms": statistics.median(single),
            "plain_p99_ms": _p99(single),
            "batch_median_ms": ping + batch,
            "calls_per_second": self._throughput(self._claim, calls),
            "ping_ms": ping,
            "calls": calls,
        }

    def _measure(self, scheduler: Process, calls: int, warm_up: int) -> Figures:
        plain, pinned = partial(self._select, {}), partial(self._select, PINNED)
        self._times(plain, warm_up)
        cpu_before = _cpu_seconds(scheduler)
        plain_times = self._times(plain, calls, release=False)
        cpu = _cpu_seconds(scheduler) - cpu_before
        self._release()
        pinned_times = self._times(pinned, calls)
        return {
            "plain_median_ms": statistics.median(plain_times),
            "plain_p99_ms": _p99(plain_times),
            "pinned_median_ms": statistics.median(pinned_times),
            "pinned_p99_ms": _p99(pinned_times),
            "batch_median_ms": statistics.median(self._times(plain, _batches(calls), BATCH)),
            "calls_per_second": self._throughput(plain, calls),
            # The kernel counts in hundredths of a second, so less than one counts as one.
            "cpu_ms_per_call": 1000 * max(cpu, 0.01) / calls,
            "memory_mb": sum(each.memory_full_info().pss for each in _family(scheduler)) / 2**20,
            "calls": calls,
        }

    def _select(self, extra_specs: dict[str, str], instances: list[str]) -> Callable[[], object]:
        size = caller.flavor(SIZE["VCPU"], SIZE["MEMORY_MB"], SIZE["DISK_GB"], extra_specs)
        spec = caller.request_spec(size, instance=instances[0], num_instances=len(instances))
        return partial(self.caller.select, spec, instances)

    def _claim(self, instances: list[str]) -> Callable[[], object]:
        owner = {"project_id": PROJECT, "user_id": USER, "consumer_generation": None}
        claims = {
            uuid: owner
            | {"allocations": {Random(uuid).choice(self.cloud.hosts).uuid: {"resources": SIZE}}}
            for uuid in instances
        }
        body = json.dumps(claims)
        headers = self.stack.placement.headers() | {"Content-Type": "application/json"}
        connection = http.client.HTTPConnection(LOOPBACK, self.stack.placement.port)

        def post() -> None:
            connection.request("POST", "/allocations", body, headers)
            response = connection.getresponse()
            text = response.read()
            connection.close()
            if response.status != 204:
                raise LabError(f"Placement refused a claim: {response.status} {text!r}")

        return post

    def _prepare(self, prepare: Prepare, instances: int) -> Callable[[], object]:
        uuids = [caller.new_uuid() for _ in range(instances)]
        self._claimed += uuids
        return prepare(uuids)

    def _times(
        self, prepare: Prepare, calls: int, instances: int = 1, release: bool = True
    ) -> list[float]:
        """Milliseconds for each of `calls` calls, one after another."""
        times = []
        for _ in range(calls):
            call = self._prepare(prepare, instances)
            began = time.perf_counter()
            call()
            times.append(1000 * (time.perf_counter() - began))
            if instances > 1:
                self._release()
        if release:
            self._release()
        return times

    def _throughput(self, prepare: Prepare, calls: int) -> float:
        prepared = [self._prepare(prepare, 1) for _ in range(CALLERS * math.ceil(calls / CALLERS))]
        with ThreadPoolExecutor(CALLERS) as pool:
            began = time.perf_counter()
            list(pool.map(lambda call: call(), prepared))
            elapsed = time.perf_counter() - began
        self._release()
        return len(prepared) / elapsed

    def _release(self) -> None:
        """Put the cloud back as it was seeded."""
        for table, column in (("allocations", "consumer_id"), ("consumers", "uuid")):
            if self._claimed:
                statement = f"DELETE FROM placement.{table} WHERE {column} IN %s"
                self.stack.database.query(statement, self._claimed)
        self._claimed = []

    def _warm_instance_cache(self, scheduler: Process) -> None:
        """Until a host has sent a matching list, Nova queries its instances on every call."""
        context = caller.new_context().elevated()
        # A list for a host that Nova has not loaded only makes it load that host.
        for _ in range(2):
            _wait_until_idle(scheduler)
            for host in self.cloud.hosts:
                guests = [guest.uuid for guest in host.guests]
                self.caller.api().sync_instance_info(context, host.name, guests)
        _wait_until_idle(scheduler)

        self.caller.ranking()
        before = self._selects()
        self.caller.ranking()
        queries = self._selects() - before
        if queries > max(200, min(len(self.cloud.hosts), 1000) // 2):
            raise LabError(f"Nova's instance cache is still cold: {queries} queries in one call")

    def _selects(self) -> int:
        return int(self.stack.database.query("SHOW GLOBAL STATUS LIKE 'Com_select'")[0]["Value"])


def _batches(calls: int) -> int:
    return max(1, min(9, calls // 5))


def _p99(times: Sequence[float]) -> float:
    """By nearest rank: of up to a hundred calls, about the slowest."""
    return sorted(times)[math.ceil(0.99 * len(times)) - 1]


def _family(process: Process) -> list[Any]:
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def _cpu_seconds(process: Process) -> float:
    return float(sum(sum(each.cpu_times()[:2]) for each in _family(process)))


def _wait_until_idle(process: Process) -> None:
    def idle() -> bool:
        before = _cpu_seconds(process)
        time.sleep(1)
        return _cpu_seconds(process) - before < 0.05

    process.wait_for(idle, "it to fall idle", 10 * PATIENCE)


def verdicts(hosts: int, results: dict[str, Figures]) -> list[Verdict]:
    found = []
    for (mode, figure), targets in TARGETS.items():
        ratio = results[mode][figure] / results["python"][figure]
        better = ratio if FIGURES[figure][1] else 1 / ratio
        found.append(Verdict(mode, figure, better, targets.get(hosts)))
    return found


def report(hosts: int, results: dict[str, Figures]) -> str:
    def row(label: str, cells: Sequence[str]) -> str:
        return f"{label:<42}" + "".join(f"{cell:>12}" for cell in cells)

    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:,.{0 if value >= 100 else 2}f}"

    lines = [row(f"{hosts:,} hosts", list(results))]
    lines += [
        row(label, [number(each.get(figure)) for each in results.values()])
        for figure, (label, _) in FIGURES.items()
    ]
    lines += [row("calls timed", [f"{each['calls']:.0f}" for each in results.values()]), ""]
    lines.append(row("against Python", ["measured", "target"]))
    for each in verdicts(hosts, results):
        goal = [f"{each.target}x", "MISSED" if each.missed else "met"] if each.target else ["none"]
        label = f"{each.mode}: {FIGURES[each.figure][0]}"
        lines.append(row(label, [f"{each.times_better:,.1f}x", *goal]))
    lines += ["", row("against the floor", ["measured", "aim"])]
    for figure in ("plain_median_ms", "batch_median_ms"):
        ratio = results["mirror"][figure] / results["floor"][figure]
        cells = [f"{ratio:.2f}x", f"{AIM}x", "met" if ratio <= AIM else "not met"]
        lines.append(row(f"mirror: {FIGURES[figure][0]}", cells))
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("hosts", type=int, nargs="*", default=[1_000], help="cloud sizes (1000)")
    parser.add_argument("--python-calls", type=int, default=5, help="calls for each figure (5)")
    parser.add_argument("--ask-calls", type=int, default=10, help="the same for ask mode (10)")
    parser.add_argument("--calls", type=int, default=200, help="for mirror and the floor (200)")
    parser.add_argument("--json", type=Path, help="where to write the figures (beside the logs)")
    arguments = parser.parse_args()

    folder = run_folder("bench")
    output = arguments.json or folder / "results.json"
    record: dict[str, Any] = {
        "binary": str(novasched_binary()),
        "nova": nova_release(),
        "machine": {"cores": CORES, "platform": platform.platform(), "load": os.getloadavg()[0]},
        "sizes": {},
    }
    calls = {"mirror": arguments.calls, "ask": arguments.ask_calls}
    missed = False
    # Commits wait for the disk here, as they do in a real cloud.
    with Stack(folder, CORES, ["--innodb-flush-log-at-trx-commit=1"]) as stack:
        for hosts in arguments.hosts:
            cloud = mixed_cloud(hosts)
            stack.seed(cloud)
            stack.analyze_tables()
            bench = Bench(stack, cloud)
            steps = {"python": partial(bench.python, arguments.python_calls)}
            for mode in MODES:
                steps[mode] = partial(bench.novasched, stack.novasched(mode, CONFIG), calls[mode])
            steps["floor"] = partial(bench.floor, stack.novasched("ask", CONFIG), arguments.calls)
            results = {}
            for name, step in steps.items():
                print(f"{hosts:,} hosts: measuring {name}", file=sys.stderr)
                results[name] = step()
            print(f"\n{report(hosts, results)}\n", flush=True)
            judged = verdicts(hosts, results)
            missed |= any(each.missed for each in judged)
            targets = [asdict(each) | {"missed": each.missed} for each in judged]
            record["sizes"][hosts] = {"figures": results, "targets": targets}
            output.write_text(json.dumps(record, indent=2) + "\n")
    print(f"Figures in {output}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
