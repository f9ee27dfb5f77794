"""Stands between a worker and its database, and meddles with the next write or read of a claim."""

import contextlib
import socket
import threading
from collections.abc import Callable
from typing import Self

from lab.process import LOOPBACK, PATIENCE, free_port

#: Is in every record of an instance.
MARK = b'"stays"'


class Held:
    """A statement that the worker has sent, and the database has not got."""

    def __init__(self, data: bytes, worker: socket.socket, database: socket.socket) -> None:
        self._data, self._worker, self._database = data, worker, database

    def deliver(self) -> None:
        self._database.sendall(self._data)

    def cut_off_the_worker(self) -> None:
        self._worker.shutdown(socket.SHUT_RDWR)


class Interceptor:
    def __init__(self, target: int) -> None:
        self.port = free_port()
        self._target = target
        self._listener = socket.create_server((LOOPBACK, self.port))
        self._is_armed = False
        #: While set, the next result with a claim is cut off in its last one. That clears it.
        self.cuts_a_read = False
        self._held: list[Held] = []
        self._has_held = threading.Semaphore(0)
        self._sockets: list[socket.socket] = [self._listener]

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for each in self._sockets:
            with contextlib.suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def hold(self, cause: Callable[[], object]) -> Held:
        """Call `cause`, and wait for the write that it leads to."""
        self._is_armed = True
        cause()
        assert self._has_held.acquire(timeout=PATIENCE)
        return self._held.pop()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                worker, _ = self._listener.accept()
                database = socket.create_connection((LOOPBACK, self._target))
                self._sockets += [worker, database]
                for ends in [(worker, database, True), (database, worker, False)]:
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket, is_from_worker: bool) -> None:
        """The database's end stays open, so that a held statement can still arrive late."""
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                if is_from_worker and self._is_armed and MARK in data:
                    self._is_armed = False
                    self._held.append(Held(data, source, sink))
                    self._has_held.release()
                elif not is_from_worker and self.cuts_a_read and MARK in data:
                    self.cuts_a_read = False
                    sink.sendall(data[: data.rindex(MARK)])
                    sink.shutdown(socket.SHUT_RDWR)
                else:
                    sink.sendall(data)
