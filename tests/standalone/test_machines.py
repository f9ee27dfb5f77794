"""Workers that share only a broker and a database fill a fleet exactly."""

import os
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random

from lab.database_site import DatabaseSite
from lab.mariadb import MariaDB
from lab.network import machine
from lab.process import LOOPBACK, Process, free_port, run_folder, wait_until
from messaging.relay import Relay
from reliability import galera
from standalone.helpers import TINY, act, alike, error, place, report

HOSTS, ROOM, RACKS = 40, 30, 4
REQUESTS, WINDOW = 1500, 64


def fill(plain, faults):
    """Send more than there is room for, with a fault at each of some moments. Give the calls."""
    for number in range(HOSTS):
        labels = {"rack": f"r{number % RACKS}"}
        report(plain, f"h{number}", vcpus=64, memory=f"{ROOM}GiB", labels=labels)
    dice, calls, before = Random(1), {}, len(plain.replies)
    for number in range(REQUESTS):
        order = TINY | {"count": dice.choice([1, 1, 2]) if number < REQUESTS / 2 else 1}
        if number < REQUESTS / 2 and dice.random() < 0.3:
            order |= {"group": f"g{number // 40}", "policy": "anti-affinity", "spread": "rack"}
        calls[plain.send(order)] = order
        if len(plain.replies) - before < number - WINDOW:
            wait_until(lambda n=number: plain.listen() - before >= n - WINDOW // 2, "answers")
        faults.get(number, lambda: None)()
    return [(order, plain.wait(sent), plain.replies[sent]) for sent, order in calls.items()]


def check(site, plain, calls):
    """From the replies and the table's rows alone; the workers' own list is compared last."""
    answered, groups = {}, {}
    for order, reply, all_replies in calls:
        assert all(other == reply for other in all_replies)
        if "error" in reply:
            assert reply["error"]["type"] == "NoValidHost"
            continue
        assert len(reply["placements"]) == order["count"]
        for placement in reply["placements"]:
            assert placement["instance"] not in answered
            answered[placement["instance"]] = placement["host"]
            groups.setdefault(order.get("group"), []).append(placement["host"])
    stays = site.stays()
    assert sorted((stay["instance"], stay["host"]) for stay in stays) == sorted(answered.items())
    assert Counter(answered.values()) == {f"h{number}": ROOM for number in range(HOSTS)}
    for members in (members for group, members in groups.items() if group):
        assert len(set(members)) == len(members)
    assert {it["instance"]: it["host"] for it in act(plain, "list")["instances"]} == answered


def crash(process):
    def kill_and_start():
        process.kill()
        process.start()

    return kill_and_start


def test_two_machines_fill_a_fleet_through_kills_of_workers_and_the_database(
    database_site, bare_broker, plain
):
    site = database_site
    with ExitStack() as cleanup:
        for number in range(2):
            own = cleanup.enter_context(machine())
            broker, database = (
                cleanup.enter_context(Relay(port, address=own.gateway))
                for port in (bare_broker.port, site.server.port)
            )
            env = site.env | {
                "NOVASCHED_TRANSPORT_URL": bare_broker.url(port=broker.port).replace(
                    LOOPBACK, own.gateway
                ),
                "NOVASCHED_LEDGER": site.url_at(database.port, own.gateway),
            }
            argv = own.command(site.folder, site.binary, "serve")
            worker = Process(f"worker{number}", argv, site.folder, env, "ready to schedule")
            site.workers.append(cleanup.enter_context(worker))
        one, other, server = map(crash, [*site.workers, site.server])
        faults = {150: one, 300: server, 450: other, 600: server, 750: one, 900: server, 960: other}

        check(site, plain, fill(plain, faults))

        for worker in site.workers:
            assert "outcome=placed" in worker.log_path.read_text()


def test_calls_wait_only_once_for_a_database_that_stays_away(database_site, plain):
    site = database_site
    site.serve(alike(1))
    kept = place(plain)
    messages = [TINY, TINY | {"idempotency_key": "k"}, TINY | {"host": "h-1"}, {"action": "list"}]
    site.server.stop()
    try:
        began, calls = time.monotonic(), []
        for message in messages * 2:
            calls.append(plain.send(message))
            plain.connection.sleep(1)
        assert all("cannot use its ledger" in error(plain.wait(sent)) for sent in calls)
        # One wait is 30 s.
        assert 25 < time.monotonic() - began < 55
    finally:
        site.server.start()
    wait_until(lambda: "error" not in act(plain, "list"), "the worker to serve again")
    assert [stay["instance"] for stay in site.stays()] == [kept]


def test_workers_on_two_nodes_of_a_galera_cluster_fill_a_fleet(bare_broker, plain):
    folder, port = run_folder("galera"), free_port()
    first = MariaDB(folder, options=galera.node_options(port), name="first")
    second = MariaDB(folder, options=galera.node_options(free_port(), peer=port), name="second")
    first.env = second.env = {
        "PATH": f"{Path(galera.__file__).parent}:{os.environ['PATH']}",
        "DONOR_DATA": str(first.data),
        "JOINER_DATA": str(second.data),
    }
    with first, second, DatabaseSite(folder, bare_broker.url(), first) as site:
        for node in (first, second):
            site.ledger = site.url_at(node.port)
            site.serve(count=2)

        check(site, plain, fill(plain, {400: crash(site.workers[-1])}))
