"""A message is acknowledged after its answer, and comes again if its worker goes away."""

import signal
import time

import pika
import pytest

from lab.process import wait_until
from lab.rabbit import WORKER
from messaging.rig import CONTEXT, Toy, fetch, fetch_reply, raw_call

KINDS = {"classic": {}, "quorum": {"rabbit_quorum_queue": True}}
BEFORE = "another kind of scheduler shares the queue, so calls are acknowledged before they run"
AFTER = "calls are acknowledged after their answers"
TIME_TO_NOTICE = 1.5


@pytest.fixture(params=KINDS)
def queues(request):
    return KINDS[request.param]


def replies_channel(rig):
    channel = rig.channel()
    channel.queue_declare("replies")
    return channel


def test_a_killed_workers_calls_are_served_by_another(rig, queues):
    conf = rig.conf({"DEFAULT": {"executor_thread_pool_size": 4}}, **queues)
    victim, channel = rig.toy(conf), replies_channel(rig)
    for number in range(9):
        channel.basic_publish("nova", "scheduler", raw_call("hold", "replies", tag=str(number)))
    victim.expect("began", count=4)
    rig.toy(rig.conf(**queues)).signal(signal.SIGUSR1)

    victim.kill()

    tags = [fetch_reply(channel, "replies")["result"]["tag"] for _ in range(9)]
    assert sorted(tags) == list("012345678")


def test_later_calls_that_are_answered_do_not_acknowledge_one_that_still_runs(rig, queues):
    victim, channel = rig.toy(rig.conf(**queues)), replies_channel(rig)
    victim.pause()
    for number in range(300):
        method = "hold" if number in (20, 21, 150) else "echo"
        channel.basic_publish("nova", "scheduler", raw_call(method, "replies", tag=str(number)))
    victim.resume()
    for _ in range(297):
        fetch_reply(channel, "replies")
    wait_until(lambda: rig.rabbit.unacknowledged("scheduler", rig.vhost) == 3, "the acks")
    rig.toy(rig.conf(**queues)).signal(signal.SIGUSR1)

    victim.kill()

    tags = [fetch_reply(channel, "replies")["result"]["tag"] for _ in range(3)]
    assert sorted(map(int, tags)) == [20, 21, 150]


def test_a_message_that_kills_workers_is_given_up_and_takes_no_other_with_it(rig, queues):
    conf, channel = rig.conf(**queues), replies_channel(rig)
    rig.toy(conf).stop()
    channel.queue_declare("plain")
    plain = pika.BasicProperties(reply_to="plain", correlation_id="7")
    channel.basic_publish("nova", "scheduler", raw_call("nap", "replies", tag="innocent"))
    channel.basic_publish("nova", "scheduler", raw_call("die", "replies"))
    toy, deaths = Toy("serve", conf), []
    rig.cleanup.callback(toy.kill)

    def restart_until_answered(queue, count):
        def is_answered():
            if not toy.running:
                deaths.append(toy.wait_exit())
                toy.spawn()
            return channel.queue_declare(queue, passive=True).method.message_count == count

        wait_until(is_answered, "the answers")

    toy.spawn()
    restart_until_answered("replies", 2)
    replies = sorted(
        (fetch_reply(channel, "replies") for _ in range(2)), key=lambda it: not it["failure"]
    )
    assert "TooManyDeliveries" in replies[0]["failure"]
    assert (replies[1]["result"], deaths) == ({"tag": "innocent"}, [9] * 5)

    channel.basic_publish("nova", "scheduler", '{"do": "die"}', plain)
    restart_until_answered("plain", 1)
    properties, reply = fetch(channel, "plain")
    assert (properties.correlation_id, reply["error"]["type"]) == ("7", "TooManyDeliveries")
    assert deaths == [9] * 10


def test_calls_that_only_wait_do_not_use_up_the_prefetch(rig, queues):
    toy = rig.toy(rig.conf({"DEFAULT": {"executor_thread_pool_size": 2}}, **queues))
    channel = replies_channel(rig)
    for number in range(20):
        channel.basic_publish("nova", "scheduler", raw_call("echo", "late", tag=str(number)))
    channel.basic_publish("nova", "scheduler", raw_call("echo", "replies", tag="last"))

    assert fetch_reply(channel, "replies")["result"] == {"tag": "last"}

    assert len(toy.events("began")) == 21
    time.sleep(TIME_TO_NOTICE)
    assert not toy.events(BEFORE)
    # They are still unacknowledged, whichever of the worker's consumers took them.
    toy.kill()
    channel.queue_declare("late")
    rig.toy(rig.conf(**queues))
    assert len({fetch_reply(channel, "late")["result"]["tag"] for _ in range(20)}) == 20


def test_beside_another_kind_of_consumer_calls_are_acknowledged_first(rig, queues):
    toy, channel = rig.toy(rig.conf(**queues)), replies_channel(rig)
    toy.expect(AFTER)
    channel.basic_publish("nova", "scheduler", raw_call("hold", "replies", tag="held"))
    toy.expect("began")
    # Workers of our own kind come and go unremarked.
    rig.toy(rig.conf(**queues)).stop()
    rig.toy(rig.conf(**queues)).kill()
    assert not toy.events(BEFORE)

    other = rig.channel()
    tag = other.basic_consume("scheduler", lambda *_: None, arguments={"x-priority": -1})
    toy.expect(BEFORE)
    # A quorum queue takes back what it sends while the worker replaces its consumer.
    channel.basic_publish("nova", "scheduler.toy", raw_call("echo", "replies"))
    fetch_reply(channel, "replies")
    channel.basic_publish("nova", "scheduler.toy", raw_call("hold", "replies", tag="beside"))
    toy.expect("began", tag="beside")
    other.basic_cancel(tag)
    toy.expect(AFTER, count=2)
    channel.basic_publish("nova", "scheduler", raw_call("hold", "replies", tag="after"))
    toy.expect("began", tag="after")
    toy.kill()

    heir = rig.toy(rig.conf(**queues))
    heir.expect("began", tag="after")
    assert rig.client(**queues).call(CONTEXT, "echo") == {}
    assert [event["tag"] for event in heir.events("began", method="hold")] == ["after"]


def test_a_worker_that_is_draining_is_no_other_kind_and_hides_none(rig, queues):
    draining, channel = rig.toy(rig.conf(**queues)), replies_channel(rig)
    channel.basic_publish("nova", "scheduler", raw_call("hold", "replies"))
    draining.expect("began")
    toy = rig.toy(rig.conf(**queues))

    draining.signal(signal.SIGTERM)
    draining.expect("unready")
    time.sleep(TIME_TO_NOTICE)

    assert not toy.events(BEFORE)
    rig.channel().basic_consume("scheduler", lambda *_: None)
    toy.expect(BEFORE)


def test_the_queue_that_counts_the_workers_comes_back(rig):
    toy = rig.toy()
    rig.channel().queue_delete("scheduler.novasched-workers")
    toy.expect("consuming", count=2, queue="scheduler")

    rig.channel().basic_consume("scheduler", lambda *_: None)

    toy.expect(BEFORE)
    assert (
        rig.rabbit.queues("consumers", vhost=rig.vhost)["scheduler.novasched-workers"]["consumers"]
        == 1
    )


def test_a_worker_that_may_not_have_our_own_queues_serves_all_the_same(rig):
    allowed = "^(?!.*novasched-).*"
    rig.rabbit.ctl("set_permissions", "-p", rig.vhost, WORKER.name, allowed, allowed, allowed)
    rig.cleanup.callback(
        rig.rabbit.ctl, "set_permissions", "-p", rig.vhost, WORKER.name, ".*", ".*", ".*"
    )
    toy = rig.toy()

    assert rig.client().call(CONTEXT, "echo") == {}
    toy.expect("cannot count the workers, so calls are acknowledged before they run")
