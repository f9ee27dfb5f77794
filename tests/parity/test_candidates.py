"""Live Placement at the edges. `cargo test` replays these cases and the generated ones."""

import pytest

from parity.candidates import scenarios
from parity.candidates.judge import Judge, services


@pytest.fixture(scope="module")
def running():
    with services() as started:
        yield started


@pytest.mark.parametrize("scenario", scenarios.EDGE_CASES)
def test_placement_agrees_or_grants_the_claims(running, scenario):
    judge = Judge(*running)

    scenario(judge)

    assert judge.lines
