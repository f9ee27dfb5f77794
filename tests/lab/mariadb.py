"""A private MariaDB."""

import getpass
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pymysql
from pymysql.constants import ER

from lab.process import LOOPBACK, LabError, Process, free_port, run

Row = dict[str, Any]


@dataclass(frozen=True)
class Account:
    name: str
    password: str


ROOT = Account("root", "")


def program(name: str) -> str:
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if found is None:
        raise LabError(f"{name} is not installed: apt-get install mariadb-server")
    return found


class MariaDB(Process):
    """One server. Whatever it has committed survives `kill` and `restart`."""

    KIND = "mariadb"
    #: Fixed when a data folder is made, and small so that copying one is quick.
    LAYOUT: Sequence[str] = (
        "--innodb-log-file-size=32M",
        "--innodb-file-per-table=0",
        "--skip-name-resolve",
    )
    #: Options for a server that need not survive a crash.
    HASTE = ("--debug-no-sync", "--innodb-flush-method=nosync")

    def __init__(
        self,
        folder: Path,
        template: Path | None = None,
        options: Sequence[str] = (),
        name: str | None = None,
    ) -> None:
        """Begin with a copy of the data folder `template`, or empty. The server gets `options`."""
        name = name or self.KIND
        self.port = free_port()
        self.data = folder / f"{name}-data"
        common = ["--no-defaults", f"--datadir={self.data}", f"--user={getpass.getuser()}"]
        # A server that starts deletes every temporary table that it finds there, another's too.
        scratch = folder / f"{name}-tmp"
        scratch.mkdir(parents=True, exist_ok=True)
        common += [f"--tmpdir={scratch}", *self.LAYOUT]
        if template:
            shutil.copytree(template, self.data)
        else:
            self.data.mkdir(parents=True)
            self._initialize(common)
        argv = [
            self.server(),
            *common,
            f"--bind-address={LOOPBACK}",
            f"--port={self.port}",
            "--max-connections=1000",
            "--innodb-buffer-pool-size=512M",
            # Commits reach the kernel but do not wait for the disk: only a power cut would tell.
            "--innodb-flush-log-at-trx-commit=2",
            *self._own_options(),
            *options,
        ]
        super().__init__(name, argv, folder, ready_text="ready for connections")

    @classmethod
    def server(cls) -> str:
        return program("mariadbd")

    def url(self, database: str, account: Account = ROOT, port: int | None = None) -> str:
        """An SQLAlchemy URL. Give `port` to go through a proxy."""
        server = f"{LOOPBACK}:{port or self.port}"
        return f"mysql+pymysql://{account.name}:{account.password}@{server}/{database}"

    @contextmanager
    def transaction(self, account: Account = ROOT) -> Iterator[Any]:
        """A cursor that gives rows as dicts, committed when the block ends without an error."""
        with pymysql.connect(
            host=LOOPBACK,
            port=self.port,
            user=account.name,
            password=account.password,
            cursorclass=pymysql.cursors.DictCursor,
            ssl_disabled=True,
        ) as connection:
            yield connection.cursor()
            connection.commit()

    def query(self, statement: str, *values: object) -> list[Row]:
        """Run and commit one statement, with a `%s` for each value. Name tables with `schema.`."""
        with self.transaction() as cursor:
            cursor.execute(statement, values or None)
            return list(cursor.fetchall())

    def add_account(self, account: Account, *grants: str) -> None:
        """Each grant reads like `SELECT ON nova_api.*`."""
        who = (account.name, LOOPBACK)
        self.query("CREATE USER %s@%s IDENTIFIED BY %s", *who, account.password)
        for grant in grants:
            self.query(f"GRANT {grant} TO %s@%s", *who)

    def disconnect(self, account: Account) -> None:
        """End the account's connections, each of which keeps the rights that it began with."""
        listing = "SELECT id AS id FROM information_schema.processlist WHERE user = %s"
        for connection in self.query(listing, account.name):
            try:
                self.query("KILL %s", connection["id"])
            except pymysql.MySQLError as error:
                if error.args[0] != ER.NO_SUCH_THREAD:
                    raise

    def _initialize(self, common: list[str]) -> None:
        fresh = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        run([program("mariadb-install-db"), *common, *fresh])

    def _own_options(self) -> list[str]:
        return [
            # An abstract name, since a path under a deep folder can be too long for a socket.
            f"--socket=@novasched-lab-mariadb-{self.port}",
            f"--secure-file-priv={self.data}",
            "--character-set-server=utf8",
        ]


def insert(cursor: Any, table: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Insert rows that all have the same columns."""
    if rows:
        columns = list(rows[0])
        names = ", ".join(f"`{column}`" for column in columns)
        slots = ", ".join(["%s"] * len(columns))
        values = [[row[column] for column in columns] for row in rows]
        cursor.executemany(f"INSERT INTO {table} ({names}) VALUES ({slots})", values)
