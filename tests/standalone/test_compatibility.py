"""A worker on the ledger of commit 0d53505 answers, and writes, as that commit's worker did."""

import json

import pytest

from compatibility.record import FIXTURES, run_session

pytestmark = pytest.mark.quick


def without_new_keys(new, old):
    """JSON may gain keys, so only those that `old` has are compared."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_new_keys(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_new_keys, new, old))
    return new


def test_commands_messages_and_the_ledger_are_as_released(site, plain):
    recorded = map(json.loads, (FIXTURES / "session.jsonl").read_text().splitlines())
    for new, old in zip(run_session(site, plain), recorded, strict=True):
        assert without_new_keys(new, old) == old
