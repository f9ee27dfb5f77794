"""`novasched history`, with workers that share no disk."""

import json
import uuid

import pytest

from standalone.helpers import TINY, alike, offline, place

TOKEN = "an-admin-token-of-some-length"


def serve_apart(site, name):
    """A worker whose record no command can read from the disk."""
    usual = site.env
    own = {"OS_NOVASCHED__HISTORY_DIR": str(site.folder / name), "OS_DEFAULT__HOST": name}
    site.env = usual | own
    (worker,) = site.serve(alike(2))
    site.env = usual
    return worker


def refuse(plain):
    instance = str(uuid.uuid4())
    assert "error" in plain.call(TINY | {"memory": "12GiB", "instances": [instance]})
    return instance


def test_any_workers_refusal_is_found_after_a_restart(site, plain):
    first = serve_apart(site, "first")
    refused = refuse(plain)
    first.stop()
    serve_apart(site, "second")
    placed = place(plain)
    serve_apart(site, "first")

    found = offline(site, "history")
    assert (found["workers"], found["notes"]) == (2, [])
    decisions = [(it["instance"], it["worker"], it["outcome"]) for it in found["decisions"]]
    assert decisions == [(placed, "second", "placed"), (refused, "first", "refused")]
    refusal = found["decisions"][1]
    assert "MEMORY_MB" in refusal["why"]
    for search in (refused.upper(), refusal["request_id"], "--failed", f"--until {refusal['at']}"):
        assert offline(site, f"history {search}")["decisions"] == [refusal]
    assert offline(site, "history --since 1h --limit 1")["decisions"] == found["decisions"][:1]
    assert offline(site, "history --until 1h", 3)["decisions"] == []


def test_explain_sets_then_beside_now_with_no_worker_running(site, plain):
    (worker,) = site.serve(alike(2))
    refused = refuse(plain)
    worker.stop()
    site.cloud_file.write_text(alike(2, memory="16GiB"))

    assert "No worker answered" in offline(site, f"history {refused}")["notes"][0]
    explanation = offline(site, f"explain {refused}")
    assert (explanation["history"][0]["outcome"], explanation["outlook"]) == ("refused", "fits")
    text = site.command("explain", refused, "--cloud", "cloud.yaml", "--ledger", site.ledger).stdout
    assert text.index("decided then") < text.index("MEMORY_MB") < text.index("would happen now")


def test_it_needs_the_token_where_list_does(file_site, plain):
    site, usual = file_site, file_site.env
    site.env = usual | {"OS_NOVASCHED__ADMIN_TOKEN": TOKEN}
    serve_apart(site, "far")
    refuse(plain)
    site.env = usual
    for flag in ("", f"--token {TOKEN[::-1]}"):
        assert "admin_token" in offline(site, f"history {flag}", 3)["notes"][0]
    assert len(offline(site, f"history --token {TOKEN}")["decisions"]) == 1


@pytest.mark.parametrize(
    ("option", "value", "note"),
    [("DIR", "/dev/null/history", "Not a directory"), ("SIZE_MB", "0", "keeps no history")],
)
def test_requests_are_answered_without_a_record(file_site, plain, option, value, note):
    file_site.env[f"OS_NOVASCHED__HISTORY_{option}"] = value
    (worker,) = file_site.serve(alike(2))
    place(plain)
    assert note in offline(file_site, "history", 3)["notes"][0]
    assert ("missing from the history" in worker.log()) == (option == "DIR")


def test_a_long_answer_comes_whole(file_site, plain):
    serve_apart(file_site, "far")
    plain.call_all([TINY | {"memory": "12GiB"}] * 1000)
    decisions = offline(file_site, "history --limit 1000")["decisions"]
    assert len(json.dumps(decisions)) > 512 << 10
    assert len({it["instance"] for it in decisions}) == 1000
