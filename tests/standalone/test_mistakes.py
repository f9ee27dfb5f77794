"""Fleets that are set up wrongly say so, and book nothing twice."""

import json
import re
import resource
import shutil
import signal
import urllib.request

import psutil
import pytest

from lab.process import LOOPBACK, wait_until
from standalone.helpers import TINY, act, alike, error, hosts, place

pytestmark = pytest.mark.quick

WHOLE = {"vcpus": 1, "memory": "8GiB"}
TEAMS = """
aggregates:
- {name: theirs, metadata: {filter_tenant_id: them, ssd: "true", max_instances_per_host: "9"}}
hosts:
- {name: ours, vcpus: 8, memory: 8GiB, disk: 0}
- {name: theirs, vcpus: 64, memory: 64GiB, disk: 0, aggregates: [theirs]}
"""


def serve(site, cloud=None, count=1):
    site.env["OS_NOVASCHED__HTTP_LISTEN"] = f"{LOOPBACK}:0"
    return site.serve(cloud, count)


def address(worker):
    return re.search(r"listening on http://([^\s/]+)", worker.log())[1]


def health(site, worker):
    return json.loads(site.command("health", "--json", "--address", address(worker)).stdout)


def metrics(worker):
    with urllib.request.urlopen(f"http://{address(worker)}/metrics") as response:
        return response.read().decode()


def assert_refuses_to_serve(site, ledger):
    second = site.command("serve", "--cloud", "cloud.yaml", "--ledger", ledger)
    assert second.returncode == 1
    assert "other workers on this broker use another ledger" in second.stderr


def test_a_worker_with_a_ledger_of_its_own_refuses_to_serve(site, plain, bare_broker):
    [first] = serve(site, alike(1))
    check = ["check", "--cloud", "cloud.yaml", "--ledger"]
    missing = site.command(*check, "own.ledger")
    assert_refuses_to_serve(site, "own.ledger")
    for checked in (missing, site.command(*check, "own.ledger")):
        assert (checked.returncode, "use another ledger" in checked.stdout) == (3, True)
    assert site.command(*check, site.ledger).returncode == 0
    assert sum("placements" in reply for reply in plain.call_all([WHOLE] * 2)) == 1

    # The other ledger knows nothing of these calls, so it would place one that came again.
    wait_until(lambda: bare_broker.unacknowledged("scheduler") == 0, "the acks")
    first.kill()
    site.ledger = "own.ledger"
    serve(site)
    assert hosts(plain.call(WHOLE)) == ["h-1"]


def test_a_copy_of_a_ledger_is_another_ledger(file_site):
    serve(file_site, alike(1))
    for ending in ("", "-wal"):
        shutil.copy(f"{file_site.ledger}{ending}", file_site.folder / f"copy{ending}")
    assert_refuses_to_serve(file_site, "copy")


@pytest.mark.parametrize("endings", [["", "-wal", "-shm"], ["-wal"]], ids=["all", "wal"])
def test_a_ledger_that_is_deleted_under_a_worker_books_nothing_twice(file_site, plain, endings):
    [worker] = serve(file_site, alike(2))
    place(plain, **WHOLE)
    for ending in endings:
        (file_site.folder / f"ledger.db{ending}").unlink()

    assert error(plain.call(WHOLE)).startswith("NovaException")
    assert "deleted or replaced" in health(file_site, worker)["why"]
    second = file_site.command("serve", "--cloud", "cloud.yaml", "--ledger", file_site.ledger)
    assert (second.returncode, "ledger" in second.stderr) == (1, True)


def test_a_database_that_is_dropped_under_a_worker_books_nothing_twice(database_site, plain):
    site = database_site
    [worker] = serve(site, alike(1))
    place(plain, **WHOLE)
    site.server.query(f"DROP TABLE {site.table}")

    assert error(plain.call(WHOLE)).startswith("NovaException")
    assert_refuses_to_serve(site, site.ledger)
    assert error(plain.call(WHOLE)).startswith("NovaException")
    assert "deleted or replaced" in health(site, worker)["why"]


def test_a_table_that_is_replaced_in_an_instant_is_noticed(database_site, plain):
    site = database_site
    [worker] = serve(site, alike(1))
    assert site.command("ledger", "backup", "empty", "--ledger", site.ledger).returncode == 0
    place(plain)
    worker.pause()
    site.server.query(f"DROP TABLE {site.table}")
    assert site.command("ledger", "restore", "empty", "--ledger", site.ledger).returncode == 0
    worker.resume()

    assert error(plain.call(TINY)).startswith("NovaException: The worker cannot use its")
    assert "deleted or replaced" in health(site, worker)["why"]
    assert site.stays() == []


def test_a_table_that_is_loaded_from_a_dump_is_read_anew(database_site, plain):
    site = database_site
    serve(site, alike(1))
    kept, dump = place(plain), f"{site.schema}.dump"
    site.server.query(f"CREATE TABLE {dump} LIKE {site.table}")
    site.server.query(f"INSERT INTO {dump} SELECT * FROM {site.table}")
    place(plain, memory="7GiB")
    site.server.query(f"RENAME TABLE {site.table} TO {site.schema}.old, {dump} TO {site.table}")

    wait_until(lambda: len(act(plain, "list")["instances"]) == 1, "the dump to be read")
    new = place(plain, memory="7GiB")
    assert {stay["instance"] for stay in site.stays()} == {kept, new}
    assert "NoValidHost" in error(plain.call(TINY))


def test_check_is_content_with_a_ledger_that_no_worker_has_made_yet(site):
    done = site.command("check", "--ledger", site.ledger)
    assert done.returncode == 0, done.stdout
    assert "the first worker creates it" in done.stdout
    assert "novasched report-host" in done.stdout
    room = ["capacity", "--vcpus", "1", "--memory", "1GiB"]
    done = site.command(*room, "--ledger", site.ledger)
    assert (done.returncode, "there is none" in done.stderr) == (1, True)
    assert "give --cloud or --ledger" in site.command(*room, "--config-file", "/dev/null").stderr


def test_a_token_in_the_wrong_section_is_named_at_the_start(file_site):
    (file_site.folder / "wrong.conf").write_text("[DEFAULT]\nadmin_token = planted-and-long-enough")
    [worker] = file_site.serve(alike(1), 1, "--config-file", str(file_site.folder / "wrong.conf"))
    assert "did you mean [novasched] admin_token?" in worker.log()
    assert "planted" not in worker.log()


def test_a_file_that_cannot_be_written_makes_the_worker_unready_until_it_can(file_site, plain):
    # As on a full disk. With the signal ignored, a write beyond the limit is an error.
    binary, file_site.binary = file_site.binary, file_site.folder / "ignoring"
    file_site.binary.write_text(f"#!/bin/sh\ntrap '' XFSZ\nexec {binary} \"$@\"\n")
    file_site.binary.chmod(0o755)
    [worker] = serve(file_site, alike(1))
    place(plain)
    process, size = psutil.Process(worker.pid), (file_site.folder / "ledger.db-wal").stat().st_size
    process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    assert error(plain.call(TINY)).startswith("NovaException")
    assert "the ledger cannot be written" in health(file_site, worker)["why"]

    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    wait_until(lambda: health(file_site, worker)["ready"], "the worker to be ready")
    assert len(hosts(plain.call(TINY | {"count": 7}))) == 7


def test_a_database_that_cannot_be_written_makes_the_worker_unready(database_site, plain):
    site = database_site
    [worker] = serve(site, alike(1))
    site.server.query("SET GLOBAL read_only = 1")
    try:
        assert error(plain.call(WHOLE)).startswith("NovaException: The worker cannot use its")
        assert re.search("cannot be written.*read-only", health(site, worker)["why"])
    finally:
        site.server.query("SET GLOBAL read_only = 0")
    wait_until(lambda: health(site, worker)["ready"], "the worker to be ready")
    place(plain, **WHOLE)


def test_different_cloud_files_and_a_failed_reload_show_in_the_log_health_and_metrics(site):
    stale, fresh = serve(site, alike(1), 2)
    site.cloud_file.write_text(f"# A comment is no difference.\n{alike(2)}")
    fresh.signal(signal.SIGHUP)
    for worker, other in [(stale, fresh), (fresh, stale)]:
        worker.wait_for_log("workers have different cloud files")
        [warning] = health(site, worker)["warnings"]
        assert f"process {other.pid}" in warning
        assert "novasched_workers_with_other_cloud_file 1" in metrics(worker)

    site.cloud_file.write_text("")
    stale.signal(signal.SIGHUP)
    stale.wait_for_log("cannot reload")
    assert "the last reload failed" in site.command("health", "--address", address(stale)).stdout
    assert "novasched_reload_failed 1" in metrics(stale)

    site.cloud_file.write_text(alike(2))
    stale.signal(signal.SIGHUP)
    for worker in (stale, fresh):
        worker.wait_for_log("the same cloud file again")
        assert "warnings" not in health(site, worker)


def test_a_command_says_when_it_finds_no_ledger(site, plain):
    site.cloud_file.write_text(alike(1))
    flags = ["--cloud", "cloud.yaml", "--ledger", site.ledger, "--vcpus", "1", "--memory", "1GiB"]
    assert "there is no ledger at" in site.command("capacity", *flags).stderr
    site.serve()
    place(plain)
    found = site.command("capacity", *flags)
    assert (found.stderr, "Room for 7 more" in found.stdout) == ("", True)


def test_what_aggregates_and_hints_ask_for_is_enforced_by_default(file_site, plain):
    [worker] = file_site.serve(TEAMS)
    assert set(hosts(plain.call(TINY | {"count": 4}))) == {"ours"}
    fast = TINY | {"extra_specs": {"aggregate_instance_extra_specs:ssd": "true"}}
    assert "NoValidHost" in error(plain.call(fast))
    assert hosts(plain.call(fast | {"project": "them"})) == ["theirs"]
    small = {"query": '["<", "$free_ram_mb", 9000]'}
    assert hosts(plain.call(TINY | {"project": "them", "hints": small})) == ["ours"]
    assert "nothing enforces max_instances_per_host of aggregate theirs" in worker.log()


def test_a_hint_that_names_no_instance_is_reported(file_site, plain):
    file_site.serve(alike(2))
    guest = place(plain, name="db")

    assert "warnings" not in plain.call(TINY | {"hints": {"different_host": guest}})
    for hint, value in [("different_host", "db"), ("same_host", f"{{{guest}}}")]:
        (warning,) = plain.call(TINY | {"hints": {hint: [guest, value]}})["warnings"]
        assert warning.endswith(f'"{value}" names no instance.')
    done = file_site.command("request", "--vcpus=1", "--memory=1GiB", "--hint=different_host=db")
    assert '"db" names no instance' in done.stderr


def test_what_no_enabled_filter_enforces_is_reported(file_site, plain):
    file_site.env["OS_FILTER_SCHEDULER__ENABLED_FILTERS"] = "ComputeFilter"
    [worker] = file_site.serve(TEAMS + "flavors: [{name: tiny, vcpus: 1, memory: 1GiB}]")
    order = TINY | {"extra_specs": {"aggregate_instance_extra_specs:ssd": "true"}}

    warnings = plain.call(order | {"hints": {"query": "[]", "smae_host": "x"}})["warnings"]

    assert [warning.split()[0] for warning in warnings[:2]] == [
        "JsonFilter",
        "AggregateInstanceExtraSpecsFilter",
    ]
    assert warnings[2:] == ["No filter reads the hint smae_host; did you mean same_host?"]
    assert "JsonFilter" in file_site.command("request", "--flavor=tiny", "--hint=query=[]").stderr
    assert "smae_host" in worker.log()
    for text in (worker.log(), file_site.command("check", "--cloud", "cloud.yaml").stdout):
        assert "nothing enforces filter_tenant_id of aggregate theirs" in text
