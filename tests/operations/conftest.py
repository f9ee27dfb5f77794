from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from lab.stack import Stack
from operations.world import World, running


@pytest.fixture(scope="package")
def world(stack: Stack) -> Iterator[World]:
    with running(stack) as it:
        yield it


@pytest.fixture(scope="package")
def selected(request: pytest.FixtureRequest) -> Callable[[str], list[Any]]:
    """Gives the values of a parameter in the tests that will run, so that they run together."""

    def values(name: str) -> list[Any]:
        calls = (
            getattr(item, "callspec", None)
            for item in request.session.items
            if item.path.parent == Path(__file__).parent
        )
        return list(dict.fromkeys(it.params[name] for it in calls if it and name in it.params))

    return values
