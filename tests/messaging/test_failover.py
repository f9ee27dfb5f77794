"""A RabbitMQ 4 cluster loses the node that holds the queues. `scripts/stress failover` runs it."""

import contextlib
import json
import time

import oslo_messaging
import pika
import pytest

from lab.process import run_folder, wait_until
from lab.rabbit import WORKER, RabbitMQ4, cluster_url, start_cluster
from messaging.rig import Rig, raw_call

KINDS = {
    "transient": {},
    "durable": {"amqp_durable_queues": True},
    "quorum": {"rabbit_quorum_queue": True, "rabbit_transient_quorum_queue": True},
}
JSON = pika.BasicProperties("application/json", "utf-8")
QUORUM = {"x-queue-type": "quorum"}
#: Both wait for the same word from the broker, and the calls that notice go out ten a second.
SAME_MOMENT = 0.5


class Echo:
    target = oslo_messaging.Target(version="4.5")

    def echo(self, _context, **args):
        return args


class Caller:
    """Calls through a node that stays up, and remembers whether a call has been answered."""

    def __init__(self, rig):
        self._channel = rig.channel().connection.channel()
        self._channel.queue_declare("replies", exclusive=True)
        self._answered = {}

    def is_answered(self, tag):
        self._channel.basic_publish("nova", "scheduler", raw_call("echo", "replies", tag=tag), JSON)
        while body := self._channel.basic_get("replies", auto_ack=True)[2]:
            result = json.loads(json.loads(body)["oslo.message"])["result"]
            self._answered.setdefault(result["tag"], time.monotonic())
        return self._answered.get(tag)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_we_serve_again_no_later_than_oslo_messaging(kind):
    folder, options = run_folder("failover"), KINDS[kind] | {"rabbit_interval_max": 30}
    with contextlib.ExitStack() as cleanup:
        doomed, *others = nodes = start_cluster(folder, vhosts=["ours", "oslo"], kind=RabbitMQ4)
        for node in nodes:
            cleanup.callback(node.kill)
        callers = {}
        for vhost in ("ours", "oslo"):
            # A queue lives on the node through which it is first declared.
            is_quorum, is_durable = kind == "quorum", kind != "transient"
            cleanup.enter_context((first := Rig(doomed, vhost, folder)).cleanup)
            for queue in ("scheduler", "scheduler.toy"):
                arguments = QUORUM if is_quorum else None
                first.channel().queue_declare(queue, durable=is_durable, arguments=arguments)
            cleanup.enter_context((rig := Rig(others[0], vhost, folder)).cleanup)
            if vhost == "ours":
                url = cluster_url(nodes, vhost, WORKER)
                rig.toy(rig.conf({"DEFAULT": {"transport_url": url}}, **options))
            else:
                rig.python_server(Echo(), url=cluster_url(nodes, vhost), **options)
            callers[vhost] = Caller(rig)

        def all_answered(tag):
            times = {name: caller.is_answered(tag) for name, caller in callers.items()}
            time.sleep(0.1)
            return times if all(times.values()) else None

        wait_until(lambda: all_answered("before"), "both to serve")
        doomed.kill()
        lost_at = time.monotonic()
        times = wait_until(lambda: all_answered("after"), "both to serve again")

    took = {name: round(at - lost_at, 1) for name, at in times.items()}
    print(
        f"\n{kind} queues: back after {took['ours']} s, and oslo.messaging after {took['oslo']} s"
    )
    assert took["ours"] <= took["oslo"] + SAME_MOMENT
