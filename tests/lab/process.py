"""Child processes, ports, folders and waiting. Standard library only."""

import contextlib
import os
import random
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

ROOT = Path(__file__).resolve().parents[2]
LOOPBACK = "127.0.0.1"
#: Seconds allowed for anything that ought to happen. Only a failing test waits this long.
PATIENCE = float(os.environ.get("NOVASCHED_PATIENCE", "300"))

T = TypeVar("T")

# Workers would otherwise keep their history in the developer's home.
os.environ["XDG_STATE_HOME"] = str(ROOT / ".run/state")


class LabError(Exception):
    """A service is missing, would not start, or did not do what was awaited."""


def run_folder(name: str) -> Path:
    """Make a new folder under `.run/`. It outlives the run, so that its logs can be read."""
    parent = ROOT / ".run"
    parent.mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{name}-{time.strftime('%H%M%S')}-", dir=parent))


def novasched_binary() -> Path:
    """The binary under test: `$NOVASCHED_BIN`, or else the debug build."""
    binary = Path(os.environ.get("NOVASCHED_BIN") or ROOT / "target/debug/novasched").resolve()
    if not binary.is_file():
        raise LabError(f"{binary} does not exist: run `cargo build`, or set NOVASCHED_BIN")
    return binary


_port_reservations: list[socket.socket] = []


def free_port() -> int:
    """A loopback port that stays ours until this program ends, even while its service is down.

    It lies below the kernel's range for outgoing connections, and a name in the abstract
    socket namespace keeps other labs on this machine away from it.
    """
    for port in random.SystemRandom().sample(range(10_000, 30_000), 1000):
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0novasched-lab-port-{port}")
            with socket.socket() as trial:
                trial.bind((LOOPBACK, port))
        except OSError:
            reservation.close()
            continue
        _port_reservations.append(reservation)
        return port
    raise LabError("no free port on the loopback address")


def wait_until(check: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Call `check` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (found := check()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return found


def port_is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def run(argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> str:
    """Run a command to its end and return its standard output; a failure shows all it printed."""
    done = subprocess.run(
        argv,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
        timeout=3 * PATIENCE,
    )
    if done.returncode != 0:
        command = shlex.join(map(str, argv))
        raise LabError(f"`{command}` exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


class _Reaper:
    """Kills the process groups that we leave behind, however we end, `kill -9` included."""

    _PROGRAM = """
import contextlib, os, signal, sys
groups = set()
for line in sys.stdin:
    group = int(line)
    groups.add(group) if group > 0 else groups.discard(-group)
for group in groups:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
"""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None

    def watch(self, group: int) -> None:
        self._tell(group)

    def forget(self, group: int) -> None:
        self._tell(-group)

    def _tell(self, number: int) -> None:
        with self._lock:
            if self._child is None:
                self._child = subprocess.Popen(
                    [sys.executable, "-S", "-c", self._PROGRAM],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            assert self._child.stdin is not None
            os.write(self._child.stdin.fileno(), b"%d\n" % number)


_reaper = _Reaper()


class Process:
    """A program in a process group of its own, whose output goes to `<folder>/<name>.log`.

    It can be started again after it has stopped; the log is then appended to. `with` starts and
    stops it. Subclasses say when it is ready by overriding `is_ready`.
    """

    def __init__(
        self,
        name: str,
        argv: Sequence[str | Path],
        folder: Path,
        env: Mapping[str, str] | None = None,
        ready_text: str | None = None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.name = name
        self.argv = [str(word) for word in argv]
        self.folder = folder
        self.env = dict(env or {})
        self.ready_text = ready_text
        self.log_path = folder / f"{name}.log"
        self._log_start = 0
        self._child: subprocess.Popen[bytes] | None = None
        self._group_is_live = False

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def is_ready(self) -> bool:
        return self.ready_text is None or self.ready_text in self.log()

    def spawn(self) -> Self:
        """Start without waiting, so that several programs can load side by side."""
        if self.running:
            raise LabError(f"{self.name} is already running")
        self._end_group()
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                self.argv,
                cwd=self.folder,
                env={**os.environ, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._group_is_live = True
        _reaper.watch(self._child.pid)
        return self

    def wait_ready(self) -> Self:
        self.wait_for(self.is_ready, "readiness")
        return self

    def start(self) -> Self:
        """Start, and wait until ready."""
        self.spawn()
        try:
            return self.wait_ready()
        except BaseException:
            self.kill()
            raise

    def stop(self, timeout: float = 60) -> int | None:
        """Send SIGTERM, then SIGKILL after `timeout`. Return the exit status, if it ever ran."""
        if self.running:
            self.resume()
            self.signal(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._started().wait(timeout)
        self._end_group()
        return self._child.returncode if self._child else None

    def kill(self) -> None:
        """End it and its children at once, as a crash would."""
        self._end_group()

    def restart(self) -> Self:
        self.stop()
        return self.start()

    def signal(self, number: int) -> None:
        self._started().send_signal(number)

    def pause(self) -> None:
        """Freeze it: its sockets stay open, and nothing answers."""
        os.killpg(self.pid, signal.SIGSTOP)

    def resume(self) -> None:
        os.killpg(self.pid, signal.SIGCONT)

    def wait_exit(self, timeout: float = PATIENCE) -> int:
        """Wait for it to end by itself, and return its exit status."""
        try:
            status = self._started().wait(timeout)
        except subprocess.TimeoutExpired:
            raise LabError(f"{self.name} still runs after {timeout:g} s{self._tail()}") from None
        self._end_group()
        return status

    def log(self) -> str:
        """What it has printed since it was last started."""
        with self.log_path.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def wait_for(self, check: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
        """Like `wait_until`, but give up as soon as the program ends, and show its log."""

        def check_while_running() -> T | None:
            was_running = self.running
            if (found := check()) or was_running:
                return found
            raise LabError(f"exited with {self._started().returncode} before {what}")

        try:
            return wait_until(check_while_running, what, timeout)
        except LabError as error:
            raise LabError(f"{self.name}: {error}{self._tail()}") from None

    def wait_for_log(self, text: str, count: int = 1, timeout: float = PATIENCE) -> None:
        self.wait_for(lambda: self.log().count(text) >= count, f"{text!r} in its log", timeout)

    def _started(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise LabError(f"{self.name} was never started")
        return self._child

    def _end_group(self) -> None:
        if self._group_is_live:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._started().wait()
            _reaper.forget(self.pid)
            self._group_is_live = False

    def _tail(self) -> str:
        return f"\n--- end of {self.log_path} ---\n" + "\n".join(self.log().splitlines()[-40:])
