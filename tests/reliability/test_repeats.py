"""In a cloud, a call that comes again finds its claims and is answered with them."""

import contextlib
import itertools
import json
import threading
from datetime import timedelta

import pytest
from placement.exception import ConcurrentUpdateDetected

from lab import caller, hardware
from lab.cloud import Cloud, Group, Guest, Host, Inventory, Provider, uuid_of
from lab.plain import PlainClient
from lab.process import PATIENCE, LabError, wait_until
from reliability.checker import Verdict, check
from reliability.proxies import (
    Request,
    Response,
    after_effect,
    drop,
    is_claim,
    makes_consumer,
    page,
    preceded_by,
)
from reliability.records import spec
from reliability.rig import SMALL, alike, promised

GUEST = uuid_of("guest")
TINY = {"vcpus": 1, "memory": "512MiB"}


def kill_once_claimed(rig, mode, call):
    """Let one worker write the call's claims, and kill it before it hears of that."""
    (worker,), written, killed = rig.start([mode]), threading.Event(), threading.Event()

    def hold(request):
        response = request.forward()
        if response.status == 204:
            written.set()
            killed.wait(PATIENCE)
        return response

    rig.placement.inject(hold, lambda it: is_claim(it) and not written.is_set())
    rig.conductor.send(call)
    assert written.wait(PATIENCE)
    worker.kill()
    killed.set()
    return rig.stack.allocations()


def answered_and_delivered_again(rig, mode, call, config=None):
    """As when a worker is killed between its answer and its acknowledgement."""
    (worker,) = rig.start([mode], config)
    rig.conductor.call(call)
    assert worker.stop() == 0
    return rig.conductor.redeliver(call)


def inherit(rig, mode, call):
    replies = call.replies + 1
    (heir,) = rig.start([mode])
    rig.conductor.wait([call], replies)
    return heir


def change_services(rig, change, hosts):
    for cell in ("nova_cell1", "nova_cell2"):
        rig.stack.database.query(f"UPDATE {cell}.services SET {change} WHERE host IN %s", hosts)


@pytest.mark.parametrize("count", [1, 3])
def test_a_killed_workers_claims_are_the_answer_even_on_hosts_that_are_full_and_disabled(
    bare_rig, mode, count
):
    rig, hosts = bare_rig, alike(count, memory_mb=512)
    rig.seed(Cloud(hosts))
    call = rig.records.boot(SMALL, count=count)
    claimed = kill_once_claimed(rig, mode, call)
    change_services(rig, "disabled = 1", [host.name for host in hosts])

    heir = inherit(rig, mode, call)

    assert promised([call]) == claimed == rig.stack.allocations()
    assert heir.log().count("event=claim outcome=inherited") == count


def test_an_evacuation_keeps_its_source_and_that_of_an_earlier_one(bare_rig, mode):
    rig = bare_rig
    earlier, source = Host("earlier", guests=[Guest(GUEST)]), Host("source")
    rig.seed(Cloud([earlier, source, *alike(2)]))
    change_services(rig, "forced_down = 1", ["earlier", "source"])
    before = rig.stack.allocations()[GUEST] | {source.uuid: {"VCPU": 1, "MEMORY_MB": 512}}
    before[earlier.uuid] = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}
    rig.write_allocation(GUEST, before)
    call = rig.records.move(SMALL, GUEST, "source", None)
    claimed = kill_once_claimed(rig, mode, call)

    inherit(rig, mode, call)

    assert call.host in ("h0", "h1")
    assert rig.stack.allocations() == claimed == {GUEST: before | call.answer.allocations[0]}


def test_a_resize_in_place_is_not_taken_for_an_evacuation(bare_rig, mode):
    rig, home = bare_rig, Host("home", memory_mb=2**20, guests=[Guest(GUEST)])
    rig.seed(Cloud([home, *alike(2)]))
    # The conductor has handed the old allocation to the migration.
    rig.write_allocation(GUEST, {})
    call = rig.records.move(SMALL, GUEST, None, None)
    claimed = kill_once_claimed(rig, mode, call)

    inherit(rig, mode, call)

    assert call.host == "home"
    assert rig.stack.allocations() == claimed == promised([call])


def test_the_inherited_answer_has_the_same_devices_limits_and_zone(bare_rig, mode):
    rig, host = bare_rig, Host("devices")
    host.columns["numa_topology"] = hardware.numa_topology(
        [hardware.numa_cell(0, [0, 1], [], 4096)]
    )
    # Only their traits tell which of the two serves which group.
    traits = ["HW_GPU_API_VULKAN", "HW_GPU_API_DXVA"]
    host.provider.children += [Provider(name, {"VGPU": Inventory(1)}, {name}) for name in traits]
    rig.seed(Cloud([host]))
    specs = {"group_policy": "none", "hw:numa_nodes": "1"}
    for number, name in enumerate(traits, 1):
        specs |= {f"resources{number}:VGPU": "1", f"trait{number}:{name}": "required"}
    call = rig.records.boot(spec(caller.flavor(extra_specs=specs)))
    filters = {"filter_scheduler": {"enabled_filters": ["NUMATopologyFilter"]}}
    answered_and_delivered_again(rig, mode, call, filters)

    inherit(rig, mode, call)

    (answer,) = call.answers
    (details,) = answer.details
    mappings = details["allocation_request"]["mappings"]
    assert mappings == {"": [host.uuid], "1": [uuid_of(traits[0])], "2": [uuid_of(traits[1])]}
    assert details["limits"]["nova_object.data"]["numa_topology"]
    assert rig.stack.allocations() == promised([call])


@pytest.mark.parametrize("deleted", [0, 1])
def test_a_batch_that_has_lost_an_instance_since_its_answer_claims_no_more(bare_rig, deleted):
    rig = bare_rig
    rig.seed(Cloud(alike(4)))
    call = answered_and_delivered_again(rig, "mirror", rig.records.boot(SMALL, count=2))
    rig.records.erase([call.instances[deleted]])
    left = rig.stack.allocations()

    inherit(rig, "mirror", call)

    assert rig.stack.allocations() == left != {}


@pytest.mark.parametrize("cause", ["a race", "a race after the answer", "a smaller host"])
def test_a_claim_on_an_overfilled_host_is_undone_only_if_it_lost_a_race(bare_rig, mode, cause):
    rig, best = bare_rig, Host("best", memory_mb=2**20)
    rig.seed(Cloud([best, Host("other")]))
    call = rig.records.boot(SMALL)
    claimed = kill_once_claimed(rig, mode, call)
    rival = {} if cause == "a smaller host" else rival_on(rig, None, claimed[call.instances[0]])
    if cause == "a race after the answer":
        rig.records.map(call.instances, best.cell)
    shrink = "UPDATE placement.inventories SET total = %s WHERE total = %s"
    rig.stack.database.query(shrink, 512 if rival else 511, best.memory_mb)

    inherit(rig, mode, call)

    assert call.host == ("other" if cause == "a race" else "best")
    assert rig.stack.allocations() == promised([call]) | rival


def test_a_move_that_the_conductor_has_rolled_back_claims_nothing(bare_rig):
    rig, source = bare_rig, Host("source", guests=[Guest(GUEST)])
    rig.seed(Cloud([source, *alike(2)]))
    before = rig.stack.allocations()
    rig.start(["mirror"])[0].stop()
    call = rig.conductor.redeliver(rig.records.move(SMALL, GUEST, "source", None))
    rig.records.migration(GUEST, "live-migration", "error", source)

    inherit(rig, "mirror", call)

    assert (call.answer.error, rig.stack.allocations()) == ("NoValidHost", before)


def rival_on(rig, group, allocation):
    """A member that another worker has claimed for, and answered with."""
    (rival,) = rig.records.boot(SMALL, group).instances
    rig.write_allocation(rival, allocation)
    return {rival: allocation}


def test_a_member_whose_worker_died_in_a_race_that_it_had_lost_goes_elsewhere(bare_rig, mode):
    rig, group = bare_rig, Group("apart", "anti-affinity")
    rig.seed(Cloud(alike(2), groups=[group]))
    call = rig.records.boot(SMALL, group)
    (contested,) = kill_once_claimed(rig, mode, call).values()
    rival = rival_on(rig, group, contested)

    inherit(rig, mode, call)

    assert call.answer.allocations[0].keys() != contested.keys()
    assert rig.stack.allocations() == promised([call]) | rival


def test_a_member_that_may_have_been_answered_for_stays_whatever_has_come_since(bare_rig, mode):
    rig, group = bare_rig, Group("apart", "anti-affinity")
    rig.seed(Cloud(alike(2), groups=[group]))
    call = answered_and_delivered_again(rig, mode, rig.records.boot(SMALL, group))
    rival = rival_on(rig, group, call.answer.allocations[0])

    inherit(rig, mode, call)

    assert len(call.answers) == 1
    assert rig.stack.allocations() == promised([call]) | rival


@pytest.mark.parametrize("is_claimed", [True, False])
def test_nothing_is_left_for_a_server_that_the_conductor_has_given_up(bare_rig, is_claimed):
    rig = bare_rig
    rig.seed(Cloud(alike(2)))
    call = rig.records.boot(SMALL, count=2)
    if is_claimed:
        kill_once_claimed(rig, "mirror", call)
    else:
        rig.start(["mirror"])[0].stop()
        rig.conductor.redeliver(call)
    rig.records.bury(call)

    inherit(rig, "mirror", call)

    assert (call.answer.error, rig.stack.allocations()) == ("NoValidHost", {})


def test_a_refusal_waits_for_a_write_that_the_killed_worker_had_under_way(bare_rig):
    rig = bare_rig
    rig.seed(Cloud(alike(1)))
    (worker,) = rig.start(["mirror"])
    queued = rig.placement.inject(lambda _: worker.kill(), is_claim, times=1)
    call = rig.conductor.send(rig.records.boot(SMALL))
    wait_until(lambda: not worker.running, "the kill")
    change_services(rig, "disabled = 1", ["h0"])

    def land_late(request):
        response = request.forward()
        threading.Timer(1, queued.struck[0].forward).start()
        return response

    rig.placement.inject(land_late, lambda it: call.instances[0] in it.path, times=1)
    inherit(rig, "mirror", call)

    assert call.host == "h0"
    assert rig.stack.allocations() == promised([call])


def test_an_inherited_call_waits_for_placement_rather_than_leak(bare_rig):
    rig = bare_rig
    rig.seed(Cloud(alike(2)))
    call = rig.records.boot(SMALL)
    claimed = kill_once_claimed(rig, "mirror", call)
    rig.placement.inject(page(503), lambda it: it.path.startswith("/allocations/"), times=6)

    inherit(rig, "mirror", call)

    assert promised([call]) == claimed


@pytest.mark.parametrize("case", ["boot", "batch", "last room", "group", "evacuation"])
def test_a_message_that_is_published_twice_is_placed_once(rig, case):
    group, source = Group("apart", "anti-affinity"), Host("source", guests=[Guest(GUEST)])
    hosts = {"last room": alike(1, memory_mb=512), "evacuation": [source, *alike(3)]}
    for is_at_once in (True, False):
        rig.seed(Cloud(hosts.get(case, alike(4)), groups=[group]))
        before = rig.stack.allocations().get(GUEST, {})
        if case == "evacuation":
            call = rig.records.move(SMALL, GUEST, "source", None)
        else:
            call = rig.records.boot(
                SMALL, group if case == "group" else None, 1 + (case == "batch")
            )
        if is_at_once:
            # Writes that overlap in Placement can both succeed, which the manual lists as a limit.
            rig.placement.gather_claims(len(rig.workers) * len(call.instances), one_by_one=True)
        for number, worker in enumerate(rig.workers, 1):
            rig.conductor.send(call, worker.name)
            rig.conductor.wait([call], 0 if is_at_once else number)
        rig.conductor.wait([call], len(rig.workers))

        assert len(call.answers) == 1, call.answers
        due = {instance: before | held for instance, held in promised([call]).items()}
        assert rig.stack.allocations() == due != {}


@pytest.mark.parametrize(
    ("count", "dropped", "loses"),
    [(1, 0, "late"), (2, 0, "late"), (2, 1, "late"), (2, 0, "early")],
)
def test_a_claim_whose_consumer_placement_has_dropped_in_a_race_is_found_again(
    rig, count, dropped, loses
):
    hosts = [Host("best", memory_mb=2**20), Host("theirs")]
    rig.seed(Cloud(hosts))
    call = rig.records.boot(SMALL, count=count)
    theirs = {hosts[1].uuid: {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}}

    def lose_the_race(request):
        # What Placement does when the write that made a consumer loses to another.
        for instance in call.instances:
            rig.write_allocation(instance, theirs)
        drop = "DELETE FROM placement.consumers WHERE uuid = %s"
        rig.stack.database.query(drop, sorted(call.instances)[dropped])
        if loses == "early":
            return request.forward()
        problem = {
            "code": "placement.concurrent_update",
            "detail": ConcurrentUpdateDetected.msg_fmt,
        }
        return Response(409, {}, json.dumps({"errors": [problem]}).encode())

    rig.placement.inject(lose_the_race, is_claim, times=1)
    rig.in_turn([call])

    assert call.answer.hosts == ["theirs"] * count
    assert check(rig.stack, [call]) == Verdict()


@pytest.mark.parametrize("left", [0, 1])
def test_a_batch_takes_over_a_consumer_that_was_left_empty(rig, left):
    rig.seed(Cloud(alike(2)))
    call = rig.records.boot(SMALL, count=2)
    with pytest.raises(LabError, match="does not exist"):
        rig.write_allocation(sorted(call.instances)[left], {uuid_of("deleted"): {"VCPU": 1}})

    rig.in_turn([call])

    assert rig.stack.allocations() == promised([call]) != {}


def test_what_leaked_before_the_request_was_made_is_not_its_claim(rig):
    hosts = [Host("leaked"), Host("good")]
    rig.seed(Cloud(hosts))
    change_services(rig, "disabled = 1", ["leaked"])
    call = rig.records.move(SMALL, GUEST, None, None)
    rig.write_allocation(GUEST, {hosts[0].uuid: {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}})
    call.began += timedelta(seconds=15)

    assert rig.in_turn([call])[0].host == "good"


@pytest.fixture
def plain(rig):
    with contextlib.closing(PlainClient(rig.stack.rabbit.amqp_url(rig.vhost))) as client:
        yield client


def hosts_of(reply):
    return {placement["instance"]: placement["host"] for placement in reply["placements"]}


def test_a_key_places_once_and_is_refused_for_other_sizes(rig, plain):
    rig.seed(Cloud(alike(4)))
    order = TINY | {"count": 2, "idempotency_key": f"order '{caller.new_uuid()}'"}

    first, *others = map(hosts_of, plain.call_all([order] * 6))

    assert others == [first] * 5
    for other in ({"vcpus": 2}, {"count": 1}, {"count": 3}, {"project": "other"}):
        assert plain.call(order | other)["error"]["type"] == "IdempotencyKeyReused"
    held = rig.stack.allocations()
    assert {instance: len(it) for instance, it in held.items()} == dict.fromkeys(first, 1)


@pytest.mark.parametrize(
    ("has_key", "deletions", "generations"),
    [(False, 0, [0]), (True, 0, [0]), (True, 1, [0, 0]), (True, 3, [0, 0, 0, None])],
)
def test_plain_claims_are_for_consumers_that_exist_if_placement_keeps_those(
    rig, plain, has_key, deletions, generations
):
    """Placement lets both of two simultaneous writes for a new consumer succeed."""
    rig.seed(Cloud(alike(2)))
    delete = preceded_by(lambda it: rig.records.erase(list(it.allocations())))
    too_late = rig.placement.inject(delete, is_claim, times=deletions)
    in_time = rig.placement.inject(Request.forward, is_claim)

    key = caller.new_uuid() if has_key else None
    placed = hosts_of(plain.call(TINY | {"count": 2, "idempotency_key": key}))

    claims = [json.loads(it.body) for it in too_late.struck + in_time.struck]
    for instance in placed:
        assert [claim[instance]["consumer_generation"] for claim in claims] == generations
    assert rig.stack.allocations().keys() == placed.keys() != set()


def test_a_key_whose_consumer_cannot_be_made_claims_nothing_and_stays_unused(rig, plain):
    rig.seed(Cloud(alike(2)))
    order = TINY | {"idempotency_key": caller.new_uuid()}
    rig.placement.inject(page(503), makes_consumer, times=3)

    assert plain.call(order)["error"]["type"] == "NoValidHost"
    assert rig.stack.allocations() == {}
    assert hosts_of(plain.call(order)).keys() == rig.stack.allocations().keys()


@pytest.mark.parametrize("effect", [page(503), drop, after_effect(drop)])
def test_a_keys_consumer_gets_as_many_tries_as_its_claim(rig, plain, effect):
    rig.seed(Cloud(alike(2)))
    failures = rig.placement.inject(effect, makes_consumer, times=2)

    placed = hosts_of(plain.call(TINY | {"idempotency_key": caller.new_uuid()}))

    assert len(failures.struck) == 2
    assert placed.keys() == rig.stack.allocations().keys()


def test_a_batch_that_is_undone_while_it_is_read_is_placed_anew(rig, plain):
    rig.seed(Cloud(alike(2)))
    order = TINY | {"count": 2, "idempotency_key": caller.new_uuid()}
    first, second = hosts_of(plain.call(order))
    reads, first_was_read = itertools.count(1), threading.Event()

    def read_first(request):
        response = request.forward()
        # It is read alone, and then again with the others.
        if next(reads) == 2:
            first_was_read.set()
        return response

    def undo(_):
        assert first_was_read.wait(PATIENCE)
        rig.records.erase([first, second])

    rig.placement.inject(read_first, lambda it: it.path.endswith(first), times=2)
    rig.placement.inject(preceded_by(undo), lambda it: it.path.endswith(second), times=1)

    assert hosts_of(plain.call(order)).keys() == {first, second} == rig.stack.allocations().keys()


def test_a_key_is_refused_once_some_of_its_allocations_are_deleted(rig, plain):
    rig.seed(Cloud(alike(2)))
    for deleted in (0, 1):
        order = TINY | {"count": 2, "idempotency_key": caller.new_uuid()}
        instances = list(hosts_of(plain.call(order)))
        rig.write_allocation(instances[deleted], {})
        left = rig.stack.allocations()

        assert plain.call(order)["error"]["type"] == "IdempotencyKeyReused"
        assert rig.stack.allocations() == left
        rig.write_allocation(instances[1 - deleted], {})
        assert list(hosts_of(plain.call(order))) == instances


def test_plain_messages_without_a_key_are_new_requests_however_alike(rig, plain):
    # A host has room for one, so that the second claim for GUEST cannot land on the first.
    rig.seed(Cloud(alike(5, memory_mb=512)))

    for _ in range(3):
        plain.send(TINY, correlation_id="always the same")
    wait_until(lambda: plain.listen() and plain.replies["always the same"][2:], "three replies")
    named = [plain.call(TINY | {"instances": [GUEST]}) for _ in range(2)]

    made_up = {it for reply in plain.replies["always the same"] for it in hosts_of(reply)}
    held = rig.stack.allocations()
    assert (len(made_up), held.keys()) == (3, made_up | {GUEST})
    assert len(held[GUEST]) == len({hosts_of(reply)[GUEST] for reply in named}) == 2


def test_a_plain_order_whose_worker_is_killed_finds_its_made_up_instances(bare_rig):
    rig = bare_rig
    rig.seed(Cloud(alike(2)))
    (worker,) = rig.start(["ask"])

    def kill(request):
        request.forward()
        worker.kill()

    rig.placement.inject(kill, is_claim, times=1)
    with contextlib.closing(PlainClient(rig.stack.rabbit.amqp_url())) as plain:
        sent = plain.send(TINY | {"count": 2})
        wait_until(lambda: not worker.running, "the kill")
        claimed = rig.stack.allocations()
        rig.start(["mirror"])

        assert hosts_of(plain.wait(sent)).keys() == claimed.keys()
    assert rig.stack.allocations() == claimed
