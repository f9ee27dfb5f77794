"""novasched's answers are Nova's. `differential/__init__.py` says how that is judged."""

import pytest

from lab.schemas import nova_release
from parity.differential import rules, world
from parity.differential.features import FEATURES
from parity.differential.judge import Score, Trial

SEEDS = range(10)


@pytest.fixture(scope="module")
def judged(stack):
    """Runs a world the first time that it is asked for, so that any test here can run alone."""
    score = Score()
    disagreements = {}

    def judge(seed):
        if seed not in disagreements:
            with Trial(stack, world.generate(seed), score) as trial:
                disagreements[seed] = trial.run()
        return disagreements[seed], score

    return judge


@pytest.mark.parametrize("seed", SEEDS)
def test_both_modes_agree_with_nova(judged, seed):
    disagreements, _ = judged(seed)
    if disagreements:
        pytest.fail("\n\n".join(disagreements), pytrace=False)


def test_every_rule_affected_an_outcome(judged):
    for seed in SEEDS:
        _, score = judged(seed)

    assert score.unproven() == []
    assert score.cases >= 500
    assert score.placed >= score.cases / 2, "too many refusals, which agree too easily"
    operations = ["multi_create", "migrate", "resize_across_cells", "evacuate", "rebuild"]
    forms = [f"RPC 4.{minor}" for minor in (0, 3, 4, 5)]
    wanted = [*(feature.__name__ for feature in FEATURES), *operations, *forms]
    assert [name for name in wanted if score.features[name] < 3] == []


def test_the_rules_are_all_of_nova_34():
    counts = len(rules.FILTERS), len(rules.WEIGHER_PATHS), len(rules.PREFILTERS)
    assert (nova_release(), *counts) == (34, 22, 13, 14)


def test_a_multiplier_that_is_ten_percent_off_is_caught(stack):
    # A world with hosts whose weights are close enough for so small an error to reorder them.
    generated = world.generate(SEEDS[2])
    multiplier = generated.settings["filter_scheduler"]["ram_weight_multiplier"]
    wrong = {"filter_scheduler": {"ram_weight_multiplier": multiplier * 1.1}}
    rankings = [case.number for case in generated.cases if not case.claims][:15]

    with Trial(stack, generated, Score()) as trial:
        assert trial.run(["mirror"], rankings, prove=False) == []
        caught = trial.run(["mirror"], rankings, wrong, prove=False)

    assert caught
    assert f"--seed {generated.seed} --case" in caught[0]
