"""One live world in which Nova and novasched run the same Python filters and weighers."""

import pytest

from lab import plugins
from lab.cloud import uuid_of
from parity.differential import clouds, rules, world
from parity.differential.case import Case
from parity.differential.judge import Score, Trial

NAMES = {cls.__name__ for cls in [*plugins.habits(), *plugins.WEIGHERS]} | set(rules.OUT_OF_TREE)


def test_plugins_give_novas_answers_and_each_of_them_matters(stack):
    generated = world.with_plugins(world.generate(2))
    for host in clouds.HOST_NAMES[:6]:
        case = Case(len(generated.cases), [uuid_of(f"rebuilt on {host}")])
        case.hints["_nova_check_type"] = ["rebuild"]
        case.spec_fields |= {"force_hosts": [host]}
        generated.cases.append(case)
    # Only the plugins are left to prove.
    score = Score(proven={(rule, claims) for rule in rules.ALL - NAMES for claims in (True, False)})

    with Trial(stack, generated, score) as trial:
        if disagreements := trial.run(["mirror", "asking"]):
            pytest.fail("\n\n".join(disagreements), pytrace=False)

    assert score.placed >= score.cases / 3, "too many refusals, which agree too easily"
    assert NAMES - {rule for rule, _ in score.proven} == set()
