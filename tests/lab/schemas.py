"""A database's data folder with OpenStack's schemas and accounts in it, made once and cached."""

import fcntl
import hashlib
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from lab import conf, identity
from lab.mariadb import Account, MariaDB
from lab.process import ROOT, LabError, run, run_folder

CELL_COUNT = 3
CELL_SCHEMAS = [f"nova_cell{number}" for number in range(CELL_COUNT + 1)]
SCHEMAS = ["keystone", "placement", "nova_api", *CELL_SCHEMAS]

#: What OpenStack's own services use.
OPENSTACK = Account("openstack", "openstack-db-secret")
#: The least that novasched needs.
WORKER = Account("novasched", "novasched-db-secret")
WORKER_GRANTS = [
    *(f"SELECT ON {schema}.*" for schema in ["placement", "nova_api", *CELL_SCHEMAS]),
    "INSERT ON nova_api.host_mappings",
    "INSERT, UPDATE ON nova_cell0.services",
    *(f"UPDATE (mapped, updated_at) ON {cell}.compute_nodes" for cell in CELL_SCHEMAS[1:]),
]


def command(name: str) -> Path:
    """A command of the virtual environment that we run in."""
    path = Path(sys.executable).parent / name
    if not path.exists():
        raise LabError(f"{path} does not exist: run scripts/test to install what the tests need")
    return path


def nova_release() -> int:
    return int(version("nova").split(".")[0])


def template(kind: type[MariaDB] = MariaDB) -> Path:
    """The data folder for the installed versions. Set `NOVASCHED_CACHE` to share it."""
    cache = Path(os.environ.get("NOVASCHED_CACHE") or ROOT / ".run/cache")
    cache.mkdir(parents=True, exist_ok=True)
    inputs = [version(package) for package in ("nova", "openstack-placement", "keystone")]
    inputs += [run([kind.server(), "--version"]), Path(__file__).read_text()]
    finished = cache / f"schemas-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    with (cache / f"{kind.KIND}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            partial = finished.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            shutil.move(_build(kind, run_folder("schemas")), partial)
            partial.rename(finished)
    return finished


def _build(kind: type[MariaDB], folder: Path) -> Path:
    with kind(folder, options=kind.HASTE) as database:
        for schema in SCHEMAS:
            database.query(f"CREATE DATABASE {schema}")
        with ThreadPoolExecutor() as pool:
            steps = (_sync_nova, _sync_keystone, _sync_placement)
            list(pool.map(lambda step: step(database, folder), steps))
        database.add_account(OPENSTACK, *(f"ALL ON {schema}.*" for schema in SCHEMAS))
        database.add_account(WORKER, *WORKER_GRANTS)
    return database.data


def _sync_nova(database: MariaDB, folder: Path) -> None:
    config = {
        "api_database": {"connection": database.url("nova_api")},
        "database": {"connection": database.url(CELL_SCHEMAS[0])},
    }
    path = conf.write(folder / "nova.conf", config)
    manage = [str(command("nova-manage")), "--config-file", str(path)]
    run([*manage, "api_db", "sync"])
    run([*manage, "db", "sync", "--local_cell"])
    for cell in CELL_SCHEMAS[1:]:
        _copy_schema(database, CELL_SCHEMAS[0], cell)


def _copy_schema(database: MariaDB, source: str, target: str) -> None:
    """Far quicker than running Nova's migrations again."""
    with database.transaction() as cursor:
        cursor.execute(f"USE {target}")
        cursor.execute("SET foreign_key_checks = 0")
        cursor.execute(f"SHOW TABLES FROM {source}")
        for table in [name for row in cursor.fetchall() for name in row.values()]:
            cursor.execute(f"SHOW CREATE TABLE {source}.`{table}`")
            cursor.execute(cursor.fetchone()["Create Table"])
            cursor.execute(f"INSERT INTO `{table}` SELECT * FROM {source}.`{table}`")


def _sync_keystone(database: MariaDB, folder: Path) -> None:
    config = identity.write_config(folder, database.url("keystone"))
    manage = [str(command("keystone-manage")), "--config-file", str(config)]
    run([*manage, "db_sync"])
    run([*manage, "bootstrap", "--bootstrap-password", identity.ADMIN.password])


def _sync_placement(database: MariaDB, folder: Path) -> None:
    config = {"placement_database": {"connection": database.url("placement")}}
    path = conf.write(folder / "placement.conf", config)
    run([command("placement-manage"), "--config-file", path, "db", "sync"])
