"""Nova's own scheduler, with what it leaves to chance decided from outside.

Run as `python -m parity.differential.reference <folder> <nova-scheduler's arguments>`.
Before each call it reads `<folder>/brief.json`:

- `rounds`: for each time that Nova ranks the hosts, the nodes to favour in a tie, in order, each
  with the allocation to favour among its like candidates, or else a list of what that claims;
- `omit`: a rule to leave out, or null;
- `recording`: whether to favour no node, so that ties go by name and the best host is drawn.

Afterwards it writes to `<folder>/notes.json` the rules that did something and the weights, and for
a recording the arguments, what Neutron said, and each node's candidates. Unless a rule is omitted,
every answer is one that the unchanged scheduler could have given, but for the listed departures in
`_depart`.
"""

import functools
import gc
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

# First, since it chooses between threads and eventlet before anything else is loaded.
from nova.cmd import scheduler as command

from parity.differential.allocation import normalised, shares, totals

#: Weights closer than this are equal: adding the same terms in another order can differ by 1e-10.
TIE = 1e-8
_ASK_NEUTRON = ("routed_networks_filter", "remote_managed_ports_filter")


class Call:
    """The call being served. The test sends one at a time."""

    def __init__(self) -> None:
        self.args: Any = None
        self.begin({"rounds": [], "omit": None, "recording": False})

    def begin(self, brief: dict[str, Any]) -> None:
        self.rounds: list[dict[str, Any]] = brief["rounds"]
        self.omit: str | None = brief["omit"]
        self.recording: bool = brief["recording"]
        self.favoured: dict[str, Any] = {}
        self.active: set[str] = set()
        self.weights: list[dict[str, float]] = []
        self.candidates: list[dict[str, list[Any]]] = []
        self.segment_aggregates: list[list[str]] = []
        self.neutron_failed = False

    def notes(self) -> dict[str, Any]:
        notes = {"active": sorted(self.active), "weights": self.weights}
        if not self.recording:
            return notes
        network = {
            "remote_managed_port": "remote_managed_ports_filter" in self.active,
            "segment_aggregates": self.segment_aggregates,
            "failed": self.neutron_failed,
        }
        return notes | {"args": self.args, "network": network, "candidates": self.candidates}

    def order(self, weighed: list[Any]) -> list[Any]:
        self.favoured = self.rounds.pop(0) if self.rounds else {}
        self.weights.append(dict(sorted((each.obj.nodename, each.weight) for each in weighed)))
        places = {node: place for place, node in enumerate(self.favoured)}
        if self.recording:
            self.candidates.append({it.obj.nodename: _like_candidates(it.obj) for it in weighed})
            places = {}
        ties: list[list[Any]] = []
        for each in weighed:
            if not ties or ties[-1][0].weight - each.weight > TIE:
                ties.append([])
            ties[-1].append(each)
            self._order_candidates(each.obj)
        for tie in ties:
            tie.sort(key=lambda each: (places.get(each.obj.nodename, 1e9), each.obj.nodename))
        return [each for tie in ties for each in tie]

    def _order_candidates(self, host: Any) -> None:
        wanted = self.favoured.get(host.nodename)
        candidates = host.allocation_candidates
        if not wanted or not candidates:
            return
        amounts = totals(candidates[0])

        def is_wanted(candidate: Any) -> bool:
            if isinstance(wanted, list):
                return shares(candidate) <= set(wanted)
            return bool(normalised(candidate) == wanted)

        # Pinned CPUs come before their fallback by design, not by chance.
        candidates.sort(key=lambda each: not (is_wanted(each) and totals(each) == amounts))

    # These two stand in for the `random` module in Nova's manager.

    def shuffle(self, _: list[Any]) -> None:
        """The best hosts are in the wanted order already."""

    def choice(self, hosts: list[Any]) -> Any:
        wanted = None if self.recording else next(iter(self.favoured), None)
        chosen = next((host for host in hosts if host.nodename == wanted), hosts[0])
        if chosen is not hosts[0]:
            self.active.add("host_subset_size")
        return hosts[0] if self.omit == "host_subset_size" else chosen


def _like_candidates(host: Any) -> list[Any]:
    """Those among which only the order of Placement's answer decides."""
    candidates = host.allocation_candidates
    like = (normalised(each) for each in candidates if totals(each) == totals(candidates[0]))
    return list(map(json.loads, sorted({json.dumps(each, sort_keys=True) for each in like})))


def _wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a method with a function that gets the original as its first argument."""

    def install(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, method)

    return install


def _instrument(folder: Path) -> None:
    from nova import context, filters, weights
    from nova.scheduler import host_manager, manager, request_filter
    from oslo_messaging.rpc import dispatcher

    from lab import plugins

    call = Call()
    manager.random = call

    @_wrap(dispatcher.RPCDispatcher, "dispatch")
    def _dispatch(original: Callable[..., Any], server: Any, incoming: Any) -> Any:
        if incoming.message["method"] == "select_destinations":
            call.args = json.loads(json.dumps(incoming.message["args"]))
        return original(server, incoming)

    @_wrap(manager.SchedulerManager, "select_destinations")
    def _select(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call.begin(json.loads((folder / "brief.json").read_text()))
        try:
            return original(*args, **kwargs)
        finally:
            (folder / "notes.json").write_text(json.dumps(call.notes()))

    # A conductor fills in a cell's URL templates before it sends them. The test's caller does not.
    @_wrap(context, "set_target_cell")
    def _target(original: Callable[..., Any], ctxt: Any, cell: Any) -> None:
        if cell is not None:
            cell.database_connection = cell.format_db_url(cell.database_connection)
            cell.transport_url = cell.format_mq_url(cell.transport_url)
        original(ctxt, cell)

    @_wrap(host_manager.HostManager, "get_weighed_hosts")
    def _rank(original: Callable[..., Any], *args: Any) -> list[Any]:
        return call.order(original(*args))

    def _filter(original: Callable[..., Any], rule: Any, hosts: Any, spec: Any) -> Iterable[Any]:
        name = type(rule).__name__
        passed = list(hosts if name == call.omit else original(rule, hosts, spec) or ())
        if len(passed) < len(hosts):
            call.active.add(name)
        return passed

    def _weigh(original: Callable[..., Any], rule: Any, hosts: Any, spec: Any) -> list[float]:
        name = type(rule).__name__
        values = [0.0] * len(hosts) if name == call.omit else list(original(rule, hosts, spec))
        if len(set(values)) > 1 and any(rule.weight_multiplier(each.obj) for each in hosts):
            call.active.add(name)
        return values

    for cls in (filters.BaseFilter, weights.BaseWeigher, *plugins.habits(), *plugins.WEIGHERS):
        for name, wrapper in (("filter_all", _filter), ("weigh_objects", _weigh)):
            if name in vars(cls):
                _wrap(cls, name)(wrapper)

    def prefilter(original: Any, ctxt: Any, spec: Any) -> None:
        name = original.__name__
        if name == call.omit:
            return
        before, required = _constraints(spec), len(_required_aggregates(spec))
        try:
            original(ctxt, spec)
        except Exception:
            call.neutron_failed = name in _ASK_NEUTRON
            raise
        if _constraints(spec) != before:
            call.active.add(name)
        if name == "routed_networks_filter":
            call.segment_aggregates = _required_aggregates(spec)[required:]

    prefilters = request_filter.ALL_REQUEST_FILTERS
    prefilters[:] = [functools.partial(prefilter, original) for original in prefilters]


def _depart() -> None:
    """Mends those of Nova's faults that the generator cannot steer round."""
    from nova.scheduler import host_manager
    from nova.scheduler.client import report
    from nova.virt import hardware

    from parity.fitting import mending

    # Each instance is fitted as it was asked for, not with the cells and pages of the one before.
    @_wrap(host_manager.HostState, "consume_from_request")
    def _consume(original: Callable[..., Any], host: Any, spec: Any) -> None:
        asked = spec.numa_topology and spec.numa_topology.obj_clone()
        original(host, spec)
        spec.numa_topology = asked

    # A guest's cell is never put where there is no room for it.
    @_wrap(hardware, "numa_fit_instance_to_host")
    def _fit(original: Callable[..., Any], host: Any, guest: Any, **rest: Any) -> Any:
        if not guest or len(guest.cells) == 1:
            return original(host, guest, **rest)

        def search() -> Any:
            return original(host, guest.obj_clone(), **rest)

        fitted = search()
        return fitted and (
            mending.rechecked(fitted, guest.obj_clone(), host, rest["limits"])
            or mending.first_with_room(search)
        )

    # A rejected query has no candidates. Nova takes it so, but crashes if it is the VCPU fallback.
    @_wrap(report.SchedulerReportClient, "get_allocation_candidates")
    def _candidates(original: Callable[..., Any], *args: Any) -> Any:
        answer = original(*args)
        return ([], {}, None) if answer == (None, None, None) else answer


def _constraints(spec: Any) -> str:
    """What prefilters can add to a request."""
    destination = spec.requested_destination
    required = destination and destination.aggregates
    forbidden = destination and destination.forbidden_aggregates
    return repr((spec.root_required, spec.root_forbidden, required, forbidden))


def _required_aggregates(spec: Any) -> list[list[str]]:
    destination = spec.requested_destination
    required = destination.aggregates if destination and "aggregates" in destination else None
    return [sorted(any_of.split(",")) for any_of in required or []]


def main() -> None:
    from nova import config

    folder = Path(sys.argv.pop(1))
    # It lives for a minute, and would spend a good part of that collecting garbage.
    gc.set_threshold(200_000)

    # The manager reads options as it is imported, so that has to wait until they are parsed.
    @_wrap(config, "parse_args")
    def _parse(original: Callable[..., Any], *args: Any) -> None:
        original(*args)
        from nova import objects

        objects.register_all()
        _depart()
        _instrument(folder)

    command.main()


if __name__ == "__main__":
    main()
