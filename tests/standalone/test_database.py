"""The ledger in MariaDB or MySQL: its contract, races between workers, and its faults."""

import time
import uuid

import pytest

from lab.driver import driver_binary
from lab.process import LOOPBACK, free_port, run, wait_until
from standalone.helpers import TINY, act, alike, error, hosts, place
from standalone.interceptor import Interceptor

pytestmark = pytest.mark.quick

#: What the UUIDs of hosts' nodes are derived from, and the first byte of the id of a node's row.
NAMESPACE, ROOM = uuid.UUID("0d9a6c1e-7b52-4f38-9c44-5e21a8b3f670"), b"\x02"
PINNED = {"vcpus": 2, "extra_specs": {"hw:cpu_policy": "dedicated"}}


@pytest.fixture
def site(database_site):
    return database_site


class Race:
    """Two workers, of which the first reaches the database through an interceptor."""

    def __init__(self, site, plain, interceptor):
        self.site, self.plain, self.interceptor = site, plain, interceptor

    def start(self, cloud):
        direct = self.site.ledger
        for name, ledger in [("slow", self.site.url_at(self.interceptor.port)), ("quick", direct)]:
            self.site.ledger, self.site.env["OS_DEFAULT__HOST"] = ledger, name
            self.site.serve(cloud)

    def hold(self, message):
        """Returns the held write, and a function that waits for the reply."""
        sent = []
        held = self.interceptor.hold(
            lambda: sent.append(self.plain.send(message, "scheduler.slow")) or self.plain.listen()
        )
        return held, lambda: self.plain.wait(sent[0])

    def overtake(self, message):
        return self.plain.wait(self.plain.send(message, "scheduler.quick"))


@pytest.fixture
def race(site, plain):
    with Interceptor(site.server.port) as interceptor:
        yield Race(site, plain, interceptor)
        site.__exit__()


def test_the_contract_holds(site):
    run([driver_binary(), "contract", site.cloud_file, site.ledger])
    assert site.records()


def test_the_variable_names_the_ledger_and_its_password_is_never_printed(site, plain):
    site.env["NOVASCHED_LEDGER"] = site.ledger
    [worker] = site.serve(alike(1), 1, "--debug")
    place(plain)
    room = ["capacity", "--cloud", "cloud.yaml", "--vcpus", "1", "--memory", "1GiB"]
    assert "Room for 7 more" in site.command(*room).stdout
    printed = [worker.log(), site.command("serve", "--help").stdout]

    for url, cause in [
        (site.ledger.replace("password", "mistake"), "Access denied"),
        (site.ledger.replace(f"/{site.schema}?", "/other?"), "other"),
        (site.ledger.replace("mysql://", "mysql:/"), "a ledger is the path of a file"),
        (site.ledger.removeprefix("mysql://"), "a ledger is the path of a file"),
        (site.ledger.replace("ssl_disabled=true", "ssl=true"), "TLS"),
    ]:
        site.env["NOVASCHED_LEDGER"] = url
        for command in (["serve"], ["check"], ["ledger", "backup", "copy"]):
            done = site.command(*command)
            assert done.returncode == (3 if command == ["check"] else 1), done
            assert cause in done.stdout + done.stderr
            printed.append(done.stdout + done.stderr)
    for before in ("", "serve", "serve --cloud", "serve --config-file", "init", "cordon", "show"):
        printed.append(site.command(*before.split(), site.ledger).stderr)
        assert "goes to --ledger" in printed[-1]
    site.env["NOVASCHED_CLOUD"] = site.ledger
    printed.append(site.command("serve").stderr)
    assert "goes to --ledger" in printed[-1]
    assert "planted" not in "".join(printed)


def test_a_newer_format_is_refused(site):
    site.serve(alike(1))[0].stop()
    site.server.query(
        f"UPDATE {site.table} SET record = %s WHERE id = %s", '{"format":2}', bytes(17)
    )
    assert "its format is 2" in site.command("serve", "--ledger", site.ledger).stderr


def test_a_worker_waits_for_a_database_that_is_not_up_yet(site):
    done = site.command("check", "--ledger", site.url_at(free_port()))
    assert (done.returncode, f"mysql://{LOOPBACK}" in done.stdout) == (3, True)
    [worker] = site.serve(alike(1))
    worker.stop()
    site.server.stop()
    try:
        worker.spawn().wait_for_log("cannot start yet")
    finally:
        site.server.start()
    worker.wait_ready()


@pytest.mark.parametrize(
    ("first", "second", "both_fit"),
    [
        ({"memory": "3GiB"}, {"memory": "3GiB"}, True),
        ({"memory": "4GiB"}, {"memory": "4GiB"}, True),
        ({"memory": "4GiB"}, {"memory": "4097MiB"}, False),
        (PINNED, PINNED, True),
        ({"group": "g", "policy": "anti-affinity"},) * 2 + (False,),
        ({"idempotency_key": "k"}, {"idempotency_key": "k", "vcpus": 2}, False),
    ],
    ids=["ample", "exact", "too much", "pinned", "group", "key"],
)
def test_a_write_that_is_overtaken_counts_what_overtook_it(race, site, first, second, both_fit):
    race.start(alike(1, "numa: {nodes: 1, dedicated_cpus: 4}"))
    held, reply = race.hold(TINY | first)
    assert hosts(race.overtake(TINY | second)) == ["h-1"]
    held.deliver()

    assert ("placements" in reply()) == both_fit
    stays = site.stays()
    assert len(stays) == 1 + both_fit
    cells = [cell for stay in stays for cell in stay.get("numa", {}).get("cells", [])]
    pins = [cpu for cell in cells for cpu in cell["pinning"].values()]
    assert len(pins) == len(set(pins))


@pytest.mark.parametrize("action", ["cordon", "remove_host", "report_host"])
def test_a_write_that_a_change_of_its_host_overtakes_is_not_made(race, site, action):
    race.start(alike(1))
    smaller = {"name": "h-1", "vcpus": 8, "memory": "512MiB", "disk": 0}
    held, reply = race.hold(TINY)
    race.overtake({"action": action, "host": smaller if action == "report_host" else "h-1"})
    held.deliver()
    assert "NoValidHost" in error(reply())
    assert site.stays() == []


@pytest.mark.parametrize("arrives", ["first", "late", "never"])
def test_a_lost_answer_to_a_commit_loses_and_doubles_nothing(race, site, plain, arrives):
    race.start(alike(1))
    held, reply = race.hold(TINY | {"count": 3})
    if arrives == "first":
        site.workers[0].pause()
        held.cut_off_the_worker()
        held.deliver()
        wait_until(site.stays, "the commit")
        site.workers[0].resume()
    else:
        held.cut_off_the_worker()
    placed = sorted(it["instance"] for it in reply()["placements"])
    assert sorted(stay["instance"] for stay in site.stays()) == placed

    race.overtake({"action": "release", "instances": placed})
    if arrives == "late":
        held.deliver()
        time.sleep(0.5)
    assert len(hosts(plain.call(TINY | {"count": 8}))) == len(site.stays()) == 8


def test_a_confirm_whose_answer_is_lost_is_reported_as_made(race, site, plain):
    race.start(alike(2))
    guest = place(plain)
    act(plain, "move", instance=guest)
    held, reply = race.hold({"action": "confirm", "instance": guest})
    site.workers[0].pause()
    held.cut_off_the_worker()
    held.deliver()
    wait_until(lambda: len(site.stays()) == 1, "the commit")
    site.workers[0].resume()
    assert reply()["state"] == "placed"


def test_a_read_that_breaks_off_within_a_commit_misses_none_of_it(race, plain):
    race.start(alike(2))
    race.interceptor.cuts_a_read = True
    race.overtake(TINY | {"count": 14})

    def try_out(count):
        return plain.wait(plain.send(TINY | {"count": count, "dry_run": True}, "scheduler.slow"))

    assert "NoValidHost" in error(try_out(3))
    assert len(hosts(try_out(2))) == 2
    assert not race.interceptor.cuts_a_read


def test_claims_on_other_hosts_do_not_wait_for_one_that_is_stuck(race, site, plain):
    race.start(alike(2))
    place(plain, host="h-1")
    row = ROOM + uuid.uuid5(NAMESPACE, "node:h-1").bytes
    with site.server.transaction() as cursor:
        assert cursor.execute(f"SELECT 1 FROM {site.table} WHERE id = %s FOR UPDATE", [row]) == 1
        held, reply = race.hold(TINY | {"host": "h-1"})
        held.deliver()
        for worker in ("quick", "slow"):
            sent = plain.send(TINY | {"host": "h-2"}, f"scheduler.{worker}")
            assert hosts(plain.wait(sent)) == ["h-2"]
        assert len(site.stays()) == 3
    assert hosts(reply()) == ["h-1"]


def test_a_large_request_gets_through_a_stream_of_small_ones(site, plain):
    site.serve("hosts: [{name: h, count: 8, vcpus: 4000, memory: 4TiB, disk: 0}]", 3)
    group = {"group": "g", "policy": "anti-affinity", "max_server_per_host": 4000}
    messages = [TINY | group] * 600
    messages[100] = TINY | group | {"count": 2000}
    assert len(hosts(*plain.call_all(messages))) == len(site.stays()) == 2599


def test_rows_that_have_expired_long_ago_are_deleted(site, plain):
    [worker] = site.serve(alike(1))
    act(plain, "release", instances=[place(plain)])
    kept = place(plain)
    worker.stop()
    site.server.query(f"UPDATE {site.table} SET expires = 1 WHERE expires IS NOT NULL")
    site.serve()
    expired = f"SELECT id FROM {site.table} WHERE expires = 1"
    wait_until(lambda: not site.server.query(expired), "the rows to go")
    assert [it["instance"] for it in act(plain, "list")["instances"]] == [kept]
