"""Random clouds with instances, and a judge of moves that shares no code with the planners."""

import copy
import json
import random
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Machine:
    name: str
    zone: str
    rack: str
    vcpus: int
    memory_gb: int
    has_trait: bool = False
    disabled: bool = False


@dataclass
class Server:
    name: str
    host: str
    vcpus: int
    memory_gb: int
    zone: str | None = None
    group: str | None = None
    needs_trait: bool = False


@dataclass
class Layout:
    hosts: dict[str, Machine]
    servers: dict[str, Server] = field(default_factory=dict)
    #: By name, how many members may share a host. 0 stands for affinity.
    groups: dict[str, int] = field(default_factory=dict)

    def on(self, host: str) -> list[Server]:
        return [server for server in self.servers.values() if server.host == host]

    def objection(self, server: Server, to: str) -> str | None:
        host, others = self.hosts[to], [it for it in self.on(to) if it is not server]
        mates = [
            it.host
            for it in self.servers.values()
            if server.group and it.group == server.group and it is not server
        ]
        limit = self.groups.get(server.group or "")
        checks = {
            "its own host": to == server.host,
            "disabled": host.disabled,
            "zone": server.zone not in (None, host.zone),
            "trait": server.needs_trait and not host.has_trait,
            "vCPUs": sum(it.vcpus for it in [*others, server]) > 2 * host.vcpus,
            "memory": sum(it.memory_gb for it in [*others, server]) > host.memory_gb,
            "affinity": limit == 0 and bool(mates) and to not in mates,
            "anti-affinity": bool(limit) and mates.count(to) >= (limit or 0),
        }
        return next((why for why, fails in checks.items() if fails), None)

    def after(self, moves: Iterable[dict[str, str]]) -> "Layout":
        """Fails on a move that breaks a rule at its turn."""
        later = copy.deepcopy(self)
        for move in moves:
            server = later.servers[move["name"]]
            assert server.host == move["from"], move
            assert (why := later.objection(server, move["to"])) is None, (why, move)
            server.host = move["to"]
        return later

    def fewest_stranded(self, hosts: set[str]) -> int:
        """Try every host for every instance of these."""

        def best(left: list[Server]) -> int:
            if not left:
                return 0
            server, home, fewest = left[0], left[0].host, len(left)
            for to in self.hosts.keys() - hosts:
                if fewest and self.objection(server, to) is None:
                    server.host = to
                    fewest = min(fewest, best(left[1:]))
                    server.host = home
            return min(fewest, 1 + best(left[1:])) if fewest else 0

        return best([server for server in self.servers.values() if server.host in hosts])

    def deviation(self) -> float:
        hosts = [host for host in self.hosts.values() if not host.disabled]
        used = [sum(it.memory_gb for it in self.on(host.name)) / host.memory_gb for host in hosts]
        return statistics.pstdev(used)

    def hosts_in_use(self) -> int:
        return len({server.host for server in self.servers.values()})

    def cloud_file(self) -> str:
        def instance(server: Server) -> dict[str, Any]:
            specs = {"trait:CUSTOM_FAST": "required"} if server.needs_trait else {}
            keys = {"name": server.name, "vcpus": server.vcpus, "zone": server.zone}
            return keys | {
                "memory": f"{server.memory_gb}GiB",
                "group": server.group,
                "extra_specs": specs,
            }

        def group(name: str, limit: int) -> dict[str, Any]:
            apart = {"policy": "anti-affinity", "max_server_per_host": limit}
            return {"name": name} | (apart if limit else {"policy": "affinity"})

        by_host = defaultdict(list)
        for server in self.servers.values():
            by_host[server.host].append(instance(server))
        hosts = [
            {
                "name": host.name,
                "zone": host.zone,
                "labels": {"rack": host.rack},
                "vcpus": host.vcpus,
                "memory": f"{host.memory_gb}GiB",
                "disk": "1TiB",
                "allocation_ratios": {"vcpus": 2},
                "traits": ["CUSTOM_FAST"] if host.has_trait else [],
                "disabled": host.disabled,
                "instances": by_host[host.name],
            }
            for host in self.hosts.values()
        ]
        groups = [group(*it) for it in self.groups.items()]
        return json.dumps({"hosts": hosts, "server_groups": groups})


def random_layout(seed: int, hosts: int, tries: int) -> Layout:
    """Tries to put so many instances on random hosts, and keeps those that break no rule."""
    rng = random.Random(seed)
    layout = Layout({}, groups={f"g{n}": rng.choice([0, 1, 1, 2]) for n in range(1 + hosts // 2)})
    for n in range(hosts):
        sizes = rng.choice([(8, 16), (8, 24), (4, 32)])
        has_trait = n == 0 or rng.random() < 0.4
        layout.hosts[f"h{n}"] = Machine(f"h{n}", f"z{n % 2}", f"r{n // 2}", *sizes, has_trait)
    for n in range(tries):
        host = rng.choice(list(layout.hosts.values()))
        server = Server(f"s{n}", "", rng.choice([1, 2, 4]), rng.choice([2, 3, 5, 6, 8, 12]))
        server.zone = host.zone if rng.random() < 0.2 else None
        server.group = rng.choice(list(layout.groups)) if rng.random() < 0.4 else None
        server.needs_trait = rng.random() < 0.1
        if layout.objection(server, host.name) is None:
            server.host = host.name
            layout.servers[server.name] = server
    layout.hosts[f"h{hosts - 1}"].disabled = rng.random() < 0.2
    return layout
