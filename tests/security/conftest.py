from collections.abc import Iterator
from pathlib import Path

import pytest

from lab import certificates
from lab.stack import Stack
from security.tools import Sender, two_hosts


@pytest.fixture(scope="package")
def certs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("certificates")
    certificates.make(folder)
    return folder


@pytest.fixture
def seeded(stack: Stack) -> Stack:
    """The stack, with the hosts `big` and `small`."""
    stack.seed(two_hosts())
    return stack


@pytest.fixture
def sender(stack: Stack) -> Iterator[Sender]:
    with Sender(stack.rabbit) as connected:
        yield connected
