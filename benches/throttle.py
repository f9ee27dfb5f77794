"""Holds a process to a share of a core, as `docker run --cpus` does. Needs root."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
#: In microseconds; the kernel's and Docker's default.
PERIOD = 100_000


@contextmanager
def throttled(pid: int, share: float) -> Iterator[None]:
    is_version_2 = (ROOT / "cgroup.controllers").exists()
    parent, quota = ROOT if is_version_2 else ROOT / "cpu", round(share * PERIOD)
    group = parent / f"novasched-bench-{secrets.token_hex(4)}"
    group.mkdir()
    try:
        if is_version_2:
            (group / "cpu.max").write_text(f"{quota} {PERIOD}")
        else:
            (group / "cpu.cfs_quota_us").write_text(str(quota))
        (group / "cgroup.procs").write_text(str(pid))
        yield
    finally:
        for member in (group / "cgroup.procs").read_text().split():
            (parent / "cgroup.procs").write_text(member)
        group.rmdir()
