"""Workers on a cloud file, as their users meet them: by command, and by plain AMQP."""

import json
import re
import signal
import sys
import uuid
from collections import Counter

import pytest

from lab.plain import REPLY, REQUEST, SCHEMA
from lab.process import LOOPBACK, ROOT, free_port, run, wait_until
from lab.site import SAMPLE, Site
from standalone.helpers import TINY, alike, answer, hosts

pytestmark = pytest.mark.quick

PLACED, FAILED, MISUSED, REFUSED = 0, 1, 2, 3


def requested(site, flags):
    return answer(site, f"request {flags}")


def test_warnings_about_the_configuration_reach_the_log(site):
    site.env["OS_METRICS__WEIGHT_SETTING"] = "cpu.percent"

    (worker,) = site.serve(alike(1))

    assert 'ignoring "cpu.percent"' in worker.log()


def test_request_places_what_the_sample_names_without_a_copy_of_it(site):
    site.serve(SAMPLE.read_text(), 2)
    site.cloud_file.unlink()

    web = requested(site, "--flavor medium --count 3 --group web --zone west")
    assert len(set(hosts(web))) == 3
    assert all(host.startswith("west-") for host in hosts(web))
    assert {(p["zone"], len(p["alternates"])) for p in web["placements"]} == {("west", 2)}
    batch = [requested(site, "--flavor small --group batch") for _ in range(3)]
    assert len(set(hosts(*batch))) == 1
    for flavor, kind in [("pinned", "pinned-"), ("gpu", "gpu-"), ("vgpu", "gpu-")]:
        assert hosts(requested(site, f"--flavor {flavor}"))[0].startswith(kind)
    first = web["placements"][0]
    beside = requested(site, f"--vcpus 1 --memory 1GB --hint same_host={first['instance']}")
    assert hosts(beside) == [first["host"]]
    fancy = requested(site, "--flavor small --extra-spec trait:CUSTOM_NONE=forbidden --zone east")
    assert fancy["placements"][0]["zone"] == "east"

    instance = str(uuid.uuid4())
    table = site.command("request", "--flavor", "small", "--instance", instance).stdout
    [stay] = [stay for stay in site.stays() if stay["instance"] == instance]
    assert re.search(rf"{instance} +{stay['host']} ", table)


def test_exit_codes_tell_placed_refused_and_failed_apart(site):
    site.serve(alike(1) + "flavors: [{name: whole, vcpus: 1, memory: 8GiB}]")
    [placement] = requested(site, "--flavor whole")["placements"]

    full = site.command("request", "--flavor", "whole")
    assert full.returncode == REFUSED
    assert re.search(r"No valid host.*MEMORY_MB.*h-1", full.stdout + full.stderr, re.DOTALL)
    full = site.command("request", "--flavor", "whole", "--json")
    [reason] = json.loads(full.stdout)["error"]["why"]["reasons"]
    assert (full.returncode, reason["asked"], reason["available"]) == (REFUSED, 8192, 0)

    typo = site.command("request", "--flavor", "hwole")
    assert (typo.returncode, 'did you mean "whole"' in typo.stderr) == (FAILED, True)
    unit = site.command("request", "--vcpus", "1", "--memory", "512")
    assert (unit.returncode, "512MiB" in unit.stderr) == (MISUSED, True)

    assert site.command("release", placement["instance"]).returncode == 0
    again = site.command("release", placement["instance"])
    assert (again.returncode, placement["instance"] in again.stderr) == (FAILED, True)
    assert hosts(requested(site, "--flavor whole")) == ["h-1"]


@pytest.mark.parametrize(
    "command", ["request --vcpus 1 --memory 1GiB", "release 95b92740-05b4-42c6-8a90-97f23ef94051"]
)
def test_a_command_says_whether_the_worker_or_the_broker_is_missing(site, command):
    site.serve(alike(1))[0].stop()
    # Waiting out this time-out would outlast the test's patience.
    arguments = [*command.split(), "--timeout", "3600"]
    no_worker = site.command(*arguments)
    assert (no_worker.returncode, "no worker" in no_worker.stderr) == (FAILED, True)

    port = free_port()
    no_broker = Site(site.folder, f"rabbit://me:planted@{LOOPBACK}:{port}/").command(*arguments)
    assert no_broker.returncode == FAILED
    assert re.search(f"cannot connect to RabbitMQ.*{port}", no_broker.stderr)
    assert "planted" not in no_broker.stderr


def test_a_mistake_in_the_file_stops_a_start_but_not_a_running_worker(site, plain):
    [worker] = site.serve(alike(1))
    whole = {"vcpus": 1, "memory": "8GiB"}
    assert hosts(plain.call(whole)) == ["h-1"]

    site.cloud_file.write_text(alike(2, "zoen: east"))
    complaint = 'cloud.yaml:2: unknown key "zoen"; did you mean "zone"?'
    stopped = site.command("serve", "--cloud", "cloud.yaml")
    assert (stopped.returncode, complaint in stopped.stderr) == (FAILED, True)
    worker.signal(signal.SIGHUP)
    worker.wait_for_log("cloud.yaml:2: unknown key")
    assert plain.call(whole)["error"]["why"]["hosts"] == 1

    site.cloud_file.write_text(
        alike(2, "zone: east") + "flavors: [{name: n, vcpus: 1, memory: 8G}]"
    )
    worker.signal(signal.SIGHUP)
    worker.wait_for_log("reloaded")
    assert hosts(plain.call({"flavor": "n", "zone": "east"})) == ["h-2"]


def test_claims_outlive_kill_9(site, plain):
    [worker] = site.serve(alike(2))
    [taken] = hosts(plain.call({"vcpus": 1, "memory": "8GiB"}))
    worker.kill()
    worker.start()
    assert plain.call(TINY | {"count": 9})["error"]["why"]["instances_that_fit"] == 8
    assert taken not in hosts(plain.call(TINY | {"count": 8}))


def test_the_casts_tell_where_instances_are_and_free_their_claims(site, plain):
    site.serve(alike(3), 2)
    guest = str(uuid.uuid4())
    beside = TINY | {"hints": {"same_host": guest}, "dry_run": True}
    assert plain.call({"action": "update_instance_info", "host": "h-2", "instances": [guest]}) == {}
    assert hosts(*plain.call_all([beside] * 4)) == ["h-2"] * 4
    assert plain.call({"action": "sync_instance_info", "host": "h-2", "instances": []}) == {}
    assert plain.call(beside)["error"]["type"] == "NoValidHost"
    assert plain.call({"action": "update_aggregates"}) == {}
    assert site.stays() == []

    [host] = hosts(plain.call(TINY | {"instances": [guest]}))
    assert [stay["host"] for stay in site.stays()] == [host]
    assert plain.call({"action": "delete_instance_info", "host": host, "instance": guest}) == {}
    assert site.stays() == []


def test_a_bad_message_gets_an_error_that_names_the_cause(site, plain):
    site.serve(SAMPLE.read_text())
    REQUEST.check_schema(SCHEMA)
    for message, cause in [
        ({}, "name a `flavor`"),
        ({"flavour": "small"}, "flavour"),
        ({"flavor": "small", "count": 0}, "from 1 to 10000"),
        ({"flavor": "small", "count": 10**12}, "from 1 to 10000"),
        ({"vcpus": 1, "memory": 512}, "512MiB"),
        ({"vcpus": "4", "memory": "1GiB"}, "a whole number without quotes (at or after `vcpus`)"),
        ({"vcpus": 4.5, "memory": "1GiB"}, "a whole number"),
        ({"flavor": "small", "labels": {"a": []}}, "a label's value is a string"),
        ({"flavor": "small", "name": ""}, "`name` needs 1 to 255 bytes"),
        ({"action": "list", "limit": 0}, "from 1 to 10000"),
        ({"action": "lsit"}, "did you mean list"),
        ({"action": "move"}, "instance"),
        ({"action": "resize", "instance": str(uuid.uuid4())}, "a resize needs"),
        ({"action": "move", "instance": str(uuid.uuid4()), "vcpus": 2}, "unknown field `vcpus`"),
        ({"action": "report_host", "host": {"vcpus": 1}}, "needs a `name`"),
        ({"vcpus": -1, "memory": "1GiB"}, "vcpus"),
        ({"flavor": "small", "policy": "affinity"}, "need a `group`"),
        ({"action": "boot"}, "`action` must be"),
        ({"action": "release"}, "instances"),
        ([], "object"),
    ]:
        assert not REQUEST.is_valid(message), message
        assert cause in plain.call(message)["error"]["message"], message
    for message, cause in [
        (b'{"flavor": ', "JSON"),
        ({"flavor": "smal"}, 'did you mean "small"'),
        ({"flavor": "small", "group": "web", "policy": "affinity"}, "another policy"),
        ({"flavor": "small", "extra_specs": {"hw:numa_nodes": 2}}, "NUMA"),
    ]:
        assert cause in plain.call(message)["error"]["message"], message
    assert site.stays() == []


def test_simultaneous_boots_keep_their_groups_policies_across_workers(site, plain):
    site.serve(alike(8), 3)

    def boot(count, **group):
        replies = plain.call_all([{"vcpus": 1, "memory": "1MiB", **group}] * count)
        return sorted(Counter(hosts(*(r for r in replies if "error" not in r))).values())

    assert boot(9, group="a", policy="anti-affinity") == [1] * 8
    assert boot(17, group="b", policy="anti-affinity", max_server_per_host=2) == [2] * 8
    assert boot(8, group="c", policy="soft-anti-affinity") == [1] * 8
    assert boot(8, group="d", policy="affinity") == [8]


def test_boots_in_a_row_are_weighed_as_if_the_earlier_ones_had_landed(site, plain):
    site.serve(alike(8), 3)
    assert set(Counter(hosts(*(plain.call(TINY) for _ in range(16)))).values()) == {2}


def test_simultaneous_boots_share_out_devices_pinned_cpus_and_huge_pages(site, plain):
    site.serve(SAMPLE.read_text(), 3)
    pages = {"vcpus": 1, "memory": "64GiB", "extra_specs": {"hw:mem_page_size": "1GB"}}
    for order, room in [({"flavor": "gpu"}, 8), ({"flavor": "pinned"}, 24), (pages, 8)]:
        replies = plain.call_all([order] * (room + 3))
        stays = site.stays()
        assert sum("placements" in reply for reply in replies) == len(stays) == room, order
        cells = [(s["host"], cell) for s in stays for cell in s.get("numa", {}).get("cells", [])]
        pins = [(host, cpu) for host, cell in cells for cpu in cell["pinning"].values()]
        assert len(set(pins)) == len(pins) == (8 * room if order == {"flavor": "pinned"} else 0)
        plain.call({"action": "release", "instances": [stay["instance"] for stay in stays]})


@pytest.mark.parametrize(("example", "count"), [("pika_client.py", 2), ("oslo_client.py", 1)])
def test_the_examples_place_and_free(site, bare_broker, example, count):
    [worker] = site.serve(SAMPLE.read_text())
    url = bare_broker.amqp_url() if "pika" in example else bare_broker.url()
    printed = run([sys.executable, ROOT / "examples" / example, url])
    instances = re.findall(r"(\S+) is on (?:east|west)-\d\d", printed)
    assert len(instances) == count
    assert all(instance in worker.log() for instance in instances)
    wait_until(lambda: not site.stays(), "an empty ledger")


def test_the_manuals_examples_work(site, plain):
    manual = (ROOT / "docs/standalone.md").read_text()
    for cloud in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL):
        site.serve(cloud)[0].stop()
    assert site.workers

    site.serve(SAMPLE.read_text())
    commands = re.findall(r"^(?:\$ )?novasched (request .*)", manual, re.MULTILINE)
    statuses = {site.command(*command.split()).returncode for command in commands}
    assert statuses == {PLACED, REFUSED}

    blocks = re.findall(r"```json\n(.*?)```", (ROOT / "docs/messages.md").read_text(), re.DOTALL)
    pairs = list(zip(*[map(json.loads, blocks)] * 2, strict=True))
    assert pairs
    for message, shown in pairs:
        REPLY.validate(shown)
        assert plain.call(message).keys() == shown.keys(), message
    shown = {message.get("action", "schedule") for message, _ in pairs}
    known = re.search("one of (.*)[.]", plain.call({"action": ""})["error"]["message"])[1]
    assert shown == set(known.split(", "))
