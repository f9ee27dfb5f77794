"""Two workers and Nova's own scheduler serve one cloud, as during a roll-out."""

from lab.cloud import Cloud, Group
from reliability.checker import Verdict, check
from reliability.rig import SMALL, alike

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
    assert check(rig.stack, calls + shared, writers) == Verdict()
