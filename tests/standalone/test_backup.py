"""Backups are made and restored while workers run, and move a ledger between its two kinds."""

import json
import shutil

import pytest

from compatibility.record import FIXTURES
from standalone.helpers import TINY, act, alike, error, hosts, place, report

pytestmark = pytest.mark.quick


def ledger(site, command, *more):
    return site.command("ledger", command, "--ledger", site.ledger, *map(str, more))


def everything(plain):
    return act(plain, "list"), act(plain, "list_hosts")


def test_a_ledger_moves_to_a_database_and_back_whole(file_site, database_site, plain):
    shutil.copy(FIXTURES / "cloud.ledger", file_site.ledger_file)
    cloud = (FIXTURES / "cloud.yaml").read_text()
    [worker] = file_site.serve(cloud)
    report(plain, "new", labels={"rack": "r1"})
    act(plain, "cordon", host="gpu")
    act(plain, "move", instance=place(plain, host="new", name="n"))
    keyed = plain.call(order := TINY | {"idempotency_key": "k"})
    before, records = everything(plain), sorted(file_site.records())

    for source, target in [(file_site, database_site), (database_site, file_site)]:
        backup = source.folder / "backup"
        assert ledger(source, "backup", backup).returncode == 0
        worker.stop()
        for path in file_site.folder.glob("ledger.db*"):
            path.unlink()
        counts = json.loads(ledger(target, "restore", backup, "--json").stdout)
        [worker] = target.serve(cloud)

        assert counts == {"instances": len(records), "hosts": 2}
        assert (everything(plain), sorted(target.records())) == (before, records)
        assert plain.call(order) == keyed


def test_a_released_ledger_can_be_restored_as_it_is(database_site):
    released = shutil.copy(FIXTURES / "cloud.ledger", database_site.folder)
    assert ledger(database_site, "restore", released).returncode == 0
    assert len(database_site.records()) == 21


def test_a_backup_under_load_has_each_request_whole(site, plain):
    site.serve("hosts: [{name: h, count: 50, vcpus: 512, memory: 1TiB, disk: 0}]", 2)
    place(plain, count=3)
    sent = [plain.send(TINY | {"count": 3}) for _ in range(500)]
    plain.listen()
    done = ledger(site, "backup", "backup", "--json")
    list(map(plain.wait, sent))

    count = json.loads(done.stdout)["instances"]
    assert (count % 3, count >= 3) == (0, True)
    assert sorted(path.name for path in site.folder.glob("*backup*")) == ["backup"]


def test_a_restore_under_running_workers_takes_effect_on_all(site, plain):
    site.serve(alike(1), 2)
    kept = place(plain, memory="6GiB")
    ledger(site, "backup", "backup")
    act(plain, "release", instances=[kept])
    report(plain, "later")
    plain.call(order := TINY | {"idempotency_key": "later"})
    before = everything(plain)

    refused = ledger(site, "restore", "backup")
    assert (refused.returncode, "--replace" in refused.stderr) == (1, True)
    assert everything(plain) == before
    assert ledger(site, "restore", "backup", "--replace").returncode == 0

    for reply in plain.call_all([TINY | {"memory": "3GiB"}] * 2):
        assert "NoValidHost" in error(reply)
    assert [stay["instance"] for stay in site.stays()] == [kept]
    assert hosts(plain.call(order)) == ["h-1"]


def test_a_backup_or_a_restore_that_cannot_be_made_says_why_and_loses_nothing(site, plain):
    assert "there is none" in ledger(site, "backup", "backup").stderr
    site.serve(alike(1))
    place(plain)
    (site.folder / "songs").write_text("la " * 1000)

    assert "already exists" in ledger(site, "backup", "songs").stderr
    assert "no/backup" in ledger(site, "backup", "no/backup").stderr
    assert "there is none" in ledger(site, "restore", "typo", "--replace").stderr
    assert "songs" in ledger(site, "restore", "songs", "--replace").stderr
    (site.folder / "empty").touch()
    assert ledger(site, "restore", "empty", "--replace").returncode == 1
    assert (len(site.stays()), (site.folder / "songs").read_text()) == (1, "la " * 1000)
