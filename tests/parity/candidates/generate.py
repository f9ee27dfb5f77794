"""Seeded trees and queries. Small amounts and few names keep most cases near a boundary."""

import copy
import uuid
from random import Random

from parity.candidates.model import SHARING, Group, Inventory, Provider, Query, Trees, providers_of

CLASSES = ["VCPU", "MEMORY_MB", "DISK_GB", "VGPU", "SRIOV_NET_VF"]
TRAITS = ["HW_CPU_X86_AVX", "HW_NUMA_ROOT", "STORAGE_DISK_SSD", "HW_NIC_SRIOV"]
AGGREGATES = [f"aaaaaaaa-0000-4000-8000-00000000000{number}" for number in range(3)]
#: With the totals below, single precision errs on each side of a whole capacity.
RATIOS = [1.0, 1.0, 1.0, 1.5, 0.7, 0.9, 1.1, 1.3, 0.35]


def new_uuid(rng: Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def trees(rng: Random) -> Trees:
    # Placement takes other paths in a cloud with no children or no sharing at all.
    nested, sharing = rng.random() < 0.85, rng.random() < 0.6
    made = [_host(rng, rng.randint(0, 5) if nested else 0) for _ in range(rng.randint(3, 5))]
    if sharing:
        for _ in range(rng.randint(1, 2)):
            pool = _provider(rng, None, ["DISK_GB", *_some(rng, CLASSES[3:], 0.3)])
            pool.aggregates = rng.sample(AGGREGATES, rng.randint(1, 2))
            pool.traits.append(SHARING)
            made.append([pool])
        if rng.random() < 0.2:
            rng.choice(rng.choice(made[:3])).traits.append(SHARING)
    return made


def _host(rng: Random, children: int) -> list[Provider]:
    tree = [_provider(rng, None, _some(rng, CLASSES[:2], 0.9) + _some(rng, CLASSES[2:], 0.4))]
    for _ in range(children):
        classes = _some(rng, CLASSES[:3], 0.2) + _some(rng, CLASSES[3:], 0.6)
        tree.append(_provider(rng, rng.choice(tree).uuid, classes))
    return tree


def _provider(rng: Random, parent: str | None, classes: list[str]) -> Provider:
    inventories = {name: _inventory(rng) for name in classes}
    aggregates = _some(rng, AGGREGATES, 0.25 if parent else 0.5)
    return Provider(new_uuid(rng), parent, inventories, _some(rng, TRAITS, 0.45), aggregates)


def _inventory(rng: Random) -> Inventory:
    inventory = Inventory(rng.choice([1, 2, 4, 10, 10, 20]), allocation_ratio=rng.choice(RATIOS))
    if rng.random() < 0.15:
        inventory.reserved = rng.randint(0, inventory.total)
    if rng.random() < 0.5:
        capacity = round((inventory.total - inventory.reserved) * inventory.allocation_ratio)
        inventory.used = max(0, capacity - rng.randint(-1, 6))
    for limit, values in (("min_unit", [2]), ("max_unit", [1, 2, 3]), ("step_size", [2, 3])):
        if rng.random() < 0.08:
            setattr(inventory, limit, rng.choice(values))
    return inventory


def query(rng: Random, world: Trees) -> Query:
    """Aimed at one of the trees, since a query made blindly seldom has candidates."""
    tree = rng.choice([tree for tree in world if not tree[0].shares] or world)
    reach = tree + [provider for provider in providers_of(world) if provider.shares]
    stocked = [provider for provider in reach if provider.inventories] or providers_of(world)
    groups: dict[str, Group] = {}
    root_is_spread = rng.random() < 0.85
    if root_is_spread or rng.random() < 0.4:
        groups[""] = _group(rng, world, tree[0] if root_is_spread else stocked[-1])
        groups[""].resources |= _amounts(rng, rng.choice(stocked), rng.choice([0, 1, 1]))
    suffixed = rng.choice([0, 1, 1, 2, 2, 3]) if root_is_spread else rng.randint(1, 3)
    request = new_uuid(rng)
    for number in range(1, suffixed + 1):
        suffix = rng.choice([str(number), str(number), f"_g{number}", f"{request}-{number}"])
        if number > 1 and rng.random() < 0.45:
            groups[suffix] = copy.deepcopy(list(groups.values())[-1])
        else:
            is_anywhere = root_is_spread or number > 1
            groups[suffix] = _group(rng, world, rng.choice(stocked) if is_anywhere else tree[0])
    made = Query(groups)
    suffixes = [suffix for suffix in groups if suffix]
    while suffixes and len(made.same_subtree) < 2 and rng.random() < 0.3:
        rule = rng.sample(suffixes, rng.randint(1, len(suffixes)))
        if len(rule) == 1 or rng.random() < 0.3:
            rule.append(f"_top{len(made.same_subtree)}")
            groups[rule[-1]] = _resourceless(rng, world, rng.choice(tree))
        made.same_subtree.append(rule)
    made.group_policy = rng.choice(["none", "isolate"])
    if len([suffix for suffix in groups if suffix]) < 2 and rng.random() < 0.5:
        made.group_policy = None
    made.root_required = _some(rng, tree[0].traits, 0.1)
    made.root_forbidden = _some(rng, _others(TRAITS, tree[0].traits), 0.1)
    made.groups = dict(rng.sample(list(groups.items()), len(groups)))
    if rng.random() < 0.04:
        _spoil(rng, made)
    return made


def _group(rng: Random, world: Trees, model: Provider) -> Group:
    """One that `model` is likely to serve."""
    aggregates = sorted({uuid for p in providers_of(world) for uuid in p.aggregates}) or AGGREGATES
    group = Group(_amounts(rng, model, rng.choice([1, 1, 2])) or {"VCPU": 1})
    group.required_traits = _some(rng, model.traits, 0.15)
    group.forbidden_traits = _some(rng, _others(TRAITS, model.traits), 0.1)
    while len(group.member_of) < 2 and rng.random() < 0.2:
        likely = rng.choice(model.aggregates or aggregates)
        group.member_of.append(sorted({likely, *_some(rng, aggregates, 0.2)}))
    group.forbidden_aggregates = _some(rng, _others(aggregates, model.aggregates), 0.1)
    if rng.random() < 0.13:
        others = [rng.choice(providers_of(world)).uuid, rng.choice(providers_of(world)).uuid]
        group.in_tree = rng.choice([*[model.uuid] * 5, *others, new_uuid(rng)])
    return group


def _resourceless(rng: Random, world: Trees, model: Provider) -> Group:
    group = _group(rng, world, model)
    group.resources = {}
    if model.traits and rng.random() < 0.85:
        group.required_traits = [rng.choice(model.traits)]
    return group


def _amounts(rng: Random, model: Provider, count: int) -> dict[str, int]:
    names = rng.sample(sorted(model.inventories), min(count, len(model.inventories)))
    return {
        name: rng.choice([1, 1, 1, 2, 2, 3]) * model.inventories[name].min_unit for name in names
    }


def _spoil(rng: Random, made: Query) -> None:
    """Make a mistake of a kind that Placement may answer with 400."""
    group = rng.choice(list(made.groups.values()))
    match rng.randrange(9):
        case 0:
            made.group_policy = None
        case 1:
            group.resources = {}
        case 2:
            group.resources["VCPU"] = rng.choice([0, -1])
        case 3:
            group.required_traits = group.forbidden_traits = TRAITS[:1]
        case 4:
            made.root_required = made.root_forbidden = TRAITS[:1]
        case 5:
            made.same_subtree.append([rng.choice(["_absent", ""]), *list(made.groups)[:1], "1"])
        case 6:
            made.groups[rng.choice(["_not.allowed", "_" * 65])] = Group({"VCPU": 1})
        case 7:
            group.forbidden_traits.append("lower_case")
        case _:
            group.resources["CUSTOM_UNDEFINED"] = 1


def _some(rng: Random, items: list[str], chance: float) -> list[str]:
    return [item for item in items if rng.random() < chance]


def _others(items: list[str], excluded: list[str]) -> list[str]:
    return [item for item in items if item not in excluded]
