"""Calls, casts and their answers on a healthy broker."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import oslo_messaging
import pika
import pytest

from lab.process import free_port, wait_until
from messaging.rig import CONTEXT, TOKEN, fetch, fetch_reply, raw_call, remote_error


def test_a_panic_fails_one_call_and_is_logged_without_its_data(rig):
    toy = rig.toy(rig.conf({"DEFAULT": {"executor_thread_pool_size": 1}}))
    client = rig.client()
    kind, message = remote_error(client, "panic", password=TOKEN)
    assert kind == "InternalError"
    assert "req-test" in message
    assert "rpc.rs" in toy.expect("panic: message withheld", request_id="req-test")["at"]
    assert client.call(CONTEXT, "echo") == {}


@pytest.mark.parametrize("codec", ["gzip", "bzip2"])
def test_compression_works_both_ways(rig, codec):
    rig.toy(rig.conf(kombu_compression=codec))
    assert rig.client(kombu_compression=codec).call(CONTEXT, "echo", a="b") == {"a": "b"}


def test_heartbeats_keep_a_long_call_alive(rig):
    toy = rig.toy()
    client = rig.client().prepare(call_monitor_timeout=3)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.call, CONTEXT, "hold", tag="slow")
        toy.expect("began")
        time.sleep(4)
        toy.signal(signal.SIGUSR1)
        assert answer.result() == {"tag": "slow"}


def test_a_repeated_message_runs_once(rig):
    toy, channel = rig.toy(), rig.channel()
    channel.queue_declare("replies")
    for body in [raw_call("echo", "replies", tag="twice")] * 2:
        channel.basic_publish("nova", "scheduler", body)
    toy.expect("rejected", why="it repeats an earlier message", answered=False)
    toy.expect("answered")
    assert len(toy.events("began")) == 1
    assert channel.queue_declare("replies", passive=True).method.message_count == 1


def test_malformed_calls_are_answered_and_a_large_cast_passes(rig):
    toy, client = rig.toy(), rig.client()
    deep = json.loads("[" * 100 + "]" * 100)
    for value, why in ((deep, "nests"), ("x" * (9 << 20), "8 MiB"), (float("nan"), "valid JSON")):
        kind, message = remote_error(client, "echo", value=value)
        assert kind == "MalformedMessage"
        assert why in message
    assert len(toy.events("rejected", answered=True)) == 3

    guests = [{"info": "x" * 15_000}] * 2000
    client.prepare(fanout=True).cast(CONTEXT, "echo", tag="large", guests=guests)
    toy.expect("began", tag="large")


def test_plain_clients_are_answered_by_reply_to(rig):
    toy, channel = rig.toy(), rig.channel()
    channel.queue_declare("replies")

    def ask(body):
        asked = pika.BasicProperties(reply_to="replies", correlation_id="7")
        channel.basic_publish("nova", "scheduler", body, asked)
        properties, answer = fetch(channel, "replies")
        assert (properties.correlation_id, properties.content_type) == ("7", "application/json")
        return answer

    assert ask('{"a": 1}') == {"a": 1}
    assert ask('{"do": "refuse"}')["error"]["type"] == "NoValidHost"
    assert ask("{oops")["error"]["type"] == "MalformedMessage"

    direct, answers = pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"), []
    channel.basic_consume(direct.reply_to, lambda *got: answers.append(got[3]), auto_ack=True)
    channel.basic_publish("", "scheduler", '{"tag": "direct"}', direct)
    assert toy.expect("answered", tag="direct")["delivery"] == "Delivered"
    wait_until(lambda: channel.connection.process_data_events() or answers, "a direct reply")
    assert answers == [b'{"tag":"direct"}']

    channel.basic_publish("", "scheduler", '{"do": "hold", "tag": "left"}', direct)
    toy.expect("began", tag="left")
    channel.connection.close()
    toy.signal(signal.SIGUSR1)
    assert toy.expect("answered", tag="left")["delivery"] == "Undelivered"


def test_overload_stays_in_the_broker_and_shutdown_drains(rig):
    busy = rig.toy(rig.conf({"DEFAULT": {"executor_thread_pool_size": 2}}))
    channel, client = rig.channel(), rig.client()
    channel.queue_declare("replies")
    for number in range(10):
        channel.basic_publish("nova", "scheduler", raw_call("hold", "replies", tag=str(number)))
    busy.expect("began", count=2)

    probe = client.prepare(namespace="baseapi", version="1.0", server="toy")
    assert probe.call(CONTEXT, "ping", arg=1)["arg"] == 1
    client.prepare(fanout=True).cast(CONTEXT, "echo", tag="cast")
    busy.expect("began", tag="cast")
    # Two run, and one waits unacknowledged.
    assert channel.queue_declare("scheduler", passive=True).method.message_count == 7

    busy.signal(signal.SIGTERM)
    busy.expect("unready")
    other = rig.toy()
    other.expect("began", count=8)
    assert busy.running
    for toy in (busy, other):
        toy.signal(signal.SIGUSR1)
    assert busy.wait_exit() == 0
    tags = [fetch_reply(channel, "replies")["result"]["tag"] for _ in range(10)]
    assert sorted(tags) == list("0123456789")
    assert sum("_fanout_" in name for name in rig.rabbit.queues(vhost=rig.vhost)) == 1


def test_a_flood_is_answered_once_each(rig):
    toys, channel = [rig.toy(), rig.toy()], rig.channel()
    channel.queue_declare("replies")
    unconfirmed = channel.connection.channel()
    for number in range(1000):
        queue = "replies" if number % 10 else "nowhere"
        unconfirmed.basic_publish("nova", "scheduler", raw_call("echo", queue, tag=str(number)))
    tags = [int(fetch_reply(channel, "replies")["result"]["tag"]) for _ in range(900)]
    assert sorted(tags) == [number for number in range(1000) if number % 10]

    def delivered():
        return [int(e["tag"]) for toy in toys for e in toy.events("answered", delivery="Delivered")]

    wait_until(lambda: len(delivered()) >= 900, "the confirms")
    assert sorted(delivered()) == sorted(tags)
    assert all(toy.events("began") for toy in toys)


def test_our_client_is_served_by_python(rig):
    class Endpoint:
        target = oslo_messaging.Target(version="4.5")

        def double(self, context, number):
            return [context["is_admin"], number * 2]

    rig.python_server(Endpoint())
    conf = rig.conf()
    assert json.loads(rig.send(conf, "call", "double", number=2).stdout) == [True, 4]
    assert "NoSuchMethod" in rig.send(conf, "call-host", "triple").stderr


def test_our_client_says_what_is_missing(rig):
    no_broker = rig.conf({"DEFAULT": {"transport_url": rig.rabbit.url(port=free_port())}})
    assert "cannot connect to RabbitMQ" in rig.send(no_broker, "call", "echo").stderr
    wrong = rig.rabbit.url(rig.vhost).replace("-secret", TOKEN)
    refused = rig.send(rig.conf({"DEFAULT": {"transport_url": wrong}}), "call", "echo").stderr
    assert "ACCESS_REFUSED" in refused
    assert TOKEN not in refused

    conf = rig.conf()
    assert "no worker" in rig.send(conf, "call", "echo").stderr
    toy = rig.toy()
    for how in ("cast", "fanout"):
        assert rig.send(conf, how, "echo", tag=how).returncode == 0
        toy.expect("began", tag=how)
    assert "no answer" in rig.send(conf, "call", "hold", seconds=0.3).stderr
    toy.stop(timeout=0.5)
    wait_until(lambda: "no worker" in rig.send(conf, "fanout", "echo").stderr, "the worker to go")


@pytest.mark.parametrize("driver", ["messaging", "messagingv2"])
def test_notifications_keep_until_oslo_listens(rig, twin, driver):
    own = {"driver": driver, "transport_url": twin.rabbit.url(twin.vhost)}
    toy = rig.toy(rig.conf({"oslo_messaging_notifications": own}, rabbit_quorum_queue=True))
    rig.client(rabbit_quorum_queue=True).call(CONTEXT, "notify", size=3)
    assert toy.stop() == 0
    heard = []

    class Endpoint:
        def info(self, *notification):
            heard.append(notification)

    transport = twin.transport(notifications=True, rabbit_quorum_queue=True)
    target = oslo_messaging.Target(topic="notifications")
    twin.start(oslo_messaging.get_notification_listener(transport, [target], [Endpoint()]))
    [(context, *event, metadata)] = wait_until(heard.copy, "the notification")
    assert event == ["scheduler.toy", "toy.event", {"size": 3}]
    assert context.items() >= (CONTEXT | {"auth_token": None}).items()
    time.strptime(metadata["timestamp"], "%Y-%m-%d %H:%M:%S.%f")


def test_peers_hear_each_other_and_not_themselves(rig):
    toys = {host: rig.toy(rig.conf({"DEFAULT": {"host": host}})) for host in "ab"}
    client = rig.client()
    for speaker, listener in ("ab", "ba"):

        def is_heard(speaker=speaker, listener=listener):
            client.prepare(server=speaker).call(CONTEXT, "hint", tag=speaker)
            return toys[listener].events("hint", tag=speaker)

        wait_until(is_heard, "a hint")
    assert not any(toy.events("hint", tag=host) for host, toy in toys.items())


def test_a_tap_copies_requests_and_takes_none(rig):
    toy = rig.toy()
    tap, client = rig.toy(mode="tap"), rig.client()
    for number in range(5):
        assert client.call(CONTEXT, "echo", n=number) == {"n": number}
    assert json.loads(tap.expect("tapped", count=5, can_reply=False)["args"]) == {"n": 4}
    assert len(toy.events("began")) == 5
