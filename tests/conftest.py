"""Fixtures shared by the tests that need real services."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from lab.plain import PlainClient
from lab.process import run_folder
from lab.rabbit import RabbitMQ
from lab.site import Site

if TYPE_CHECKING:
    from lab.stack import Stack


#: Files are dealt out to parallel runners in order, so the long ones must not come last.
LONGEST_FIRST = ("test_differential", "test_compose", "test_end_to_end", "reliability")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: [name not in item.nodeid for name in LONGEST_FIRST])


@pytest.fixture(scope="session")
def stack() -> Iterator["Stack"]:
    """RabbitMQ, MariaDB, Keystone and Placement. Seed it first, and leave all four running."""
    # Imported here, so that tests that need only RabbitMQ do not wait for Nova to load.
    from lab.stack import Stack

    with Stack(run_folder("stack")) as running:
        yield running


@pytest.fixture(scope="session")
def bare_broker() -> Iterator[RabbitMQ]:
    """A RabbitMQ with no OpenStack around it."""
    with RabbitMQ(run_folder("bare-broker")) as running:
        yield running


@pytest.fixture
def site(bare_broker: RabbitMQ) -> Iterator[Site]:
    with Site(run_folder("site"), bare_broker.url()) as empty:
        yield empty


@pytest.fixture
def plain(bare_broker: RabbitMQ) -> Iterator[PlainClient]:
    client = PlainClient(bare_broker.amqp_url())
    yield client
    client.close()
