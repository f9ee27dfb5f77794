"""The provider trees and queries of Placement's own tests, from its installed package.

Its fixtures take over logging and the environment, so they are built in a process of their own.
"""

import json
import os
import re
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import yaml

from lab.mariadb import Row
from lab.process import ROOT, run
from parity.candidates import tables
from parity.candidates.model import Inventory, Provider, Query, Trees

FIXTURES = [
    "SharedStorageFixture",
    "NonSharedStorageFixture",
    "NUMAAggregateFixture",
    "NUMANetworkFixture",
    "DeepNUMANetworkFixture",
    "GranularFixture",
    "NeutronQoSMultiSegmentFixture",
]


@dataclass
class Fixture:
    trees: Trees
    queries: list[Query]


def load(folder: Path) -> dict[str, Fixture]:
    path = folder / "upstream.json"
    run([sys.executable, "-m", __name__, path], {"PYTHONPATH": str(ROOT / "tests")})
    return {name: _fixture(**form) for name, form in json.loads(path.read_text()).items()}


def _fixture(trees: list[list[Row]], queries: list[list[tuple[str, str]]]) -> Fixture:
    def provider(form: Row) -> Provider:
        inventories = {name: Inventory(**it) for name, it in form.pop("inventories").items()}
        return Provider(**form, inventories=inventories)

    decoded = {}
    for pairs in queries:
        try:
            query = Query.decode(pairs)
        except ValueError:
            continue
        decoded[query.encode()] = query
    return Fixture([[provider(form) for form in tree] for tree in trees], list(decoded.values()))


def _build(name: str) -> dict[str, Any]:
    from placement import db_api
    from placement.tests.functional.fixtures import gabbits

    fixture = getattr(gabbits, name)()
    fixture.start_fixture()
    try:
        with db_api.get_placement_engine().connect() as connection:
            trees = tables.read(
                lambda sql: [*map(dict, connection.exec_driver_sql(sql).mappings())]
            )
    finally:
        fixture.stop_fixture()
    scripts = Path(gabbits.__file__).parents[1] / "gabbits"
    return {"trees": trees, "queries": list(_queries(scripts, name))}


def _queries(scripts: Path, fixture: str) -> Iterator[list[tuple[str, str]]]:
    def expand(value: object) -> str:
        return re.sub(r"\$ENVIRON\['(\w+)'\]", lambda it: os.environ.get(it[1], ""), str(value))

    for path in sorted(scripts.glob("*.yaml")):
        if fixture not in path.read_text():
            continue
        script = yaml.safe_load(path.read_text())
        for test in script["tests"] if fixture in script["fixtures"] else []:
            url = urlsplit(expand(test.get("GET", "")))
            if url.path == "/allocation_candidates":
                pairs = parse_qsl(url.query)
                for key, values in test.get("query_parameters", {}).items():
                    listed = values if isinstance(values, list) else [values]
                    pairs += [(key, expand(value)) for value in listed]
                yield pairs


if __name__ == "__main__":
    output = Path(sys.argv.pop())
    # The fixtures draw their UUIDs, and a recording must come out the same each time.
    rng = Random(0)
    uuid.uuid4 = lambda: uuid.UUID(int=rng.getrandbits(128), version=4)
    output.write_text(json.dumps({name: _build(name) for name in FIXTURES}, default=vars))
