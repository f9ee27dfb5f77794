"""Input beyond the stated limits, sent to a worker whose memory and processor time are capped."""

import bz2
import json
import resource
import zlib

import pytest
from nova import objects

from lab import caller
from lab.cloud import PROJECT, USER
from security.tools import DATA, JSON_LOG, Sender, arguments, records, two_hosts

MEBIBYTE = 2**20
#: Of heap and stacks, for a debug build. The worker aborts if an allocation fails.
MEMORY_CAP = 320 * MEBIBYTE
#: For all these tests together. Processor time, unlike the clock's, does not depend on the load.
SECONDS_CAP = 120


@pytest.fixture(scope="module")
def worker(stack):
    stack.seed(two_hosts())
    filters = {"enabled_filters": ["ComputeFilter", "JsonFilter", "NUMATopologyFilter"]}
    with stack.novasched("mirror", {**JSON_LOG, "filter_scheduler": filters}) as worker:
        resource.prlimit(worker.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        resource.prlimit(worker.pid, resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))
        resource.prlimit(worker.pid, resource.RLIMIT_CORE, (0, 0))
        yield worker
        assert worker.running
        with Sender(stack.rabbit) as sender:
            assert sender.host(arguments()) == "big"


def primitive(name, **data):
    return {"nova_object.name": name, "nova_object.version": "1.0", DATA: data}


def with_property(text):
    """A call whose image has a property with this JSON text."""
    args = arguments()
    args["spec_obj"][DATA]["image"][DATA]["properties"][DATA]["os_distro"] = "HERE"
    return json.dumps(args).replace('"HERE"', text)


def with_specs(specs):
    args = arguments()
    args["spec_obj"][DATA]["flavor"][DATA]["extra_specs"] = specs
    return args


def with_query(text):
    return arguments(scheduler_hints={"query": [text]})


def many(times, name, **data):
    return [primitive(name, **data)] * times


EXCESSES = {
    "size": (lambda: with_property(json.dumps("x" * 8 * MEBIBYTE)), "larger than 8 MiB"),
    "nesting": (lambda: with_property("[" * 100_000 + "]" * 100_000), "more than 64 levels"),
    "values": (lambda: with_property(f"[{'[0],' * 2_000_000}0]"), "more than 524288 values"),
    "instances": (
        lambda: arguments() | {"instance_uuids": [caller.new_uuid() for _ in range(10_001)]},
        "1 to 10000 instances",
    ),
    "num_instances": (
        lambda: arguments(num_instances=2**62) | {"instance_uuids": None},
        "1 to 10000 instances",
    ),
    "request groups": (
        lambda: arguments(requested_resources=many(257, "RequestGroup", resources={"VCPU": 1})),
        "at most 256 request groups",
    ),
    "flavor's groups": (
        lambda: with_specs({f"resources{number}:VCPU": "1" for number in range(1, 258)}),
        "at most 256 request groups",
    ),
    "PCI requests": (
        lambda: arguments(
            pci_requests=primitive(
                "InstancePCIRequests", requests=many(257, "InstancePCIRequest", count=1, spec=[{}])
            )
        ),
        "up to 256 PCI requests",
    ),
    "NUMA cells": (
        lambda: arguments(
            numa_topology=primitive(
                "InstanceNUMATopology",
                cells=many(65, "InstanceNUMACell", id=0, cpuset=[0], pcpuset=[], memory=1),
            )
        ),
        "up to 64 NUMA",
    ),
    "query's depth": (lambda: with_query('["not",' * 40 + "1" + "]" * 40), "more than 32 deep"),
    "query's terms": (lambda: with_query(json.dumps(["or"] + [1] * 1024)), "more than 1024 terms"),
    "query's size": (lambda: with_query(" " * 40_000), "longer than 32768 bytes"),
    "named hosts": (lambda: arguments(ignore_hosts=["x"] * 1025), "at most 1024 hosts to ignore"),
    "extra specs": (
        lambda: with_specs({f"key{number}": "1" for number in range(1025)}),
        "at most 1024 extra specs",
    ),
    "networks": (
        lambda: arguments(
            requested_networks=primitive(
                "NetworkRequestList", objects=many(1025, "NetworkRequest", network_id="auto")
            )
        ),
        "at most 1024 networks",
    ),
}


@pytest.mark.parametrize("name", EXCESSES)
def test_a_call_beyond_a_limit_is_told_which(stack, worker, sender, name):
    build, limit = EXCESSES[name]
    before = stack.allocations()
    sender.publish(sender.body(build()))
    reply = worker.wait_for(sender.poll, "the refusal")

    assert limit in str(json.loads(reply["oslo.message"])["failure"])
    assert stack.allocations() == before


def test_a_call_at_the_limits_is_served(worker, sender):
    args = with_specs({f"vendor:key{number}": "1" for number in range(1024)})
    args["spec_obj"][DATA]["ignore_hosts"] = ["big"] * 1024
    args["spec_obj"][DATA]["image"][DATA]["properties"][DATA]["os_distro"] = [[0]] * 250_000

    assert sender.host(args) == "small"


def test_a_gibibyte_in_a_small_message_is_not_unpacked(worker, sender):
    packer = zlib.compressobj()
    # After a full flush a piece stands alone, and so can be repeated.
    first = packer.compress(b" " * MEBIBYTE) + packer.flush(zlib.Z_FULL_FLUSH)
    later = packer.compress(b" " * MEBIBYTE) + packer.flush(zlib.Z_FULL_FLUSH)
    reply = sender.plain(first + later * 1024, headers={"compression": "application/x-gzip"})
    assert "larger than 8 MiB" in reply["error"]["message"]

    packed = bz2.compress(b" " * 9 * MEBIBYTE)
    reply = sender.plain(packed, headers={"compression": "application/x-bz2"})
    assert "larger than 8 MiB" in reply["error"]["message"]


def test_rubbish_is_dropped_once_and_not_redelivered(stack, worker, sender):
    before = len(records(worker, outcome="rejected"))
    rubbish = [b"", b"\xff\xfe", b"[1]", b'{"oslo.version": "2.0", "oslo.message": 1}']
    for body in rubbish:
        sender.publish(body)
    worker.wait_for_log('"outcome":"rejected"', before + len(rubbish))

    assert stack.rabbit.queues("messages")["scheduler"]["messages"] == 0
    assert len(records(worker, outcome="rejected")) == before + len(rubbish)


def test_a_cast_from_a_host_with_two_thousand_guests_passes(worker, sender):
    guest = objects.Instance(uuid=caller.new_uuid(), host="big", node="big", flavor=caller.flavor())
    guest.update({"project_id": PROJECT, "user_id": USER, "vcpus": 1, "memory_mb": 512})
    guest.update({"root_gb": 1, "ephemeral_gb": 0})
    guest.system_metadata = {f"image_property_{number}": "value" for number in range(150)}
    for name, field in guest.fields.items():
        if field.nullable and name not in guest:
            setattr(guest, name, None)
    guests = primitive("InstanceList", objects=[guest.obj_to_primitive()] * 2000)
    guests["nova_object.version"] = objects.InstanceList.VERSION
    body = sender.body({"host_name": "big", "instance_info": guests}, "update_instance_info")
    assert len(body) > 15 * MEBIBYTE

    # With an address for the reply, it tells how it fared.
    sender.channel.basic_publish("scheduler_fanout", "", body)
    reply = json.loads(worker.wait_for(sender.poll, "the cast's reply")["oslo.message"])

    assert (reply["ending"], reply["failure"]) == (True, None)
