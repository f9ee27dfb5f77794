"""A private /dev, /run and /var, where a program finds our sockets for syslog and the journal."""

import contextlib
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

FOLDERS = ("dev", "run", "var/log", "var/cache")


class Inbox:
    """A datagram socket that keeps what it gets. Unread, it would soon block the sender."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.received: list[str] = []
        self._socket: socket.socket | None = None

    def open(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(self.path))
        threading.Thread(target=self._read, args=[self._socket], daemon=True).start()

    def close(self) -> None:
        if self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)
            self._socket = None
            self.path.unlink()

    def find(self, text: str) -> str | None:
        return next((message for message in self.received if text in message), None)

    def _read(self, inbox: socket.socket) -> None:
        with inbox:
            while message := inbox.recv(1 << 20):
                self.received.append(message.decode())


class Machine:
    def __init__(self, root: Path) -> None:
        self.root = root
        for folder in (*FOLDERS, "run/lock"):
            (root / folder).mkdir(parents=True)
        self.syslog = Inbox(root / "dev/log")
        self.journal = Inbox(root / "run/systemd/journal/socket")

    def command(self, *argv: str | Path) -> Sequence[str | Path]:
        """The command line that runs `argv` in a mount namespace of its own."""
        mounts = "".join(f'mount -n --bind "$0/{name}" /{name} && ' for name in FOLDERS)
        unshare = ["unshare", "--mount", "--propagation", "private"]
        return [*unshare, "sh", "-c", f'{mounts}exec "$@"', self.root, *argv]


@contextlib.contextmanager
def private_machine() -> Iterator[Machine]:
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        machine = Machine(Path(root))
        try:
            yield machine
        finally:
            machine.syslog.close()
            machine.journal.close()
