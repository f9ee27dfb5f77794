"""How the tests are run, and the fixtures of those that need real services."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest
from xdist.scheduler import LoadScopeScheduling

from lab.plain import PlainClient
from lab.process import run_folder
from lab.rabbit import RabbitMQ, RabbitMQ4
from lab.site import Site

if TYPE_CHECKING:
    from lab.stack import Stack


#: Tests are dealt out to parallel runners in order, so the long ones must not come last.
LONGEST_FIRST = (
    "operations/",
    "test_chaos",
    "reliability",
    "parity",
    "test_end_to_end",
    "test_compose",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "put conda-forge's MySQL and RabbitMQ in the `stack` fixture"
    parser.addoption("--conda", action="store_true", help=text)
    parser.addoption("--long", action="store_true", help="also run the tests marked `long`")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[it for it in items if it.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    items.sort(key=lambda item: [name not in item.nodeid for name in LONGEST_FIRST])


class _BySharedServices(LoadScopeScheduling):
    """Gives one runner the tests that share a fixture, so that the others need not start it too."""

    def _split_scope(self, nodeid: str) -> str:
        file, _, test = nodeid.partition("::")
        folder = file.split("/")[1]
        if folder == "reliability" and (mode := re.search(r"[\[-](mirror|ask)[\]-]", test)):
            return mode[1]
        return folder if folder in ("messaging", "operations", "standalone") else file


def pytest_xdist_make_scheduler(config: pytest.Config, log: Any) -> LoadScopeScheduling:
    return _BySharedServices(config, log)


class _PromptFailures:
    """Shows each failure when it happens, and not only when the run ends."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if report.failed and terminal:
            lines = report.longreprtext.splitlines()
            errors = [line for line in lines if line.startswith("E ")]
            terminal.write_line("\n".join(["", f"FAILED {report.nodeid}", *errors[:10]]))


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_PromptFailures(config))


@pytest.fixture(scope="session")
def stack(request: pytest.FixtureRequest) -> Iterator["Stack"]:
    """RabbitMQ, MariaDB, Keystone and Placement. Seed it first, and leave all four running."""
    # Imported here, so that tests that need only RabbitMQ do not wait for Nova to load.
    from lab.mysql import MySQL
    from lab.stack import Stack

    if request.config.getoption("--conda"):
        chosen = Stack(run_folder("conda-stack"), database=MySQL, broker=RabbitMQ4)
    else:
        chosen = Stack(run_folder("stack"))
    with chosen as running:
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
