"""A broker that is away, in alarm, strict about queues or strict about sizes."""

import contextlib
import time

import pytest

from lab.plain import PlainClient
from lab.process import run_folder, wait_until
from lab.rabbit import ADMIN, RabbitMQ, RabbitMQ4
from lab.site import SAMPLE, Site
from messaging.relay import Relay

TINY = {"vcpus": 1, "memory": "128MiB"}
#: RabbitMQ 4.3's default.
NO_TRANSIENT_QUEUES = "deprecated_features.permit.transient_nonexcl_queues = false"


def client_of(broker):
    return contextlib.closing(PlainClient(broker.amqp_url()))


@pytest.mark.alone
def test_a_worker_is_back_within_two_seconds_of_a_broker_that_was_long_away(bare_broker):
    line = Relay(bare_broker.port)
    site = Site(run_folder("away"), bare_broker.url("/", ADMIN, line.port))
    with site, client_of(bare_broker) as client:
        with line:
            (worker,) = site.serve(SAMPLE.read_text())
        # Pauses that doubled would next end after about 30 s.
        time.sleep(22)
        with Relay(bare_broker.port, port=line.port):
            back_at = time.monotonic()
            assert "placements" in client.call(TINY)
            assert time.monotonic() - back_at < 2
            worker.stop()
    assert worker.log().count("cannot connect to RabbitMQ") <= 4


def test_a_memory_alarm_loses_no_call():
    folder = run_folder("alarm")
    with (
        RabbitMQ(folder) as broker,
        Site(folder, broker.url()) as site,
        client_of(broker) as client,
    ):
        site.env["OS_DEFAULT__EXECUTOR_THREAD_POOL_SIZE"] = "8"
        (worker,) = site.serve(SAMPLE.read_text())
        client.channel.confirm_delivery()
        # An alarm blocks our own publishing too, so the calls have to be there before it.
        worker.pause()
        calls = [client.send(TINY) for _ in range(400)]
        broker.ctl("set_vm_memory_high_watermark", "0.0001")
        wait_until(lambda: "alarm set" in broker.log(), "the alarm")
        worker.resume()
        worker.wait_for_log("has stopped accepting messages")
        time.sleep(40)
        broker.ctl("set_vm_memory_high_watermark", "0.6")

        placed = [client.wait(call)["placements"][0]["instance"] for call in calls]
        client.call({"action": "catalog"})
        assert [len(client.replies[call]) for call in calls] == [1] * len(calls)
        assert sorted(stay["instance"] for stay in site.stays()) == sorted(placed)


@pytest.mark.parametrize("kind", [RabbitMQ, RabbitMQ4])
def test_an_answer_that_is_too_large_for_the_broker_is_undone_and_the_caller_told(kind):
    folder = run_folder("large-answer")
    with (
        kind(folder, settings="max_message_size = 16384") as broker,
        Site(folder, broker.url()) as site,
        client_of(broker) as client,
    ):
        (worker,) = site.serve(SAMPLE.read_text())

        error = client.call(TINY | {"count": 100})["error"]

        assert (error["type"], "max_message_size" in error["message"]) == ("AnswerTooLarge", True)
        assert site.stays() == []
        assert worker.log().count("over the broker's max_message_size") == 1
        assert len(client.call(TINY | {"count": 10})["placements"]) == 10

        # Replies that are ready together share a channel, which one that is too large would close.
        worker.pause()
        counts = [100 if number % 10 == 5 else 1 for number in range(50)]
        calls = [client.send(TINY | {"count": count}) for count in counts]
        worker.resume()
        placed = [len(client.wait(call).get("placements", [])) for call in calls]
        assert placed == [count % 100 for count in counts]
        assert len(site.stays()) == 10 + sum(placed)
        assert {len(client.replies[call]) for call in calls} == {1}


def test_default_settings_work_on_a_broker_without_transient_queues():
    folder = run_folder("no-transient")
    with (
        RabbitMQ4(folder, settings=NO_TRANSIENT_QUEUES) as broker,
        Site(folder, broker.url()) as site,
    ):
        site.cloud_file.write_text(SAMPLE.read_text())
        check = ["check", "--cloud", "cloud.yaml", "--ledger", site.ledger]
        assert site.command(*check).returncode == 0
        # Two that make the queues at once, and one that finds them.
        workers = [*site.serve(count=2), *site.serve()]
        assert site.command(*check).returncode == 0
        assert site.command("request", "--flavor", "small").returncode == 0
        assert broker.queues("consumers")["scheduler"]["consumers"] == 3
        assert [worker for worker in workers if " ERROR " in worker.log()] == []

        broker.restart()
        with client_of(broker) as client:
            assert "placements" in client.call(TINY)
