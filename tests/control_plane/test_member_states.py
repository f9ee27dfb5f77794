"""Where a member of a server group counts, in every state that Nova has, for either scheduler."""

import re
from dataclasses import dataclass
from pathlib import Path

import nova
import pytest
from nova.objects.fields import InstanceState, InstanceTaskState, MigrationType

from lab import caller
from lab.cloud import Cloud, Group, Guest, Host, uuid_of
from lab.stack import MODES
from reliability.records import Records

#: The host that the member's row names, one with an allocation of it, and its migration's end.
OWN, CLAIMED, DESTINATION = "own", "claimed", "destination"
#: With a spare one, so that no request is refused.
HOSTS = [OWN, CLAIMED, DESTINATION, "spare"]
CONFIG = {"scheduler": {"max_attempts": len(HOSTS)}}

#: In these tasks a scheduler may have claimed a host that the instance's row does not name yet.
CLAIMING = {"scheduling", "spawning", "unshelving", "migrating"} | {
    task for task in InstanceTaskState.ALL if task.startswith(("resize", "rebuild"))
}
TASK_OF = {
    "migration": "resize_migrating",
    "resize": "resize_migrating",
    "live-migration": "migrating",
    "evacuation": "rebuilding",
}
ENDED = {"confirmed", "reverted", "completed", "done", "cancelled", "error", "failed"}


def migration_statuses():
    """Nova keeps no list of them, so these are the ones that its code writes."""
    written = re.compile(r"(?:migration\.status = |_set_migration_status\(\w+, |status=)'([^']+)'")
    found = set()
    for folder in ("compute", "conductor", "virt/libvirt"):
        for path in (Path(nova.__file__).parent / folder).rglob("*.py"):
            lines = (line for line in path.read_text().splitlines() if "migration" in line)
            found.update(*map(written.findall, lines))
    assert found > ENDED
    return sorted(found)


@dataclass(frozen=True)
class Case:
    vm_state: str
    task_state: str | None = None
    host: str | None = OWN
    has_claim: bool = False
    is_deleted: bool = False
    #: The type and status of its migration, and how many days ago that was saved.
    migration: tuple[str, str, int] | None = None

    @property
    def group(self):
        return Group(uuid_of(repr(self)), "anti-affinity", [self.member])

    @property
    def member(self):
        return uuid_of(f"member {self}")


def cases():
    """Each case, and where docs/compatibility.md says that it counts apart from its own host."""
    # The claim is what an evacuation leaves on a host that has not come back.
    for state in InstanceState.ALL:
        yield Case(state, has_claim=True), set()
    for task in InstanceTaskState.ALL:
        yield Case("active", task, has_claim=True), {CLAIMED} if task in CLAIMING else set()
    yield Case("deleted", has_claim=True, is_deleted=True), set()
    for state in ("shelved_offloaded", "error", "deleted"):
        yield Case(state, host=None, has_claim=True), set()
    for state, task in [
        ("building", None),
        ("building", "scheduling"),
        ("shelved_offloaded", "unshelving"),
        ("shelved_offloaded", "spawning"),
    ]:
        yield Case(state, task, host=None, has_claim=True), {CLAIMED}
    for status in migration_statuses():
        under_way = set() if status in ENDED | {"accepted"} else {DESTINATION}
        for kind in MigrationType.ALL:
            yield Case("active", TASK_OF[kind], migration=(kind, status, 1)), under_way
            yield Case("active", migration=(kind, status, 200)), set()
        yield Case("resized", migration=("resize", status, 200)), under_way
        yield Case("active", migration=("evacuation", status, 0)), under_way


def own_host(case):
    return {case.host} if case.host and not case.is_deleted else set()


@pytest.fixture(scope="module")
def elsewhere(stack):
    """`cases`, seeded into one cloud, each with a group of its own."""
    found = dict(cases())
    hosts = {name: Host(name, vcpus=1024, memory_mb=2**20) for name in HOSTS}
    for case in found:
        held = [case.host, case.has_claim and CLAIMED]
        allocations = {hosts[name].uuid: {"VCPU": 1} for name in held if name}
        hosts[OWN].guests.append(Guest(case.member, allocations=allocations))
    stack.seed(Cloud(list(hosts.values()), groups=[case.group for case in found]))
    records = Records(stack.database)
    for case in found:
        state = {"vm_state": case.vm_state, "task_state": case.task_state}
        records.change(case.member, host=case.host, node=case.host, **state)
        if case.vm_state == "soft-delete":
            records.soft_delete(case.member)
        if case.is_deleted:
            records.change(case.member, deleted=1)
        if case.migration:
            kind, status, days_ago = case.migration
            records.migration(case.member, kind, status, hosts[OWN], hosts[DESTINATION], days_ago)
    return found


def counts_on(stack, case):
    """The hosts that the member keeps a further one off."""
    group = caller.server_group(case.group, Cloud())
    group.hosts = sorted(own_host(case) if case.vm_state != "soft-delete" else [])
    return set(HOSTS) - set(stack.caller().ranking(caller.request_spec(instance_group=group)))


def assert_counted(stack, expected):
    found = {case: counts_on(stack, case) for case in expected}
    wrong = [f"{it}: {found[it]}, not {expected[it]}" for it in found if found[it] != expected[it]]
    assert not wrong, "\n".join(wrong)


def test_nova_counts_a_member_on_its_own_host_only(stack, elsewhere):
    config = CONFIG | {"filter_scheduler": {"track_instance_changes": False}}
    with stack.python_scheduler(config):
        assert_counted(stack, {case: own_host(case) for case in elsewhere})


@pytest.mark.parametrize("mode", MODES)
def test_novasched_also_counts_it_where_it_is_going(stack, elsewhere, mode):
    with stack.novasched(mode, CONFIG):
        assert_counted(stack, {case: own_host(case) | also for case, also in elsewhere.items()})
