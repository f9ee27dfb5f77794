"""A host's life, its labels, and who may change it."""

import signal
import sys
from collections import Counter

import pytest

from lab.process import ROOT, Process, wait_until
from standalone.helpers import TINY, act, alike, answer, error, hosts, place, report

pytestmark = pytest.mark.quick

ADMIN, AGENT = "planted-token-of-the-admin", "planted-token-of-an-agent"


def states(plain, **more):
    return {it["host"]: it["state"] for it in act(plain, "list_hosts", **more)["hosts"]}


def racks(count, hosts_in_each, memory="64GiB"):
    entry = (
        "- {{name: r{0}, count: {1}, vcpus: 64, memory: {2}, disk: 0, labels: {{rack: r{0}}}}}\n"
    )
    return "hosts:\n" + "".join(entry.format(n, hosts_in_each, memory) for n in range(count))


def by_rack(replies):
    placed = hosts(*(reply for reply in replies if "error" not in reply))
    return sorted(Counter(host.split("-")[0] for host in placed).values())


def test_a_fleet_of_reported_hosts_alone_is_the_same_on_every_worker(site, plain):
    workers = site.serve(count=3)
    assert "NoValidHost" in error(plain.call(TINY))

    for number in range(6):
        name, zone = f"hôte {number}", f"zone {number}"
        assert report(plain, name, zone=zone) == {"host": name, "state": "up"}
        # The broker deals messages out in turn, so another worker gets this one.
        assert hosts(plain.call(TINY | {"zone": zone})) == [name]

    assert 'differs only in case from "zone 1"' in error(report(plain, "hôte 0", zone="ZONE 1"))
    assert 'only in case from "hôte 1"' in error(report(plain, "Hôte 1"))
    for padded in ("hôte 1 ", " new"):
        assert "begins or ends with a space" in error(report(plain, padded))
    report(plain, "hôte 0", zone="zone 1", memory="64GiB", labels={"rack": 12, "ssd": True})
    for worker in workers:
        worker.kill()
    site.serve()
    [host] = act(plain, "list_hosts", labels={"rack": "12", "ssd": True})["hosts"]
    assert (host["host"], host["zone"], host["instances"]) == ("hôte 0", "zone 1", 1)
    assert host["usage"]["MEMORY_MB"] == {"used": 1024, "capacity": 65536}
    assert hosts(plain.call(TINY | {"memory": "63GiB"})) == ["hôte 0"]
    assert len(states(plain, limit=4)) == 4
    assert list(states(plain, marker="hôte 4")) == ["hôte 5"]


def test_a_host_is_down_once_its_time_has_passed_and_keeps_its_instances(site, plain):
    site.serve(count=2)
    report(plain, "a", ttl=600)
    guest = place(plain)
    report(plain, "a", ttl=1)
    wait_until(lambda: states(plain) == {"a": "down"}, "the host to be down")

    for reply in plain.call_all([TINY] * 2):
        assert reply["error"]["why"]["cause"] == "compute service is down"
    report(plain, "b")
    assert hosts(act(plain, "move", instance=guest)) == ["b"]
    assert report(plain, "a", ttl=600)["state"] == "up"
    assert hosts(plain.call(TINY | {"host": "a"})) == ["a"]


def test_a_host_may_be_named_in_any_case(site, plain):
    [worker] = site.serve(alike(1))
    report(plain, "Édge")

    assert act(plain, "cordon", host="éDGE") == {"host": "Édge", "state": "cordoned"}
    assert act(plain, "remove_host", host="H-1") == {"host": "h-1", "state": "removed"}
    worker.wait_for_log("event=host outcome=removed host=h-1")
    assert states(plain) == {"Édge": "cordoned"}
    assert act(plain, "uncordon", host="H-1") == {"host": "h-1", "state": "up"}
    assert error(act(plain, "cordon", host="H-2")).startswith("HostNotFound")
    assert 'only in case from "Édge"' in error(report(plain, "édge"))

    guest = place(plain, host="H-1")
    assert states(plain, host="H-1") == {"h-1": "up"}
    assert [it["instance"] for it in act(plain, "list", host="H-1")["instances"]] == [guest]
    act(plain, "delete_instance_info", host="H-1", instance=guest)
    assert site.stays() == []


def test_a_zone_may_be_named_in_any_case(file_site, plain):
    file_site.serve(alike(1))
    report(plain, "far", zone="Österreich")

    assert states(plain, zone="österreich") == {"far": "up"}
    assert hosts(plain.call(TINY | {"zone": "öSTERREICH"})) == ["far"]


def test_a_host_that_names_the_default_zone_has_it_to_itself(file_site, plain):
    file_site.serve(alike(1))
    assert hosts(plain.call(TINY | {"zone": "nova"})) == ["h-1"]
    report(plain, "named", zone="nova", memory="2GiB")
    assert hosts(plain.call(TINY | {"zone": "nova"})) == ["named"]


def test_a_cordon_outlasts_reports_and_reloads(site, plain):
    workers = site.serve(alike(1), 2)
    report(plain, "new")
    assert answer(site, "cordon h-1 --reason fan") == {"host": "h-1", "state": "cordoned"}
    act(plain, "cordon", host="new")
    assert report(plain, "new", vcpus=16)["state"] == "cordoned"
    for worker in workers:
        worker.signal(signal.SIGHUP)
        worker.wait_for_log("reloaded")

    assert all("NoValidHost" in error(reply) for reply in plain.call_all([TINY] * 2))
    assert answer(site, "hosts h-1")["hosts"][0]["reason"] == "fan"
    assert answer(site, "uncordon new")["state"] == "up"
    assert hosts(*plain.call_all([TINY] * 2)) == ["new"] * 2
    assert 'did you mean "new"' in error(answer(site, "cordon neww", status=1))


def test_only_an_empty_host_is_removed_and_one_of_the_file_stays_out(site, plain):
    site.serve(alike(1), 2)
    report(plain, "new")
    for host in ("h-1", "new"):
        guest = place(plain, host=host)
        assert "still has 1 instance" in error(act(plain, "remove_host", host=host))
        act(plain, "release", instances=[guest])
        assert answer(site, f"remove-host {host}")["state"] == "removed"
    site.serve()

    assert states(plain) == {}
    assert [reply["error"]["why"]["hosts"] for reply in plain.call_all([TINY] * 3)] == [0] * 3
    act(plain, "uncordon", host="h-1")
    assert hosts(*plain.call_all([TINY] * 3)) == ["h-1"] * 3


def test_a_host_is_never_removed_under_a_claim(site, plain):
    site.serve(count=3)
    for number in range(30):
        report(plain, host := f"h{number}")
        removal, order = {"action": "remove_host", "host": host}, TINY | {"host": host}
        replies = plain.call_all([order, removal][:: 1 if number % 2 else -1])
        assert sum("error" in reply for reply in replies) == 1, replies


def test_a_wrong_report_names_its_mistake_and_changes_nothing(site, plain):
    site.serve(alike(1) + "aggregates: [{name: fast}]")
    for keys, cause in [
        ({"memroy": "1GiB"}, 'did you mean "memory"'),
        ({"memory": 512}, "512MiB"),
        ({"count": 2}, "`count` is for the cloud file alone"),
        ({"zone": ""}, "a zone needs a name"),
        ({"aggregates": ["fats"]}, 'did you mean "fast"'),
        ({"labels": {"a": "b" * 256}}, "1 to 255 bytes"),
        ({"labels": {str(n): "x" * 200 for n in range(30)}}, "4096 bytes"),
        ({"traits": ["A" * 70_000]}, "65536 bytes"),
    ]:
        assert cause in error(report(plain, "h-1", **keys))
    assert "`ttl` must be" in error(report(plain, "h-1", ttl=10**9))
    assert act(plain, "list_hosts")["hosts"][0]["reported"] is None


def test_the_example_agent_reports_its_machine(file_site, bare_broker, plain):
    file_site.serve()
    argv = [sys.executable, ROOT / "examples/agent.py", bare_broker.amqp_url()]
    with Process("agent", [*argv, "--name=me", "--label=rack=r1", "--ttl=2"], file_site.folder):
        order = {"vcpus": 1, "memory": "64MiB", "host_labels": {"rack": "r1"}}
        wait_until(lambda: "placements" in plain.call(order), "the machine to be reported")
        first = act(plain, "list_hosts")["hosts"][0]["reported"]
        wait_until(lambda: act(plain, "list_hosts")["hosts"][0]["reported"] != first, "a heartbeat")
    wait_until(lambda: states(plain) == {"me": "down"}, "the host to be down")


def test_a_request_selects_hosts_by_their_labels(site, plain):
    site.serve(racks(3, 2))
    report(plain, "bare", memory="1TiB", vcpus=512)
    assert by_rack([plain.call(TINY | {"count": 4, "host_labels": {"rack": "r1"}})]) == [4]
    flags = "--vcpus 1 --memory 1GiB --count 8 --host-label rack=r0 --host-label rack=r2"
    assert set(hosts(answer(site, f"request {flags}"))) == {"r0-1", "r0-2", "r2-1", "r2-2"}

    why = plain.call(TINY | {"host_labels": {"rack": "r9"}})["error"]["why"]
    assert {(it["cause"], it["hosts"]) for it in why["reasons"]} == {
        ("its label rack is not as requested", 6),
        ("has no label rack", 1),
    }


@pytest.mark.parametrize("policy", [{}, {"policy": "anti-affinity"}], ids=["soft", "hard"])
def test_a_spread_is_even_under_simultaneous_requests(site, plain, policy):
    site.env["OS_FILTER_SCHEDULER__RAM_WEIGHT_MULTIPLIER"] = "-1000"
    site.serve(racks(3, 8), 4)
    for number, members in enumerate([2, 3, 7, 20, 11, 24]):
        order = TINY | policy | {"group": f"g{number}", "spread": "rack"}
        counts = by_rack(plain.call_all([order] * members))
        even = sorted(filter(None, (len(range(rack, members, 3)) for rack in range(3))))
        assert counts == even


def test_a_spread_is_as_even_as_room_allows(site, plain):
    site.serve(racks(2, 2))
    report(plain, "small-1", memory="2GiB", labels={"rack": "small"})
    report(plain, "bare", memory="1TiB")
    spread = TINY | {"group": "g", "spread": "rack"}
    assert by_rack([plain.call(spread | {"count": 10})]) == [2, 4, 4]

    [moved, *_] = [it["instance"] for it in act(plain, "list", host="r0-1")["instances"]]
    assert hosts(act(plain, "move", instance=moved)) == ["r0-2"]
    flags = "--vcpus 1 --memory 1GiB --count 6 --spread rack"
    assert by_rack([answer(site, f"request {flags}")]) == [3, 3]


@pytest.mark.parametrize("workers", [1, 3])
def test_simultaneous_members_never_share_a_failure_domain(site, plain, workers):
    aggregates = [f"{{name: r{n}, metadata: {{failure_domain: r{n}}}}}" for n in range(2)]
    cloud = racks(2, 4).replace("labels: {rack: r", "aggregates: [r").replace("}}", "]}")
    site.serve(f"{cloud}aggregates: [{', '.join(aggregates)}]", workers)
    for number in range(30):
        group = {"group": str(number), "policy": "soft-anti-affinity"}
        order = TINY | group | {"hints": {"different_failure_domain": "true"}}
        assert by_rack(plain.call_all([order] * (2 + number % 2))) == [1, 1]


def test_tokens_restrict_the_actions_and_are_never_logged(file_site, plain):
    file_site.env |= {"OS_NOVASCHED__ADMIN_TOKEN": ADMIN, "OS_NOVASCHED__REPORT_TOKEN": AGENT}
    [worker] = file_site.serve(alike(1), 1, "--debug")
    guest = place(plain)
    host = {"name": "new", "vcpus": 1, "memory": "1GiB", "disk": 0}
    about_guest = [
        {"action": it, "instance": guest} for it in ("show", "move", "revert", "confirm")
    ]
    about_host = [{"action": it, "host": "new"} for it in ("cordon", "uncordon", "remove_host")]
    others = [{"action": "resize", "instance": guest, "vcpus": 2}, {"action": "list"}]
    reporting = {"action": "report_host", "host": host}

    def is_forbidden(message, **token):
        return plain.call(message | token).get("error", {}).get("type") == "Forbidden"

    for message in [reporting, *about_guest, *about_host, *others, {"action": "list_hosts"}]:
        assert is_forbidden(message), message
        assert is_forbidden(message, token=ADMIN[:-1]), message
        assert is_forbidden(message, token=AGENT) == (message is not reporting), message
        assert not is_forbidden(message, token=ADMIN), message
    # Asking again for an instance that is placed would move it too.
    again = TINY | {"instances": [guest]}
    assert is_forbidden(again)
    for more in ("", "--name web", "--idempotency-key k"):
        command = f"request --vcpus 1 --memory 1GiB --instance {place(plain)} {more}"
        assert error(answer(file_site, f"{command} --token x", status=1)).startswith("Forbidden")
        assert answer(file_site, f"{command} --token {ADMIN}")["placements"]
    assert not is_forbidden(again, token=ADMIN)
    assert not is_forbidden(TINY)
    assert answer(file_site, "hosts")["hosts"]
    assert not is_forbidden({"action": "release", "instances": []})
    assert "planted" not in worker.log()

    worker.stop()
    file_site.env["OS_NOVASCHED__RESTRICTED_ACTIONS"] = "release"
    file_site.serve()
    assert is_forbidden({"action": "release", "instances": [guest]})
    assert not is_forbidden({"action": "list"})
    assert answer(file_site, f"release {guest}")["released"] == [guest]
