"""Writes the files under `recorded/`, which `cargo test` replays.

A file is gzipped lines of JSON. The first line is its key: a checksum of each source file that
decides which cases there are and what the right answers are, and the version of each package that
does. The replay fails once the repository no longer matches the key.
"""

import argparse
import gzip
import json
import zlib
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

FOLDER = Path(__file__).parent

_NOVA = ["nova", "oslo.versionedobjects"]
_PLACEMENT = ["openstack-placement", "os-resource-classes", "os-traits"]
PACKAGES = {
    "candidates": _PLACEMENT,
    "differential": [*_NOVA, *_PLACEMENT, "blazar-nova", "nova-scheduler-filters"],
    "fitting": _NOVA,
    "translation": [*_NOVA, *_PLACEMENT, "oslo.messaging"],
}
SOURCES = {
    "candidates": ["candidates/features", "candidates/generate", "candidates/model",
                   "candidates/scenarios", "candidates/upstream"],
    "differential": ["differential/case", "differential/clouds", "differential/devices",
                     "differential/features", "differential/reference", "differential/rules",
                     "differential/settings", "differential/world", "fitting/mending"],
    "fitting": ["fitting/cases", "fitting/mending", "fitting/placing", "fitting/sizing"],
    "translation": ["translation/generate", "translation/reference"],
}  # fmt: skip


def key(oracle: str) -> dict[str, object]:
    paths = [f"{module}.py" for module in SOURCES[oracle]]
    return {
        "sources": {path: zlib.crc32((FOLDER / path).read_bytes()) for path in paths},
        "packages": {name: metadata.version(name) for name in PACKAGES[oracle]},
    }


def write(oracle: str, lines: Iterable[object]) -> None:
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in [key(oracle), *lines])
    path = FOLDER / "recorded" / f"{oracle}.jsonl.gz"
    path.parent.mkdir(exist_ok=True)
    # With no time in the header, the same answers give the same bytes.
    path.write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"wrote {path}, {path.stat().st_size // 1000} kB")


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds the `record` command, whose cases are fixed, to an oracle's own options."""
    parser.add_argument(
        "record", nargs="?", choices=["record"], help="renew the answers that `cargo test` replays"
    )
    arguments = parser.parse_args()
    if arguments.record and arguments != parser.parse_args(["record"]):
        parser.error("record takes no options")
    return arguments
