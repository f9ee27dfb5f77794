"""The trees and queries to put to a `Judge`. Each function fails an assertion if it is not met."""

import copy
from dataclasses import replace
from random import Random

import pytest

from lab.wsgi import HttpError
from parity.candidates import generate, upstream
from parity.candidates import judge as verdicts
from parity.candidates.features import Coverage
from parity.candidates.judge import Judge
from parity.candidates.model import SHARING, Group, Inventory, Provider, Query, Trees

QUERIES_PER_WORLD = 10
CASES_PER_CLAIM = 10
CASES_PER_PROGRESS_LINE = 250
AGGREGATE = generate.AGGREGATES[0]


def uuid(number: int) -> str:
    return f"00000000-0000-4000-8000-{number:012}"


def telling_query(rng: Random, judge: Judge, coverage: Coverage) -> Query:
    """If a few draws give one, a query that has candidates and shows a feature not yet seen."""
    best = None
    for _ in range(30):
        query = generate.query(rng, judge.trees)
        found = judge.driver.candidates(judge.trees, query)
        if any(found.values()):
            best = query
            if not coverage.missing() or coverage.news(judge.trees, query, found):
                break
    return best or query


def generated_cases(judge: Judge, seed: int, cases: int) -> None:
    coverage = Coverage(judge.driver)
    for case in range(cases):
        rng = Random(f"{seed} {case}")
        if case % QUERIES_PER_WORLD == 0:
            judge.load(generate.trees(rng))
        # Half the queries are picked by our own answers. The rest owe nothing to us.
        query = (
            telling_query(rng, judge, coverage) if case % 2 else generate.query(rng, judge.trees)
        )
        verdict, found = judge.compare(query)
        if verdict == verdicts.AGREED:
            coverage.observe(judge.trees, query, found)
        if case % CASES_PER_CLAIM == 1 and (offered := [c for cs in found.values() for c in cs]):
            judge.claim([rng.choice(offered)])
        if (case + 1) % CASES_PER_PROGRESS_LINE == 0:
            print(dict(judge.counts), flush=True)

    assert not coverage.missing(), coverage.missing()
    assert judge.counts[verdicts.REFUSED] > 0
    assert judge.counts[verdicts.AGREED] > 0.85 * cases
    assert judge.counts["cases with candidates"] > 0.35 * cases


def placements_own_tests(judge: Judge, fixture: upstream.Fixture, rng: Random, extra: int) -> None:
    """The fixture's trees, with its queries and `extra` generated ones."""
    # Many of these roots have no inventory, and a candidate that leaves out the root is no use to
    # Nova. So each root gets some, and a query that finds nothing is put again with a bit of it.
    trees = copy.deepcopy(fixture.trees)
    for root, *_ in trees:
        if not root.shares:
            root.inventories["CUSTOM_HOST"] = Inventory(1)
    judge.load(trees)
    generated = [generate.query(rng, judge.trees) for _ in range(extra)]
    assert fixture.queries

    for query in fixture.queries + generated:
        verdict, found = judge.compare(query)
        if verdict != verdicts.REFUSED and not any(found.values()):
            spread = query.groups.get("", Group())
            spread = replace(spread, resources=spread.resources | {"CUSTOM_HOST": 1})
            judge.compare(replace(query, groups=query.groups | {"": spread}))

    assert judge.counts["cases with candidates"] > 0


def near_boundary(ratios: list[float]) -> Trees:
    """One host for each ratio and size, with about 3 VCPU left."""
    sizes = [(ratio, total) for ratio in ratios for total in (10, 100, 1000, 786_430)]
    inventories = [
        Inventory(total + 2, 2, allocation_ratio=ratio, used=round(total * ratio) - 3)
        for ratio, total in sizes
    ]
    return [[Provider(uuid(n), inventories={"VCPU": it})] for n, it in enumerate(inventories)]


def capacity_at_the_boundary(judge: Judge) -> None:
    judge.load(near_boundary([0.7, 0.9, 1.001, 1.1, 1.15, 1.3, 1.5, 2.3, 4.1, 8.2, 16.0, 1.33333]))

    _, whole = judge.compare(Query({"": Group({"VCPU": 3})}))
    _, parts = judge.compare(Query({"1": Group({"VCPU": 1}), "2": Group({"VCPU": 2})}, "none"))
    for amount in (2, 4):
        judge.compare(Query({"": Group({"VCPU": amount})}))

    assert judge.counts[verdicts.AGREED] == 4
    # 10 x 0.7 is just under 7 in Placement's SQL, which sees each group alone, and 7 in its Python.
    assert (len(whole[uuid(0)]), len(parts[uuid(0)])) == (0, 1)
    judge.claim([candidates[0] for candidates in parts.values() if candidates])
    refused = [root for root, candidates in parts.items() if not candidates]
    assert refused
    for root in refused:
        with pytest.raises(HttpError, match="409"):
            judge.claim([{"allocations": {root: {"resources": {"VCPU": 3}}}}])


def ratios_of_over_six_digits_may_differ_by_a_unit_but_claims_are_granted(judge: Judge) -> None:
    """The database prints six digits, so the mirror cannot know what Placement's SQL uses."""
    judge.load(near_boundary([1.1666666, 1.3333333, 0.6666666, 2.7182818, 1.0999996]))
    query = Query({"": Group({"VCPU": 3})})

    ours, theirs = judge.answer(query), judge.ask(query)

    # 10 x 1.0999996 is under 11, but a claim is checked with 1.1.
    assert (len(ours[uuid(16)]), len(theirs[uuid(16)])) == (1, 0)
    assert all(ours[root] for root in theirs if theirs[root])
    judge.claim([candidates[0] for candidates in ours.values() if candidates])


def placement_adds_amounts_in_place(judge: Judge) -> None:
    child = Provider(uuid(2), uuid(1), {"VCPU": Inventory(8)})
    judge.load([[Provider(uuid(1), None, {"VCPU": Inventory(8)}), child]])

    verdict, found = judge.compare(Query({"": Group({"VCPU": 1}), "1": Group({"VCPU": 2})}))

    assert verdict == verdicts.ADDED_IN_PLACE
    assert len(found[uuid(1)]) == 3


def placement_keeps_one_anchor(judge: Judge) -> None:
    hosts = [[Provider(uuid(n), None, {"VCPU": Inventory(8)}, [], [AGGREGATE])] for n in (1, 2)]
    pool = Provider(uuid(3), None, {"DISK_GB": Inventory(8)}, [SHARING], [AGGREGATE])
    judge.load([*hosts, [pool]])

    verdict, found = judge.compare(Query({"": Group({"DISK_GB": 1}), "1": Group({"VCPU": 1})}))

    assert verdict == verdicts.ONE_ANCHOR
    assert [len(found[uuid(n)]) for n in (1, 2)] == [1, 1]


def placement_fails_on_a_nested_sharing_provider(judge: Judge) -> None:
    host = Provider(uuid(1), None, {"VCPU": Inventory(8)}, [], [AGGREGATE])
    pool = Provider(uuid(3), uuid(2), {"DISK_GB": Inventory(8)}, [SHARING], [AGGREGATE])
    judge.load([[host], [Provider(uuid(2)), pool]])

    verdict, found = judge.compare(Query({"": Group({"VCPU": 1, "DISK_GB": 1})}))

    assert verdict == verdicts.CRASHED
    assert list(found[uuid(1)][0]["allocations"]) == [uuid(1), uuid(3)]


def a_forbidden_trait_that_was_never_defined_rules_nothing_out(judge: Judge) -> None:
    judge.load([[Provider(uuid(1), None, {"VCPU": Inventory(8)})]])
    query = Query({"": Group({"VCPU": 1}, forbidden_traits=["CUSTOM_UNDEFINED"])})

    verdict, found = judge.compare(query)

    assert verdict == verdicts.UNDEFINED_TRAIT
    assert len(found[uuid(1)]) == 1


EDGE_CASES = [
    capacity_at_the_boundary,
    ratios_of_over_six_digits_may_differ_by_a_unit_but_claims_are_granted,
    placement_adds_amounts_in_place,
    placement_keeps_one_anchor,
    placement_fails_on_a_nested_sharing_provider,
    a_forbidden_trait_that_was_never_defined_rules_nothing_out,
]
