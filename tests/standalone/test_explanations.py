"""`explain`, the page and a refusal's cause say what is so, on a cloud file."""

import json
import re
from collections import Counter
from random import Random

import pytest
import yaml

from lab.site import SAMPLE
from standalone.test_monitoring import get, listen, samples

SIZE = {"vcpus": 8, "memory": "16GiB", "disk": "100GiB"}
ONE = ["--vcpus", "1", "--memory", "1GiB"]
ALIAS = "pci_passthrough:alias"
GPU = {"name": "gpu", "vendor_id": "10de", "product_id": "20b5"}
NOBODY = "00000000-0000-0000-0000-000000000001"


@pytest.fixture
def site(file_site):
    return file_site


def explain(site, *flags):
    files = ["--cloud", str(site.cloud_file), "--ledger", str(site.ledger_file)]
    done = site.command("explain", *files, *flags, "--json")
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def filters(site, *names):
    path = site.folder / "filters.conf"
    path.write_text(f"[filter_scheduler]\nenabled_filters = {','.join(names)}\n")
    return ["--config-file", str(path)]


def flags_of(order):
    flags = [f"--{key}={order[key]}" for key in order if key not in ("extra_specs", "hints")]
    flags += [f"--extra-spec={key}={it}" for key, it in order.get("extra_specs", {}).items()]
    return flags + [f"--hint={key}={it}" for key, it in order.get("hints", {}).items()]


def random_host(random, number):
    host = SIZE | {"name": f"h{number}", "zone": ["east", "west"][number % 2]}
    host["memory"] = f"{random.choice([8, 16, 32])}GiB"
    if random.random() < 0.6:
        host["numa"] = {"nodes": 2, "dedicated_cpus": random.choice([0, 4])}
    if number < 2 or random.random() < 0.2:
        host["devices"] = [{"alias": "gpu", "count": random.choice([1, 2, 4])}]
    return host


def random_order(random):
    order = {"vcpus": random.choice([1, 2, 2, 4]), "memory": f"{random.choice([1, 2, 6, 20])}GiB"}
    order["disk"] = "1GiB"
    specs = [
        {ALIAS: f"gpu:{random.choice([1, 2, 3])}"},
        {ALIAS: "gpu:2", "hw:numa_nodes": "1"},
        {"hw:cpu_policy": "dedicated"},
        {"capabilities:free_ram_mb": f">= {random.choice([8000, 16000, 99000])}"},
        {"capabilities:num_instances": "== 0"},
    ]
    for chance, term in [
        (0.7, {"extra_specs": random.choice(specs)}),
        (0.4, {"zone": random.choice(["east", "west"])}),
        (0.3, {"count": random.choice([2, 4, 7])}),
        (0.2, {"group": "apart"}),
        (0.2, {"hints": {"query": f'[">", "$free_ram_mb", {random.choice([12000, 99000])}]'}}),
    ]:
        if random.random() < chance:
            order |= term
    return order


@pytest.mark.parametrize("seed", [pytest.param(1, marks=pytest.mark.quick), 2])
def test_the_outlook_is_what_a_worker_does_now_and_did_on_the_idle_fleet(site, plain, seed):
    random = Random(seed)
    hosts = [random_host(random, number) for number in range(6)]
    orders = [random_order(random) for _ in range(60)]
    groups = [{"name": "apart", "policy": "anti-affinity"}]
    cloud = {"pci_aliases": [GPU], "hosts": hosts, "server_groups": groups}
    conf = filters(
        site,
        *("ComputeFilter", "ComputeCapabilitiesFilter", "JsonFilter"),
        *("ServerGroupAntiAffinityFilter", "PciPassthroughFilter", "NUMATopologyFilter"),
    )
    (worker,) = site.serve(yaml.safe_dump(cloud), 1, *conf)
    when_idle = plain.call_all([order | {"dry_run": True} for order in orders])
    worker.stop()

    disabled, down, drained = random.sample(hosts, 3)
    disabled["disabled"] = down["down"] = True
    drained["reserved"] = {"disk": drained["disk"]}
    site.serve(yaml.safe_dump(cloud), 1, *conf)
    outlooks = Counter()
    for order, idle in zip(orders, when_idle, strict=True):
        found, reply = explain(site, *flags_of(order), *conf), plain.call(order)

        truth = "never" if "error" in idle else "not_now"
        truth = truth if "error" in reply else "fits"
        assert found["outlook"] == truth, (order, found["summary"])
        assert ("It fits" in found["summary"]) == (truth == "fits"), order
        if truth == "not_now":
            assert "ever" not in found["summary"], order
            assert not all(it["permanent"] for it in reply["error"]["why"]["reasons"]), order
        outlooks[truth] += 1
    assert min(outlooks[each] for each in ("fits", "not_now", "never")) >= 5, outlooks


def test_a_host_without_the_device_lacks_it_always_and_one_with_it_for_now(site, plain):
    site.serve(SAMPLE.read_text())
    plain.call({"flavor": "large", "count": 42})
    refusal = plain.call({"flavor": "gpu", "count": 9})["error"]["why"]
    lacks = [it for it in refusal["reasons"] if it["step"] == "PciPassthroughFilter"]
    assert [(it["hosts"], it["permanent"]) for it in lacks] == [(44, True), (2, False)]
    assert explain(site, "--flavor", "gpu", "--zone", "east")["outlook"] == "never"


def test_a_full_zone_is_not_blamed_on_the_hosts_outside_it(site, plain):
    hosts = [SIZE | {"name": "e", "zone": "east"}, SIZE | {"name": "w", "count": 3, "zone": "west"}]
    (url,) = listen(site, yaml.safe_dump({"hosts": hosts}))
    order = {"vcpus": 1, "memory": "10GiB", "zone": "east"}
    plain.call(order)
    why = plain.call(order)["error"]["why"]

    causes = ["not enough MEMORY_MB", "is not in aggregate east (zone east)"]
    assert [each["cause"] for each in why["reasons"]] == causes
    assert why["cause"] == "not enough MEMORY_MB in zone east"
    (series,) = [name for name in samples(url) if name.startswith("novasched_refusals_total")]
    assert 'cause="not enough MEMORY_MB' in series
    record = site.workers[0].wait_for(
        lambda: re.search(r".*outcome=.?refused.*", site.workers[0].log()), "the audit record"
    )[0]
    assert record.index("MEMORY_MB") < record.index(causes[1])


SCOPES = {
    "tenant": {"project": "ours"},
    "extra spec": {"project": "both", "extra_specs": {"aggregate_instance_extra_specs:ssd": "1"}},
    "trait": {"project": "both", "extra_specs": {"trait:CUSTOM_SSD": "required"}},
    "device": {"project": "both", "extra_specs": {ALIAS: "gpu:1"}},
    "affinity": {"project": "both", "group": "near", "policy": "affinity"},
    "hint": {"project": "both", "hints": {"same_host": NOBODY}},
}


def test_no_scope_and_no_dead_host_hides_the_shortage(site, plain):
    aggregates = [
        {"name": "ours", "metadata": {"filter_tenant_id": "ours,both", "ssd": "1"}},
        {"name": "theirs", "metadata": {"filter_tenant_id": "both"}},
    ]
    ours = SIZE | {"aggregates": ["ours"], "traits": ["CUSTOM_SSD"]}
    hosts = [
        ours | {"name": "own", "devices": [{"alias": "gpu"}]},
        SIZE | {"name": "other", "count": 3, "aggregates": ["theirs"]},
        SIZE | {"name": "dead", "aggregates": ["theirs"], "down": True},
    ]
    conf = filters(
        site,
        *("ComputeFilter", "AggregateMultiTenancyIsolation", "AggregateInstanceExtraSpecsFilter"),
        *("PciPassthroughFilter", "ServerGroupAffinityFilter", "SameHostFilter"),
    )
    cloud = {"aggregates": aggregates, "pci_aliases": [GPU], "hosts": hosts}
    site.serve(yaml.safe_dump(cloud), 1, *conf)
    large = {"vcpus": 1, "memory": "10GiB"}
    plain.call(large | SCOPES["affinity"] | SCOPES["trait"] | {"instances": [NOBODY]})

    for scope, terms in SCOPES.items():
        assert plain.call(large | terms)["error"]["why"]["cause"] == "not enough MEMORY_MB", scope
    everywhere = large | {"project": "both", "count": 4}
    assert plain.call(everywhere)["error"]["why"]["cause"] == "not enough MEMORY_MB"
    stranger = plain.call(large | {"project": "nobody"})["error"]["why"]
    assert stranger["cause"] == "is kept for other projects"
    wrong = large | {"extra_specs": {"trait:custom_foo": "required"}, "dry_run": True}
    assert '"custom_foo"' in plain.call(wrong)["error"]["why"]["cause"]


#: Flags, and what a note must say of them when only AllHostsFilter is on.
NOTES = {
    f"--extra-spec={ALIAS}=gpu:1": "a would fail PciPassthroughFilter",
    "--extra-spec=hw:numa_nodes=1": "a would fail NUMATopologyFilter",
    "--extra-spec=capabilities:hypervisor_type=xen": "a would fail ComputeCapabilitiesFilter",
    "--extra-spec=aggregate_instance_extra_specs:ssd=1": "AggregateInstanceExtraSpecsFilter is not",
    "--group=g --policy=anti-affinity": "nothing enforces the group's anti-affinity",
    "--group=g --policy=affinity": "nothing enforces the group's affinity",
    f"--hint=same_host={NOBODY}": "nothing enforces the hint same_host",
    "--hint=query=[]": "JsonFilter is not in enabled_filters",
    "--zone=nova": "Nothing keeps the request in zone nova: a is in zone east",
    "--project=theirs": "nothing enforces filter_tenant_id of aggregate rack",
    "--project=ours": "ram_allocation_ratio in the metadata of aggregate rack is ignored",
    "--count=1": "a would fail ComputeFilter: compute service is forced down",
    "--hint=diferent_host=x": "reads the hint diferent_host; did you mean different_host?",
    "--extra-spec=trait:custom_foo=required": "trait custom_foo; did you mean CUSTOM_FOO?",
    "--extra-spec=trait:CUSTOM_SDD=required": "did you mean CUSTOM_SSD?",
    "--extra-spec=trait:CUSTOM_SSD=true": "is either required or forbidden",
    "--extra-spec=resources:vgpu=1": "no such resource class; did you mean VGPU?",
    "--extra-spec=resources:CUSTOM_LICENSE=1": "did you mean CUSTOM_LICENCE?",
    "--extra-spec=resource:VGPU=1": "did you mean resources:VGPU?",
    "--extra-spec=hw:cpu_polcy=dedicated": "did you mean hw:cpu_policy?",
}


@pytest.mark.parametrize("flags", NOTES)
def test_what_nothing_enforces_and_what_is_misspelt_is_named(site, flags):
    rack = {"name": "rack", "metadata": {"filter_tenant_id": "ours", "ram_allocation_ratio": "2"}}
    host = SIZE | {"name": "a", "zone": "east", "aggregates": ["rack"], "down": True}
    host |= {"traits": ["CUSTOM_SSD"], "resources": {"CUSTOM_LICENCE": 1}}
    site.cloud_file.write_text(
        yaml.safe_dump({"aggregates": [rack], "pci_aliases": [GPU], "hosts": [host]})
    )
    found = explain(site, *ONE, *flags.split(), *filters(site, "AllHostsFilter"))

    assert NOTES[flags] in " ".join(found["notes"])
    if "--extra-spec" in flags and "would fail" in NOTES[flags]:
        assert "It fits" not in found["summary"]


def test_a_sound_request_gets_no_note_and_one_host_no_plural(site):
    site.cloud_file.write_text(yaml.safe_dump({"hosts": [SIZE | {"name": "a"}]}))
    specs = ["hw:cpu_max_threads=2", "quota:cpu_shares=1", "trait:CUSTOM_X=forbidden"]
    found = explain(site, *ONE, *(f"--extra-spec={each}" for each in specs))
    assert (found["summary"], found["notes"]) == ("It fits: 1 of 1 host can take it.", [])
    beside_nobody = explain(site, *ONE, f"--hint=same_host={NOBODY}")["summary"]
    assert beside_nobody == "No valid host, ever: the only host could not take it even empty."


def test_the_page_shows_a_host_that_is_forced_down_as_down(site):
    states = {"a": {}, "b": {"disabled": True}, "c": {"down": True}}
    hosts = [SIZE | {"name": name} | state for name, state in states.items()]
    (url,) = listen(site, yaml.safe_dump({"hosts": hosts}))
    tiles = get(f"{url}/page/fleet").json()["nova"]
    assert [tile[:2] for tile in tiles] == [["a", "up"], ["b", "disabled"], ["c", "down"]]
