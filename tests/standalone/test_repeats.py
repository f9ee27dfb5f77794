"""On a cloud file, a message that comes again gets the answer that it got before."""

import contextlib
import json
import sqlite3
import time
import urllib.request
import uuid

import pytest

from lab.plain import PlainClient
from lab.process import LOOPBACK, free_port, run_folder, wait_until
from lab.site import Site
from standalone import kills

CLOUD = """
flavors: [{name: tiny, vcpus: 1, memory: 1GiB}]
hosts: [{name: h, count: 3, vcpus: 8, memory: 2GiB, disk: 1TiB}]
"""
TINY = {"vcpus": 1, "memory": "1GiB"}
INSTANCE = str(uuid.uuid4())


def release(reply):
    return {"action": "release", "instances": [it["instance"] for it in reply["placements"]]}


def deliver_again(site, plain, message, **properties):
    """As when a worker is killed between its answer and its acknowledgement."""
    site.workers[-1].stop()
    sent = plain.send(message, **properties)
    method = wait_until(lambda: plain.channel.basic_get("scheduler")[0], "the message")
    plain.channel.basic_nack(method.delivery_tag)
    plain.replies.clear()
    site.serve()
    wait_until(plain.listen, "the answer")
    return plain.replies[None if sent == "None" else sent][0]


@pytest.mark.parametrize("queues", ["classic", "quorum"])
def test_killed_workers_lose_nothing(bare_broker, queues):
    bare_broker.add_vhosts(vhost := f"kills-{queues}")
    with (
        Site(run_folder("kills"), bare_broker.url(vhost)) as site,
        contextlib.closing(PlainClient(bare_broker.amqp_url(vhost))) as client,
    ):
        site.env |= kills.QUORUM if queues == "quorum" else {}
        run = kills.Run(site, client, seed=1)
        run.play(1000, 8)

        assert run.problems() == []
        assert run.tally["answer: placements"] > 300
        with contextlib.closing(sqlite3.connect(site.ledger_file)) as ledger, ledger:
            ledger.execute(
                "UPDATE instances SET uuid = ? WHERE rowid = (SELECT max(rowid) FROM instances)",
                [INSTANCE],
            )
        assert len(run.problems()) == 2


@pytest.mark.quick
def test_a_key_gets_one_answer_from_every_worker_and_after_a_restart(site, plain):
    workers = site.serve(CLOUD, 2)
    order = {"flavor": "tiny", "count": 2, "idempotency_key": 'it\'s "one"; é'}

    first, *others = plain.call_all([order] * 12)

    assert others == [first] * 11
    assert len(site.stays()) == len(first["placements"]) == 2
    for worker in workers:
        worker.kill()
    site.serve(CLOUD.replace("tiny", "renamed"))
    assert plain.call(dict(reversed(order.items())) | {"dry_run": False}) == first
    for other in (TINY, {"action": "release", "instances": [INSTANCE]}):
        reply = plain.call(other | {"idempotency_key": order["idempotency_key"]})
        assert reply["error"]["type"] == "IdempotencyKeyReused"
    assert len(site.stays()) == 2


def test_a_key_keeps_its_answer_whatever_happens_to_the_fleet(site, plain):
    site.serve(CLOUD)
    fill, late = TINY | {"count": 6, "idempotency_key": "fill"}, TINY | {"idempotency_key": "late"}
    placed, refused = plain.call(fill), plain.call(late)
    freeing = release(placed) | {"idempotency_key": "free"}
    released = plain.call(freeing)

    assert plain.call_all([fill, late, freeing]) == [placed, refused, released]

    assert (refused["error"]["type"], len(released["released"])) == ("NoValidHost", 6)
    assert site.stays() == []


def test_the_same_key_at_once_is_not_refused_over_its_own_claim(site, plain):
    site.serve(CLOUD, 2)
    for number in range(20):
        first, *others = plain.call_all([TINY | {"count": 6, "idempotency_key": str(number)}] * 4)
        assert others == [first] * 3
        plain.call(release(first))


def test_the_request_command_takes_a_key(site, plain):
    site.serve(CLOUD)
    command = ["request", "--json", "--idempotency-key", "k", "--vcpus", "1", "--memory"]

    first, second, other = (site.command(*command, size) for size in ("1GiB", "1024MiB", "2GiB"))

    assert (first.returncode, first.stdout) == (second.returncode, second.stdout)
    assert json.loads(first.stdout) == plain.call(TINY | {"idempotency_key": "k"})
    assert (other.returncode, "IdempotencyKeyReused" in other.stdout) == (1, True)
    assert site.command(*command[:3], "vast", *command[4:], "1TiB").returncode == 3
    assert len(site.stays()) == 1


def test_a_key_must_be_a_short_string(site, plain):
    site.serve(CLOUD)
    for key in ("", 7, "é" * 128):
        error = plain.call(TINY | {"idempotency_key": key})["error"]
        assert (error["type"], "1 to 255 bytes" in error["message"]) == ("Invalid", True)
    assert "placements" in plain.call(TINY | {"idempotency_key": "k" * 255})


def test_messages_without_a_key_are_new_requests_however_alike(site, plain):
    site.serve(CLOUD)
    for _ in range(3):
        plain.send(TINY, correlation_id="always the same")
    wait_until(lambda: plain.listen() and plain.replies["always the same"][2:], "three replies")

    assert len(site.stays()) == 3


def test_a_redelivered_message_takes_effect_once(site, plain):
    site.serve(CLOUD)
    fill = TINY | {"count": 6}
    placed = plain.wait(plain.send(fill, correlation_id="fill"))
    refused = plain.wait(plain.send(TINY, correlation_id="late"))
    released = plain.wait(plain.send(release(placed), correlation_id="free"))

    assert deliver_again(site, plain, fill, correlation_id="fill") == placed
    assert deliver_again(site, plain, TINY, correlation_id="late") == refused
    assert deliver_again(site, plain, release(placed), correlation_id="free") == released
    assert site.stays() == []


def test_a_message_without_ids_is_known_by_its_instances_while_they_are_placed(site, plain):
    site.serve(CLOUD)
    order = TINY | {"instances": [INSTANCE]}
    plain.send(order, correlation_id=None)
    wait_until(plain.listen, "the answer")
    (placed,) = plain.replies[None]

    assert deliver_again(site, plain, order, correlation_id=None) == placed
    assert len(site.stays()) == 1
    plain.call(release(placed))
    deliver_again(site, plain, order, correlation_id=None)
    assert len(site.stays()) == 1


def test_a_message_that_expires_in_a_paused_workers_hands_claims_nothing(site, plain):
    (worker,) = site.serve(CLOUD)
    plain.call({"action": "catalog"})
    worker.pause()
    expired = plain.send(TINY, expiration="1000", timestamp=int(time.time()))
    patient = plain.send(TINY, expiration="600000", timestamp=int(time.time()))
    command = site.command(
        "request", "--flavor", "tiny", "--idempotency-key", "k", "--timeout", "1"
    )
    time.sleep(2)
    worker.resume()

    assert (command.returncode, "the same key" in command.stderr) == (1, True)
    assert plain.wait(expired)["error"]["type"] == "Expired"
    assert "placements" in plain.wait(patient)
    worker.wait_for_log("before its expiration", 2)
    assert len(site.stays()) == 1


def test_claims_are_undone_at_once_if_a_queue_that_the_broker_named_is_gone(site, plain):
    (worker,) = site.serve(CLOUD)
    gone = plain.channel.queue_declare("", exclusive=True).method.queue
    plain.channel.queue_delete(gone)
    order = TINY | {"idempotency_key": "k"}

    worker.pause()
    for _ in range(3):
        plain.send(order, reply_to=gone)
    worker.resume()

    worker.wait_for_log("event=undo", 3, timeout=30)
    assert site.stays() == []
    assert plain.call(order)["placements"][0]["instance"] == site.stays()[0]["instance"]
    plain.send(order, reply_to=gone)
    worker.wait_for_log("event=undo", 4, timeout=30)
    assert "event=undo outcome=skipped" in worker.log().splitlines()[-1]
    assert len(site.stays()) == 1


def test_check_and_the_metrics_tell_when_a_kill_would_lose_calls(bare_broker):
    bare_broker.add_vhosts("leftover")
    with (
        Site(run_folder("leftover"), bare_broker.url("leftover")) as site,
        contextlib.closing(PlainClient(bare_broker.amqp_url("leftover"))) as client,
    ):
        client.channel.queue_declare("scheduler.novasched-workers")
        port = free_port()
        site.env |= kills.QUORUM | {"OS_NOVASCHED__HTTP_LISTEN": f"{LOOPBACK}:{port}"}
        site.cloud_file.write_text(CLOUD)
        report = site.command("check", "--cloud", "cloud.yaml").stdout
        assert "could be lost" in report
        assert "delete the queue" in report
        site.serve()
        assert "placements" in client.call(TINY)

        def metrics():
            with urllib.request.urlopen(f"http://{LOOPBACK}:{port}/metrics") as response:
                return response.read().decode()

        assert "novasched_acknowledges_first 1" in metrics()
        client.channel.queue_delete("scheduler.novasched-workers")
        wait_until(lambda: "novasched_acknowledges_first 0" in metrics(), "the worker to notice")
