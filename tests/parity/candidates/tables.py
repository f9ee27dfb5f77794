"""Provider trees to and from Placement's tables."""

from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any

from lab.mariadb import Row, insert
from parity.candidates.model import Inventory, Provider, Trees, providers_of

_TABLES = [
    "allocations",
    "consumers",
    "inventories",
    "resource_provider_traits",
    "resource_provider_aggregates",
    "placement_aggregates",
    "resource_providers",
]
_CONSUMER = "00000000-0000-4000-8000-000000000000"
_FIRST_CUSTOM_CLASS = 10_000


def write(cursor: Any, trees: Trees) -> None:
    """Replace all providers. Traits and resource classes are added as needed, and stay."""
    cursor.execute("SET foreign_key_checks = 0")
    for table in _TABLES:
        cursor.execute(f"DELETE FROM {table}")
    providers = providers_of(trees)
    ids = {provider.uuid: number for number, provider in enumerate(providers, 1)}
    uuids = sorted({uuid for provider in providers for uuid in provider.aggregates})
    aggregates = {uuid: number for number, uuid in enumerate(uuids, 1)}
    traits = _ids(cursor, "traits", {name for p in providers for name in p.traits})
    classes = _ids(cursor, "resource_classes", {name for p in providers for name in p.inventories})

    rows: dict[str, list[Row]] = {table: [] for table in _TABLES}
    rows["placement_aggregates"] = [{"id": id_, "uuid": uuid} for uuid, id_ in aggregates.items()]
    for root, provider in ((tree[0], provider) for tree in trees for provider in tree):
        own = {"resource_provider_id": ids[provider.uuid]}
        rows["resource_providers"].append(
            {
                "id": ids[provider.uuid],
                "uuid": provider.uuid,
                "name": provider.uuid,
                "generation": 0,
                "root_provider_id": ids[root.uuid],
                "parent_provider_id": provider.parent and ids[provider.parent],
            }
        )
        rows["resource_provider_traits"] += [own | {"trait_id": traits[n]} for n in provider.traits]
        rows["resource_provider_aggregates"] += [
            own | {"aggregate_id": aggregates[uuid]} for uuid in provider.aggregates
        ]
        for name, inventory in provider.inventories.items():
            key, columns = own | {"resource_class_id": classes[name]}, asdict(inventory)
            if used := columns.pop("used"):
                rows["allocations"].append(key | {"consumer_id": _CONSUMER, "used": used})
            rows["inventories"].append(key | columns)
    for table in _TABLES:
        insert(cursor, table, rows[table])


def _ids(cursor: Any, table: str, names: set[str]) -> dict[str, int]:
    cursor.execute(f"SELECT id, name FROM {table}")
    known = {row["name"]: row["id"] for row in cursor.fetchall()}
    first = max(_FIRST_CUSTOM_CLASS, *known.values()) + 1
    new = {name: number for number, name in enumerate(sorted(names - set(known)), first)}
    insert(cursor, table, [{"id": number, "name": name} for name, number in new.items()])
    return known | new


def read(select: Callable[[str], list[Row]]) -> Trees:
    """The trees as the database gives them, which rounds a ratio to six digits."""

    def rows(table: str) -> list[Row]:
        return select(f"SELECT * FROM {table}")

    classes = {row["id"]: row["name"] for row in rows("resource_classes")}
    traits = {row["id"]: row["name"] for row in rows("traits")}
    aggregates = {row["id"]: row["uuid"] for row in rows("placement_aggregates")}
    provider_rows = rows("resource_providers ORDER BY id")
    providers = {row["id"]: Provider(row["uuid"]) for row in provider_rows}
    trees: dict[int, list[Provider]] = {}
    for row in provider_rows:
        if row["parent_provider_id"]:
            providers[row["id"]].parent = providers[row["parent_provider_id"]].uuid
        trees.setdefault(row["root_provider_id"], []).append(providers[row["id"]])
    for row in rows("resource_provider_traits"):
        providers[row["resource_provider_id"]].traits.append(traits[row["trait_id"]])
    for row in rows("resource_provider_aggregates"):
        providers[row["resource_provider_id"]].aggregates.append(aggregates[row["aggregate_id"]])
    for row in rows("inventories"):
        inventory = Inventory(**{f.name: row[f.name] for f in fields(Inventory) if f.name in row})
        inventories = providers[row["resource_provider_id"]].inventories
        inventories[classes[row["resource_class_id"]]] = inventory
    for row in rows("allocations"):
        inventories = providers[row["resource_provider_id"]].inventories
        inventories[classes[row["resource_class_id"]]].used += row["used"]
    return list(trees.values())
