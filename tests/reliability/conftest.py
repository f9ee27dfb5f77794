from collections.abc import Iterator

import pytest

from lab.cloud import Cloud
from lab.stack import MODES, Mode, Stack
from reliability.rig import Rig


@pytest.fixture(scope="package", params=MODES)
def mode(request: pytest.FixtureRequest) -> Mode:
    chosen: Mode = request.param
    return chosen


@pytest.fixture(scope="package")
def trio(stack: Stack, mode: Mode) -> Iterator[Rig]:
    stack.seed(Cloud())
    with Rig(stack, vhost=mode) as rig:
        rig.start([mode] * 3)
        yield rig


@pytest.fixture
def rig(trio: Rig) -> Iterator[Rig]:
    """Three workers, which serve one test after another and are never restarted."""
    yield trio
    trio.heal()
    assert all(worker.running for worker in trio.workers)


@pytest.fixture
def bare_rig(stack: Stack) -> Iterator[Rig]:
    """One with no worker yet."""
    with Rig(stack) as rig:
        yield rig
