"""Runs an operator's filters and weighers for novasched, in the interpreter that has Nova.

It must run on Python 3.8, as Nova 26 does. Each message is a line of JSON, on the socket that is
standard input at first. After the options come the questions of one decision after another, and a
null ends each decision. While a plugin runs, this side may ask for an attribute of the hosts.
"""

from __future__ import annotations

import collections
import datetime
import gc
import importlib
import json
import logging
import os
import select
import signal
import sys
import threading
import types
from typing import Any, Callable  # noqa: UP035

#: The attributes of a HostState that stay here between requests, in the order in which they come.
ROW = (
    "host",
    "nodename",
    "uuid",
    "cell_uuid",
    "total_usable_ram_mb",
    "free_ram_mb",
    "total_usable_disk_gb",
    "disk_mb_used",
    "free_disk_mb",
    "vcpus_total",
    "vcpus_used",
    "num_instances",
    "num_io_ops",
    "failed_builds",
    "hypervisor_type",
    "hypervisor_version",
    "cpu_allocation_ratio",
    "ram_allocation_ratio",
    "disk_allocation_ratio",
)
#: No score may be larger, so that no sum of them overflows.
LARGEST_SCORE = 1e300
LONGEST_TEXT = 2000
LOG = logging.getLogger("novasched")

#: Nova's modules, by their last names. They are imported once a failure can be reported.
nova: Any = types.SimpleNamespace()


class Channel:
    def __init__(self) -> None:
        # A plugin, or a program that it starts, must not read our messages.
        descriptor = os.dup(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._from = os.fdopen(descriptor, "rb")
        self._to = os.fdopen(os.dup(descriptor), "wb")
        hangup = select.poll()
        hangup.register(descriptor, select.POLLHUP)
        threading.Thread(target=self._exit_on, args=[hangup], daemon=True).start()

    @staticmethod
    def _exit_on(hangup: Any) -> None:
        """This process ends with the worker, even if a plugin hangs."""
        hangup.poll()
        os._exit(0)

    def send(self, message: Any) -> None:
        self._to.write(json.dumps(message, allow_nan=False).encode() + b"\n")
        self._to.flush()

    def receive(self) -> Any:
        line = self._from.readline()
        if not line:
            os._exit(0)
        return json.loads(line)


class Log(logging.Handler):
    """Hands log records to the worker, without the caller's token or the passwords in them."""

    token: str | None = None

    @classmethod
    def masked(cls, text: str) -> str:
        text = text.replace(cls.token, "***") if cls.token else text
        strutils = sys.modules.get("oslo_utils.strutils")
        return str(strutils.mask_password(text) if strutils else text)

    def emit(self, record: logging.LogRecord) -> None:
        text = self.masked(f"{record.name}: {self.format(record)}")
        if len(text) > LONGEST_TEXT:
            text = f"{text[: LONGEST_TEXT // 4]} ... {text[-3 * LONGEST_TEXT // 4 :]}"
        os.write(2, json.dumps([record.levelno, text]).encode() + b"\n")


def account_of(error: BaseException) -> str:
    return Log.masked(f"{type(error).__name__}: {error}")[:LONGEST_TEXT]


class Loader:
    """Finds the classes as nova-scheduler does, and makes those that are not built in."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.plugins: list[Any] = []
        #: What is being loaded, for an error's sake.
        self.subject = "Nova"

    def load(self) -> dict[str, Any]:
        self._set_up_nova()
        available: dict[str, Any] = {}
        for path in self.options["available_filters"]:
            available.update(self._classes(nova.filters.HostFilterHandler(), path))
        filters, made = [], {}
        for name in self.options["enabled_filters"]:
            self.subject = f"{name} of enabled_filters"
            if name not in available:
                raise LookupError("no class in available_filters has that name")
            if name not in made:
                made[name] = self._make(name, available[name])
            filters.append(made[name])
        weighers = [
            self._make(name, cls)
            for path in self.options["weight_classes"]
            for name, cls in self._classes(nova.weights.HostWeightHandler(), path)
        ]
        return {"filters": filters, "weighers": weighers}

    def _set_up_nova(self) -> None:
        sys.argv = ["nova-scheduler"]
        sys.argv += [f"--config-file={path}" for path in self.options["config_files"]]
        # The first chooses between threads and eventlet, as that release's scheduler does.
        for module in (
            *("cmd.scheduler", "config", "context", "exception", "objects", "objects.base"),
            *("pci.stats", "scheduler.filters", "scheduler.host_manager", "scheduler.weights"),
        ):
            setattr(nova, module.split(".")[-1], importlib.import_module(f"nova.{module}"))
        nova.normalize = importlib.import_module("nova.weights").normalize
        nova.config.parse_args(sys.argv, default_config_files=[])
        nova.objects.register_all()
        logging.getLogger().setLevel(logging.DEBUG if nova.config.CONF.debug else logging.INFO)
        for setting in nova.config.CONF.default_log_levels:
            name, _, level = setting.partition("=")
            logging.getLogger(name).setLevel(int(level) if level.isdigit() else level)

    def _classes(self, handler: Any, path: str) -> list[tuple[str, Any]]:
        """A class that is built in need not be installed, and stands here as None."""
        self.subject = path
        if path in self.options["built_in"]:
            return [(self.options["built_in"][path], None)]
        return [(cls.__name__, cls) for cls in handler.get_matching_classes([path])]

    def _make(self, name: str, cls: Any) -> dict[str, Any]:
        if cls is None or f"{cls.__module__}.{name}" in self.options["built_in"]:
            return {"name": name, "number": None}
        self.subject = f"{cls.__module__}.{name}"
        self.plugins.append(cls())
        return {"name": name, "number": len(self.plugins) - 1}


class Lazy:
    """An attribute that is made when it is first read. The host then holds it like any other."""

    def __init__(self, name: str, make: Callable[[Any], Any]) -> None:
        self._name, self._make = name, make

    def __get__(self, host: Any, owner: Any = None) -> Any:
        if host is None:
            return self
        value = host.__dict__[self._name] = self._make(host)
        return value


def numa_topology(_: Any, numa: Any) -> Any:
    objects = nova.objects
    return numa and objects.NUMATopology(
        cells=[
            objects.NUMACell(
                id=cell["id"],
                socket=cell["socket"],
                cpuset=set(cell["shared_cpus"]),
                cpu_usage=cell["shared_cpus_used"],
                pcpuset=set(cell["dedicated_cpus"]),
                pinned_cpus=set(cell["pinned_cpus"]),
                siblings=[set(core) for core in cell["cores"]],
                memory=cell["memory_mb"],
                memory_usage=cell["memory_used_mb"],
                mempages=[objects.NUMAPagesTopology(**pool) for pool in cell["pages"]],
                network_metadata=objects.NetworkMetadata(
                    physnets=set(cell["networks"]["physnets"]),
                    tunneled=cell["networks"]["tunneled"],
                ),
            )
            for cell in numa["cells"]
        ]
    )


def pci_stats(host: Any, pools: Any) -> Any:
    stats = nova.stats.PciDeviceStats(host.numa_topology)
    stats.pools = [dict(it["tags"], count=it["count"], numa_node=it["numa_node"]) for it in pools]
    return stats


def service(host: Any, facts: Any) -> Any:
    disabled, reason, forced_down, seconds = facts
    seen = datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)  # noqa: UP017
    row = {"host": host.host, "binary": "nova-compute", "topic": "compute", "deleted": False}
    row.update(disabled=disabled, disabled_reason=reason, forced_down=forced_down)
    row.update(last_seen_up=seen, updated_at=seen, created_at=seen)
    return nova.host_manager.ReadOnlyDict(row)


def metrics(_: Any, pairs: Any) -> Any:
    listed = [nova.objects.MonitorMetric(name=name, value=value) for name, value in pairs]
    return nova.objects.MonitorMetricList(objects=listed)


def host_ip(_: Any, text: Any) -> Any:
    return text and importlib.import_module("netaddr").IPAddress(text)


class Instances(collections.UserDict):  # type: ignore[type-arg]
    """A host's instances by UUID. Each is made when it is read, as most plugins read only keys."""

    make: Callable[[str], Any]

    def __getitem__(self, uuid: str) -> Any:
        if self.data[uuid] is None:
            self.data[uuid] = self.make(uuid)
        return self.data[uuid]


class Cells:
    """Loads instances from their cells, for one request."""

    def __init__(self, exist: bool) -> None:
        self._exist = exist
        self._contexts: dict[str, Any] = {}

    def instances(self, host: Any, uuids: list[str]) -> Instances:
        instances = Instances()
        instances.data = dict.fromkeys(uuids)
        rows: dict[str, Any] = {}

        def make(uuid: str) -> Any:
            instance = nova.objects.Instance(self._context(host.cell_uuid), uuid=uuid)
            load_as_nova_does = instance.obj_load_attr

            # Nova's scheduler keeps every instance's columns. Here one query gets a host's.
            def load(name: str) -> None:
                if not self._exist:
                    raise LookupError(f"without Nova's databases an instance has no {name}")
                if not rows:
                    found = nova.objects.InstanceList.get_by_filters(
                        instance._context, {"uuid": uuids}, expected_attrs=[]
                    )
                    rows.update((row.uuid, row) for row in found)
                if uuid in rows and name in rows[uuid]:
                    setattr(instance, name, getattr(rows[uuid], name))
                else:
                    load_as_nova_does(name)

            instance.obj_load_attr = load
            return instance

        instances.make = make
        return instances

    def _context(self, cell: str) -> Any:
        if self._exist and cell not in self._contexts:
            admin = nova.context.get_admin_context()
            mapping = nova.objects.CellMapping.get_by_uuid(admin, cell)
            with nova.context.target_cell(admin, mapping) as targeted:
                self._contexts[cell] = targeted
        return self._contexts.get(cell)


class Resident:
    """What stays from one request to the next."""

    def __init__(self) -> None:
        self.rows: dict[int, dict[str, Any]] = {}
        self.aggregates: dict[str, list[Any]] = {}

    def take_in(self, question: dict[str, Any]) -> None:
        for index, values in question["rows"]:
            row = self.rows[index] = dict(zip(ROW, values))  # noqa: B905
            row.update(_index=index, updated=None, hypervisor_hostname=row["nodename"])
            row["_lock_name"] = f"{row['host']}-{row['nodename']}"
        if question["aggregates"] is not None:
            self.aggregates = {}
            for fields in question["aggregates"]:
                fields["hosts"] = list(dict.fromkeys(fields["hosts"]))
                aggregate = nova.objects.Aggregate(**fields)
                for host in fields["hosts"]:
                    self.aggregates.setdefault(host, []).append(aggregate)


class Decision:
    """The request and the HostStates of one decision. Nothing of it is seen by the next."""

    def __init__(self, server: Server, args: Any, caller: str) -> None:
        self._server = server
        fields = json.loads(caller)
        Log.token = fields and fields["auth_token"]
        if fields:
            context = nova.context.RequestContext.from_dict(fields)
        else:
            context = nova.context.get_admin_context()
        args = nova.base.NovaObjectSerializer().deserialize_entity(context, args)
        self._spec = args.get("spec_obj") or nova.objects.RequestSpec.from_primitives(
            context, args["request_spec"], args["filter_properties"]
        )
        self._hosts: dict[int, Any] = {}
        self._asked: list[int] = []
        self._placed = 0
        self._lock = threading.Lock()
        #: By attribute and host, what the worker has sent.
        self._sent: dict[str, dict[int, Any]] = collections.defaultdict(dict)
        self.cells = Cells(server.has_cells)

    def answer(self, question: dict[str, Any]) -> dict[str, Any]:
        self._asked = question["hosts"]
        self._catch_up(question)
        hosts = self._host_states(self._asked)
        plugin = self._server.plugins[question["plugin"]]
        if question["weights"] is not None:
            answer = {"scores": self._weigh(plugin, hosts, question["weights"])}
        elif plugin.run_filter_for_index(question["index"]):
            # None tells Nova to stop filtering, which leaves no host.
            passed = plugin.filter_all(list(hosts), self._spec) or ()
            answer = {"passed": [host._index for host in passed]}
        else:
            answer = {"passed": self._asked}
        return dict(answer, candidates=self._candidates(hosts), limits=self._limits(hosts))

    def fetch(self, name: str, index: int) -> Any:
        """A plugin that reads an attribute of one host mostly reads it of all, so all are got."""
        with self._lock:
            sent = self._sent[name]
            if index not in sent:
                wanted = list({index, *self._asked}.difference(sent))
                self._server.channel.send({"needs": [name, wanted]})
                sent.update(zip(wanted, self._server.channel.receive()))  # noqa: B905
            return sent[index]

    def _host_states(self, indexes: list[int]) -> list[Any]:
        hosts, rows, cls = self._hosts, self._server.resident.rows, self._server.host_state
        for index in indexes:
            if index not in hosts:
                host = hosts[index] = cls.__new__(cls)
                host.__dict__ = rows[index].copy()
        return [hosts[index] for index in indexes]

    def _catch_up(self, question: dict[str, Any]) -> None:
        """Takes account of the request's earlier instances, as Nova's scheduler does."""
        for index, _ in question["rows"]:
            if index in self._hosts:
                held = vars(self._hosts[index])
                held.update(self._server.resident.rows[index])
                for name in ("numa_topology", "pci_stats"):
                    held.pop(name, None)
                    self._sent[name].pop(index, None)
        group: Any = self._spec.instance_group if "instance_group" in self._spec else None
        for uuid, index in question["placed"][self._placed :] if group else ():
            (host,) = self._host_states([index])
            group.hosts.append(host.host)
            if uuid and uuid not in host.instances:
                host.instances[uuid] = nova.objects.Instance(uuid=uuid)
        self._placed = len(question["placed"])
        if question["instance"]:
            self._spec.instance_uuid = question["instance"]

    def _weigh(self, plugin: Any, hosts: list[Any], so_far: list[float]) -> list[float]:
        weighed = list(map(nova.weights.WeighedHost, hosts, so_far))
        figures = plugin.weigh_objects(weighed, self._spec)
        shares = nova.normalize(figures, minval=plugin.minval, maxval=plugin.maxval)
        scores = [0.0] * len(hosts)
        for position, share in enumerate(shares):
            each = weighed[position]
            # A weigher can also change the weight itself.
            score = plugin.weight_multiplier(each.obj) * share + (each.weight - so_far[position])
            if not abs(score) <= LARGEST_SCORE:
                raise ValueError(f"{each.obj.host} has a score of {score}")
            scores[position] = float(score)
        return scores

    def _candidates(self, hosts: list[Any]) -> list[Any]:
        sent = self._sent["allocation_candidates"]
        return [
            (host._index, list(host.allocation_candidates))
            for host in hosts
            if "allocation_candidates" in host.__dict__
            and host.allocation_candidates != sent.get(host._index)
        ]

    @staticmethod
    def _limits(hosts: list[Any]) -> list[Any]:
        found = []
        for host in [host for host in hosts if host.__dict__.get("limits")]:
            sizes = {name: host.limits.get(name) for name in ("vcpu", "disk_gb", "memory_mb")}
            sizes = {name: int(size) for name, size in sizes.items() if size is not None}
            numa = host.limits.get("numa_topology")
            found.append((host._index, numa and nova.base.obj_to_primitive(numa), sizes))
        return found


class Server:
    def __init__(self, channel: Channel, plugins: list[Any], has_cells: bool) -> None:
        self.channel, self.plugins, self.has_cells = channel, plugins, has_cells
        self.resident = Resident()
        self.decision: Any = None
        self.host_state: Any = type("HostState", (nova.host_manager.HostState,), self._lazy())

    def _lazy(self) -> dict[str, Lazy]:
        builders: dict[str, Callable[[Any, Any], Any]] = {
            "allocation_candidates": lambda _, candidates: list(candidates),
            "cpu_info": lambda _, text: text,
            "host_ip": host_ip,
            "instances": lambda host, uuids: self.decision.cells.instances(host, uuids),
            "metrics": metrics,
            "numa_topology": numa_topology,
            "pci_stats": pci_stats,
            "service": service,
            "stats": lambda _, pairs: dict(pairs),
            "supported_instances": lambda _, kinds: kinds,
            # Nova's own HostState lacks this, but some forks and their plugins have it.
            "traits": lambda _, names: set(names or ()),
        }

        def fetched(name: str) -> Callable[[Any], Any]:
            return lambda host: builders[name](host, self.decision.fetch(name, host._index))

        makers = {name: fetched(name) for name in builders}
        makers["aggregates"] = lambda host: list(self.resident.aggregates.get(host.host, ()))
        makers["limits"] = lambda _: {}
        return {name: Lazy(name, make) for name, make in makers.items()}

    def serve(self) -> None:
        while True:
            question = self.channel.receive()
            if question is None:
                self.decision = Log.token = None
                continue
            self.resident.take_in(question)
            try:
                if question["call"]:
                    self.decision = Decision(self, *question["call"])
                self.channel.send({"done": self.decision.answer(question)})
            except nova.exception.NoValidHost as refusal:
                self.channel.send({"refused": str(refusal.kwargs.get("reason", ""))})
            except Exception as error:
                LOG.exception("a plugin has failed")
                self.channel.send({"raised": account_of(error)})


def main() -> None:
    # systemd signals every process of a unit, while the worker is still answering its requests.
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    logging.basicConfig(handlers=[Log()], format="%(message)s")
    channel = Channel()
    channel.send("started")
    loader = Loader(channel.receive())
    try:
        classes = loader.load()
    except Exception as error:
        channel.send({"raised": f"{loader.subject}: {account_of(error)}"})
        return
    server = Server(channel, loader.plugins, loader.options["has_cells"])
    # A request makes an object for each host, and each collection would walk all of Nova's too.
    gc.freeze()
    gc.set_threshold(100_000)
    channel.send({"loaded": classes})
    server.serve()


if __name__ == "__main__":
    main()
