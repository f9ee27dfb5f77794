"""What a real oslo.messaging listener hears from novasched, and from Nova's scheduler."""

import contextlib
import json

import oslo_messaging
import pytest
from nova import exception
from oslo_config import cfg

from lab import caller
from lab.cloud import Cloud, Host
from lab.process import wait_until
from lab.stack import MODES

TOPICS = ("notifications", "versioned_notifications")
START, END = "scheduler.select_destinations.start", "scheduler.select_destinations.end"
CONFIG = {
    "notifications": {"notification_format": "both"},
    "oslo_messaging_notifications": {"driver": "messagingv2"},
}


class Listener:
    def __init__(self, url, topic):
        self.heard = []
        self._transport = oslo_messaging.get_notification_transport(cfg.ConfigOpts(), url)
        target = oslo_messaging.Target(topic=topic, exchange="nova")
        self._server = oslo_messaging.get_notification_listener(self._transport, [target], [self])

    def __enter__(self):
        # One thread, so that the order is the queue's.
        self._server.start(override_pool_size=1)
        return self

    def __exit__(self, *_):
        self._server.stop()
        self._server.wait()
        self._transport.cleanup()

    def info(self, context, publisher, event, payload, _metadata):
        self.heard.append({"context": context, "from": publisher, "event": event, "data": payload})

    def instances(self):
        return [instance_in(each["data"]) for each in self.heard]


def instance_in(payload):
    if "request_spec" in payload:
        return payload["request_spec"]["instance_properties"]["uuid"]
    return payload["nova_object.data"].get("instance_uuid")


@pytest.fixture(scope="module")
def specs():
    """The last one succeeds too: once it has been heard of, nothing more is on its way."""
    return {
        "placed": caller.request_spec(),
        "filtered": caller.request_spec(caller.flavor(extra_specs={"capabilities:vcpus": "0"})),
        "too large": caller.request_spec(caller.flavor(memory_mb=2**30)),
        "last": caller.request_spec(),
    }


def overhear(stack, vhost, scheduler, specs):
    """Each topic's notifications while the scheduler starts and takes the requests."""
    stack.seed(Cloud([Host("only")], cells=[1]))
    with contextlib.ExitStack() as running:
        listeners = [running.enter_context(Listener(stack.rabbit.url(vhost), t)) for t in TOPICS]
        running.enter_context(scheduler)
        for name, spec in specs.items():
            refused = name in ("filtered", "too large")
            with pytest.raises(exception.NoValidHost) if refused else contextlib.nullcontext():
                stack.caller(vhost).select(spec)
        last = specs["last"].instance_uuid
        wait_until(lambda: all(each.instances().count(last) == 2 for each in listeners), "the end")
    heard = json.dumps({topic: each.heard for topic, each in zip(TOPICS, listeners, strict=True)})
    return json.loads(heard.replace(scheduler.name, "HOST"))


@pytest.fixture(scope="module")
def pythons(stack, specs):
    return overhear(stack, "python", stack.python_scheduler(CONFIG, "python"), specs)


def comparable(value):
    """Less the service's random UUID, and the objects' internals that Nova lets slip."""
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("nova_object.name") == "ServiceStatusPayload":
        value = value | {"nova_object.data": value["nova_object.data"] | {"uuid": None}}
    public = (key for key in value if key.startswith("_obj_") or not key.startswith("_"))
    # Nova sets this one on the request while it builds the versioned `start`, so its `end` has it.
    return {key: comparable(value[key]) for key in public if key != "_obj_instance_uuid"}


@pytest.mark.parametrize("mode", MODES)
def test_a_listener_hears_what_it_hears_from_python(stack, specs, pythons, mode):
    ours = overhear(stack, mode, stack.novasched(mode, CONFIG, mode), specs)

    names = {spec.instance_uuid: name for name, spec in specs.items()} | {None: "service"}
    requests = [("placed", START), ("placed", END), ("filtered", START)]
    requests += [("last", START), ("last", END)]
    expected = {TOPICS[0]: requests, TOPICS[1]: [("service", "service.create"), *requests]}
    for topic in TOPICS:
        for heard in (pythons[topic], ours[topic]):
            sequence = [(names[instance_in(each["data"])], each["event"]) for each in heard]
            assert sequence == expected[topic]
        for mine, theirs in zip(ours[topic], pythons[topic], strict=True):
            assert mine["from"] == theirs["from"]
            assert comparable(mine["data"]) == comparable(theirs["data"])
            for key in ("user_id", "project_id", "is_admin"):
                assert mine["context"].get(key) == theirs["context"].get(key)
    assert caller.new_context().auth_token not in str(ours)
