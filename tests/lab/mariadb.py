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

from lab.process import LOOPBACK, LabError, Process, free_port, run

Row = dict[str, Any]

# Fixed when a data folder is made, and small so that copying one is quick.
_LAYOUT = ["--innodb-log-file-size=32M", "--innodb-file-per-table=0", "--skip-name-resolve"]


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

    def __init__(
        self,
        folder: Path,
        template: Path | None = None,
        options: Sequence[str] = (),
        name: str = "mariadb",
    ) -> None:
        """Begin with a copy of the data folder `template`, or empty. `options` go to mariadbd."""
        self.port = free_port()
        self.data = folder / f"{name}-data"
        common = ["--no-defaults", f"--datadir={self.data}", f"--user={getpass.getuser()}"]
        if template:
            shutil.copytree(template, self.data)
        else:
            self.data.mkdir(parents=True)
            fresh = ["--auth-root-authentication-method=normal", "--skip-test-db"]
            run([program("mariadb-install-db"), *common, *_LAYOUT, *fresh])
        argv = [
            program("mariadbd"),
            *common,
            *_LAYOUT,
            f"--bind-address={LOOPBACK}",
            f"--port={self.port}",
            # An abstract name, since a path under a deep folder can be too long for a socket.
            f"--socket=@novasched-lab-mariadb-{self.port}",
            f"--secure-file-priv={self.data}",
            "--character-set-server=utf8",
            "--max-connections=1000",
            "--innodb-buffer-pool-size=512M",
            # Commits reach the kernel but do not wait for the disk: only a power cut would tell.
            "--innodb-flush-log-at-trx-commit=2",
            *options,
        ]
        super().__init__(name, argv, folder, ready_text="ready for connections")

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


def insert(cursor: Any, table: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Insert rows that all have the same columns."""
    if rows:
        columns = list(rows[0])
        names = ", ".join(f"`{column}`" for column in columns)
        slots = ", ".join(["%s"] * len(columns))
        values = [[row[column] for column in columns] for row in rows]
        cursor.executemany(f"INSERT INTO {table} ({names}) VALUES ({slots})", values)
