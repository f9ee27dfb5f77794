"""Plans on random clouds before an independent judge, and `--apply` in a ledger."""

import os
from collections import Counter

import pytest
import yaml

from lab.layout import Layout, Machine, Server, random_layout
from lab.process import run_folder
from lab.site import Site
from standalone.helpers import act, alike, offline, place

SEEDS = range(int(os.environ.get("NOVASCHED_PLAN_SEEDS", "25")))


@pytest.fixture
def desk():
    """A site without a broker."""
    return Site(run_folder("plans"), "")


def plan(desk, layout, command):
    desk.cloud_file.write_text(layout.cloud_file())
    return offline(desk, f"plan {command}", 0, 3)


def test_drain_and_failover_strand_as_few_as_brute_force(desk):
    stranded = Counter()
    for seed in SEEDS:
        layout = random_layout(seed, hosts=5, tries=20)
        failures = {
            (it["unit"], it["name"]): it for it in plan(desk, layout, "failover")["failures"]
        }
        for unit in ("name", "rack", "zone"):
            for name in {getattr(host, unit) for host in layout.hosts.values()}:
                lost = {it.name for it in layout.hosts.values() if getattr(it, unit) == name}
                if sum(len(layout.on(host)) for host in lost) > 10:
                    continue
                nothing = {"stranded": [], "moves": []}
                failure = failures.get(("host" if unit == "name" else unit, name), nothing)
                assert len(failure["stranded"]) == layout.fewest_stranded(lost), (seed, name)
                assert not {move["to"] for move in failure["moves"]} & lost
                layout.after(failure["moves"])
                stranded[bool(failure["stranded"])] += 1

        drain = plan(desk, layout, "drain h0")
        left = {server.name for server in layout.after(drain["moves"]).on("h0")}
        assert left == {it["name"] for it in drain["stuck"]}, seed
        assert len(left) == layout.fewest_stranded({"h0"}), seed
        assert all(it["why"] for it in drain["stuck"])
    assert min(stranded[True], stranded[False]) > len(SEEDS)


@pytest.mark.parametrize("goal", ["balance", "consolidate"])
def test_every_move_is_allowed_and_a_second_run_finds_nothing(desk, goal):
    gains = 0
    for seed in SEEDS:
        layout = random_layout(seed, hosts=4 + seed % 12, tries=10 + 2 * (seed % 17))
        first = plan(desk, layout, goal)
        after = layout.after(first["moves"])
        assert first["after"]["hosts_in_use"] == after.hosts_in_use()
        assert first["after"]["deviation"] == pytest.approx(after.deviation())
        measure = Layout.deviation if goal == "balance" else Layout.hosts_in_use
        assert measure(after) < measure(layout) or not first["moves"], seed
        gains += bool(first["moves"])
        assert plan(desk, after, goal)["moves"] == [], seed

        few = plan(desk, layout, f"{goal} --max-moves 2")["moves"]
        assert len(few) <= 2
        layout.after(few)
    assert gains > len(SEEDS) / 2


def three_hosts(*servers, **groups):
    hosts = {name: Machine(name, "z", name, 8, 16) for name in "abc"}
    return Layout(hosts, {server.name: server for server in servers}, groups)


@pytest.mark.parametrize("goal", ["balance", "consolidate"])
def test_a_broken_server_group_is_mended_first(desk, goal):
    layout = three_hosts(
        Server("one", "a", 1, 1, group="apart"),
        Server("two", "a", 1, 1, group="apart"),
        *(Server(f"large{n}", "b", 1, 7) for n in range(2)),
        apart=1,
    )
    mended = plan(desk, layout, f"{goal} --max-moves 1")
    assert [move["name"] in ("one", "two") for move in mended["moves"]] == [True]
    assert (mended["before"]["broken_groups"], mended["after"]["broken_groups"]) == (["apart"], [])


def test_a_drain_says_what_would_make_room(desk):
    layout = three_hosts(Server("big", "a", 1, 12), Server("x", "b", 1, 6), Server("y", "c", 1, 6))
    (stuck,) = plan(desk, layout, "drain --label rack=a")["stuck"]
    assert "MEMORY_MB" in stuck["why"]
    assert any("(x)" in remedy or "(y)" in remedy for remedy in stuck["remedies"]), stuck

    done = desk.command("plan", "drain", "a", "--cloud", "cloud.yaml")
    assert done.returncode == 3
    assert "would help: " in done.stdout
    done = desk.command("plan", "drain", "aa", "--cloud", "cloud.yaml")
    assert (done.returncode, 'unknown host "aa"' in done.stderr) == (1, True), done.stderr


def test_capacity_keeps_back_the_room_for_a_failure(desk):
    desk.cloud_file.write_text(three_hosts(Server("x", "a", 1, 12)).cloud_file())
    order = "capacity --vcpus 1 --memory 4GiB"
    assert offline(desk, order)["instances"] == 9
    assert offline(desk, f"{order} --survive host")["instances"] == 5


def test_capacity_of_ten_thousand_empty_hosts_is_counted_and_not_placed(desk):
    desk.cloud_file.write_text(alike(10_000, "allocation_ratios: {vcpus: 1000}", "1TiB"))
    assert offline(desk, "capacity --vcpus 1 --memory 1GiB")["instances"] == 10_240_000


@pytest.mark.parametrize(
    ("host", "edit", "zone", "room"),
    [
        ("a", {}, "z", 5),
        ("c", {"disabled": False}, "z", 9),
        ("a", {"memory": "32GiB"}, "z", 9),
        ("a", {"allocation_ratios": {"memory": 1.5}}, "z", 7),
        ("a", {"zone": "other"}, "z", 4),
        ("a", {"zone": "other"}, "other", 1),
        ("a", {"instances": []}, "z", 8),
    ],
)
def test_an_edit_to_a_snapshot_takes_effect(desk, host, edit, zone, room):
    layout = three_hosts(Server("x", "a", 1, 12))
    layout.hosts["c"].disabled = True
    desk.cloud_file.write_text(layout.cloud_file())
    snapshot = yaml.safe_load(desk.command("snapshot", "--cloud", "cloud.yaml").stdout)
    next(it for it in snapshot["hosts"] if it["name"] == host).update(edit)
    desk.cloud_file.write_text(yaml.safe_dump(snapshot))
    assert offline(desk, f"capacity --vcpus 1 --memory 4GiB --zone {zone}")["instances"] == room


def test_a_long_form_that_disagrees_with_itself_is_named(desk):
    desk.cloud_file.write_text(three_hosts().cloud_file())
    taken = desk.command("snapshot", "--long-form", "--cloud", "cloud.yaml")
    snapshot = yaml.safe_load(taken.stdout)
    snapshot["hosts"][0]["nodes"][0]["memory_mb"] *= 2
    desk.cloud_file.write_text(yaml.safe_dump(snapshot))
    done = desk.command("capacity", "--vcpus=1", "--memory=1GiB", "--cloud", "cloud.yaml")
    assert "MEMORY_MB" in done.stderr


@pytest.mark.parametrize("form", ["--json", "--long-form", "edited"])
def test_a_snapshot_with_pinned_instances_has_the_room_of_its_cloud(file_site, plain, form):
    file_site.serve(alike(2, "numa: {nodes: 2, dedicated_cpus: 6}"))
    for host in ("h-1", "h-2"):
        place(plain, host=host, vcpus=2, extra_specs={"hw:cpu_policy": "dedicated"})
    count = "capacity --vcpus 2 --memory 1GiB --extra-spec hw:cpu_policy=dedicated"
    assert offline(file_site, count)["instances"] == 2

    flags = ["--cloud=cloud.yaml", f"--ledger={file_site.ledger}", *([form] * (form != "edited"))]
    desk, text = Site(run_folder("plans"), ""), file_site.command("snapshot", *flags).stdout
    desk.cloud_file.write_text(text)
    assert offline(desk, count)["instances"] == 2
    if form == "edited":
        snapshot = yaml.safe_load(text)
        first, second = snapshot["hosts"]
        pasted = first["instances"].pop()
        second["instances"].append(pasted)
        first["instances"] = [
            {"name": "new"} | {key: pasted[key] for key in ("vcpus", "memory", "extra_specs")}
        ]
        desk.cloud_file.write_text(yaml.safe_dump(snapshot))
        assert offline(desk, count)["instances"] == 1


def where(plain):
    return {it["instance"]: it["host"] for it in act(plain, "list")["instances"]}


def test_apply_moves_instances_in_the_ledger_and_is_safe_to_run_again(site, plain):
    site.serve(alike(4))
    for number in range(6):
        group = {"group": "apart", "policy": "anti-affinity"} if number == 0 else {}
        place(plain, host="h-1", **group)
    place(plain, host="h-2", group="apart", policy="anti-affinity")
    held = place(plain, host="h-1")
    act(plain, "resize", instance=held, memory="2GiB")
    before = where(plain)

    planned = offline(site, "plan drain h-1", 3)
    assert where(plain) == before
    applied = offline(site, "plan drain h-1 --apply", 3)
    assert applied["moves"] == planned["moves"]
    assert applied["applied"] == [{"status": "done"}] * 6
    assert where(plain) == before | {move["instance"]: move["to"] for move in applied["moves"]}
    assert [(it["instance"], "confirm or revert" in it["why"]) for it in applied["stuck"]] == [
        (held, True)
    ]
    assert offline(site, "plan drain h-1 --apply", 3)["moves"] == []

    act(plain, "revert", instance=held)
    assert offline(site, "plan consolidate --apply")["after"]["hosts_in_use"] == 2
    assert len(set(where(plain).values())) == 2
    assert len(site.stays()) == 8
    assert offline(site, "leaks") == {"leaks": [], "missing": [], "notes": []}


def test_an_instance_on_a_host_that_is_gone_is_a_leak(site, plain):
    (worker,) = site.serve(alike(2))
    instance = place(plain, host="h-2")
    worker.stop()
    site.serve(alike(2).replace("name: h,", "name: other,"))
    (leak,) = offline(site, "leaks", 3)["leaks"]
    assert (leak["consumer"], leak["host"]) == (instance, "h-2")
    assert site.command(*leak["command"].split()[1:]).returncode == 0
    assert offline(site, "leaks")["leaks"] == []
