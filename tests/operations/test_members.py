"""A member of a server group fares as it does with Nova's scheduler, whatever is done to it."""

from dataclasses import replace

import pytest

from lab.stack import MODES
from operations.stories import POLICIES, STORIES, Story, tell
from operations.world import PYTHON

#: Every plot and every policy once at least. `scripts/stress matrix` runs the others too.
IN_CI = {
    Story("cross-cell resize", "anti-affinity", False),
    Story("cold migration", "anti-affinity", True),
    Story("resize", "two per host", True),
    Story("live migration", "anti-affinity", True),
    Story("live migration", "affinity", False),
    Story("shelving", "affinity", True),
    Story("boots on named hosts", "anti-affinity", False),
    Story("boot of several", "soft-anti-affinity", True),
    Story("rebuild and soft delete", "anti-affinity", False),
    Story("evacuation", "soft-affinity", True),
    Story("evacuation", "affinity", False),
    Story("evacuation to a free host", "anti-affinity", False),
    Story("evacuation to a peer", "anti-affinity", True),
}
each_story = pytest.mark.parametrize(
    "story",
    [pytest.param(it, marks=[] if it in IN_CI else pytest.mark.long) for it in STORIES],
    ids=str,
)


@pytest.fixture(scope="module")
def with_python(world, selected):
    return tell(world, PYTHON, selected("story"))


@pytest.fixture(scope="module", params=MODES)
def with_novasched(request, world, selected):
    return tell(world, request.param, selected("story"))


def with_departure(story, step):
    """A member whose resize awaits confirmation also counts on the host that it may go back to.

    That is the row "Has a migration under way" in docs/compatibility.md.
    """
    (outcome, *_) = step.outcomes
    if outcome.vm_state != "resized" or not step.admits:
        return step
    (source,) = set(step.admits) - {outcome.host}
    policy = POLICIES[story.policy]
    has_room = story.peers.count(source) + 1 < (policy.max_server_per_host or 1)
    return replace(step, admits=step.admits | {source: policy.name == "affinity" or has_room})


@each_story
def test_the_story_is_a_fair_trial(story, with_python):
    """Two schedulers would also agree if the cloud were broken."""
    assert with_python[story].mishap is None
    for step in with_python[story].steps:
        for outcome in step.outcomes:
            if outcome.error:
                assert outcome.error.startswith(("No valid host", "HTTP 400")), str(step)
                assert story.has_peers or not story.policy.startswith("soft-"), str(step)


@each_story
def test_a_member_fares_as_with_novas_scheduler(story, with_python, with_novasched):
    expected = [with_departure(story, step) for step in with_python[story].steps]

    assert list(map(str, with_novasched[story].steps)) == list(map(str, expected))
    assert with_novasched[story].mishap is None
