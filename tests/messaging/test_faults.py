"""What the RPC layer survives without a restart."""

import signal
import time

from lab.process import LOOPBACK, free_port
from lab.rabbit import WORKER, RabbitMQ
from messaging.relay import Relay
from messaging.rig import CONTEXT, Rig, fetch_reply, raw_call


def through(rig, *ports):
    brokers = ",".join(f"{WORKER.name}:{WORKER.password}@{LOOPBACK}:{port}" for port in ports)
    return {"transport_url": f"rabbit://{brokers}/{rig.vhost}"}


def test_deleted_queues_come_back(rig):
    toy, channel, client = rig.toy(), rig.channel(), rig.client()
    names = [event["queue"] for event in toy.events("consuming") if "peer" not in event["queue"]]
    assert len(names) == 5
    for name in names:
        channel.queue_delete(name)
        toy.expect("consuming", count=2, queue=name)
    assert client.call(CONTEXT, "echo") == client.prepare(server="toy").call(CONTEXT, "echo") == {}
    client.prepare(fanout=True).cast(CONTEXT, "echo", tag="cast")
    toy.expect("began", tag="cast")
    assert toy.events("unready")


def test_a_missing_reply_queue_holds_no_slot_and_is_waited_for(rig):
    toy = rig.toy(rig.conf({"DEFAULT": {"executor_thread_pool_size": 1}}))
    channel = rig.channel()
    channel.basic_publish("nova", "scheduler", raw_call("echo", "late", tag="late"))
    assert rig.client().call(CONTEXT, "echo") == {}
    assert not toy.events("answered", tag="late")
    channel.queue_declare("late")
    assert fetch_reply(channel, "late")["result"] == {"tag": "late"}
    assert toy.expect("answered", tag="late")["delivery"] == "Delivered"


def test_a_reply_queue_that_stays_missing_means_undelivered(rig):
    toy = rig.toy(rig.conf(kombu_missing_consumer_retry_timeout=1))
    rig.channel().basic_publish("nova", "scheduler", raw_call("echo", "gone"))
    assert toy.expect("answered")["delivery"] == "Undelivered"


def test_the_next_broker_in_the_url_takes_over(rig):
    spare = Relay(rig.rabbit.port)
    with Relay(rig.rabbit.port) as first:
        toy = rig.toy(rig.conf({"DEFAULT": through(rig, free_port(), first.port, spare.port)}))
        rig.cleanup.enter_context(spare)
    toy.expect("connected to RabbitMQ", broker=f"{LOOPBACK}:{spare.port}")
    assert rig.client().call(CONTEXT, "echo") == {}


def test_a_silent_cut_is_noticed_and_nothing_is_begun_during_it(rig):
    relay = rig.cleanup.enter_context(Relay(rig.rabbit.port))
    options = through(rig, relay.port) | {"executor_thread_pool_size": 1}
    toy = rig.toy(rig.conf({"DEFAULT": options}, heartbeat_timeout_threshold=4))
    channel = rig.channel()
    channel.queue_declare("replies")
    for tag in ("running", "waiting"):
        channel.basic_publish("nova", "scheduler", raw_call("hold", "replies", tag=tag))
    toy.expect("began", tag="running")
    # Lets the second call reach the worker, and its last word from the broker grow old.
    time.sleep(0.5)

    relay.silence()
    toy.signal(signal.SIGUSR1)
    # The first was never acknowledged, so it comes again.
    tags = [fetch_reply(channel, "replies")["result"]["tag"] for _ in range(3)]
    assert sorted(tags) == ["running", "running", "waiting"]
    assert toy.expect("answered", tag="running")["delivery"] == "Delivered"
    # Begun during the silence, it could have been running on another worker as well.
    cut = toy.expect("lost the connection to RabbitMQ")
    [began] = toy.events("began", tag="waiting")
    assert began["timestamp"] > cut["timestamp"]


def test_an_unconfirmed_reply_is_never_called_undelivered(rig):
    relay = rig.cleanup.enter_context(Relay(rig.rabbit.port))
    rabbit = {"heartbeat_timeout_threshold": 4, "kombu_missing_consumer_retry_timeout": 1}
    toy = rig.toy(rig.conf({"DEFAULT": through(rig, relay.port)}, **rabbit))
    rig.channel().basic_publish("nova", "scheduler", raw_call("hold", "gone", tag="doubtful"))
    toy.expect("began")
    # Leaves a channel open, so that the next reply is written to the socket.
    rig.send(rig.conf(), "call", "echo", tag="first")
    toy.expect("answered", tag="first")
    relay.silence()
    toy.signal(signal.SIGUSR1)
    # The broker delivers the call again, and that second answer certainly does not arrive.
    toy.expect("answered", count=2, tag="doubtful")
    deliveries = [event["delivery"] for event in toy.events("answered", tag="doubtful")]
    assert sorted(deliveries) == ["Undelivered", "Unknown"]


def test_a_reply_and_a_stream_survive_a_broker_that_is_killed(tls):
    streams = {"rabbit_transient_quorum_queue": True, "rabbit_stream_fanout": True}
    folder = tls.folder / "restarted"
    with RabbitMQ(folder, ["v"]) as rabbit, (rig := Rig(rabbit, "v", folder)).cleanup:
        conf = rig.conf(**streams)
        toy, channel = rig.toy(conf), rig.channel()
        channel.queue_declare("replies", durable=True, arguments={"x-queue-type": "quorum"})
        channel.basic_publish("nova", "scheduler", raw_call("hold", "replies", tag="held"))
        rig.send(conf, "fanout", "echo", tag="before")
        toy.expect("began", count=2)
        # RabbitMQ writes new declarations to disk a moment later.
        rabbit.ctl("eval", "mnesia:sync_log(), lists:foreach(fun dets:sync/1, dets:all()).")

        rabbit.kill()
        toy.expect("unready")
        toy.signal(signal.SIGUSR1)
        rabbit.start()
        assert fetch_reply(rig.channel(), "replies")["result"] == {"tag": "held"}
        toy.expect("ready", count=2)
        rig.send(conf, "fanout", "echo", tag="after")
        toy.expect("began", tag="after")
        assert sorted(event["tag"] for event in toy.events("began")) == ["after", "before", "held"]
