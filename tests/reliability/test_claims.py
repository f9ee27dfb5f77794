"""Whatever befalls a claim, Placement ends up holding just what the caller was told."""

import threading

import pytest

from lab.cloud import Cloud, Guest, Host, uuid_of
from lab.process import PATIENCE, wait_until
from reliability.proxies import after_effect, drop, is_claim, page, preceded_by
from reliability.records import spec
from reliability.rig import SMALL, alike, promised

GUEST = uuid_of("guest")
LOST_ANSWERS = [drop, page(500), page(200), *map(after_effect, [drop, page(503), page(504)])]


def seed_guest(rig):
    """Returns the call that evacuates it, and the allocations before."""
    rig.seed(Cloud([Host("source", guests=[Guest(GUEST)]), Host("destination")]))
    return rig.records.move(SMALL, GUEST, "source", None), rig.stack.allocations()


def lose_placement_after_claim(rig, effect):
    """The first worker's next claim meets `effect`, and then Placement is lost to that worker."""

    def is_first_workers(request):
        return request.worker == rig.workers[0].name

    claim = rig.placement.inject(effect, is_claim, times=1)
    rig.placement.inject(page(503), lambda it: bool(claim.struck) and is_first_workers(it))


def wait_for_audit(worker, *words):
    def is_logged():
        return any(all(word in line for word in words) for line in worker.log().splitlines())

    worker.wait_for(is_logged, f"a line with {words}")


@pytest.mark.parametrize("count", [1, 3])
def test_a_claim_whose_answer_is_lost_is_written_once(rig, count):
    rig.seed(Cloud(alike(3)))
    calls = []

    for effect in LOST_ANSWERS:
        rule = rig.placement.inject(effect, is_claim, times=1)
        calls.append(rig.boot(count=count))

        assert (len(rule.struck), len(calls[-1].answer.hosts)) == (1, count)
        assert rig.stack.allocations() == promised(calls)


def test_an_evacuation_whose_answer_is_lost_holds_both_hosts(rig):
    call, before = seed_guest(rig)

    def is_on_both(request):
        return len(request.allocations().get(GUEST, {})) == 2

    rule = rig.placement.inject(after_effect(drop), is_on_both, times=1)
    rig.in_turn([call])

    assert (len(rule.struck), call.host) == (1, "destination")
    assert rig.stack.allocations() == {GUEST: before[GUEST] | call.answer.allocations[0]}


def test_a_claim_that_stays_in_doubt_is_undone_once_placement_is_back(rig):
    rig.seed(Cloud(alike(2)))
    lose_placement_after_claim(rig, after_effect(drop))

    call = rig.boot(count=2)

    assert call.answer.error == "NoValidHost"
    assert set(rig.stack.allocations()) == set(call.instances)
    rig.heal()
    rig.wait_for_allocations({})


def test_a_claim_that_lands_after_its_failure_was_answered_is_undone(rig):
    rig.seed(Cloud(alike(2)))
    held = rig.placement.inject(page(504), is_claim, times=1)

    assert rig.boot().answer.error == "NoValidHost"

    assert held.struck[0].forward().status == 204
    rig.wait_for_allocations({})


def test_a_failed_evacuation_gets_its_earlier_allocation_back(rig):
    call, before = seed_guest(rig)
    # The writes before it only meet a conflict, or write the source again.
    rig.placement.inject(
        lambda request: request.forward(), lambda it: len(it.allocations().get(GUEST, {})) == 1
    )
    lose_placement_after_claim(rig, after_effect(drop))

    rig.in_turn([call])

    assert call.answer.error == "NoValidHost"
    assert len(rig.stack.allocations()[GUEST]) == 2
    rig.heal()
    rig.wait_for_allocations(before)


@pytest.mark.parametrize("count", [1, 2])
def test_a_provider_deleted_a_moment_ago_is_passed_over(rig, count):
    doomed = Host("doomed", memory_mb=2**20)
    rig.seed(Cloud([doomed, Host("other")]))

    def delete(_):
        rig.stack.placement.call("DELETE", f"/resource_providers/{doomed.uuid}")

    rule = rig.placement.inject(preceded_by(delete), is_claim, times=1)
    call = rig.boot(count=count)

    assert doomed.uuid in rule.struck[0].body.decode()
    assert call.answer.hosts == ["other"] * count
    assert rig.stack.allocations() == promised([call])


def test_a_request_that_loses_part_of_its_room_claims_none_of_it(rig):
    hosts = alike(2, memory_mb=512)
    rig.seed(Cloud(hosts))
    taken = {hosts[1].uuid: {"MEMORY_MB": 512}}
    rig.placement.inject(preceded_by(lambda _: rig.write_allocation(GUEST, taken)), is_claim, 1)

    assert rig.boot(count=2).answer.error == "NoValidHost"

    assert rig.stack.allocations() == {GUEST: taken}


def test_claims_that_placement_lets_overfill_a_host_are_put_right(rig):
    # The weighers go by its node's row, which shows far more room.
    best = Host("best", memory_mb=2**20)
    best.provider.inventories["MEMORY_MB"].total = 512
    rig.seed(Cloud([best, *alike(2)]))
    calls = [rig.records.boot(SMALL) for _ in rig.workers]

    def waiting():
        return rig.stack.database.query(
            "SELECT 1 FROM information_schema.processlist"
            " WHERE db = 'placement' AND info REGEXP '^(UPDATE resource_pro|INSERT INTO alloc)'"
        )

    # Each claim has passed Placement's check of capacity before any is committed.
    with rig.stack.database.transaction() as cursor:
        lock = "SELECT 1 FROM placement.resource_providers WHERE uuid = %s FOR UPDATE"
        cursor.execute(lock, best.uuid)
        rig.placement.gather_claims(len(calls))
        for call, worker in zip(calls, rig.workers, strict=True):
            rig.conductor.send(call, worker.name)
        wait_until(lambda: len(waiting()) == len(calls), "the claims to queue up")
    rig.conductor.wait(calls)

    assert [call.host for call in calls].count("best") <= 1
    assert rig.stack.allocations() == promised(calls)


@pytest.mark.parametrize("trouble", ["none", "full", "deleted", "evacuation", "lost"])
@pytest.mark.alone
def test_no_request_fails_for_sharing_a_write_with_another(rig, trouble):
    odd = Host("odd", memory_mb=2**20)
    rig.seed(Cloud([odd, Host("source", guests=[Guest(GUEST)]), *alike(4)]))
    worker, placement = rig.workers[0], rig.placement
    shared, released = [], threading.Event()

    def spoil(request):
        shared.append(request.allocations())
        if trouble == "full":
            rig.write_allocation(uuid_of("filler"), {odd.uuid: {"MEMORY_MB": 2**20}})
        if trouble == "deleted":
            rig.stack.placement.call("DELETE", f"/resource_providers/{odd.uuid}")
        response = request.forward()
        shared.append(response.status)
        return None if trouble == "lost" else response

    # Two slow claims elsewhere keep the worker's lanes busy.
    slow = placement.inject(preceded_by(lambda _: released.wait(PATIENCE)), is_claim, times=2)
    placement.inject(spoil, lambda it: it.method == "POST" and odd.uuid.encode() in it.body, 1)
    early = [rig.conductor.send(boot_on(rig, host), worker.name) for host in ("h0", "h1")]
    wait_until(lambda: len(slow.struck) == 2, "the slow claims")
    troubled = boot_on(rig, "odd")
    if trouble == "evacuation":
        troubled = rig.records.move(SMALL, GUEST, "source", None)
    others = [boot_on(rig, host) for host in ("h2", "h3")]
    rig.conductor.wait([rig.conductor.send(call, worker.name) for call in [troubled, *others]])
    released.set()
    rig.conductor.wait(early)

    consumers, status = shared
    assert len(consumers) > 1
    assert status == {"full": 409, "deleted": 400, "evacuation": 409}.get(trouble, 204)
    assert [call.host for call in [*early, *others]] == ["h0", "h1", "h2", "h3"]
    assert troubled.answer.hosts == ([] if trouble in ("full", "deleted") else ["odd"])
    held = rig.stack.allocations()
    assert promised([*early, *others]).items() <= held.items()
    assert (odd.uuid in held.get(troubled.instances[0], {})) == bool(troubled.answer.hosts)


def boot_on(rig, host):
    return rig.records.boot(spec(force_hosts=[host]))


def test_claims_whose_reply_queue_is_gone_are_undone(rig):
    evacuation, before = seed_guest(rig)
    calls = [evacuation, rig.records.boot(SMALL, count=2)]

    for call in calls:
        call.deaf = True
        rig.conductor.send(call, rig.workers[0].name)

    for call in calls:
        wait_for_audit(rig.workers[0], "claim", "written", call.instances[0])
    wait_for_audit(rig.workers[0], "undo", "could not be delivered", GUEST)
    rig.wait_for_allocations(before)


def test_a_reply_queue_that_is_gone_holds_up_no_other_call(bare_rig, mode):
    bare_rig.seed(Cloud(alike(2)))
    config = {
        "DEFAULT": {"executor_thread_pool_size": 1},
        "oslo_messaging_rabbit": {"kombu_missing_consumer_retry_timeout": 3600},
    }
    bare_rig.start([mode], config)
    *deaf, heard = [bare_rig.records.boot(SMALL) for _ in range(4)]
    for call in deaf:
        call.deaf = True
        bare_rig.conductor.send(call)

    assert bare_rig.conductor.call(heard).host

    assert len(bare_rig.stack.allocations()) == 4


@pytest.mark.parametrize("other", ["different", "equal"])
def test_a_retried_undo_spares_what_someone_else_has_written(rig, other):
    (host,) = alike(1)
    rig.seed(Cloud([host]))
    lose_placement_after_claim(rig, lambda request: request.forward())
    call, worker = rig.records.boot(SMALL), rig.workers[0]
    (instance,) = call.instances
    call.deaf = True
    failures = worker.log().count("could not undo")
    rig.conductor.send(call, worker.name)
    worker.wait_for_log("could not undo", failures + 1)
    ours = wait_until(rig.stack.allocations, "the claim")[instance]

    theirs = ours if other == "equal" else {host.uuid: {"VCPU": 7}}
    rig.write_allocation(instance, theirs)
    rig.heal()

    outcome = "skipped" if other == "equal" else "done"
    wait_for_audit(worker, f"event=undo outcome={outcome}", instance)
    assert rig.stack.allocations() == {instance: theirs}


def test_a_pending_undo_spares_the_same_claim_made_by_another_worker(rig):
    rig.seed(Cloud(alike(1)))
    lose_placement_after_claim(rig, drop)
    (instance,) = (failed := rig.boot()).instances
    assert failed.answer.error == "NoValidHost"

    again = rig.conductor.call(rig.records.move(SMALL, instance, None, None), rig.workers[1].name)
    rig.heal()

    wait_for_audit(rig.workers[0], "undo", "skipped", instance)
    assert rig.stack.allocations() == promised([again]) != {}
