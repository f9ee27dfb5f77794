"""One broker for all these tests, and a virtual host for each."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from lab import certificates
from lab.process import LOOPBACK, free_port, run_folder
from lab.rabbit import WORKER, RabbitMQ
from messaging.rig import TOKEN, Rig


@dataclass(frozen=True)
class Tls:
    """The broker's TLS port, and `<name>.pem` and `<name>.key` for each party."""

    folder: Path
    port: int


@pytest.fixture(scope="package")
def tls() -> Tls:
    folder = run_folder("messaging")
    certificates.make(folder)
    return Tls(folder, free_port())


@pytest.fixture(scope="package")
def vhosts(request: pytest.FixtureRequest) -> list[str]:
    """The unused ones: enough for every test that was selected."""
    users = (getattr(item, "fixturenames", ()) for item in request.session.items)
    count = sum(("rig" in names) + ("twin" in names) for names in users)
    return [f"v{number}" for number in range(count)]


@pytest.fixture(scope="package")
def rabbit(tls: Tls, vhosts: list[str]) -> Iterator[RabbitMQ]:
    settings = f"""
listeners.ssl.1 = {LOOPBACK}:{tls.port}
ssl_options.cacertfile = {tls.folder}/ca.pem
ssl_options.certfile = {tls.folder}/server.pem
ssl_options.keyfile = {tls.folder}/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
max_message_size = {128 << 20}
"""
    with RabbitMQ(tls.folder, vhosts, settings=settings) as running:
        yield running


@pytest.fixture
def new_rig(rabbit: RabbitMQ, vhosts: list[str]) -> Iterator[Callable[[], Rig]]:
    rigs: list[Rig] = []
    with contextlib.ExitStack() as stack:

        def make() -> Rig:
            rigs.append(Rig(rabbit, vhosts.pop(), rabbit.folder))
            stack.enter_context(rigs[-1].cleanup)
            return rigs[-1]

        yield make
    for toy in (toy for rig in rigs for toy in rig.toys):
        assert TOKEN not in toy.log()
        assert WORKER.password not in toy.log()


@pytest.fixture
def rig(new_rig: Callable[[], Rig]) -> Rig:
    return new_rig()


@pytest.fixture
def twin(new_rig: Callable[[], Rig]) -> Rig:
    """A second virtual host."""
    return new_rig()
