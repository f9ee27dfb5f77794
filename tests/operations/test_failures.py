"""No failure of novasched harms a guest more than the same fault does with Nova's scheduler."""

import contextlib
from enum import IntEnum

import pytest

from lab.stack import MODES
from operations.faults import FAULTS, Wiring
from operations.ordeal import Ordeal
from operations.world import PYTHON

#: One for each way in which a failure travels. `scripts/stress matrix` runs the others too.
IN_CI = {
    "an aggregate's value is no number",
    "a hint is not JSON",
    "Placement's database is down",
    "the cells cannot be read",
    "Neutron has lost the port",
}


class Harm(IntEnum):
    NONE = 0
    #: Its owner can reboot or rebuild it.
    ERROR = 1
    #: Until an administrator resets it, Nova refuses every action but deleting it.
    STUCK = 2

    @classmethod
    def of(cls, outcome):
        if outcome.task_state:
            return cls.STUCK
        return cls.ERROR if outcome.vm_state == "error" else cls.NONE


@pytest.fixture(scope="module")
def ordeal(world, selected):
    with contextlib.closing(Wiring(world)) as wiring:
        yield Ordeal(wiring, selected("fault"))


@pytest.fixture(scope="module")
def with_python(ordeal):
    return ordeal.run(PYTHON)


@pytest.fixture(scope="module", params=MODES)
def with_novasched(request, ordeal):
    return ordeal.run(request.param)


@pytest.mark.parametrize(
    "fault", [pytest.param(it, marks=[] if it in IN_CI else pytest.mark.long) for it in FAULTS]
)
def test_no_guest_is_harmed_more_than_with_novas_scheduler(fault, with_python, with_novasched):
    ours, theirs = with_novasched[fault], with_python[fault]

    assert FAULTS[fault].told in ours["boot"].error
    assert (ours["boot"].vm_state, ours["boot"].holds) == ("error", ())
    worse = [
        f"{operation}: {outcome}\n  with Nova's scheduler: {theirs[operation]}"
        for operation, outcome in ours.items()
        if Harm.of(outcome) > Harm.of(theirs[operation])
    ]
    assert not worse, "\n".join(worse)
