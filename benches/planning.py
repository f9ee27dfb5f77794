"""How long the planners take, against the time that it takes to load the cloud."""

import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from random import Random

from benches.cloud import CONFIG
from benches.measure import Verdict
from lab.cloud import Cloud
from lab.layout import Layout, Machine, Server
from lab.process import LabError, novasched_binary
from lab.stack import Stack

#: It loads the cloud and decides once. From the databases it reads no instance's request.
LOADING = "explain --vcpus 1 --memory 1GiB"
TRIES = 2

#: By source and command.
Seconds = dict[tuple[str, str], float]


def busy_layout(size: int) -> Layout:
    """Two zones that are about 70% full, with ten instances a host, some in groups or zones."""
    rng, layout = Random(size), Layout({})
    for number in range(size):
        host = Machine(f"host{number:05}", f"zone{number % 2}", f"r{number // 40}", 128, 256)
        layout.hosts[host.name] = host
        room, groups = 256 * rng.uniform(0.5, 1), rng.sample(range(size), 64)
        while (memory := (vcpus := rng.choice([2, 2, 4, 4, 8, 16])) * rng.choice([2, 4])) <= room:
            room -= memory
            server = Server(f"s{len(layout.servers)}", host.name, vcpus, memory)
            server.zone = host.zone if rng.random() < 0.3 else None
            if rng.random() < 0.3:
                server.group = f"g{groups.pop()}"
                layout.groups[server.group] = 1
            layout.servers[server.name] = server
    return layout


def _seconds(command: str, flags: Sequence[str | Path]) -> float:
    began = time.monotonic()
    argv = [novasched_binary(), *command.split(), *flags]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 3):
        raise LabError(done.stderr)
    return time.monotonic() - began


def measure(stack: Stack, cloud: Cloud, of_a_tenth: Seconds) -> tuple[list[Verdict], Seconds]:
    """`of_a_tenth` are the figures for a tenth of the hosts, if there are any."""
    file = stack.folder / "planning.json"
    file.write_text(busy_layout(len(cloud.hosts)).cloud_file())
    _, config = stack.write_config("planning", stack.novasched_config("mirror"), CONFIG)
    sources: dict[str, list[str | Path]] = {
        "file": ["--cloud", file],
        "databases": ["--config-file", config],
    }
    goals = ["drain host00001", "drain --zone zone0", "failover", "balance", "consolidate"]
    verdicts: list[Verdict] = []
    seconds: Seconds = {}
    for source, flags in sources.items():
        for command in [LOADING, *(f"plan {goal}" for goal in goals)]:
            took = seconds[source, command] = min(_seconds(command, flags) for _ in range(TRIES))
            what = f"{source}: {'loading' if command == LOADING else command}"
            verdicts.append(Verdict(what, took, "s"))
            if command != LOADING:
                loads = took / seconds[source, LOADING]
                verdicts.append(Verdict(f"{what}, against loading", loads, "x", at_most=5))
                if small := of_a_tenth.get((source, command)):
                    growth = took / small
                    verdicts.append(Verdict(f"{what}, against a tenth", growth, "x", at_most=15))
    return verdicts, seconds
