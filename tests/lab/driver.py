"""`novasched-driver`, which runs single parts of novasched. Its source is in `tests/driver/`."""

import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lab.process import ROOT, LabError


def driver_binary() -> Path:
    """`$NOVASCHED_DRIVER`, or else the debug build."""
    binary = Path(os.environ.get("NOVASCHED_DRIVER") or ROOT / "target/debug/novasched-driver")
    if not binary.is_file():
        raise LabError(f"{binary} does not exist: run `cargo build --features internals`")
    return binary.resolve()


def ask_driver(part: str, questions: Iterable[object]) -> list[Any]:
    """One answer for each question."""
    lines = "".join(json.dumps(question) + "\n" for question in questions)
    command = [str(driver_binary()), part]
    done = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]
