"""Judges a cloud by Placement's tables and the callers' answers. It trusts no worker's word."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lab.cloud import Allocations, Group
from lab.stack import Stack
from reliability.conductor import Call

BROKER_KILLED = "a broker was killed"
BROKER_CUT = "the broker was cut off"
QUEUE_DELETED = "the queue was deleted"


@dataclass
class Verdict:
    #: What must never be seen.
    violations: list[str] = field(default_factory=list)
    #: What may be seen while a call or an undo is under way, and must not last.
    unsettled: list[str] = field(default_factory=list)
    #: By call, the loss that the manual allows for.
    excused: dict[Call, str] = field(default_factory=dict)


def check(stack: Stack, calls: Sequence[Call]) -> Verdict:
    """`calls` must account for every allocation. Nothing is excused for a killed worker."""
    held = stack.allocations()
    verdict = Verdict(_broken_groups(calls))
    calls_of = defaultdict(list)
    for call in calls:
        for instance in call.instances:
            calls_of[instance].append(call)
        if not call.answers and not call.deaf:
            if call.suffered & {BROKER_KILLED, QUEUE_DELETED}:
                verdict.excused[call] = "call lost, nothing leaked"
            else:
                verdict.unsettled.append(f"no answer for {call.instances}")
        if len({tuple(answer.hosts) for answer in call.answers if not answer.error}) > 1:
            verdict.violations.append(f"answered with two hosts: {call.instances}")
    strangers = held.keys() - calls_of.keys()
    verdict.violations += [f"allocation that nobody asked for: {each}" for each in strangers]

    dues = {instance: _due(instance, its_calls) for instance, its_calls in calls_of.items()}
    # A claim that is about to be undone may overfill a host for a moment. It is judged below.
    verdict.violations += _over_capacity(stack, held | dues)

    for instance, its_calls in calls_of.items():
        has, due = held.get(instance, {}), dues[instance]
        if any(has.get(provider) != amounts for provider, amounts in due.items()):
            verdict.violations.append(f"answer without its allocation: {instance} {due} {has}")
        elif has != due:
            excuses = {call: why for call in its_calls if (why := _excuse(call))}
            verdict.excused |= excuses
            if not excuses:
                verdict.unsettled.append(f"allocation without an answer: {instance} {has}")
    return verdict


def _due(instance: str, calls: Iterable[Call]) -> Allocations:
    due: Allocations = {}
    for call in calls:
        if call.answers and not call.answer.error:
            due |= call.answer.allocations[call.instances.index(instance)]
    return due


def _excuse(call: Call) -> str | None:
    if BROKER_KILLED in call.suffered and not call.answers:
        return "leak: a killed broker held the reply"
    is_outdone = len(call.answers) > 1 and call.answer.error
    if call.suffered & {BROKER_KILLED, BROKER_CUT} and is_outdone:
        return "leak: the broker lost the acknowledgement of a refusal, and then there was room"
    return None


def _over_capacity(stack: Stack, held: Mapping[str, Allocations]) -> list[str]:
    used: Counter[tuple[str, str]] = Counter()
    for allocations in held.values():
        for provider, amounts in allocations.items():
            used.update({(provider, name): amount for name, amount in amounts.items()})
    capacity = {
        (row["uuid"], row["name"]): (row["total"] - row["reserved"]) * row["allocation_ratio"]
        for row in stack.database.query(
            "SELECT p.uuid, c.name, i.total, i.reserved, i.allocation_ratio"
            " FROM placement.inventories i"
            " JOIN placement.resource_providers p ON p.id = i.resource_provider_id"
            " JOIN placement.resource_classes c ON c.id = i.resource_class_id"
        )
    }
    return [f"over capacity: {key} {n}" for key, n in used.items() if n > capacity.get(key, 0)]


def _broken_groups(calls: Iterable[Call]) -> list[str]:
    members: dict[str, tuple[Group, Counter[str]]] = {}
    for call in calls:
        if call.group and call.answers:
            _, hosts = members.setdefault(call.group.uuid, (call.group, Counter()))
            hosts.update(call.answer.hosts)

    def is_broken(group: Group, hosts: Counter[str]) -> bool:
        if group.policy == "anti-affinity":
            return max(hosts.values(), default=0) > (group.max_server_per_host or 1)
        return group.policy == "affinity" and len(hosts) > 1

    return [
        f"group violated: {g.name} {dict(on)}" for g, on in members.values() if is_broken(g, on)
    ]
