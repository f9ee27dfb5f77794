"""A worker that is busy with one large request stays alive to everyone who asks."""

import itertools
import json
import re
import time

import requests

from lab import caller
from lab.cloud import Cloud, Group
from lab.process import LOOPBACK, PATIENCE
from reliability.records import spec

HOSTS = 10_000
CLOUD = f"""
hosts:
  - {{name: "large-{{nnnnn}}", count: {HOSTS}, zone: large, vcpus: 8, memory: 8GiB, disk: 1TiB}}
  - {{name: other, zone: other, vcpus: 64, memory: 64GiB, disk: 1TiB}}
"""
#: The shortest `call_monitor_timeout` that gets heartbeats. They then come once a second.
MONITOR_TIMEOUT = 2
#: Seconds that a request must last for its heartbeats to show anything.
LONG_ENOUGH = 6
#: More than a worker has threads on a test machine, and fewer than it has slots.
OTHER_CALLERS = 32


def send_large_call(plain, count):
    """Ask for `count` anti-affine instances as a conductor does. Returns the reply queue."""
    group = caller.server_group(Group(f"apart {count}", "anti-affinity"), Cloud())
    group.members = instances = [caller.new_uuid() for _ in range(count)]
    request = spec(instance_group=group, num_instances=count, availability_zone="large")
    queue = plain.channel.queue_declare("", exclusive=True).method.queue
    message = {
        "method": "select_destinations",
        "version": "4.5",
        "args": {"spec_obj": request, "instance_uuids": instances, "return_objects": True},
        "_msg_id": caller.new_uuid(),
        "_reply_q": queue,
        "_timeout": MONITOR_TIMEOUT,
    }
    body = json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(message)})
    plain.channel.basic_publish("nova", "scheduler", body)
    return queue


def watch_large_call(plain, probe, count):
    """Returns how long the call took, and when each sign of life came in that time."""
    signs, others = {"heartbeat": [], "healthz": []}, []
    queue, began = send_large_call(plain, count), time.monotonic()
    while True:
        assert time.monotonic() - began < PATIENCE, "the large call was not answered"
        plain.listen()
        if len(others) < OTHER_CALLERS:
            others.append(plain.send({"vcpus": 1, "memory": "1MiB", "zone": "other"}))
        assert probe().status_code == 200
        signs["healthz"].append(time.monotonic() - began)
        if (body := plain.channel.basic_get(queue, auto_ack=True)[2]) is None:
            continue
        took = time.monotonic() - began
        reply = json.loads(json.loads(body)["oslo.message"])
        if reply.get("ending"):
            break
        signs["heartbeat"].append(took)

    assert reply["failure"] is None
    hosts = {chosen["nova_object.data"]["service_host"] for chosen, *_ in reply["result"]}
    assert len(hosts) == count
    placed = [plain.wait(other)["placements"][0] for other in others]
    assert {each["host"] for each in placed} == {"other"}
    plain.call({"action": "release", "instances": [each["instance"] for each in placed]})
    return took, signs


def test_health_checks_and_heartbeats_go_on_during_a_large_request(site, plain):
    site.env["OS_NOVASCHED__HTTP_LISTEN"] = f"{LOOPBACK}:0"
    (worker,) = site.serve(CLOUD)
    url = re.search(r"listening on (\S+)", worker.log())[1]

    with requests.Session() as session:
        session.trust_env = False
        # The request grows until it is slow enough, whatever the build and the machine.
        for count in (100, 200, 400, 800, 1600, 3200, 6400, HOSTS):
            took, signs = watch_large_call(
                plain, lambda: session.get(f"{url}/healthz", timeout=PATIENCE), count
            )
            if took >= LONG_ENOUGH:
                break

    print(f"{count} instances took {took:.1f} s")
    assert took >= LONG_ENOUGH, "no request was slow enough to show anything"
    for kind, moments in signs.items():
        silence = max(end - start for start, end in itertools.pairwise([0, *moments, took]))
        # A worker that stalls is silent for nearly all of the time.
        assert silence < took / 2, f"no {kind} for {silence:.1f} s of {took:.1f} s"
