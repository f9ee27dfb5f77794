"""Services that are slow, and that Nova would wait for."""

import asyncio
import contextlib
import os
import random
import socket
import time

import pytest

from lab import rabbit, schemas
from lab.cloud import Cloud, Host
from lab.process import LOOPBACK, wait_until
from messaging.relay import Relay
from reliability.rig import SMALL

pytestmark = pytest.mark.alone


class SlowToConnect(Relay):
    def __init__(self, target, seconds):
        super().__init__(target)
        self._seconds = seconds

    async def _relay(self, reader, writer):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(self._seconds)
            await super()._relay(reader, writer)


@pytest.fixture
def seeded(stack):
    stack.seed(Cloud([Host("only")], cells=[1]))
    return stack


@contextlib.contextmanager
def silent_name_server(worker, seconds):
    """The worker asks it first, and only after `seconds` finds a name in /etc/hosts."""
    address = f"127.53.{random.randrange(256)}.{random.randrange(1, 255)}"
    files = {
        "resolv.conf": f"nameserver {address}\nsearch .\noptions timeout:{seconds} attempts:1\n",
        "nsswitch.conf": "hosts: dns files\n",
    }
    mounts = ""
    for name, text in files.items():
        (worker.folder / f"{worker.name}-{name}").write_text(text)
        mounts += f"mount --bind {worker.name}-{name} /etc/{name} && "
    worker.argv[:0] = ["unshare", "--mount", "sh", "-c", f'{mounts} exec "$@"', "sh"]
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((address, 53))
        yield server


@pytest.mark.skipif(os.geteuid() != 0, reason="a mount namespace and port 53 need root")
def test_a_slow_name_look_up_counts_against_no_time_limit(seeded):
    broker = seeded.rabbit.url("/", rabbit.WORKER).replace(LOOPBACK, "localhost")
    placement = {"endpoint_override": f"http://localhost:{seeded.placement.port}", "timeout": 4}
    worker = seeded.novasched("ask", {"DEFAULT": {"transport_url": broker}, "placement": placement})

    with silent_name_server(worker, 5) as server, worker:
        # By then the connection to Placement is closed, so the call has to look it up again.
        time.sleep(2)
        assert seeded.caller().ranking() == ["only"]
        assert b"localhost" in server.recv(512, socket.MSG_DONTWAIT)


def test_services_that_are_slow_to_connect_to_are_waited_for(seeded):
    with (
        SlowToConnect(seeded.database.port, 3.5) as database,
        SlowToConnect(seeded.rabbit.port, 5.5) as broker,
    ):
        config = {
            "DEFAULT": {"transport_url": seeded.rabbit.url("/", rabbit.WORKER, broker.port)},
            **{
                section: {"connection": seeded.database.url(schema, schemas.WORKER, database.port)}
                for section, schema in {
                    "api_database": "nova_api",
                    "database": "nova_cell0",
                }.items()
            },
        }
        with seeded.novasched("ask", config) as worker:
            assert seeded.caller().ranking() == ["only"]
    assert "does not answer" not in worker.log()


@pytest.mark.parametrize(
    ("cells", "lines"),
    [([1, 2], ["database", "cell2"]), ([2], ["cell2"])],
    ids=["every database", "the only cell"],
)
def test_a_stall_that_leaves_no_other_cell_is_waited_out(bare_rig, mode, cells, lines):
    rig = bare_rig
    rig.seed(Cloud([Host("only", cell=2)], cells=cells))
    (worker,) = rig.start([mode])
    for line in lines:
        getattr(rig, line).hang()

    call = rig.conductor.send(rig.records.boot(SMALL))
    time.sleep(7)
    rig.heal()
    rig.conductor.wait([call])

    assert call.answer.hosts == ["only"]
    assert "left out" not in worker.log()


def test_a_slow_statement_is_sent_once(seeded):
    def heartbeats():
        # Other tests' workers still run. Their rows are gone, so their heartbeats do not wait.
        return seeded.database.query(
            "SELECT id FROM information_schema.processlist"
            " WHERE info LIKE 'UPDATE services%' AND time >= 1"
        )

    worker = seeded.novasched("ask", {"DEFAULT": {"report_interval": 1}})
    with worker, seeded.database.transaction() as cursor:
        cursor.execute("SELECT id FROM nova_cell0.services FOR UPDATE")
        first = wait_until(heartbeats, "a heartbeat to wait for its row")
        time.sleep(4.5)
        assert heartbeats() == first


@contextlib.contextmanager
def call_held_by_a_lock(rig, config):
    """A boot, which waits for a table for as long as the block lasts."""
    rig.seed(Cloud([Host("only")], cells=[1]))
    rig.start(["ask"], config | {"novasched": {"refresh_interval": 3600}})
    call = rig.records.boot(SMALL)
    with rig.stack.database.transaction() as cursor:
        cursor.execute("LOCK TABLES nova_api.aggregate_metadata WRITE")
        rig.conductor.send(call, rig.workers[0].name)
        yield call


def test_read_timeout_in_the_url_bounds_a_statement(bare_rig):
    url = bare_rig.stack.database.url("nova_api", schemas.WORKER) + "?read_timeout=2"
    with call_held_by_a_lock(bare_rig, {"api_database": {"connection": url}}) as call:
        bare_rig.conductor.wait([call])

    assert call.answer.error == "NoValidHost"
    assert "does not answer within 2 s" in bare_rig.workers[0].log()
