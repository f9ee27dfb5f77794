"""Server-group policies hold across three workers, wherever the members are in their lives."""

import threading
from collections import Counter
from dataclasses import replace

import pytest

from lab.cloud import Aggregate, Cloud, Group, Guest, uuid_of
from lab.process import PATIENCE, wait_until
from reliability.proxies import after_effect, is_claim, page
from reliability.records import spec
from reliability.rig import SMALL, alike, promised

HOSTS = 8


def seed_members(rig, policy, count, **guest):
    """A group with one member on each of the first `count` hosts."""
    hosts = alike(HOSTS)
    group = Group("group", policy, [uuid_of(f"member {number}") for number in range(count)])
    for host, member in zip(hosts, group.members, strict=False):
        host.guests.append(Guest(member, **guest))
    rig.seed(Cloud(hosts, groups=[group]))
    return hosts, group


def hosts_of(calls):
    return sorted(host for call in calls for host in call.answer.hosts)


@pytest.mark.parametrize(
    ("policy", "limit", "hosts", "boots", "spread"),
    [
        ("anti-affinity", None, 8, 8, [1] * 8),
        ("anti-affinity", None, 4, 6, [1] * 4),
        ("anti-affinity", 2, 4, 8, [2] * 4),
        ("affinity", None, 8, 8, [8]),
        ("soft-anti-affinity", None, 8, 8, [1] * 8),
        ("soft-affinity", None, 8, 8, [8]),
    ],
)
def test_simultaneous_boots_keep_the_policy(rig, policy, limit, hosts, boots, spread):
    group = Group("group", policy, max_server_per_host=limit)
    # So large that the weighers of free resources cannot outvote a soft policy.
    rig.seed(Cloud(alike(hosts, memory_mb=2**20, vcpus=512), groups=[group]))

    calls = rig.race([rig.records.boot(SMALL, group) for _ in range(boots)])

    assert sorted(Counter(hosts_of(calls)).values()) == spread
    errors = [call.answer.error for call in calls if call.answer.error]
    assert errors == ["NoValidHost"] * (boots - sum(spread))
    assert rig.stack.allocations() == promised(calls)


@pytest.mark.parametrize("policy", ["anti-affinity", "soft-anti-affinity"])
def test_simultaneous_boots_get_a_failure_domain_each(rig, policy):
    group = Group("group", policy)
    racks = [["h0", "h1", "h2"], ["h3"]]
    aggregates = [Aggregate(it[0], it, {"failure_domain": it[0]}) for it in racks]
    rig.seed(Cloud(alike(4), aggregates=aggregates, groups=[group]))
    # They begin on different hosts of one rack, so the group's own policy sees no race.
    hints = {"different_failure_domain": ["true"]}
    others = [["h1", "h2"], ["h0", "h2"], ["h0", "h1"]]
    templates = [spec(scheduler_hints=hints, ignore_hosts=[*it, "h3"]) for it in others]

    calls = rig.race([rig.records.boot(template, group) for template in templates])

    assert sorted(call.answer.error or "" for call in calls) == ["", "NoValidHost", "NoValidHost"]
    assert rig.stack.allocations() == promised(calls)
    last = rig.in_turn([rig.records.boot(spec(scheduler_hints=hints), group)])
    assert hosts_of(last) == ["h3"]


@pytest.mark.alone
def test_a_member_waits_for_a_claim_that_is_undone_and_then_joins_the_group(rig):
    group = Group("group", "affinity")
    hosts = alike(2)
    rig.seed(Cloud(hosts, groups=[group]))
    # The first claim is written, but its worker hears nothing until it has been taken back.
    may_fail = threading.Event()
    held = after_effect(lambda request: may_fail.wait(PATIENCE) and page(400)(request))
    rule = rig.placement.inject(held, is_claim, times=1)
    first = rig.conductor.send(
        rig.records.boot(spec(ignore_hosts=["h1"]), group), rig.workers[0].name
    )
    wait_until(lambda: rule.struck and rig.stack.allocations(), "the first claim")

    others = [rig.records.boot(spec(ignore_hosts=["h0"]), group) for _ in rig.workers[:2]]
    for call, worker in zip(others, rig.workers, strict=False):
        rig.conductor.send(call, worker.name)
    rig.conductor.listen(1.5)
    rig.stack.placement.release(*first.instances)
    may_fail.set()

    rig.conductor.wait([first, *others])
    assert [call.answer.hosts for call in [first, *others]] == [[], ["h1"], ["h1"]]


def test_simultaneous_migrations_keep_anti_affinity(rig):
    hosts, group = seed_members(rig, "anti-affinity", 4, moving=True)
    before = rig.stack.allocations()
    for member in group.members:
        rig.records.change(member, task_state="resize_prep")
    moves = zip(group.members, hosts, strict=False)

    calls = rig.race([rig.records.move(SMALL, member, host.name, group) for member, host in moves])

    assert hosts_of(calls) == ["h4", "h5", "h6", "h7"]
    assert rig.stack.allocations() == before | promised(calls)


def test_simultaneous_evacuations_keep_anti_affinity_and_their_sources(rig):
    hosts, group = seed_members(rig, "anti-affinity", 4)
    before = rig.stack.allocations()
    moves = list(zip(group.members, hosts, strict=False))
    for member, host in moves:
        rig.records.change(member, task_state="rebuilding")
        rig.records.migration(member, "evacuation", "accepted", host)

    calls = rig.race([rig.records.move(SMALL, member, host.name, group) for member, host in moves])

    assert hosts_of(calls) == ["h4", "h5", "h6", "h7"]
    both = {member: before[member] | claim for member, claim in promised(calls).items()}
    assert rig.stack.allocations() == both


def test_simultaneous_unshelves_keep_anti_affinity(rig):
    hosts, group = seed_members(rig, "anti-affinity", HOSTS)
    for member in group.members:
        offload(rig, member, task_state="unshelving")

    calls = rig.race([rig.records.move(SMALL, member, None, group) for member in group.members])

    assert hosts_of(calls) == [host.name for host in hosts]
    assert rig.stack.allocations() == promised(calls)


def offload(rig, member, task_state=None):
    gone = {"vm_state": "shelved_offloaded", "host": None, "node": None}
    rig.records.change(member, task_state=task_state, **gone)
    rig.stack.placement.release(member)


def test_a_member_counts_where_its_state_says(rig):
    hosts, group = seed_members(rig, "anti-affinity", 5)
    migrating, evacuated, shelved, offloaded, deleted = group.members
    rig.records.change(migrating, task_state="migrating")
    rig.records.migration(migrating, "live-migration", "running", hosts[0], hosts[6])
    # Its allocation on the source stays until that compute is back.
    rig.records.change(evacuated, host="h7", node="h7")
    rig.records.migration(evacuated, "evacuation", "done", hosts[1], hosts[7])
    rig.records.change(shelved, vm_state="shelved")
    offload(rig, offloaded)
    rig.records.erase([deleted])

    calls = rig.race([rig.records.boot(SMALL, group) for _ in range(5)])

    assert hosts_of(calls) == ["h1", "h3", "h4", "h5"]


def free_hosts(rig, group):
    """Where further members of an anti-affinity group go, until one is refused."""
    calls = []
    while not calls or calls[-1].answer.hosts:
        calls += rig.in_turn([rig.records.boot(SMALL, group)])
    return hosts_of(calls)


@pytest.mark.parametrize(
    ("kind", "status", "days_ago", "state", "counts"),
    [
        ("resize", "migrating", 0, {"task_state": "resize_migrating"}, True),
        ("migration", "finished", 200, {"vm_state": "resized"}, True),
        ("live-migration", "queued", 0, {"task_state": "migrating"}, True),
        ("evacuation", "pre-migrating", 1, {"task_state": "rebuild_spawning"}, True),
        # The last step of an evacuation, between clearing the task and setting the host.
        ("evacuation", "pre-migrating", 0, {}, True),
        ("evacuation", "pre-migrating", 200, {}, False),
        ("resize", "confirming", 200, {}, False),
        ("resize", "confirming", 200, {"task_state": "rebuilding"}, False),
        ("resize", "post-migrating", 0, {"vm_state": "error"}, False),
        ("live-migration", "running", 200, {}, False),
    ],
)
def test_a_migration_counts_only_while_its_instance_bears_it_out(
    rig, kind, status, days_ago, state, counts
):
    hosts = alike(3)
    hosts[0].guests.append(Guest(member := uuid_of("member")))
    group = Group("group", "anti-affinity", [member])
    rig.seed(Cloud(hosts, groups=[group]))
    rig.records.change(member, **{"vm_state": "active"} | state)
    rig.records.migration(member, kind, status, hosts[0], hosts[2], days_ago)

    assert free_hosts(rig, group) == (["h1"] if counts else ["h1", "h2"])


def test_a_stuck_migration_does_not_come_back_with_the_next_move(rig):
    hosts, group = seed_members(rig, "anti-affinity", 1)
    (member,) = group.members
    rig.records.migration(member, "resize", "confirming", hosts[2], hosts[0], days_ago=200)
    rig.records.migration(member, "resize", "migrating", hosts[0], hosts[4])
    rig.records.change(member, task_state="resize_migrating")

    assert free_hosts(rig, group) == ["h1", "h2", "h3", "h5", "h6", "h7"]


def test_affinity_does_not_follow_a_stuck_migration_to_the_host_that_the_group_left(rig):
    hosts, group = seed_members(rig, "affinity", 1)
    rig.records.migration(*group.members, "resize", "confirming", hosts[2], hosts[0], days_ago=200)

    assert hosts_of(rig.in_turn([rig.records.boot(SMALL, group)])) == ["h0"]


def test_a_soft_deleted_member_keeps_others_off_its_host(rig):
    _, group = seed_members(rig, "anti-affinity", HOSTS - 1)
    rig.records.soft_delete(group.members[0])

    assert free_hosts(rig, group) == ["h7"]


def test_a_soft_deleted_member_does_not_bind_an_affinity_group(rig):
    hosts = alike(2, memory_mb=512)
    hosts[0].guests.append(Guest(member := uuid_of("member")))
    group = Group("group", "affinity", [member])
    rig.seed(Cloud(hosts, groups=[group]))
    rig.records.soft_delete(member)

    assert hosts_of(rig.in_turn([rig.records.boot(SMALL, group)])) == ["h1"]


def test_members_are_found_when_the_tables_have_different_collations(rig):
    _, group = seed_members(rig, "anti-affinity", HOSTS - 1)
    # This call lists no other member, so the worker has to find them in the tables.
    call = rig.records.boot(SMALL, replace(group, members=[]))
    convert = "ALTER TABLE nova_api.instance_group_member CONVERT TO CHARACTER SET utf8mb3 COLLATE"
    rig.stack.database.query(f"{convert} utf8mb3_unicode_ci")
    try:
        assert hosts_of(rig.in_turn([call])) == ["h7"]
    finally:
        rig.stack.database.query(f"{convert} utf8mb3_general_ci")


def test_a_deleted_member_leaves_an_affinity_group_free_to_go_elsewhere(rig):
    group = Group("group", "affinity")
    rig.seed(Cloud(alike(2, memory_mb=512), groups=[group]))
    (first,) = rig.in_turn([rig.records.boot(SMALL, group)])
    rig.records.erase(first.instances)
    for cell in (1, 2):
        disable = f"UPDATE nova_cell{cell}.services SET disabled = 1 WHERE host = %s"
        rig.stack.database.query(disable, first.host)

    (second,) = rig.in_turn([rig.records.boot(SMALL, group)])

    assert {first.host, second.host} == {"h0", "h1"}


def test_affinity_takes_no_side_while_a_failed_claim_waits_for_its_undo(rig):
    group = Group("group", "affinity")
    hosts = alike(2)
    rig.seed(Cloud(hosts, groups=[group]))
    (first,) = rig.in_turn([rig.records.boot(SMALL, group)])
    # As a worker leaves it that is killed before it sees the first member's claim.
    (stray,) = rig.records.boot(SMALL, group).instances
    other = next(host for host in hosts if host.name != first.host)
    rig.write_allocation(stray, {other.uuid: {"VCPU": 1}})

    waiting = rig.conductor.send(rig.records.boot(SMALL, group), rig.workers[1].name)
    rig.conductor.listen(1)
    assert not waiting.answers
    rig.stack.placement.release(stray)

    rig.conductor.wait([waiting])
    assert waiting.host == first.host


def test_a_race_keeps_the_policy_when_answers_to_claims_are_lost(rig):
    group = Group("group", "anti-affinity")
    rig.seed(Cloud(alike(HOSTS), groups=[group]))
    lost = rig.placement.inject(after_effect(page(502)), is_claim)

    calls = rig.at_once([rig.records.boot(SMALL, group) for _ in range(HOSTS)])

    unanswered = {instance for claim in lost.struck for instance in claim.allocations()}
    assert len(unanswered) == len(set(hosts_of(calls))) == HOSTS
    assert rig.stack.allocations() == promised(calls)
