"""A TCP relay in front of a service, which can fall silent, be slow or speak TLS."""

import asyncio
import contextlib
import ssl
import threading
from typing import Self

from lab.process import LOOPBACK, free_port


class Relay:
    def __init__(
        self,
        target: int,
        tls: ssl.SSLContext | None = None,
        port: int | None = None,
        address: str = LOOPBACK,
    ) -> None:
        self.address = address
        self.port = port or free_port()
        #: Seconds for which all data is held, each way.
        self.delay = 0.0
        #: Cleared, it holds all data until it is set again.
        self.flowing = threading.Event()
        self.flowing.set()
        self._target = target
        self._tls = tls
        self._era = 0
        self._listening = threading.Event()
        self._ending = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._listening.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.join()

    def silence(self) -> None:
        """Today's connections stay open and carry nothing more. New ones work."""
        self._era += 1

    async def _serve(self) -> None:
        server = await asyncio.start_server(self._relay, self.address, self.port, ssl=self._tls)
        self._listening.set()
        await asyncio.to_thread(self._ending.wait)
        server.close()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        era = self._era

        async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            with contextlib.suppress(OSError):
                while data := await source.read(1 << 16):
                    await asyncio.sleep(self.delay)
                    while not self.flowing.is_set():
                        await asyncio.sleep(0.05)
                    if era == self._era:
                        sink.write(data)
            if era == self._era:
                sink.close()

        try:
            far_reader, far_writer = await asyncio.open_connection(LOOPBACK, self._target)
        except (OSError, asyncio.CancelledError):
            writer.transport.abort()
            return
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        writer.transport.abort()
        far_writer.transport.abort()
