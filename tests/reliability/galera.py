"""The group races on a Galera cluster: everything writes to one node, and workers read another."""

import contextlib
import os
import shutil
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from lab import schemas
from lab.cloud import Cloud, Group, Host
from lab.mariadb import MariaDB
from lab.process import LOOPBACK, LabError, free_port, run_folder
from lab.stack import MODES, Stack
from reliability.rig import SMALL, Rig, alike, promised

PROVIDER = Path("/usr/lib/galera/libgalera_smm.so")
#: Seconds for which the node that is read applies nothing. Less than makes a cell count as hung.
LAG = 0.7
RACES = [
    ("anti-affinity", None, [1] * 8),
    ("anti-affinity", 2, [2] * 4),
    ("affinity", None, [8]),
    ("soft-anti-affinity", None, [1] * 8),
]


def node_options(port: int, peer: int | None = None) -> list[str]:
    provider = [
        f"gmcast.listen_addr=tcp://{LOOPBACK}:{port}",
        f"ist.recv_addr={LOOPBACK}:{free_port()}",
        "gcache.size=16M",
        # Otherwise the writer would wait for a node that lags.
        "gcs.fc_limit=100000",
        "evs.suspect_timeout=PT60S",
        "evs.inactive_timeout=PT120S",
    ]
    return [
        "--wsrep-on",
        f"--wsrep-provider={PROVIDER}",
        f"--wsrep-provider-options={';'.join(provider)}",
        f"--wsrep-node-address={LOOPBACK}:{port}",
        f"--wsrep-cluster-address=gcomm://{f'{LOOPBACK}:{peer}' if peer else ''}",
        "--wsrep-sst-method=copy",
        "--binlog-format=ROW",
        "--innodb-autoinc-lock-mode=2",
    ]


@contextlib.contextmanager
def lagging(reader: MariaDB) -> Iterator[None]:
    """From now on, and again and again, the node falls `LAG` behind and then catches up."""
    stalled, ending = threading.Event(), threading.Event()

    def stall() -> None:
        with reader.transaction() as cursor:
            while not ending.is_set():
                cursor.execute("FLUSH TABLES WITH READ LOCK")
                stalled.set()
                ending.wait(LAG)
                cursor.execute("UNLOCK TABLES")
                ending.wait(LAG / 2)

    thread = threading.Thread(target=stall)
    thread.start()
    try:
        expect("the node stalls", stalled.wait(60), True)
        yield
    finally:
        ending.set()
        thread.join()


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise LabError(f"{what}: expected {expected}, found {found}")


def show_that_a_plain_read_is_stale(stack: Stack, reader: MariaDB) -> None:
    stack.seed(Cloud([Host("host")]))
    read = "SELECT disabled FROM nova_cell1.services"
    with reader.transaction() as cursor:
        cursor.execute("SET wsrep_sync_wait = 1")
        cursor.execute("BEGIN")
    with reader.transaction() as cursor:
        cursor.execute("FLUSH TABLES WITH READ LOCK")
        stack.database.query("UPDATE nova_cell1.services SET disabled = 1")
        expect("a plain read of the node that lags", reader.query(read), [{"disabled": 0}])
    print("ok  a plain read of the other node is stale", flush=True)


def race(rig: Rig, reader: MariaDB, mode: str) -> None:
    for policy, limit, spread in RACES:
        group = Group("group", policy, max_server_per_host=limit)
        rig.seed(Cloud(alike(8 // (limit or 1)), groups=[group]))
        with lagging(reader):
            calls = rig.race([rig.records.boot(SMALL, group) for _ in range(sum(spread))])
        hosts = Counter(host for call in calls for host in call.answer.hosts)
        expect(f"{mode}, {policy}", sorted(hosts.values()), spread)
        expect("the allocations", rig.stack.allocations(), promised(calls))
        print(f"ok  {mode}: {policy}, {dict(hosts)}", flush=True)

    rig.seed(Cloud([Host("big", memory_mb=2**20), Host("small")]))
    with lagging(reader):
        rig.stack.database.query("UPDATE nova_cell1.services SET disabled = 1 WHERE host = 'big'")
        expect("disable a host, then boot", rig.first_choices(), [["small"]] * 3)
    print(f"ok  {mode}: disable a host, then boot", flush=True)


def main() -> int:
    if not PROVIDER.exists():
        raise LabError("Galera is not installed: apt-get install galera-4")
    folder, first = run_folder("galera"), free_port()
    print(f"logs in {folder}", flush=True)
    with ExitStack() as cleanup:
        reader = MariaDB(folder, schemas.template(), node_options(first), name="reader")
        cleanup.callback(shutil.rmtree, reader.data)
        cleanup.callback(reader.kill)
        stack = Stack(folder, database_options=node_options(free_port(), peer=first))
        # For wsrep_sst_copy.
        reader.env = stack.database.env = {
            "PATH": f"{Path(__file__).parent}:{os.environ['PATH']}",
            "DONOR_DATA": str(reader.data),
            "JOINER_DATA": str(stack.database.data),
        }
        reader.start()
        cleanup.enter_context(stack)
        show_that_a_plain_read_is_stale(stack, reader)
        for mode in MODES:
            with Rig(stack, database_port=reader.port) as rig:
                rig.start([mode] * 3)
                race(rig, reader, mode)
    return 0


if __name__ == "__main__":
    sys.exit(main())
