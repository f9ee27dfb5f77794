"""Servers from conda-forge, in versions that Debian does not have. Standard library only."""

import os
from pathlib import Path

from lab.process import ROOT, LabError

#: `install_conda_servers` in scripts/lib/tools.sh installs these.
MYSQL_VERSION = "8.4"
RABBITMQ_VERSION = "4.2"


def prefix(name: str, version: str) -> Path:
    """The folder in which a server is installed."""
    parent = Path(os.environ.get("NOVASCHED_CONDA") or ROOT / ".run/conda").resolve()
    folder = parent / f"{name}-{version}"
    if not (folder / "bin").is_dir():
        raise LabError(f"{name} {version} is not in {folder}: `scripts/test --conda` installs it")
    return folder
