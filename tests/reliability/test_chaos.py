"""A slice of `scripts/stress chaos`, and proof that its checker can fail."""

import pytest

from lab.cloud import Cloud, Group
from reliability import faults
from reliability.chaos import Run
from reliability.checker import BROKER_KILLED, Verdict, check
from reliability.conductor import Call
from reliability.rig import SMALL, alike

ROUND = 12


@pytest.mark.alone
def test_every_fault_once(bare_rig):
    run = Run(bare_rig, [bare_rig.stack.rabbit], seed=1, round_size=ROUND)

    run.play(ROUND * len(faults.ALL))

    print(run.tally)
    assert all(run.tally[f"fault: {fault.__name__}"] for fault in faults.ALL)
    assert run.tally["answer: placed"] > run.sent / 4


def test_the_checker_catches_planted_violations(bare_rig):
    rig, hosts = bare_rig, alike(2)
    apart, together = Group("apart", "anti-affinity"), Group("together", "affinity")
    rig.seed(Cloud(hosts, groups=[apart, together]))
    (worker,) = rig.start(["mirror"])
    calls = rig.in_turn([rig.records.boot(SMALL, group, 2) for group in (apart, together)])

    def verdict():
        return check(rig.stack, calls, rig.placement.writers)

    def kinds(problems):
        return sorted(problem.partition(":")[0] for problem in problems)

    assert verdict() == Verdict()

    answers = calls[0].answers
    calls[0].answers, calls[0].deaf = [], True
    assert kinds(verdict().unsettled) == ["allocation without an answer"] * 2
    calls[0].suffered = {"a worker that never wrote it"}
    assert len(verdict().unsettled) == 2
    for event, excuse in [(worker.name, "killed worker"), (BROKER_KILLED, "killed broker")]:
        calls[0].suffered = {event}
        assert not verdict().unsettled
        assert excuse in verdict().excused[calls[0]]
    calls[0].answers = answers

    calls.append(Call(SMALL, ["never sent"]))
    assert verdict().unsettled == ["no answer for ['never sent']"]

    calls[0].group, calls[1].group = together, apart
    rig.stack.placement.release(calls[0].instances[0])
    rig.write_allocation(hosts[0].uuid, {hosts[0].uuid: {"DISK_GB": 500}})
    rig.stack.database.query("UPDATE placement.inventories SET total = 499 WHERE total = 1000")
    assert kinds(verdict().violations) == [
        "allocation that nobody asked for",
        "answer without its allocation",
        "group violated",
        "group violated",
        "over capacity",
    ]
