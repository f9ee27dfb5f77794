"""Queues and exchanges are Python's, whoever declares them first."""

import json
import re
import uuid
from pathlib import Path

import oslo_messaging
import pytest
from oslo_concurrency import lockutils

from lab.process import wait_until
from messaging.rig import CONTEXT

QUORUM = {"rabbit_quorum_queue": True, "rabbit_transient_quorum_queue": True}
SETTINGS = {
    "classic": {},
    "durable": {"amqp_durable_queues": True, "rabbit_transient_queues_ttl": 0},
    "mirrored": {
        "rabbit_ha_queues": True,
        "amqp_auto_delete": True,
        "enable_cancel_on_failover": True,
    },
    "quorum": {
        "rabbit_quorum_queue": True,
        "rabbit_quorum_delivery_limit": 7,
        "rabbit_quorum_max_memory_length": 100,
        "rabbit_quorum_max_memory_bytes": 3 << 30,
    },
    "transient-quorum": QUORUM,
    "manager": {**QUORUM, "use_queue_manager": True},
    "stream": {**QUORUM, "rabbit_stream_fanout": True, "rabbit_qos_prefetch_count": 50},
}


class Endpoint:
    target = oslo_messaging.Target(version="4.5")

    def __init__(self):
        self.tags = []

    def echo(self, _context, tag):
        self.tags.append(tag)


@pytest.fixture
def manager(tmp_path):
    """A name for Python's queue manager, which keeps a counter outside our folders."""
    names = {"hostname": f"lab-{uuid.uuid4().hex[:8]}", "processname": "nova-scheduler"}
    lockutils.set_defaults(str(tmp_path))
    yield names
    Path("/dev/shm/{hostname}_{processname}_qmanager".format(**names)).unlink(missing_ok=True)


def declared(definitions, vhost):
    found = set()
    for kind in ("exchanges", "queues", "bindings"):
        for entity in definitions[kind]:
            text = json.dumps({**entity, "vhost": None}, sort_keys=True)
            if entity["vhost"] == vhost and not re.search(
                r"novasched_peer|\.novasched-(retry|workers)", text
            ):
                text = re.sub(r"_fanout_[0-9a-f]{32}", "_fanout_HEX", text)
                found.add(re.sub(r":(novasched-)?\d+\"", ':N"', text))
    return found


@pytest.mark.parametrize("name", SETTINGS)
def test_topology_equals_pythons_in_either_order(rig, twin, manager, name):
    settings = SETTINGS[name] | manager
    first, second = Endpoint(), Endpoint()
    rig.python_server(first, **settings)
    early = twin.toy(twin.conf(**settings))
    definitions = json.loads(rig.rabbit.ctl("export_definitions", "-"))
    assert declared(definitions, twin.vhost) == declared(definitions, rig.vhost)
    assert len(declared(definitions, rig.vhost)) == 2 + 3 + 3

    late = rig.toy(rig.conf(**settings))
    twin.python_server(second, **settings)
    for each, toy, python in ((rig, late, first), (twin, early, second)):
        # A stream's consumer that joins late starts at the last message, so one is enough.
        each.client(**settings).prepare(fanout=True).cast(CONTEXT, "echo", tag="all")
        toy.expect("began", tag="all")
        assert wait_until(python.tags.copy, "Python to get the cast") == ["all"]


def test_a_transient_exchange_is_taken_as_it_is_like_python_does(rig):
    rig.channel().exchange_declare("nova", "topic", durable=False)
    rig.toy(rig.conf(amqp_durable_queues=True))
    rig.python_server(Endpoint(), amqp_durable_queues=True)
    assert rig.rabbit.queues("durable", vhost=rig.vhost)["scheduler"]["durable"] is False


def test_managed_fanout_queues_are_one_per_worker_and_outlive_it(rig, manager):
    conf = {"use_queue_manager": True, **manager}
    toys = [rig.toy(rig.conf(**conf)) for _ in range(2)]
    assert toys[0].stop() == 0
    client = rig.client().prepare(fanout=True)
    for number in range(20):
        client.cast(CONTEXT, "echo", tag=str(number))
    toys[0].start()
    for toy in toys:
        toy.expect("began", count=20)
        assert [event["tag"] for event in toy.events("began")] == [str(n) for n in range(20)]
