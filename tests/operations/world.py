"""The cloud of these tests: five real computes, which every scheduler ranks in the same order."""

import contextlib
import json
from collections.abc import Iterator

from lab import conf, identity
from lab.nova import Nova
from lab.process import PATIENCE, Process
from lab.stack import MODES, Stack
from operations.servers import Servers

#: From the best to the worst.
HOSTS = ["h1", "h2", "h3", "h4"]
#: The host that is forced down for evacuations.
DOOMED = HOSTS[-1]
#: The only host of the second cell, and worse than all the others.
FAR = "far"
#: Only this user's resizes and cold migrations may leave a cell.
CROSSES_CELLS = identity.User("mover", "mover-secret", identity.ADMIN.project)
#: Nova's own scheduler, as a subject beside novasched's modes.
PYTHON = "python"
#: More only makes each action slower, and brings Nova's own time limits nearer.
AT_ONCE = 4

_NOVA: conf.Config = {
    "DEFAULT": {"reclaim_instance_interval": 24 * 3600, "rpc_response_timeout": int(PATIENCE)},
    # Nova's scheduler then reads a host's instances, and does not depend on when a cast comes.
    "filter_scheduler": {"track_instance_changes": False},
}
#: The soft policies decide, and then the hosts' own multipliers. So servers of other groups, which
#: come and go at the same time, change no answer.
_SCHEDULER: conf.Config = {
    "filter_scheduler": {
        "track_instance_changes": False,
        "enabled_filters": [
            "ComputeFilter",
            "ComputeCapabilitiesFilter",
            "ImagePropertiesFilter",
            "ServerGroupAntiAffinityFilter",
            "ServerGroupAffinityFilter",
            "AggregateInstanceExtraSpecsFilter",
            "JsonFilter",
        ],
        "weight_classes": [
            "nova.scheduler.weights.ram.RAMWeigher",
            "nova.scheduler.weights.affinity.ServerGroupSoftAffinityWeigher",
            "nova.scheduler.weights.affinity.ServerGroupSoftAntiAffinityWeigher",
            "nova.scheduler.weights.metrics.MetricsWeigher",
        ],
        "soft_affinity_weight_multiplier": 100,
        "soft_anti_affinity_weight_multiplier": 100,
    },
    "novasched": {"http_listen": "off"},
}


class World:
    def __init__(self, nova: Nova) -> None:
        self.nova = nova
        self.stack = nova.stack
        self.servers = Servers(nova)
        self.small = nova.add_flavor("small", ram=64)
        self.large = nova.add_flavor("large", ram=128)
        self.far_only = self.add_flavor("far only", 64, only=FAR)
        for rank, host in enumerate([*HOSTS, FAR]):
            self.add_aggregate(host, [host], ram_weight_multiplier=str(2**-rank), only=host)

    def add_flavor(self, name: str, ram: int, **metadata: str) -> str:
        """One that needs an aggregate with this metadata."""
        flavor = self.nova.add_flavor(name, ram=ram)
        specs = {f"aggregate_instance_extra_specs:{key}": it for key, it in metadata.items()}
        self.nova.call("POST", f"/flavors/{flavor}/os-extra_specs", {"extra_specs": specs})
        return flavor

    def add_aggregate(self, name: str, hosts: list[str], **metadata: str) -> str:
        """Return the path of its actions."""
        created = self.nova.call("POST", "/os-aggregates", {"aggregate": {"name": name}})
        path = f"/os-aggregates/{created['aggregate']['id']}/action"
        self.nova.call("POST", path, {"set_metadata": {"metadata": metadata}})
        for host in hosts:
            self.nova.call("POST", path, {"add_host": {"host": host}})
        return path

    def scheduler(self, subject: str, config: conf.Config | None = None) -> Process:
        """`PYTHON`, or novasched in that mode, not yet started."""
        config = conf.merged(_SCHEDULER, config)
        for mode in MODES:
            if subject == mode:
                return self.stack.novasched(mode, config)
        return self.stack.python_scheduler(config)

    @contextlib.contextmanager
    def host_down(self) -> Iterator[None]:
        """Before this ends, destroy what was evacuated: Nova keeps the host down until then."""
        self.nova.update_service(DOOMED, forced_down=True)
        try:
            yield
        finally:
            self.nova.update_service(DOOMED, forced_down=False)


@contextlib.contextmanager
def running(stack: Stack) -> Iterator[World]:
    stack.keystone.add_user(CROSSES_CELLS, "admin", "service")
    policy = stack.folder / "cross-cell-policy.yaml"
    policy.write_text(json.dumps({"compute:servers:resize:cross_cell": "role:service"}))
    config = conf.merged(_NOVA, {"oslo_policy": {"policy_file": policy}})
    with stack.placement.one_at_a_time(), Nova(stack, HOSTS, config, [FAR]) as nova:
        # Nova moves no server to another cell without it.
        nova.neutron.records["extensions"].append({"alias": "binding-extended"})
        nova.discover_hosts()
        yield World(nova)
