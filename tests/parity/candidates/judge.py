"""Puts one query to Placement and to novasched, and fails unless they agree.

Placement 16 has three faults here, which novasched does not copy. Where one may be at work and
the answers differ, Placement is asked again in a way that avoids the fault, or else has to grant
what we offer. Any other difference fails.

- *Amounts added in place.* Unless `group_policy=none`, when the unsuffixed group and another take
  one class from one provider, it adds the second amount to an object that other candidates share
  (`copy_arr_if_needed`). Those then ask for too much, or are dropped.
- *One anchor kept.* When sharing providers serve all of the unsuffixed group, it keeps that for
  just one of the trees that they serve (`_alloc_candidates_multiple_providers`).
- *A nested sharing provider* that can serve the unsuffixed group may end in a `KeyError` and 500.

One difference is ours. Placement answers 400 to a forbidden trait that was never defined; the
mirror knows only the traits that providers have, and answers as if it were not named.
"""

import copy
import json
import re
import subprocess
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from lab import schemas
from lab.driver import driver_binary
from lab.mariadb import MariaDB, Row
from lab.placement import Placement
from lab.process import run_folder
from lab.wsgi import HttpError
from parity.candidates import tables
from parity.candidates.model import Query, Trees, providers_of

Candidate = dict[str, Any]
#: By the UUID of a tree's root.
Candidates = dict[str, list[Candidate]]

AGREED = "agreed"
REFUSED = "agreed that the query is refused"
UNDEFINED_TRAIT = "ours: an undefined forbidden trait is ignored"
ADDED_IN_PLACE = "Placement's fault: amounts added in place"
ONE_ANCHOR = "Placement's fault: one anchor kept"
CRASHED = "Placement's fault: 500 for a nested sharing provider"


class Driver:
    """novasched's search, in `novasched-driver candidates`."""

    def __init__(self, child: "subprocess.Popen[str]") -> None:
        self._child = child

    def candidates(self, trees: Trees, query: Query) -> Candidates:
        assert self._child.stdin
        assert self._child.stdout
        case = {"trees": trees, "query": query}
        print(json.dumps(case, default=vars), file=self._child.stdin, flush=True)
        answers = json.loads(self._child.stdout.readline())
        for root, answer in answers.items():
            assert answer["retained"] == bool(answer["candidates"]), (root, answer, case)
        return {root: answer["candidates"] for root, answer in answers.items()}


@contextmanager
def services() -> Iterator[tuple[MariaDB, Placement, Driver]]:
    """What a `Judge` needs, running."""
    command, pipe = [str(driver_binary()), "candidates"], subprocess.PIPE
    folder = run_folder("candidates")
    with (
        MariaDB(folder, schemas.template()) as database,
        Placement(folder, database.url("placement"), keystone=None) as placement,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child,
    ):
        yield database, placement, Driver(child)


class Judge:
    def __init__(self, database: MariaDB, placement: Placement, driver: Driver) -> None:
        self._database = database
        self._placement = placement
        self.driver = driver
        self.trees: Trees = []
        self.counts: Counter[str] = Counter()
        #: Each question with our answer, as a recording holds them.
        self.lines: list[dict[str, Any]] = []

    def load(self, trees: Trees) -> None:
        """Make these Placement's only providers, each root with a trait to single it out by."""
        trees = copy.deepcopy(trees)
        for number, tree in enumerate(trees):
            tree[0].traits.append(_root_trait(number))
        with self._database.transaction() as cursor:

            def select(statement: str) -> list[Row]:
                cursor.execute(statement)
                return list(cursor.fetchall())

            cursor.execute("USE placement")
            tables.write(cursor, trees)
            self.trees = tables.read(select)

    def answer(self, query: Query) -> Candidates:
        """Our candidates, which the caller must go on to check against Placement."""
        ours = self.driver.candidates(self.trees, query)
        question = json.loads(json.dumps({"trees": self.trees, "query": query}, default=vars))
        self.lines.append({"question": question, "answer": ours})
        return ours

    def compare(self, query: Query) -> tuple[str, Candidates]:
        """How the comparison ended, and our candidates."""
        ours = self.answer(query)
        try:
            verdict = self._verdict(query, ours)
        except AssertionError as error:
            error.add_note(
                f"query: {query.encode()}\ntrees: {json.dumps(self.trees, default=vars)}"
            )
            raise
        self.counts.update({"cases": 1, verdict: 1})
        self.counts["cases with candidates"] += any(ours.values())
        self.counts["candidates"] += sum(map(len, ours.values()))
        return verdict, ours

    def claim(self, candidates: list[Candidate]) -> None:
        """Claim them all at once, which raises if Placement refuses, and give them back."""
        owner = {"project_id": "oracle", "user_id": "oracle"}
        claims = {str(uuid.uuid4()): candidate for candidate in candidates}
        body = {key: it | owner | {"consumer_generation": None} for key, it in claims.items()}
        self._placement.call("POST", "/allocations", body)
        self._database.query("DELETE FROM placement.allocations WHERE consumer_id IN %s", [*claims])
        self.counts["claims granted"] += len(claims)

    def ask(self, query: Query) -> Candidates:
        """Placement's candidates, filed under each root that they take from, as Nova does."""
        answer = self._placement.call("GET", f"/allocation_candidates?{query.encode()}")
        found = answer["allocation_requests"]
        return {
            t[0].uuid: [it for it in found if t[0].uuid in it["allocations"]] for t in self.trees
        }

    def _verdict(self, query: Query, ours: Candidates) -> str:
        for candidates in ours.values():
            assert len(_canonical(query, candidates)) == len(candidates), "offered twice"
        try:
            if self._agree(query, ours, self.ask(query)):
                return AGREED
            return self._blame(query, ours)
        except HttpError as error:
            if error.status == 400:
                return self._verdict_on_refusal(query, ours, str(error))
            if error.status != 500 or not self._may_crash(query):
                raise
        for candidates in filter(None, ours.values()):
            self.claim(candidates[:1])
        return CRASHED

    def _verdict_on_refusal(self, query: Query, ours: Candidates, refusal: str) -> str:
        if not any(ours.values()):
            return REFUSED
        rest = _without_undefined(query, refusal)
        assert rest != query, f"{refusal}, but we offer {ours}"
        self._verdict(rest, ours)
        return UNDEFINED_TRAIT

    def _agree(self, query: Query, ours: Candidates, theirs: Candidates) -> bool:
        for root, *_ in self.trees:
            mine, its = _canonical(query, ours[root.uuid]), _canonical(query, theirs[root.uuid])
            # A sharing root is also in the candidates of the trees that it serves.
            if not (mine <= its if root.shares else mine == its):
                return False
        return True

    def _blame(self, query: Query, ours: Candidates) -> str:
        if _may_add_in_place(query) and self._agree(query, ours, self._ask_with_copies(query)):
            return ADDED_IN_PLACE
        assert self._may_keep_one_anchor(query), f"ours: {ours}\ntheirs: {self.ask(query)}"
        for number, (root, *_) in enumerate(self.trees):
            alone = replace(query, root_required=[*query.root_required, _root_trait(number)])
            theirs = self._ask_with_copies(alone)[root.uuid]
            assert _canonical(query, ours[root.uuid]) == _canonical(query, theirs), root.uuid
        return ONE_ANCHOR

    def _ask_with_copies(self, query: Query) -> Candidates:
        """Ask with `group_policy=none`, and apply `isolate` to the mappings in the answer."""

        def is_allowed(candidate: Candidate) -> bool:
            used = [uuids[0] for suffix, uuids in candidate["mappings"].items() if suffix]
            return query.group_policy != "isolate" or len(set(used)) == len(used)

        answer = self.ask(replace(query, group_policy="none"))
        return {root: list(filter(is_allowed, found)) for root, found in answer.items()}

    def _may_keep_one_anchor(self, query: Query) -> bool:
        shared = {name for p in providers_of(self.trees) if p.shares for name in p.inventories}
        return "" in query.groups and set(query.groups[""].resources) <= shared

    def _may_crash(self, query: Query) -> bool:
        nested = [p for p in providers_of(self.trees) if p.shares and p.parent]
        asked = query.groups[""].resources if "" in query.groups else {}
        return any(name in provider.inventories for provider in nested for name in asked)


def _may_add_in_place(query: Query) -> bool:
    suffixed = {name for suffix, g in query.groups.items() if suffix for name in g.resources}
    spread = query.groups[""].resources if "" in query.groups else {}
    return query.group_policy != "none" and not suffixed.isdisjoint(spread)


def _without_undefined(query: Query, refusal: str) -> Query:
    found = re.search(r"No such trait\(s\): ([A-Z0-9_, ]+)", refusal)
    undefined = found[1].split(", ") if found else []
    rest = copy.deepcopy(query)
    for names in [rest.root_forbidden, *(it.forbidden_traits for it in rest.groups.values())]:
        names[:] = [name for name in names if name not in undefined]
    return rest


def _root_trait(number: int) -> str:
    return f"CUSTOM_ROOT_{number}"


def _canonical(query: Query, candidates: list[Candidate]) -> set[str]:
    """The candidates, with those that differ only by swapping like groups made equal."""

    def likeness(suffix: str) -> str:
        content = {k: sorted(v) if isinstance(v, list) else v for k, v in group(suffix).items()}
        rules = [suffix in rule for rule in query.same_subtree]
        pci_request = re.fullmatch(r"([0-9a-f-]{36})-\d+", suffix)
        facts = [bool(suffix), content, rules, pci_request and pci_request[1]]
        return json.dumps(facts, sort_keys=True)

    def group(suffix: str) -> dict[str, Any]:
        return asdict(query.groups[suffix]) | {"member_of": str(query.groups[suffix].member_of)}

    names = {suffix: likeness(suffix) for suffix in query.groups} if candidates else {}

    def form(candidate: Candidate) -> str:
        mappings = sorted((names[s], sorted(uuids)) for s, uuids in candidate["mappings"].items())
        return json.dumps([candidate["allocations"], mappings], sort_keys=True)

    return {form(candidate) for candidate in candidates}
