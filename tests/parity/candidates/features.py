"""Shows that a run tried each feature both ways, by asking the driver again without it."""

import copy
import math
from collections.abc import Callable
from typing import Any

from parity.candidates.judge import Candidates, Driver
from parity.candidates.model import Group, Inventory, Query, Trees, providers_of

#: Takes one feature out of a case, in place.
Relax = Callable[[Trees, Query], None]


def _of_groups(name: str, suffixed: bool) -> Relax:
    def relax(_: Trees, query: Query) -> None:
        for suffix, group in query.groups.items():
            if group.resources and bool(suffix) == suffixed:
                setattr(group, name, getattr(Group(), name))

    return relax


def _of_query(name: str) -> Relax:
    return lambda _, query: setattr(query, name, [])


def _of_inventories(name: str, value: Callable[[Any], object] | None = None) -> Relax:
    def relax(trees: Trees, _: Query) -> None:
        for inventory in (it for p in providers_of(trees) for it in p.inventories.values()):
            relaxed = value(getattr(inventory, name)) if value else getattr(Inventory(0), name)
            setattr(inventory, name, relaxed)

    return relax


def _isolate(_: Trees, query: Query) -> None:
    query.group_policy = query.group_policy and "none"


def _same_subtree(_: Trees, query: Query) -> None:
    if all(group.resources for group in query.groups.values()):
        query.same_subtree = []


def _resourceless(_: Trees, query: Query) -> None:
    query.groups = {suffix: group for suffix, group in query.groups.items() if group.resources}
    query.same_subtree = [[s for s in rule if s in query.groups] for rule in query.same_subtree]


def _sharing(trees: Trees, _: Query) -> None:
    if any(provider.shares for provider in providers_of(trees)):
        for provider in providers_of(trees):
            provider.aggregates.append("ffffffff-0000-4000-8000-000000000000")


_GROUP_FIELDS = [
    "required_traits",
    "forbidden_traits",
    "member_of",
    "forbidden_aggregates",
    "in_tree",
]
FEATURES: dict[str, Relax] = {
    **{f"unsuffixed {name}": _of_groups(name, suffixed=False) for name in _GROUP_FIELDS},
    **{f"suffixed {name}": _of_groups(name, suffixed=True) for name in _GROUP_FIELDS},
    **{name: _of_query(name) for name in ("root_required", "root_forbidden")},
    **{n: _of_inventories(n) for n in ("reserved", "min_unit", "max_unit", "step_size", "used")},
    "fractional ratio": _of_inventories("allocation_ratio", math.ceil),
    "isolate": _isolate,
    "same_subtree": _same_subtree,
    "resourceless group": _resourceless,
    "sharing by aggregate": _sharing,
}
SHAPES: dict[str, Callable[[Any, set[str], set[str]], object]] = {
    "takes from a child": lambda it, children, _: children & set(it["allocations"]),
    "takes from a sharing provider": lambda it, _, sharers: sharers & set(it["allocations"]),
    "spreads the unsuffixed group": lambda it, *_: len(it["mappings"].get("", [])) > 1,
}


class Coverage:
    """Notes the features that have, within one case, kept a candidate and removed another."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._seen: set[str] = set()

    def missing(self) -> list[str]:
        return [name for name in [*FEATURES, *SHAPES] if name not in self._seen]

    def observe(self, trees: Trees, query: Query, found: Candidates) -> None:
        """`found` must be what Placement agreed with."""
        self._seen.update(self.news(trees, query, found))

    def news(self, trees: Trees, query: Query, found: Candidates) -> list[str]:
        """Those of the missing features that this case shows."""
        missing = self.missing() if any(found.values()) else []
        return [name for name in missing if self._shows(name, trees, query, found)]

    def _shows(self, name: str, trees: Trees, query: Query, found: Candidates) -> bool:
        if name in SHAPES:
            children = {p.uuid for p in providers_of(trees) if p.parent}
            sharers = {p.uuid for p in providers_of(trees) if p.shares}
            hosts = [it for root, its in found.items() if root not in sharers for it in its]
            return any(SHAPES[name](it, children, sharers) for it in hosts)
        relaxed = copy.deepcopy((trees, query))
        FEATURES[name](*relaxed)
        if relaxed == (trees, query):
            return False
        return bool(_allocations(self._driver.candidates(*relaxed)) - _allocations(found))


def _allocations(found: Candidates) -> set[str]:
    return {repr(it["allocations"]) for candidates in found.values() for it in candidates}
