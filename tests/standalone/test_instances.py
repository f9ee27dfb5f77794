"""An instance's life: what the ledger keeps of it, and its moves and resizes."""

import shutil
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from compatibility.record import FIXTURES, instance
from lab.site import SAMPLE
from standalone.helpers import TINY, act, alike, answer, error, hosts, place

pytestmark = pytest.mark.quick

RACKS = """
hosts:
- {name: a, count: 2, vcpus: 8, memory: 8GiB, disk: 1TiB, zone: east, labels: {rack: r1}}
- {name: b, vcpus: 8, memory: 8GiB, disk: 1TiB, zone: east, labels: {rack: r2}}
- {name: c, vcpus: 8, memory: 64GiB, disk: 1TiB, zone: west, labels: {rack: r3}}
"""


def memory_used(plain):
    listed = act(plain, "list_hosts")["hosts"]
    return {
        it["host"]: it["usage"]["MEMORY_MB"]["used"] // 1024 for it in listed if it["instances"]
    }


def test_an_instance_keeps_its_request_project_name_labels_and_times(site, plain):
    [worker] = site.serve(SAMPLE.read_text())
    odd = {"it's": 'é"; DROP TABLE x; --'}
    order = {"flavor": "medium", "vcpus": 2.0, "zone": "west", "group": "web", "project": "shop"}
    [placed] = plain.call(order | {"name": "db 1", "labels": odd})["placements"]
    worker.kill()
    worker.start()

    shown = act(plain, "show", instance=placed["instance"])

    assert abs(datetime.fromisoformat(shown["created"]) - datetime.now(UTC)) < timedelta(minutes=10)
    expected = {"host": placed["host"], "name": "db 1", "project": "shop", "labels": odd}
    expected |= {"state": "placed", "flavor": "medium", "vcpus": 2, "memory": "16GiB"}
    assert expected.items() <= shown.items()
    request = {"zone": "west", "group": "web", "policy": "anti-affinity"}
    assert request.items() <= shown.pop("request").items()
    assert act(plain, "list") == {"instances": [shown], "next_marker": None}
    assert error(act(plain, "show", instance=str(uuid.uuid4()))).startswith("InstanceNotFound")


def test_lists_have_filters_and_pages(site, plain):
    site.serve(alike(3), 2)
    web = {place(plain, project="a", labels={"app": "web"}, host="h-1") for _ in range(5)}
    db = place(plain, project="b", name="db", group="g", policy="affinity", labels={"app": "db"})

    def listed(**wanted):
        return {it["instance"] for it in act(plain, "list", **wanted)["instances"]}

    assert listed(project="a") == listed(host="h-1") == listed(labels={"app": "web"}) == web
    assert listed(name="db") == listed(group="g") == {db}
    assert listed(labels={"app": ["db", "web"]}, state="placed") == web | {db}
    assert listed(project="a", name="db") == listed(state="moving") == set()
    pages = [act(plain, "list", limit=2)]
    while marker := pages[-1]["next_marker"]:
        pages.append(act(plain, "list", limit=2, marker=marker))
    assert [it["instance"] for page in pages for it in page["instances"]] == sorted(web | {db})
    assert len(pages) == 3
    assert answer(site, "list --limit 2") == pages[0]
    assert len(answer(site, "list --label app=web")["instances"]) == 5


def test_the_command_lists_more_than_one_page(site, plain):
    site.serve("hosts: [{name: h, count: 4, vcpus: 4000, memory: 4TiB, disk: 0}]")
    assert len(hosts(plain.call(TINY | {"count": 10_000}), plain.call(TINY))) == 10_001
    assert len(site.command("list").stdout.splitlines()) == 1 + 10_001


def test_a_move_keeps_the_requests_constraints_and_holds_both_hosts(site, plain):
    site.serve(RACKS, 2)
    group = {"zone": "east", "group": "g", "policy": "anti-affinity", "project": "p"}
    place(plain, host="a-2", **group)
    moved = place(plain, host="a-1", **group)

    assert "NoValidHost" in error(act(plain, "move", instance=moved, host="a-2"))
    assert "NoValidHost" in error(act(plain, "move", instance=moved, host="c"))
    assert "on that host already" in error(act(plain, "move", instance=moved, host="a-1"))
    assert "not being moved" in error(act(plain, "confirm", instance=moved))
    assert hosts(act(plain, "move", instance=moved)) == ["b"]

    shown = act(plain, "show", instance=moved)
    assert (shown["state"], shown["from"], shown["host"]) == ("moving", "a-1", "b")
    assert memory_used(plain) == {"a-1": 1, "a-2": 1, "b": 1}
    assert "NoValidHost" in error(plain.call(TINY | group))
    for again in ({"action": "move", "instance": moved}, TINY | {"instances": [moved]}):
        assert "confirm or revert" in error(plain.call(again))
    assert act(plain, "revert", instance=moved)["host"] == "a-1"
    assert memory_used(plain) == {"a-1": 1, "a-2": 1}

    assert hosts(answer(site, f"move {moved} --zone west")) == ["c"]
    assert answer(site, f"confirm {moved}")["state"] == "placed"
    assert memory_used(plain) == {"a-2": 1, "c": 1}
    assert answer(site, f"show {moved}")["request"]["zone"] == "west"
    assert "why" in answer(site, f"move {moved}", status=3)["error"]


def test_a_lone_member_of_an_affinity_group_can_move(site, plain):
    site.serve(alike(2))
    alone = place(plain, group="g", policy="affinity")
    assert hosts(act(plain, "move", instance=alone)) == ["h-2"]
    act(plain, "confirm", instance=alone)
    place(plain, group="g", policy="affinity")
    assert "NoValidHost" in error(act(plain, "move", instance=alone))


def test_a_resize_stays_where_the_new_size_alone_fits(site, plain):
    site.serve(RACKS, 2)
    guest = place(plain, memory="6GiB", host="b", group="g", policy="anti-affinity")

    for size, held, end, left in [(7, 7, "revert", 6), (2, 6, "revert", 6), (2, 6, "confirm", 2)]:
        assert hosts(act(plain, "resize", instance=guest, memory=f"{size}GiB")) == ["b"]
        shown = act(plain, "show", instance=guest)
        assert (shown["state"], shown["memory"]) == ("resizing", f"{size}GiB")
        assert memory_used(plain) == {"b": held}
        act(plain, end, instance=guest)
        assert memory_used(plain) == {"b": left}
        assert act(plain, "show", instance=guest)["request"]["memory"] == f"{left}GiB"

    assert hosts(answer(site, f"resize {guest} --memory 9GiB")) == ["c"]
    assert memory_used(plain) == {"b": 2, "c": 9}
    assert answer(site, f"revert {guest}")["memory"] == "2GiB"
    assert "NoValidHost" in error(act(plain, "resize", instance=guest, memory="1TiB"))
    assert memory_used(plain) == {"b": 2}


def test_a_pinned_guest_that_is_resized_in_place_shares_no_cpu(site, plain):
    site.serve(alike(1, "numa: {nodes: 1, dedicated_cpus: 6}"))
    pinned = {"extra_specs": {"hw:cpu_policy": "dedicated"}}
    guest = place(plain, vcpus=4, **pinned)
    assert hosts(act(plain, "resize", instance=guest, vcpus=6)) == ["h-1"]
    assert "NoValidHost" in error(plain.call(TINY | pinned))
    act(plain, "revert", instance=guest)
    assert hosts(act(plain, "resize", instance=guest, vcpus=2)) == ["h-1"]
    place(plain, vcpus=2, **pinned)
    act(plain, "confirm", instance=guest)
    place(plain, vcpus=2, **pinned)

    cells = [cell for stay in site.stays() for cell in stay["numa"]["cells"]]
    assert sorted(cpu for cell in cells for cpu in cell["pinning"].values()) == [2, 3, 4, 5, 6, 7]


def test_an_instance_that_is_asked_for_again_counts_once_on_its_own_host(site, plain):
    site.serve(alike(1, memory="16GiB"))
    guest = place(plain, memory="10GiB", name="kept")
    assert place(plain, memory="8GiB", instances=[guest]) == guest
    assert memory_used(plain) == {"h-1": 8}
    assert act(plain, "show", instance=guest)["name"] == "kept"
    place(plain, memory="8GiB")


def test_of_simultaneous_moves_one_happens_and_a_repeat_gets_its_answer(site, plain):
    site.serve(alike(8), 3)
    guest = place(plain)
    replies = plain.call_all([{"action": "move", "instance": guest}] * 9)
    assert Counter(it.get("error", {}).get("type") for it in replies) == {
        None: 1,
        "InstanceInvalidState": 8,
    }
    act(plain, "confirm", instance=guest)

    # Workers rarely meet in just the wrong way.
    for number, (action, stays) in enumerate([("move", 2), ("confirm", 1)] * 30):
        keyed = {"action": action, "instance": guest, "idempotency_key": str(number)}
        first, *others = [*plain.call_all([keyed] * 6), plain.call(keyed)]
        assert others == [first] * 6
        assert len(site.stays()) == stays


def test_a_move_whose_caller_has_gone_is_taken_back(site, plain):
    [worker] = site.serve(alike(2))
    guest = place(plain, memory="2GiB")
    gone = plain.channel.queue_declare("", exclusive=True).method.queue
    plain.channel.queue_delete(gone)
    for number, change in enumerate([{"action": "move"}, {"action": "resize", "memory": "1GiB"}]):
        plain.send(change | {"instance": guest}, reply_to=gone)
        worker.wait_for_log("event=undo outcome=done", number + 1)
        shown = act(plain, "show", instance=guest)
        assert (shown["state"], shown["request"]["memory"]) == ("placed", "2GiB")
        assert memory_used(plain) == {"h-1": 2}


def test_losing_one_end_of_a_move_settles_it_at_the_other(site, plain):
    site.serve(alike(2))
    guest = place(plain)
    for lost, left in [("h-2", "h-1"), ("h-1", "h-2")]:
        act(plain, "move", instance=guest)
        act(plain, "delete_instance_info", host=lost, instance=guest)
        shown = act(plain, "show", instance=guest)
        assert (shown["state"], shown["host"]) == ("placed", left)


def test_a_named_host_is_still_filtered(site, plain):
    site.serve(RACKS)
    assert hosts(answer(site, "request --vcpus 1 --memory 8GiB --host b")) == ["b"]
    for order in ({"host": "b"}, {"host": "a-1", "zone": "west"}):
        assert "NoValidHost" in error(plain.call(TINY | order)), order


def test_each_project_has_its_own_groups_and_a_group_has_one_policy(site, plain):
    site.serve(alike(2), 2)
    apart = {"group": "db", "policy": "anti-affinity"}
    members = [place(plain, project=project, **apart) for project in "aabb"]
    assert "NoValidHost" in error(plain.call(TINY | apart | {"project": "a"}))

    other = TINY | {"group": "db", "policy": "affinity", "project": "a"}
    assert '"db" has another policy: anti-affinity' in error(plain.call(other))
    flags = "--vcpus 1 --memory 1GiB --group db --policy affinity --project b"
    assert "another policy" in error(answer(site, f"request {flags}", status=1))
    act(plain, "release", instances=members[:2])
    assert "placements" in plain.call(other)

    for number in range(5):
        rivals = [
            TINY | {"group": str(number), "policy": it} for it in ("affinity", "soft-affinity")
        ]
        assert sum("placements" in reply for reply in plain.call_all(rivals)) == 1


def test_a_released_ledger_is_listed_whole_and_its_groups_hold_for_every_project(file_site, plain):
    shutil.copy(FIXTURES / "cloud.ledger", file_site.ledger_file)
    held = {stay["instance"] for stay in file_site.stays()}
    file_site.serve((FIXTURES / "cloud.yaml").read_text())

    listed = {it["instance"]: it for it in act(plain, "list")["instances"]}

    assert listed.keys() == held
    assert [listed[instance(n)]["state"] for n in (101, 120, 122)] == [
        "placed",
        "moving",
        "announced",
    ]
    assert "has no request in the ledger" in error(act(plain, "move", instance=instance(101)))
    assert act(plain, "confirm", instance=instance(120))["host"] == listed[instance(120)]["host"]
    beside = {"group": "own", "policy": "anti-affinity", "host": listed[instance(119)]["host"]}
    assert "NoValidHost" in error(plain.call(TINY | beside | {"project": "new"}))


@pytest.mark.parametrize("command", ["show", "move", "release", "explain", "request --instance"])
def test_a_name_in_place_of_a_uuid_is_told_where_to_find_that(file_site, command):
    done = file_site.command(*command.split(), "web-1")

    assert done.returncode == 2
    assert "novasched list --name" in done.stderr


def test_an_unknown_host_is_named_as_such(site, plain):
    site.serve(RACKS)
    guest = place(plain, host="A-1")
    for message in (TINY, {"action": "move", "instance": guest}):
        assert error(plain.call(message | {"host": "a-3"})).startswith("HostNotFound: unknown host")


def test_reverting_a_second_request_brings_back_the_owner_name_and_labels(site, plain):
    site.serve(RACKS)
    guest = place(plain, host="a-1", name="db", project="p1", labels={"tier": "back"})
    place(plain, instances=[guest], host="b", name="other", project="p2", labels={"a": "b"})

    view = act(plain, "revert", instance=guest)

    kept = [view[key] for key in ("host", "name", "project", "labels")]
    assert kept == ["a-1", "db", "p1", {"tier": "back"}]


def test_an_affinity_group_takes_no_member_while_its_only_one_moves(site, plain):
    site.serve(RACKS)
    member = {"group": "near", "policy": "affinity"}
    guest = place(plain, **member)
    [there] = hosts(act(plain, "move", instance=guest))

    assert error(plain.call(TINY | member)).startswith("InstanceInvalidState")
    act(plain, "confirm", instance=guest)
    assert hosts(plain.call(TINY | member)) == [there]


def test_a_group_that_a_request_made_is_joined_by_its_name_alone(site, plain):
    site.serve(RACKS)
    joining = TINY | {"group": "db", "project": "p"}
    replies = [plain.call(joining | {"policy": "anti-affinity"})]
    replies += [plain.call(joining), plain.call(joining | {"spread": "rack"})]
    flags = "--vcpus 1 --memory 1GiB --group db --project p"
    assert (
        "Room for 1 more"
        in site.command(
            "capacity", "--cloud", "cloud.yaml", "--ledger", site.ledger, *flags.split()
        ).stdout
    )
    replies.append(answer(site, f"request {flags}"))

    assert sorted(hosts(*replies)) == ["a-1", "a-2", "b", "c"]
    assert error(plain.call(joining)).startswith("NoValidHost")
    assert "unknown server group" in error(plain.call(joining | {"project": "other"}))
