"""Workers on a cloud file, and the commands that talk to them. Standard library only."""

import contextlib
import json
import os
import sqlite3
import subprocess
from pathlib import Path
from typing import Any, Self

from lab.process import PATIENCE, ROOT, Process, novasched_binary

SAMPLE = ROOT / "config/cloud.yaml"


class Site:
    """A folder with a cloud file and a ledger. `with` stops the workers that it has started."""

    def __init__(self, folder: Path, url: str, binary: Path | None = None) -> None:
        self.folder = folder
        self.binary = binary or novasched_binary()
        self.env = {"NOVASCHED_TRANSPORT_URL": url, "OS_NOVASCHED__HTTP_LISTEN": "off"}
        self.cloud_file = folder / "cloud.yaml"
        self.ledger_file = folder / "ledger.db"
        #: What `--ledger` is given.
        self.ledger = str(self.ledger_file)
        self.workers: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.stop()

    def serve(self, cloud: str | None = None, count: int = 1, *flags: str) -> list[Process]:
        """Start workers all at once, on the text of a cloud file, or else on any in place."""
        if cloud is not None:
            self.cloud_file.write_text(cloud)
        files = ["--cloud", str(self.cloud_file)] if self.cloud_file.exists() else []
        argv = [str(self.binary), "serve", *files, "--ledger", self.ledger]
        first = len(self.workers)
        for number in range(first + 1, first + count + 1):
            name, ready = f"worker{number}", "ready to schedule"
            self.workers.append(
                Process(name, [*argv, *flags], self.folder, self.env, ready).spawn()
            )
        return [worker.wait_ready() for worker in self.workers[first:]]

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.binary, *arguments],
            cwd=self.folder,
            env=os.environ | self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
            timeout=PATIENCE,
        )

    def stays(self) -> list[dict[str, Any]]:
        """Each instance's stays on hosts, read straight from the ledger."""
        return [
            {"instance": uuid, **stay}
            for uuid, record in self.records()
            for stay in json.loads(record)["stays"]
        ]

    def records(self) -> list[tuple[str, str]]:
        with contextlib.closing(sqlite3.connect(self.ledger_file)) as ledger:
            return ledger.execute("SELECT uuid, record FROM instances").fetchall()
