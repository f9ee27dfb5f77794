"""One live world, for what a replay leaves out: SQL, RPC, Placement's API and Neutron."""

import pytest

from lab.cloud import uuid_of
from lab.schemas import nova_release
from parity.differential import clouds, rules, world
from parity.differential.case import Case
from parity.differential.judge import Score, Trial


def live_world():
    """It reads image properties and claims in flight, and is given every port and a real draw."""
    generated = world.generate(9)
    generated.settings["scheduler"]["query_placement_for_routed_network_aggregates"] = True
    generated.settings["filter_scheduler"]["host_subset_size"] = 2
    for case in generated.cases:
        # After several instances Nova draws once more for the alternates, and the reply hides how.
        case.return_alternates &= len(case.instances) == 1
    ports = [port["id"] for port in clouds.neutron_records()["ports"]] + [uuid_of("port-unknown")]
    networks = [{"port_id": port, "network_id": None} for port in ports]
    networks += [
        {"port_id": None, "network_id": uuid_of(it)} for it in ("routed", "flat", "broken")
    ]
    for network in networks:
        number = len(generated.cases)
        generated.cases.append(Case(number, [uuid_of(f"wired {number}")], networks=[network]))
    return generated


def test_all_modes_agree_with_nova_and_a_wrong_multiplier_does_not(stack):
    generated, score = live_world(), Score()
    multiplier = generated.settings["filter_scheduler"]["ram_weight_multiplier"]
    wrong = {"filter_scheduler": {"ram_weight_multiplier": -multiplier}}
    rankings = [case.number for case in generated.cases if not case.claims][:8]

    with Trial(stack, generated, score) as trial:
        if disagreements := trial.run(prove=False):
            pytest.fail("\n\n".join(disagreements), pytrace=False)
        assert score.placed >= score.cases / 2, "too many refusals, which agree too easily"
        caught = trial.run(["mirror"], rankings, wrong, prove=False)

    assert caught
    assert f"--seed {generated.seed} --case" in caught[0]


def test_the_rules_are_all_of_nova_34():
    counts = len(rules.FILTERS), len(rules.WEIGHER_PATHS), len(rules.PREFILTERS)
    assert (nova_release(), *counts) == (34, 22, 13, 14)
