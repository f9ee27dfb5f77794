"""Measures Nova's scheduler and novasched in turn, on one real stack, through Nova's RPC client.

Nova's scheduler has its default filters, and NUMATopologyFilter only for the pinned requests, since
that filter slows all its requests. novasched has it throughout. Nova's scheduler gets a worker per
core, no debug logging, and a warm instance cache. Every call claims in Placement and asks for
alternates, as the conductor's do. The floor is an RPC ping plus the claim alone.
"""

import http.client
import json
import math
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from random import Random

from benches.cloud import CONFIG, CORES, DEFAULTS
from benches.measure import Figures, cpu_seconds, memory_mb, p99
from lab import caller, conf
from lab.cloud import PROJECT, USER, Cloud
from lab.process import LOOPBACK, PATIENCE, LabError, Process
from lab.stack import Stack

CALLERS = 8
BATCH = 50
SIZE = {"VCPU": 2, "MEMORY_MB": 2048, "DISK_GB": 20}
PINNED = {"hw:cpu_policy": "dedicated", "hw:numa_nodes": "2"}

#: Given the UUIDs of new instances, prepares a call; only making that call is timed.
Prepare = Callable[[list[str]], Callable[[], object]]


class Bench:
    def __init__(self, stack: Stack, cloud: Cloud, vhost: str = "/") -> None:
        self.stack = stack
        self.cloud = cloud
        self.caller = stack.caller(vhost)
        self._claimed: list[str] = []

    def python(self, calls: int) -> Figures:
        with self.python_scheduler(DEFAULTS) as scheduler:
            figures = self._measure(scheduler, calls)
        with self.python_scheduler(CONFIG):
            with_filter = self.median_ms({}, 1, BATCH)
            return figures | self._measure_pinned(calls) | {"batch_with_numa_ms": with_filter}

    def novasched(self, worker: Process, calls: int) -> Figures:
        began = time.perf_counter()
        with worker:
            start = {"start_seconds": time.perf_counter() - began}
            self.median_ms({}, max(1, calls // 20))
            return start | self._measure(worker, calls) | self._measure_pinned(calls)

    def floor(self, worker: Process, calls: int) -> Figures:
        """`worker` only answers the pings, and is gone before the claims are timed."""
        with worker:
            ping = statistics.median(self._times(lambda _: self.caller.ping, calls))
        single = [ping + each for each in self._times(self._claim, calls)]
        batch = statistics.median(self._times(self._claim, _batches(calls), BATCH))
        return {
            "plain_median_ms": statistics.median(single),
            "plain_p99_ms": p99(single),
            "batch_median_ms": ping + batch,
            "calls_per_second": self._throughput(self._claim, calls),
            "ping_ms": ping,
            "calls": calls,
        }

    def median_ms(self, extra_specs: dict[str, str], calls: int, count: int = 1) -> float:
        return statistics.median(self._times(partial(self._select, extra_specs), calls, count))

    def ms_among_callers(self, calls: int) -> float:
        return 1000 / self._throughput(partial(self._select, {}), calls)

    @contextmanager
    def python_scheduler(self, config: conf.Config) -> Iterator[Process]:
        scheduler = self.stack.python_scheduler(config)
        try:
            # At 10,000 hosts it takes minutes to load their instances.
            scheduler.spawn().wait_for(scheduler.is_ready, "readiness", 10 * PATIENCE)
            self._warm_instance_cache(scheduler)
            self.median_ms({}, CORES)
            yield scheduler
        finally:
            scheduler.kill()

    def _measure(self, scheduler: Process, calls: int) -> Figures:
        plain = partial(self._select, {})
        cpu_before = cpu_seconds(scheduler)
        times = self._times(plain, calls, release=False)
        cpu = cpu_seconds(scheduler) - cpu_before
        self._release()
        return {
            "plain_median_ms": statistics.median(times),
            "plain_p99_ms": p99(times),
            "batch_median_ms": self.median_ms({}, _batches(calls), BATCH),
            "calls_per_second": self._throughput(plain, calls),
            # The kernel counts in hundredths of a second, so less than one counts as one.
            "cpu_ms_per_call": 1000 * max(cpu, 0.01) / calls,
            "memory_mb": memory_mb(scheduler),
            "calls": calls,
        }

    def _measure_pinned(self, calls: int) -> Figures:
        times = self._times(partial(self._select, PINNED), calls)
        return {"pinned_median_ms": statistics.median(times), "pinned_p99_ms": p99(times)}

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
    return min(15, calls)


def _wait_until_idle(process: Process) -> None:
    def idle() -> bool:
        before = cpu_seconds(process)
        time.sleep(1)
        return cpu_seconds(process) - before < 0.05

    process.wait_for(idle, "it to fall idle", 10 * PATIENCE)
