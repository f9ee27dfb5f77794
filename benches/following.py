"""Measures what it costs Placement when a worker in ask mode keeps its mirror fresh."""

import time
from random import Random

from benches.cloud import CONFIG
from benches.measure import Verdict, cpu_seconds
from lab import caller
from lab.cloud import Cloud
from lab.process import wait_until
from lab.schemas import OPENSTACK
from lab.stack import Stack

#: Long enough for the rarest of the periodic reads to come twice at 10,000 hosts.
IDLE_SECONDS = 420
CHANGES = 3
TRAIT = "HW_CPU_X86_AVX512F"


def measure(stack: Stack, cloud: Cloud) -> list[Verdict]:
    def placements_cpu() -> float:
        statement = "SELECT cpu_time FROM information_schema.user_statistics WHERE user = %s"
        rows = stack.database.query(statement, OPENSTACK.name)
        return cpu_seconds(stack.placement) + sum(float(row["cpu_time"]) for row in rows)

    stack.database.query("SET GLOBAL userstat = 1")
    at_start = placements_cpu()
    with stack.novasched("ask", CONFIG) as worker:
        filled, own = placements_cpu(), cpu_seconds(worker)
        time.sleep(IDLE_SECONDS)
        idle, own = placements_cpu() - filled, cpu_seconds(worker) - own
        delay = max(_seconds_until_seen(stack, cloud, seed) for seed in range(CHANGES))
    stack.database.query("SET GLOBAL userstat = 0")
    return [
        Verdict("filling: Placement and its database", filled - at_start, "CPU s"),
        Verdict("idle: Placement and its database", 100 * idle / IDLE_SECONDS, "% core", at_most=5),
        Verdict("idle: the worker", 100 * own / IDLE_SECONDS, "% core"),
        Verdict(f"a new trait reaches the ranking, slowest of {CHANGES}", delay, "s"),
    ]


def _seconds_until_seen(stack: Stack, cloud: Cloud, seed: int) -> float:
    """One host has the trait all along, so that no refusal makes the worker ask."""
    request = caller.request_spec(caller.flavor(extra_specs={f"trait:{TRAIT}": "required"}))
    first, second = Random(seed).sample(cloud.hosts, 2)

    def set_traits(provider: str, traits: set[str]) -> None:
        path = f"/resource_providers/{provider}/traits"
        body = stack.placement.call("GET", path) | {"traits": sorted(traits)}
        stack.placement.call("PUT", path, body)

    set_traits(first.uuid, first.provider.traits | {TRAIT})
    stack.caller().ranking(request)
    began = time.monotonic()
    set_traits(second.uuid, second.provider.traits | {TRAIT})
    wait_until(lambda: second.name in stack.caller().ranking(request), "the change to be seen")
    took = time.monotonic() - began
    for host in (first, second):
        set_traits(host.uuid, host.provider.traits)
    return took
