"""Provider trees and queries, in the form that the driver reads."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlencode

SHARING = "MISC_SHARES_VIA_AGGREGATE"


@dataclass
class Inventory:
    total: int
    reserved: int = 0
    min_unit: int = 1
    max_unit: int = 2**31 - 1
    step_size: int = 1
    allocation_ratio: float = 1.0
    used: int = 0


@dataclass
class Provider:
    uuid: str
    parent: str | None = None
    inventories: dict[str, Inventory] = field(default_factory=dict)
    traits: list[str] = field(default_factory=list)
    aggregates: list[str] = field(default_factory=list)

    @property
    def shares(self) -> bool:
        return SHARING in self.traits


#: In each tree the root comes first, and a parent before its children.
Trees = list[list[Provider]]


def providers_of(trees: Trees) -> list[Provider]:
    return [provider for tree in trees for provider in tree]


@dataclass
class Group:
    resources: dict[str, int] = field(default_factory=dict)
    required_traits: list[str] = field(default_factory=list)
    forbidden_traits: list[str] = field(default_factory=list)
    member_of: list[list[str]] = field(default_factory=list)
    forbidden_aggregates: list[str] = field(default_factory=list)
    in_tree: str | None = None


@dataclass
class Query:
    groups: dict[str, Group] = field(default_factory=dict)
    group_policy: str | None = None
    root_required: list[str] = field(default_factory=list)
    root_forbidden: list[str] = field(default_factory=list)
    same_subtree: list[list[str]] = field(default_factory=list)

    def encode(self) -> str:
        pairs = [
            ("group_policy", self.group_policy),
            ("root_required", _join_traits(self.root_required, self.root_forbidden)),
            *(("same_subtree", ",".join(rule)) for rule in self.same_subtree),
        ]
        for suffix, group in self.groups.items():
            amounts = ",".join(f"{name}:{amount}" for name, amount in group.resources.items())
            pairs += [
                (f"resources{suffix}", amounts),
                (f"required{suffix}", _join_traits(group.required_traits, group.forbidden_traits)),
                *((f"member_of{suffix}", "in:" + ",".join(any_of)) for any_of in group.member_of),
                *((f"member_of{suffix}", f"!{uuid}") for uuid in group.forbidden_aggregates),
                (f"in_tree{suffix}", group.in_tree),
            ]
        return urlencode([(key, value) for key, value in pairs if value])

    @classmethod
    def decode(cls, pairs: Iterable[tuple[str, str]]) -> "Query":
        """Raises `ValueError` for what a query of ours cannot say. `limit` is dropped."""
        query = cls()
        for key, value in pairs:
            if key == "group_policy" and value in ("none", "isolate"):
                query.group_policy = value
            elif key == "root_required":
                query.root_required, query.root_forbidden = _split_traits(value)
            elif key == "same_subtree":
                query.same_subtree.append([suffix.strip() for suffix in value.split(",")])
            elif found := re.fullmatch("(resources|required|member_of|in_tree)(.*)", key):
                _decode_into(query.groups.setdefault(found[2], Group()), found[1], value)
            elif key != "limit":
                raise ValueError(f"{key}={value}")
        return query


def _decode_into(group: Group, key: str, value: str) -> None:
    if key == "resources":
        amounts = (item.split(":") for item in value.split(","))
        group.resources = {name: int(amount) for name, amount in amounts}
    elif key == "required":
        group.required_traits, group.forbidden_traits = _split_traits(value)
    elif key == "in_tree":
        group.in_tree = _uuid(value)
    else:
        uuids = [_uuid(item) for item in value.removeprefix("!").removeprefix("in:").split(",")]
        if value.startswith("!"):
            group.forbidden_aggregates += uuids
        else:
            group.member_of.append(uuids)


def _uuid(text: str) -> str:
    if not re.fullmatch("[0-9a-f-]{36}", text):
        raise ValueError(f"{text} is not a UUID")
    return text


def _join_traits(required: list[str], forbidden: list[str]) -> str:
    return ",".join([*required, *(f"!{name}" for name in forbidden)])


def _split_traits(value: str) -> tuple[list[str], list[str]]:
    if value.startswith("in:"):
        raise ValueError("a choice of traits needs microversion 1.39")
    names = [name.strip() for name in value.split(",")]
    return [n for n in names if not n.startswith("!")], [n[1:] for n in names if n.startswith("!")]
