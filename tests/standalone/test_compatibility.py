"""A worker on the ledger of commit 0d53505 answers, and writes, as that commit's worker did."""

import json

import pytest

from compatibility.record import FIXTURES, run_session

pytestmark = pytest.mark.quick


@pytest.fixture
def site(file_site):
    return file_site


def without_new_keys(new, old):
    """JSON may gain keys, so only those that `old` has are compared."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_new_keys(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_new_keys, new, old))
    return new


def corrected(old):
    """The released answers that were wrong, and what stands in their place."""
    message = old.get("message")
    if message in ({"flavour": "small"}, {"action": "boot"}):
        # These are well-formed.
        error = old["reply"]["error"]
        error["message"] = error["message"].replace("Malformed message", "Invalid message")
        # There are more keys and actions to name.
        keys = "`dry_run`, `host`, `name`, `labels`, `host_labels`, `spread`"
        actions = (
            "one of schedule, catalog, release, list, show, move, resize, confirm, revert,"
            " list_hosts, report_host, cordon, uncordon, remove_host"
        )
        for was, now in [
            ("`dry_run`", keys),
            ("schedule, release, catalog", actions),
            (" or ", ", "),
        ]:
            error["message"] = error["message"].replace(was, now)
    if message in ({"flavor": "nic", "dry_run": True}, {"flavor": "gpu", "count": 3}):
        # Hosts that have no such device at all were counted with the one whose devices are taken.
        reasons = old["reply"]["error"]["why"]["reasons"]
        lack, owner = reasons.pop(), {"nic": "compute", "gpu": "gpu"}[message["flavor"]]
        reasons.append(lack | {"hosts": lack["hosts"] - 1, "permanent": True})
        reasons.append(lack | {"hosts": 1, "nearest": owner})
    return old


def test_commands_messages_and_the_ledger_are_as_released(site, plain):
    recorded = map(json.loads, (FIXTURES / "session.jsonl").read_text().splitlines())
    # See `with_released_weights` in compatibility/corrections.rs.
    cloud = (FIXTURES / "cloud.yaml").read_text()
    cloud = cloud.replace("    vcpus: 24\n", "    vcpus: 24\n    allocation_ratios: {vcpus: 12}\n")
    for new, old in zip(run_session(site, plain, cloud), recorded, strict=True):
        expected = corrected(old)
        assert without_new_keys(new, expected) == expected
