"""Calls, queries, replies, failures and notifications against Nova's own code. Needs no service."""

import json
import os
import subprocess
import sys

import pytest

from lab.process import ROOT

CASES = os.environ.get("NOVASCHED_ORACLE_CASES", "300")
SEED = os.environ.get("NOVASCHED_ORACLE_SEED", "0")
DRIVER = ROOT / "target/debug/examples/translation"
SETS = {"nova_object.changes", "cpuset", "pcpuset"}


@pytest.fixture(scope="module")
def cases():
    assert DRIVER.exists(), "run `cargo build --features internals --examples`"
    command = [sys.executable, "-m", "parity.translation", DRIVER, CASES, SEED]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def answered(cases):
    found = [case for case in cases if "reply" in case["nova"] and "reply" in case["ours"]]
    assert len(found) > len(cases) / 3
    return found


def comparable(value, key=None):
    """Without what Python leaves to chance: the order of sets, and the spacing of JSON."""
    if isinstance(value, dict):
        # Nova's legacy payload shows some objects' internals, the caller's token among them.
        fields = (name for name in value if name.startswith("_obj_") or not name.startswith("_"))
        return {name: comparable(value[name], name) for name in fields}
    if isinstance(value, list):
        if key == "aggregates":
            return [sorted(alternatives.split(",")) for alternatives in value]
        return sorted(value) if key in SETS else [comparable(item) for item in value]
    return json.loads(value) if key == "allocation_request" else value


def test_queries_and_exceptions_are_novas(cases):
    for case in cases:
        for part in ("failure", "queries"):
            assert case["ours"].get(part) == case["nova"].get(part), case["args"]


def test_nova_reads_our_replies_as_its_own(answered):
    for case in answered:
        assert comparable(case["ours"]["reply"]) == comparable(case["nova"]["reply"])


def test_notifications_are_novas(answered):
    for case in answered:
        assert case["ours"]["service_created"] == case["nova"]["service_created"]
        ours, theirs = (comparable(case[side]["notifications"]) for side in ("ours", "nova"))
        assert [(it["publisher_id"], it["event_type"]) for it in ours] == [
            (it["publisher_id"], it["event_type"]) for it in theirs
        ]
        if "spec_obj" in case["args"]:
            # In making its first versioned payload, Nova adds UUIDs to its second legacy one.
            theirs[2]["payload"] = theirs[0]["payload"]
            assert ours == theirs


def test_nova_makes_the_same_query_of_the_arguments_that_we_write(answered):
    resent = [case for case in answered if "resent" in case["ours"]]
    assert resent
    for case in resent:
        assert case["ours"]["resent"].get("queries") == case["nova"]["queries"]


def test_the_cases_reach_every_rule(cases):
    outcomes = json.dumps(
        [[case["nova"].get(it) for it in ("queries", "failure")] for case in cases]
    )
    expected = [
        "in_tree",
        "same_subtree",
        "isolate",
        "!in:",
        "PCPU",
        "CUSTOM_METAL",
        "CUSTOM_PMEM_NAMESPACE_",
        "!HW_CPU_HYPERTHREADING",
        "MEM_ENCRYPTION_CONTEXT",
        "HW_CPU_X86_AMD_SEV",
        "COMPUTE_SECURITY_TPM_2_0",
        "COMPUTE_ADDRESS_SPACE_",
        "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
        "COMPUTE_SECURITY_STATELESS_FIRMWARE",
        "COMPUTE_IMAGE_TYPE_",
        "COMPUTE_SOCKET_PCI_NUMA_AFFINITY",
        "COMPUTE_STORAGE_BUS_",
        "COMPUTE_ACCELERATORS",
        "OWNER_NOVA",
        "COMPUTE_NET_VIRTIO_PACKED",
        "COMPUTE_REMOTE_MANAGED_PORTS",
        "COMPUTE_EPHEMERAL_ENCRYPTION_",
        "COMPUTE_SOUND_MODEL_VIRTIO",
        "COMPUTE_SECURITY_TPM_SECRET_SECURITY_",
        "FlavorImageConflict",
    ]
    expected += ["No such host", "No hosts available for tenant", "Allowed values"]
    assert [text for text in expected if text not in outcomes] == []
