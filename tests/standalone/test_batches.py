"""Calls that are served and answered together."""

import os
from pathlib import Path

import pytest

from lab.process import wait_until
from standalone.helpers import TINY, alike, place

ROOMY = alike(1000, memory="1TiB")


def test_replies_that_are_returned_together_are_all_undone_and_no_others(site, plain):
    [worker] = site.serve(ROOMY)
    # A reply goes alone until one as large has been confirmed.
    plain.call(TINY | {"count": 3, "dry_run": True})
    worker.pause()
    calls = []
    for _ in range(100):
        plain.send(TINY, reply_to="amq.gen-gone")
        calls.append(plain.send(TINY))
    worker.resume()

    kept = [plain.wait(call)["placements"][0]["instance"] for call in calls]

    wait_until(lambda: worker.log().count("event=undo outcome=done") == 100, "the undos")
    assert sorted(stay["instance"] for stay in site.stays()) == sorted(kept)


def policies(workers):
    threads = [it for worker in workers for it in Path(f"/proc/{worker.pid}/task").iterdir()]
    return {os.sched_getscheduler(int(thread.name)) for thread in threads}


def serve_on_one_core(site, count, policy=os.SCHED_OTHER):
    cores = os.sched_getaffinity(0)
    site.env["OS_DEFAULT__DEBUG"] = "true"
    os.sched_setaffinity(0, [min(cores)])
    os.sched_setscheduler(0, policy, os.sched_param(0))
    try:
        return site.serve(ROOMY, count)
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        os.sched_setaffinity(0, cores)


def flood(plain):
    for call in [plain.send(TINY) for _ in range(1000)]:
        assert "placements" in plain.wait(call)


@pytest.mark.alone
@pytest.mark.parametrize("policy", [os.SCHED_OTHER, os.SCHED_BATCH])
def test_more_workers_than_cores_take_batches_only_while_they_fill_them(site, plain, policy):
    workers = serve_on_one_core(site, 3, policy)

    def take_batches():
        flood(plain)
        return all("now taken in batches" in worker.log() for worker in workers)

    def have_stopped():
        place(plain)
        logs = [worker.log() for worker in workers]
        return all(it.count("now taken in") == it.count("no longer taken in") for it in logs)

    wait_until(take_batches, "batches")
    wait_until(lambda: flood(plain) or os.SCHED_BATCH in policies(workers), "the batch policy")
    wait_until(have_stopped, "the batches to end")
    assert policies(workers) == {policy}


def test_a_worker_with_a_core_of_its_own_never_waits_for_batches(file_site, plain):
    [worker] = serve_on_one_core(file_site, 1)
    flood(plain)
    assert "taken in batches" not in worker.log()
    assert policies([worker]) == {os.SCHED_OTHER}
