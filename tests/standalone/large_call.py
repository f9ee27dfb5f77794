"""Sends a standalone worker one large call, and notes the signs of life that it gives meanwhile."""

import itertools
import json
import re
import time
from dataclasses import dataclass, field

import requests

from lab import caller
from lab.cloud import Cloud, Group
from lab.plain import PlainClient
from lab.process import LOOPBACK, PATIENCE, LabError, Process
from lab.site import Site
from reliability.records import spec

#: The shortest `call_monitor_timeout` that gets heartbeats. They then come once a second.
MONITOR_TIMEOUT = 2
#: More than a worker has threads on a test machine, and fewer than it has slots.
OTHER_CALLERS = 32


@dataclass
class Watched:
    """Times are seconds since the call was sent."""

    took: float = 0
    hosts: list[str] = field(default_factory=list)
    heartbeats: list[float] = field(default_factory=list)
    health_checks: list[float] = field(default_factory=list)

    def longest_silence(self, moments: list[float]) -> float:
        return max(end - start for start, end in itertools.pairwise([0, *moments, self.took]))


def serve(site: Site, hosts: int, size: str = "vcpus: 8, memory: 8GiB, disk: 1TiB") -> Process:
    """A worker with `hosts` hosts for the large call, and one for the other callers."""
    site.env["OS_NOVASCHED__HTTP_LISTEN"] = f"{LOOPBACK}:0"
    cloud = f"""
hosts:
  - {{name: "large-{{nnnnn}}", count: {hosts}, zone: large, {size}}}
  - {{name: other, zone: other, vcpus: 64, memory: 64GiB, disk: 1TiB}}
"""
    return site.serve(cloud)[0]


def watch(
    worker: Process, plain: PlainClient, count: int, policy: str | None, others: int = OTHER_CALLERS
) -> Watched:
    """Ask for `count` instances in a server group, while other callers ask for one each."""
    url = re.findall(r"listening on (\S+)", worker.log())[0]
    watched = Watched()
    sent: list[str] = []
    queue, began = _send(plain, count, policy), time.monotonic()
    with requests.Session() as session:
        session.trust_env = False
        while not watched.took:
            if time.monotonic() - began > PATIENCE:
                raise LabError("the large call was not answered")
            plain.listen()
            if len(sent) < others:
                sent.append(plain.send({"vcpus": 1, "memory": "1MiB", "zone": "other"}))
            session.get(f"{url}/healthz", timeout=PATIENCE).raise_for_status()
            watched.health_checks.append(time.monotonic() - began)
            if (body := plain.channel.basic_get(queue, auto_ack=True)[2]) is not None:
                now = time.monotonic() - began
                reply = json.loads(json.loads(body)["oslo.message"])
                if reply.get("ending"):
                    watched.took = now
                else:
                    watched.heartbeats.append(now)

    if reply["failure"] is not None:
        raise LabError(f"the large call failed: {reply['failure']}")
    watched.hosts = [chosen["nova_object.data"]["service_host"] for chosen, *_ in reply["result"]]
    if placed := [plain.wait(other)["placements"][0] for other in sent]:
        if {each["host"] for each in placed} != {"other"}:
            raise LabError(f"the other callers got wrong hosts: {placed}")
        plain.call({"action": "release", "instances": [each["instance"] for each in placed]})
    return watched


def _send(plain: PlainClient, count: int, policy: str | None) -> str:
    """Call as a conductor does. Returns the reply queue."""
    instances = [caller.new_uuid() for _ in range(count)]
    group = policy and caller.server_group(Group(caller.new_uuid(), policy, instances), Cloud())
    request = spec(instance_group=group, num_instances=count, availability_zone="large")
    queue = str(plain.channel.queue_declare("", exclusive=True).method.queue)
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
