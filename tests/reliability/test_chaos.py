"""A slice of `scripts/stress chaos`, and proof that its checker can fail."""

import pytest

from lab.cloud import Cloud, Group
from reliability import faults
from reliability.chaos import Run
from reliability.checker import BROKER_CUT, BROKER_KILLED, Verdict, check
from reliability.conductor import Answer, Call
from reliability.rig import SMALL, Rig, alike

ROUND = 12


@pytest.mark.alone
def test_every_fault_once(bare_rig):
    run = Run(bare_rig, [bare_rig.stack.rabbit], seed=1, round_size=ROUND)

    run.play(ROUND * len(faults.ALL))

    print(run.tally)
    assert all(run.tally[f"fault: {fault.__name__}"] for fault in faults.ALL)
    assert run.tally["answer: placed"] > run.sent / 4


@pytest.mark.parametrize("queues", ["classic", "quorum"])
def test_killed_workers_lose_nothing(stack, queues):
    stack.rabbit.add_vhosts(vhost := f"kills-{queues}")
    with Rig(stack, vhost) as rig:
        run = Run(rig, [stack.rabbit], seed=1, round_size=25, quorum=queues == "quorum")

        run.play(100, faults.KILLS)

    print(run.tally)
    assert run.tally["workers killed"] == 6
    assert not [what for what in run.tally if "leak" in what]


def test_the_checker_catches_planted_violations(bare_rig):
    rig, hosts = bare_rig, alike(2)
    apart, together = Group("apart", "anti-affinity"), Group("together", "affinity")
    rig.seed(Cloud(hosts, groups=[apart, together]))
    rig.start(["mirror"])
    calls = rig.in_turn([rig.records.boot(SMALL, group, 2) for group in (apart, together)])

    def verdict():
        return check(rig.stack, calls)

    def kinds(problems):
        return sorted(problem.partition(":")[0] for problem in problems)

    assert verdict() == Verdict()

    answers = calls[0].answers
    calls[0].answers, calls[0].deaf = [], True
    assert kinds(verdict().unsettled) == ["allocation without an answer"] * 2
    calls[0].suffered = {BROKER_CUT}
    assert len(verdict().unsettled) == 2
    calls[0].suffered = {BROKER_KILLED}
    assert not verdict().unsettled
    assert "killed broker" in verdict().excused[calls[0]]
    calls[0].answers = [*answers, Answer(["elsewhere"] * 2)]
    assert kinds(verdict().violations) == ["answered with two hosts"]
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
