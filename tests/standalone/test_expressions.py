"""The rules of docs/expressions.md, taken from the page and run by a worker on a cloud file."""

import json
import re
import signal
from collections import Counter

import pytest
import yaml

from lab.process import LOOPBACK, ROOT
from standalone.helpers import TINY, act, hosts, place
from standalone.test_monitoring import samples

SIZE = {"vcpus": 16, "memory": "16GiB", "disk": "100GiB"}
AVX = [SIZE | {"name": "avx", "traits": ["HW_CPU_X86_AVX512F"], "memory": "64GiB"}]
PLAIN = [SIZE | {"name": "plain"}]


@pytest.fixture
def site(file_site):
    return file_site


def example(heading):
    """The first block of configuration under a heading of the manual."""
    manual = (ROOT / "docs/expressions.md").read_text()
    return re.search(rf"# {heading}\n.*?```ini\n(.*?)```", manual, re.DOTALL)[1]


def write(site, rules):
    path = site.folder / "rules.conf"
    path.write_text(rules)
    return ["--config-file", str(path)]


def serve(site, rules, fleet, **more):
    (worker,) = site.serve(yaml.safe_dump({"hosts": fleet} | more), 1, *write(site, rules))
    return worker


def offline(site, command, *flags):
    files = ["--cloud", str(site.cloud_file), "--ledger", str(site.ledger_file)]
    return site.command(command, *files, "--config-file", str(site.folder / "rules.conf"), *flags)


def reasons(reply):
    found = reply["error"]["why"]["reasons"]
    return {(it["step"], it["cause"], it["hosts"], it["permanent"]) for it in found}


def would_get(plain, **order):
    return hosts(plain.call(TINY | order | {"dry_run": True}))


@pytest.mark.quick
def test_the_opening_rules_spare_a_host_and_pack_the_others(site, plain):
    serve(site, example("Rules as expressions"), [*AVX, SIZE | {"name": "h", "count": 3}])

    packed = hosts(plain.call(TINY | {"count": 6}))
    assert len(set(packed)) == 1
    assert "avx" not in packed
    assert would_get(plain, vcpus=8, memory="32GiB") == ["avx"]
    refusal = plain.call({"vcpus": 7, "memory": "32GiB"})
    assert ("spare_avx512", "kept for large guests", 1, True) in reasons(refusal)

    found = json.loads(offline(site, "explain", "--vcpus=1", "--memory=1GiB", "--json").stdout)
    best = found["report"]["leaders"][0]
    assert best["host"] == packed[0]
    assert {"weigher": "fullest", "score": 50.0} in best["scores"]


def test_a_group_is_spread_over_zones_and_racks(site, plain):
    # Without the weigher, the large hosts of the east would take everything.
    fleet = [
        SIZE | {"name": name, "count": 2, "zone": zone, "aggregates": [name], "memory": memory}
        for name, zone, memory in [
            ("e1", "east", "1TiB"),
            ("e2", "east", "1TiB"),
            ("w", "west", "8GiB"),
        ]
    ]
    racks = [{"name": name, "metadata": {"rack": name}} for name in ("e1", "e2", "w")]
    serve(site, example("Spread a group"), fleet, aggregates=racks)

    soft = TINY | {"group": "soft", "policy": "soft-anti-affinity"}
    placed = hosts(plain.call(soft | {"count": 6}), *(plain.call(soft) for _ in range(4)))
    assert Counter(host[0] for host in placed) == {"e": 5, "w": 5}

    hard = TINY | {"group": "hard", "policy": "anti-affinity"}
    reply = plain.call(hard | {"count": 3})
    assert sorted(host.split("-")[0] for host in hosts(reply)) == ["e1", "e2", "w"]
    taken = ("one_per_rack", "its rack has a member of the group", 3, False)
    assert taken in reasons(plain.call(hard))

    # A member does not keep itself out of its own rack.
    first = reply["placements"][0]
    (moved_to,) = hosts(act(plain, "move", instance=first["instance"]))
    assert moved_to != first["host"]
    assert moved_to.split("-")[0] == first["host"].split("-")[0]


def test_projects_and_hosts_are_bound_both_ways(site, plain):
    fleet = [*PLAIN, SIZE | {"name": "vault", "aggregates": ["vault"]}]
    vault = {"name": "vault", "metadata": {"projects": "finance, audit"}}
    serve(site, example("Bind projects to hosts"), fleet, aggregates=[vault])

    for project, expected in [
        ("finance", {"vault"}),
        ("web", {"plain"}),
        ("audit", {"plain", "vault"}),
    ]:
        assert set(would_get(plain, project=project, count=4)) == expected, project
    assert reasons(plain.call(TINY | {"project": "health"})) == {
        ("private_hosts", "kept for other projects", 1, True),
        ("bound_projects", "not one of the project's own hosts", 1, True),
    }


def test_a_trait_is_preferred_until_its_host_is_full(site, plain):
    fast = SIZE | {"name": "fast", "traits": ["CUSTOM_NVME"], "memory": "2GiB"}
    serve(site, example("Prefer or avoid a trait"), [*PLAIN, fast])
    assert hosts(plain.call(TINY | {"count": 3})) == ["fast", "fast", "plain"]


def test_hosts_of_different_sizes_fill_by_the_same_share(site, plain):
    serve(site, example("Weigh by the share that is free"), [*AVX, *PLAIN])
    assert Counter(hosts(plain.call(TINY | {"count": 20}))) == {"avx": 16, "plain": 4}


def test_a_resize_knows_its_host_and_a_move_still_leaves_it(site, plain):
    only_there = (
        "[novasched_filter_only_there]\n"
        "expression = request.operation != 'resize' || host.name == request.source_host\n"
    )
    serve(site, example("Stay on the same host for a resize") + only_there, [*AVX, *PLAIN])
    staying, growing, moving = (place(plain, host="plain") for _ in range(3))

    assert hosts(act(plain, "move", instance=moving)) == ["avx"]
    refusal = act(plain, "resize", instance=growing, memory="32GiB")
    assert ("only_there", "does not meet the rule only_there", 1, True) in reasons(refusal)
    assert hosts(act(plain, "resize", instance=staying, memory="14GiB")) == ["plain"]


def test_a_filter_that_fails_rejects_that_host_and_says_so(site, plain):
    rules = '[novasched_filter_tier]\nexpression = host.labels["tier"] == "gold"\n'
    serve(site, rules, [*AVX, SIZE | {"name": "gold", "labels": {"tier": "gold"}}])

    assert would_get(plain) == ["gold"]
    (cause,) = (it[1] for it in reasons(plain.call(TINY | {"memory": "32GiB"})) if it[0] == "tier")
    assert cause.startswith("the rule failed: no such key or index (column 1, at `host.labels[")


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("false && host.free_ram > 1", "column 10, at `host.free_ram > 1`: unknown field"),
        ("host.free_ram > 1", 'did you mean "host.free_ram_mb"?'),
        ("host.name == 1", "expected a string, but this is a number"),
        ("host.traits.all(a, host.traits.all(b, host.traits.all(c, a + b != c)))", "too costly"),
    ],
)
def test_a_mistake_fails_check_and_stops_a_worker(site, expression, said):
    site.cloud_file.write_text(yaml.safe_dump({"hosts": PLAIN}))
    write(site, f"[novasched_filter_wrong]\nexpression = {expression}\n")

    checked = offline(site, "check", "--json")
    assert checked.returncode == 3
    for text in (json.dumps(said)[1:-1], "rules.conf:2: [novasched_filter_wrong] expression"):
        assert text in checked.stdout
    started = offline(site, "serve")
    assert started.returncode != 0
    assert "rules.conf:2: [novasched_filter_wrong] expression" in started.stdout + started.stderr


def test_audit_mode_tells_what_it_would_remove_and_removes_nothing(site, plain):
    site.env["OS_NOVASCHED__HTTP_LISTEN"] = f"{LOOPBACK}:0"
    rules = "[novasched_filter_small]\nexpression = host.total_ram_mb < 20000\nmode = audit\n"
    worker = serve(site, rules, [*AVX, *PLAIN])

    assert hosts(plain.call(TINY)) == ["avx"]
    worker.wait_for(lambda: re.search(r"would_remove=.*small", worker.log()), "the audit record")
    url = re.search(r"listening on (\S+)", worker.log())[1]
    assert samples(url)['novasched_audited_hosts_total{filter="small"}'] == 1
    found = json.loads(offline(site, "explain", "--vcpus=1", "--memory=1GiB", "--json").stdout)
    (audit,) = found["report"]["audits"]
    assert (audit["name"], audit["hosts"], audit["of"], audit["chosen"]) == ("small", 1, 2, True)


def test_sighup_reloads_the_rules_and_keeps_them_after_a_mistake(site, plain):
    rule = "[novasched_filter_only]\nexpression = {}\n".format
    site.env["OS_NOVASCHED__HTTP_LISTEN"] = f"{LOOPBACK}:0"
    worker = serve(site, rule("host.name == 'avx'"), [*AVX, *PLAIN])
    url = re.search(r"listening on (\S+)", worker.log())[1]
    assert would_get(plain) == ["avx"]

    steps = [
        (rule("host.name == 'plain'"), "plain"),
        (rule("host.nam == 'avx'"), "plain"),
        ("", "avx"),
    ]
    for count, (rules, expected) in enumerate(steps, 1):
        write(site, rules)
        worker.signal(signal.SIGHUP)
        worker.wait_for_log("reloaded", count)
        assert would_get(plain) == [expected], rules
        assert samples(url)["novasched_reload_failed"] == (count == 2)
    (complaint,) = re.findall("cannot reload the rules.*", worker.log())
    assert "host.name" in complaint


def test_a_hint_that_a_rule_reads_is_not_called_unknown_and_explain_names_the_rules_section(
    site, plain
):
    rule = 'expression = host.name in request.hints[?"only_on"].orValue([])\n'
    serve(site, f"[novasched_filter_named]\n{rule}", PLAIN)

    assert "warnings" not in plain.call(TINY | {"hints": {"only_on": "plain"}})
    (warning,) = plain.call(TINY | {"hints": {"only_on": "plain", "only_in": "x"}})["warnings"]
    assert warning.startswith("No filter reads the hint only_in")
    sizes = ["--vcpus", "1", "--memory", "1GiB"]
    assert "No built-in filter" in site.command("request", *sizes, "--hint", "only_on=plain").stderr
    explained = offline(site, "explain", *sizes, "--hint", "only_on=other").stdout
    assert "remove the section [novasched_filter_named]" in explained
    assert "No filter reads" not in explained
