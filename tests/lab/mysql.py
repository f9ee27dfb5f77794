"""A private MySQL, for the wider suite."""

from pathlib import Path
from typing import Self

from lab import conda
from lab.mariadb import ROOT, MariaDB
from lab.process import LOOPBACK, LabError, run


class MySQL(MariaDB):
    """Takes MariaDB's place. Its `template` is `schemas.template(MySQL)`.

    It keeps MySQL's defaults: `utf8mb4`, `caching_sha2_password`, and TLS with the certificates
    that it generates, which are `ca.pem`, `server-cert.pem` and so on in `data`.
    """

    KIND = "mysql"
    LAYOUT = (
        *("--innodb-redo-log-capacity=32M", "--innodb-file-per-table=0", "--skip-name-resolve"),
        # conda-forge's build has other defaults than MySQL's own.
        *("--character-set-server=utf8mb4", "--collation-server=utf8mb4_0900_ai_ci"),
    )
    HASTE = ("--innodb-flush-method=nosync", "--innodb-doublewrite=OFF")

    @classmethod
    def server(cls) -> str:
        return str(conda.prefix("mysql", conda.MYSQL_VERSION) / "bin/mysqld")

    def is_ready(self) -> bool:
        return f"port: {self.port}" in self.log()

    def wait_ready(self) -> Self:
        super().wait_ready()
        (row,) = self.query("SELECT VERSION() AS version")
        if not row["version"].startswith(f"{conda.MYSQL_VERSION}."):
            raise LabError(f"this is MySQL {row['version']}, not {conda.MYSQL_VERSION}")
        return self

    def _initialize(self, common: list[str]) -> None:
        # The root account that MySQL makes can log in only through a socket.
        root = f"{ROOT.name}@'{LOOPBACK}'"
        accounts = Path(f"{self.data}.sql")
        accounts.write_text(f"CREATE USER {root};\nGRANT ALL ON *.* TO {root} WITH GRANT OPTION;\n")
        run(
            [
                self.server(),
                *common,
                *self.HASTE,
                "--initialize-insecure",
                f"--init-file={accounts}",
            ]
        )

    def _own_options(self) -> list[str]:
        return ["--socket=", "--loose-mysqlx=OFF", "--skip-log-bin", "--secure-file-priv=NULL"]
