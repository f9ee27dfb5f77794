"""Two workers and Nova's own scheduler serve one cloud, as during a roll-out."""

import threading

from lab.cloud import Cloud, Group
from lab.process import PATIENCE, wait_until
from reliability.checker import Verdict, check
from reliability.proxies import after_effect, is_claim
from reliability.rig import SMALL, alike, promised

HOSTS, BOOTS = 4, 18


def test_two_workers_and_a_python_scheduler(bare_rig):
    rig, group = bare_rig, Group("apart", "anti-affinity")
    # With room to spare, since Python does not notice when Placement lets it overfill a host.
    rig.seed(Cloud(alike(HOSTS), groups=[group]))
    with rig.stack.python_scheduler() as python:
        mirror, ask = rig.start(["mirror", "ask"])

        # Python sends no hint, and no compute has reported its claim.
        calls = [
            rig.conductor.call(rig.records.boot(SMALL, group), scheduler.name)
            for scheduler in (python, mirror, ask, mirror)
        ]
        assert len({call.host for call in calls}) == HOSTS

        shared = [rig.conductor.send(rig.records.boot(SMALL)) for _ in range(BOOTS)]
        rig.conductor.wait(shared)

    writers = rig.placement.writers
    served = {min(writers.get(c.instances[0], {python.name})) for c in shared if c.answer.hosts}
    assert served == {python.name, mirror.name, ask.name}
    assert len(rig.stack.allocations()) == HOSTS + BOOTS
    assert check(rig.stack, calls + shared) == Verdict()


def test_python_never_gets_a_call_that_a_killed_worker_has_claimed_for(bare_rig):
    rig, killed = bare_rig, threading.Event()
    rig.seed(Cloud(alike(HOSTS)))
    (worker,) = rig.start(["mirror"])
    held = rig.placement.inject(after_effect(lambda _: killed.wait(PATIENCE) and None), is_claim)
    # One call is under way when Python comes, and one begins beside it.
    lost = [rig.conductor.send(rig.records.boot(SMALL))]
    wait_until(rig.stack.allocations, "the first claim")
    with rig.stack.python_scheduler():
        worker.wait_for_log("acknowledged before they run")
        lost.append(rig.conductor.send(rig.records.boot(SMALL), worker.name))
        before = wait_until(lambda: len(it := rig.stack.allocations()) == 2 and it, "the claims")
        worker.kill()
        killed.set()

        later = rig.conductor.call(rig.records.boot(SMALL))

        assert len(held.struck) == 2
        assert rig.stack.allocations() == before | promised([later])
        assert not any(call.answers for call in lost)
        worker.start()
    worker.wait_for_log("acknowledged after their answers")
