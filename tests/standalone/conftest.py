"""Sites on each kind of ledger."""

from collections.abc import Iterator

import pytest

from lab.database_site import LEDGERS, DatabaseSite
from lab.mariadb import MariaDB
from lab.mysql import MySQL
from lab.process import run_folder
from lab.rabbit import RabbitMQ
from lab.site import Site


@pytest.fixture(scope="session")
def bare_database(request: pytest.FixtureRequest) -> Iterator[MariaDB]:
    """Leave it running."""
    kind = MySQL if request.config.getoption("--conda") else MariaDB
    with kind(run_folder("bare-database")) as running:
        yield running


@pytest.fixture
def database_site(bare_broker: RabbitMQ, bare_database: MariaDB) -> Iterator[DatabaseSite]:
    with DatabaseSite(run_folder("site"), bare_broker.url(), bare_database) as empty:
        yield empty


@pytest.fixture
def file_site(bare_broker: RabbitMQ) -> Iterator[Site]:
    with Site(run_folder("site"), bare_broker.url()) as empty:
        yield empty


@pytest.fixture(params=LEDGERS)
def site(request: pytest.FixtureRequest) -> Site:
    """So a test runs on both, unless it asks for one of the two above."""
    name = "file_site" if request.param == "sqlite" else "database_site"
    chosen: Site = request.getfixturevalue(name)
    return chosen
