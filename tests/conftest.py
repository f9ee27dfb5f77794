"""Fixtures shared by the tests that need real services."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from lab.process import run_folder

if TYPE_CHECKING:
    from lab.stack import Stack


@pytest.fixture(scope="session")
def stack() -> Iterator["Stack"]:
    """RabbitMQ, MariaDB, Keystone and Placement. Seed it first, and leave all four running."""
    # Imported here, so that tests that need only RabbitMQ do not wait for Nova to load.
    from lab.stack import Stack

    with Stack(run_folder("stack")) as running:
        yield running
