"""A site whose ledger is in MariaDB or MySQL."""

import secrets
import uuid
from pathlib import Path

from lab.mariadb import Account, MariaDB
from lab.process import LOOPBACK
from lab.site import Site

LEDGERS = ("sqlite", "mysql")
#: The least that a worker needs.
RIGHTS = "SELECT, INSERT, UPDATE, DELETE, CREATE"
#: The first byte of the id in an instance's row.
INSTANCE = 5


class DatabaseSite(Site):
    """It has an empty database and an account of its own."""

    def __init__(self, folder: Path, url: str, server: MariaDB) -> None:
        super().__init__(folder, url)
        self.server = server
        self.schema = f"ledger_{secrets.token_hex(4)}"
        self.table = f"{self.schema}.novasched_ledger"
        self.account = Account(self.schema, "planted-ledger-password")
        server.query(f"CREATE DATABASE {self.schema}")
        server.add_account(self.account, f"{RIGHTS} ON {self.schema}.*")
        self.ledger = self.url_at(server.port)

    def url_at(self, port: int, address: str = LOOPBACK) -> str:
        # Without TLS, so that a relay can tell the statements apart.
        login = f"{self.account.name}:{self.account.password}"
        return f"mysql://{login}@{address}:{port}/{self.schema}?ssl_disabled=true"

    def records(self) -> list[tuple[str, str]]:
        rows = self.server.query(f"SELECT id, record FROM {self.table} WHERE record IS NOT NULL")
        return [
            (str(uuid.UUID(bytes=row["id"][1:])), row["record"].decode())
            for row in rows
            if row["id"][0] == INSTANCE
        ]
