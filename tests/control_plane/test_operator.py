"""`explain`, `capacity`, `shadow` and `snapshot` on one cloud, with Python's scheduler as judge."""

import json
import subprocess

import pytest
from nova import exception, objects
from oslo_messaging import MessagingTimeout

from lab import hardware, identity, rabbit, schemas
from lab.caller import flavor, image, new_context, new_uuid, request_spec, server_group
from lab.cloud import PROJECT, Aggregate, Cloud, Group, Guest, Host, Inventory, Provider, uuid_of
from lab.conf import Repeated
from lab.process import PATIENCE, Process, novasched_binary
from lab.stack import MODES

GPU = {"vendor_id": "10de", "product_id": "1eb8"}
FILTERS = [
    "ComputeFilter",
    "ComputeCapabilitiesFilter",
    "ImagePropertiesFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
    "DifferentHostFilter",
    "PciPassthroughFilter",
    "NUMATopologyFilter",
]
CONFIG = {
    "filter_scheduler": {"enabled_filters": FILTERS},
    "scheduler": {"max_attempts": 5},
    "pci": {"alias": Repeated([json.dumps(GPU | {"name": "gpu", "device_type": "type-PF"})])},
}
STACKING = {
    "filter_scheduler": {f"{each}_weight_multiplier": -1 for each in ("ram", "cpu", "disk")}
}
PAIR = Group("pair", "anti-affinity", [uuid_of("left"), uuid_of("right")])
METADATA_SECRET = "hush-in-metadata"


def make_cloud():
    """Each zone has one thing wrong with it, but for `open`."""
    numa = Host("numa1", vcpus=16, memory_mb=16384)
    cells = [
        hardware.numa_cell(n, [8 * n, 8 * n + 1], range(8 * n + 2, 8 * n + 8), 8192) for n in (0, 1)
    ]
    numa.columns["numa_topology"] = hardware.numa_topology(cells)
    numa.provider.inventories |= {"VCPU": Inventory(4, 4.0), "PCPU": Inventory(12)}
    gpus = Host("gpu1")
    pool = GPU | {"count": 2, "numa_node": 0, "dev_type": "type-PF"}
    gpus.columns["pci_stats"] = hardware.pci_stats([pool])
    diskless = [Host("ceph1"), Host("ceph2")]
    for host in diskless:
        del host.provider.inventories["DISK_GB"]
        host.provider.aggregates.add(uuid_of("ceph"))
    shares = {"MISC_SHARES_VIA_AGGREGATE"}
    ceph = Provider(
        "ceph",
        {"DISK_GB": Inventory(100)},
        shares,
        {uuid_of("ceph"), uuid_of("aggregate rack-ceph")},
    )
    zones = {
        "small": [
            Host("small1", vcpus=4, memory_mb=4096, guests=[Guest(uuid_of("a"), memory_mb=3584)]),
            Host("small2", vcpus=4, memory_mb=4096, guests=[Guest(uuid_of("b"), memory_mb=3072)]),
        ],
        "off": [Host("off1", enabled=False)],
        "dead": [Host("dead1", alive=False)],
        "numa": [numa],
        "gpu": [gpus],
        "ceph": diskless,
        "pair": [Host(f"pair{n}", guests=[Guest(each)]) for n, each in enumerate(PAIR.members)],
        "drift": [Host("drift1")],
        "open": [Host(f"open{n}", cell=2, memory_mb=8192 + 3000 * n) for n in range(4)],
    }
    aggregates = [
        Aggregate(f"rack-{zone}", [host.name for host in hosts], {"availability_zone": zone})
        for zone, hosts in zones.items()
    ]
    aggregates.append(Aggregate("bmc", ["open0"], {"ipmi_password": METADATA_SECRET}))
    hosts = [host for each in zones.values() for host in each]
    return Cloud(hosts, aggregates, [PAIR], providers=[ceph])


CLOUD = make_cloud()


@pytest.fixture(scope="module")
def judge(stack):
    """A caller of Python's scheduler."""
    stack.seed(CLOUD)
    path = f"/resource_providers/{uuid_of('drift1')}/aggregates"
    stack.placement.call("PUT", path, {"aggregates": [], "resource_provider_generation": 1})
    insert = "INSERT INTO nova_api.flavors (id, flavorid, name, vcpus, memory_mb, root_gb, swap)"
    stack.database.query(f"{insert} VALUES (1, '71', 'g1', 2, 1024, 10, 0)")
    insert = "INSERT INTO nova_api.flavor_extra_specs (flavor_id, `key`, value)"
    stack.database.query(f"{insert} VALUES (1, 'pci_passthrough:alias', 'gpu:1')")
    with stack.python_scheduler(CONFIG, "python"):
        yield stack.caller("python")


@pytest.fixture(autouse=True)
def _release_claims(stack, judge):
    before = stack.allocations()
    yield
    for consumer in stack.allocations().keys() - before.keys():
        stack.placement.release(consumer)


def config_flags(stack, mode, *configs):
    own = stack.novasched_config(mode, "python")
    return ["--config-file", str(stack.write_config("operator", own, CONFIG, *configs)[1])]


def novasched(*arguments, status=0):
    argv = [novasched_binary(), *arguments]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def answer(*arguments, status=0):
    return json.loads(novasched(*arguments, "--json", status=status).stdout)


def checksums(stack):
    tables = stack.database.query(
        "SELECT CONCAT(table_schema, '.', table_name) AS name FROM information_schema.tables"
        " WHERE table_schema IN %s",
        ["placement", "nova_api", *schemas.CELL_SCHEMAS[1:]],
    )
    return stack.database.query(f"CHECKSUM TABLE {', '.join(row['name'] for row in tables)}")


def spec_in(zone, size=None, **fields):
    return request_spec(size, availability_zone=zone, **fields)


def with_spec(key, value, **sizes):
    return flavor(extra_specs={key: value}, **sizes)


def gpus(count):
    spec = [GPU | {"dev_type": "type-PF"}]
    return [
        objects.InstancePCIRequest(
            count=count, spec=spec, alias_name="gpu", numa_policy="legacy", request_id=new_uuid()
        )
    ]


#: By name: the request, then the host, step and cause to be named, the outlook and a remedy.
CAUSES = {
    "memory in use": (
        lambda: spec_in("small", flavor(memory_mb=2048)),
        ("small2", "Placement", "not enough MEMORY_MB"),
        ("not_now", "ask for 1GiB instead of 2GiB of memory"),
    ),
    "hosts too small": (
        lambda: spec_in("small", flavor(vcpus=8)),
        ("small1", "Placement", "VCPU is over max_unit"),
        ("never", "ask for 4 instead of 8 vCPUs"),
    ),
    "trait": (
        lambda: spec_in("gpu", with_spec("trait:HW_CPU_X86_AVX512F", "required")),
        ("gpu1", "Placement", "lacks trait HW_CPU_X86_AVX512F"),
        ("never", "drop the extra spec trait:HW_CPU_X86_AVX512F=required"),
    ),
    "resource class": (
        lambda: spec_in("gpu", with_spec("resources:VGPU", "1")),
        ("gpu1", "Placement", "has no VGPU"),
        ("never", "drop the extra spec resources:VGPU=1"),
    ),
    "shared storage": (
        lambda: spec_in("ceph", flavor(root_gb=150)),
        ("ceph1", "Placement", "not enough DISK_GB"),
        ("never", "ask for 100GiB instead of 150GiB of root disk"),
    ),
    "aggregate not in Placement": (
        lambda: spec_in("drift"),
        ("drift1", "Placement", "is not in aggregate rack-drift (zone drift)"),
        ("never", "do not ask for zone drift"),
    ),
    "disabled": (
        lambda: spec_in("off"),
        ("off1", "Placement", "is disabled"),
        ("not_now", "enable nova-compute on off1"),
    ),
    "down": (
        lambda: spec_in("dead"),
        ("dead1", "ComputeFilter", "compute service is down"),
        ("not_now", "bring nova-compute on dead1 up again"),
    ),
    "anti-affinity": (
        lambda: spec_in("pair", instance_group=server_group(PAIR, CLOUD)),
        (
            "pair0",
            "ServerGroupAntiAffinityFilter",
            "holds as many members of the anti-affinity group as it may",
        ),
        ("not_now", "leave the server group out"),
    ),
    "hint": (
        lambda: spec_in("pair", hints={"different_host": PAIR.members}),
        ("pair0", "DifferentHostFilter", "runs an instance in the different_host hint"),
        ("not_now", "drop the hint different_host"),
    ),
    "capability": (
        lambda: spec_in("gpu", with_spec("capabilities:hypervisor_type", "Xen")),
        ("gpu1", "ComputeCapabilitiesFilter", "capabilities:hypervisor_type"),
        ("never", "drop the extra spec capabilities:hypervisor_type=Xen"),
    ),
    "architecture": (
        lambda: spec_in("gpu", boot_image=image({"hw_architecture": "aarch64"})),
        ("gpu1", "ImagePropertiesFilter", "cannot run aarch64"),
        ("never", "use an image without the property hw_architecture"),
    ),
    "NUMA": (
        lambda: spec_in("numa", with_spec("hw:numa_nodes", "4", vcpus=4)),
        ("numa1", "NUMATopologyFilter", "not enough NUMA cells"),
        ("never", "drop the extra spec hw:numa_nodes=4"),
    ),
    "devices": (
        lambda: spec_in("gpu", pci_requests=gpus(3)),
        ("gpu1", "PciPassthroughFilter", "not enough free PCI devices for alias gpu"),
        ("never", "ask for 2 instead of 3 of PCI alias gpu"),
    ),
}


@pytest.mark.parametrize("name", CAUSES)
def test_explain_names_the_cause_of_pythons_refusal(stack, judge, name):
    make_spec, (host, step, cause), (outlook, remedy) = CAUSES[name]
    spec = make_spec()
    with pytest.raises(exception.NoValidHost):
        judge.select(spec)
    insert = "INSERT INTO nova_api.request_specs (instance_uuid, spec) VALUES (%s, %s)"
    stack.database.query(insert, spec.instance_uuid, json.dumps(spec.obj_to_primitive()))

    for mode in MODES:
        flags = config_flags(stack, mode)
        found = answer("explain", spec.instance_uuid, "--host", host, *flags, status=3)

        first = next(each for each in found["host"][0]["verdicts"] if each["objection"])
        assert (first["step"], mode) == (step, mode)
        assert cause in first["objection"]["cause"], mode
        last = found["report"]["steps"][-1]
        assert (last["name"], last["after"]) == (step, 0), mode
        assert any(cause in tally["cause"] for tally in last["reasons"]), mode
        assert found["outlook"] == outlook, mode
        assert remedy in [each["change"] for each in found["remedies"]], mode
        assert ("sync_aggregates" in str(found["notes"])) == (host == "drift1"), mode


@pytest.mark.parametrize("mode", MODES)
def test_explain_ranks_as_python_does_and_changes_nothing(stack, judge, mode):
    before = checksums(stack)
    sizes = ["--vcpus", "1", "--memory", "512MiB", "--disk", "1GiB", "--zone", "open"]
    found = answer("explain", *sizes, *config_flags(stack, mode))

    assert [each["host"] for each in found["report"]["leaders"]] == judge.ranking(spec_in("open"))
    assert checksums(stack) == before


def test_explain_in_words(stack):
    flags = config_flags(stack, "mirror")
    sizes = ["--vcpus", "1", "--memory", "2GiB", "--zone", "small"]
    assert "small2 (needs 2048, has 1024)" in novasched("explain", *sizes, *flags, status=3).stdout
    hostile = ["--flavor", "g1", "--extra-spec", "capabilities:a\x1b[2J=b"]
    text = novasched("explain", *hostile, *flags, status=3).stdout
    assert "a\\u{1b}[2J" in text
    assert "\x1b" not in text

    for mistake, message in [
        (["--flavor", "g2"], 'unknown flavor "g2"'),
        (["--flavor", "g1", "--zone", "opne"], 'did you mean "open"?'),
        (["--flavor", "g1", "--group", "none"], 'no server group "none"'),
        ([uuid_of("nobody")], "has no request for instance"),
    ]:
        assert message in novasched("explain", *mistake, *flags, status=1).stderr
    novasched("explain", new_uuid(), "--instance", new_uuid(), *flags, status=2)


PINNED = {"hw:cpu_policy": "dedicated"}
#: By name: the flags, the same as a request, and what runs out.
FILLINGS = {
    "memory": (
        "--vcpus 1 --memory 7GiB --disk 1GiB --zone open",
        lambda: spec_in("open", flavor(memory_mb=7168)),
        "not enough MEMORY_MB",
    ),
    "shared storage": (
        "--vcpus 1 --memory 512MiB --disk 30GiB --zone ceph",
        lambda: spec_in("ceph", flavor(root_gb=30)),
        "not enough DISK_GB",
    ),
    "pinned CPUs": (
        "--vcpus 4 --memory 512MiB --disk 1GiB --zone numa --extra-spec hw:cpu_policy=dedicated",
        lambda: spec_in("numa", flavor(vcpus=4, extra_specs=PINNED)),
        "too few NUMA cells have enough free dedicated CPUs",
    ),
    "devices": (
        "--flavor 71",
        lambda: request_spec(flavor(2, 1024, 10), pci_requests=gpus(1)),
        "not enough free PCI devices for alias gpu",
    ),
    "anti-affinity": (
        "--vcpus 1 --memory 512MiB --disk 1GiB --zone open --group pair",
        lambda: spec_in("open", instance_group=server_group(PAIR, CLOUD)),
        "holds as many members of the anti-affinity group as it may",
    ),
}


@pytest.mark.parametrize("name", FILLINGS)
def test_capacity_is_the_most_that_python_places(stack, judge, name):
    flags, make_spec, limit = FILLINGS[name]
    mirror, ask = (answer("capacity", *flags.split(), *config_flags(stack, m)) for m in MODES)
    room = mirror["instances"]

    assert (ask["instances"], ask["runs_out"]) == (room, mirror["runs_out"])
    assert [each["cause"] for each in mirror["runs_out"]] == [limit]
    assert sum(zone["instances"] for zone in mirror["zones"].values()) == room > 1

    def place(count):
        spec, instances = make_spec(), [new_uuid() for _ in range(count)]
        if spec.instance_group:
            spec.instance_group.members += instances
        return judge.select(spec, instances)

    with pytest.raises(exception.NoValidHost):
        place(room + 1)
    assert len(place(room)) == room


def shadow(stack, mode, requests, *configs):
    flags = ["--json", "--requests", str(requests), *config_flags(stack, mode, *configs)]
    name = f"shadow-{new_uuid()[:8]}"
    argv = [novasched_binary(), "shadow", *flags]
    return stack.adopt(Process(name, argv, stack.folder, ready_text="Listening"))


def comparisons(process, status):
    assert process.wait_exit() == status, process.log()
    lines = [json.loads(line) for line in process.log().splitlines() if line.startswith("{")]
    return {each["instances"][0]: each for each in lines[:-1]}, lines[-1]["summary"]


def refuse_and_bury(stack, judge, spec):
    """Do as the conductor does with a build that gets no host."""
    with pytest.raises(exception.NoValidHost):
        judge.select(spec)
    stack.database.query(
        "INSERT INTO nova_api.instance_mappings (instance_uuid, project_id, cell_id)"
        " SELECT %s, %s, id FROM nova_api.cell_mappings WHERE name = 'cell0'",
        spec.instance_uuid,
        PROJECT,
    )


def test_shadow_agrees_with_python_and_claims_nothing(stack, judge):
    before = stack.allocations()
    singles = [
        # The first two take the last room on their hosts, and the third has a tie.
        spec_in("small", flavor(memory_mb=1024)),
        spec_in("small", flavor(memory_mb=512)),
        spec_in("ceph"),
        spec_in("numa", flavor(vcpus=4, extra_specs=PINNED)),
        request_spec(pci_requests=gpus(2)),
    ]
    batch = [new_uuid() for _ in range(5)]
    mirror, ask = (shadow(stack, mode, len(singles) + 2) for mode in MODES)
    with mirror, ask:
        judge.ranking()
        hosts = {spec.instance_uuid: judge.select(spec)[0][0].service_host for spec in singles}
        placed = judge.select(spec_in("open", flavor(memory_mb=7168)), batch)
        refuse_and_bury(stack, judge, spec_in("off"))

        for process in (mirror, ask):
            by_instance, summary = comparisons(process, status=0)
            assert (summary["same"], summary["skipped"]) == (len(singles) + 2, 1), process.log()
            assert {each: by_instance[each]["theirs"][0] for each in hosts} == hosts
            assert by_instance[batch[0]]["theirs"] == [each[0].service_host for each in placed]
            assert summary["our_ms"]["median"] > 0
    assert stack.allocations().keys() - before.keys() == {*hosts, *batch}


@pytest.mark.parametrize("mode", MODES)
def test_shadow_reports_real_differences(stack, judge, mode):
    careless = {"filter_scheduler": {"enabled_filters": ["AllHostsFilter"]}}
    ranked, refused = spec_in("open"), spec_in("dead")
    with shadow(stack, mode, 2, STACKING, careless) as process:
        judge.select(ranked)
        refuse_and_bury(stack, judge, refused)
        by_instance, summary = comparisons(process, status=3)

    assert summary["different"] == 2
    assert by_instance[refused.instance_uuid]["reason"] == "it refused, but dead1 fits"
    found = by_instance[ranked.instance_uuid]
    assert (found["ours"], found["theirs"]) == (["open0"], ["open3"])
    assert "rank 4 of 4" in found["reason"]
    assert "RAMWeigher" in found["reason"]


def test_shadow_alone_neither_answers_nor_writes(stack, judge):
    """No scheduler listens on this virtual host, so whatever happens there is shadow's doing."""
    caller = stack.caller("mirror")
    spec, before = spec_in("open"), checksums(stack)
    client = caller.api().client.prepare(version="4.5", timeout=3)
    elsewhere = {"DEFAULT": {"transport_url": stack.rabbit.url("mirror", rabbit.WORKER)}}
    caller.answers("nobody")
    process = shadow(stack, "mirror", 1, elsewhere)
    process.argv += ["--wait", "1"]
    with process:
        with pytest.raises(MessagingTimeout):
            client.call(
                new_context(),
                "select_destinations",
                spec_obj=spec,
                instance_uuids=[spec.instance_uuid],
            )
        by_instance, _ = comparisons(process, status=0)

    found = by_instance[spec.instance_uuid]
    assert (found["agreement"], found["ours"]) == ("unclear", ["open3"])
    assert checksums(stack) == before


@pytest.mark.parametrize("mode", MODES)
def test_a_snapshot_answers_as_the_live_cloud_and_holds_no_secret(stack, judge, mode, tmp_path):
    judge.select(spec_in("open", flavor(memory_mb=6000)))
    live, path = config_flags(stack, mode), tmp_path / "cloud.yaml"
    novasched("snapshot", "--output", path, *live)
    offline = ["--cloud", path, *live]

    for secret in [
        METADATA_SECRET,
        schemas.WORKER.password,
        identity.WORKER.password,
        rabbit.WORKER.password,
        "://",
    ]:
        assert secret not in path.read_text()
    sizes = ["--vcpus", "1", "--memory", "512MiB", "--disk", "1GiB"]
    leaders = answer("explain", *sizes, "--zone", "open", *offline)["report"]["leaders"]
    assert [each["host"] for each in leaders] == judge.ranking(spec_in("open"))
    assert leaders == answer("explain", *sizes, "--zone", "open", *live)["report"]["leaders"]
    for flags in [
        ["--flavor", "g1"],
        [*sizes, "--group", "pair"],
        FILLINGS["pinned CPUs"][0].split(),
    ]:
        there, here = (answer("capacity", *flags, *where)["zones"] for where in (live, offline))
        assert {z: it["instances"] for z, it in here.items()} == {
            z: it["instances"] for z, it in there.items()
        }

    what_if = ["--cloud", path, *config_flags(stack, mode, STACKING)]
    assert answer("explain", *sizes, "--zone", "open", *what_if)["chosen"] == ["open0"]
    # With Nova's default filters, as the cloud itself would then run, devices are not looked at.
    assert answer("capacity", "--flavor", "g1", "--cloud", path)["instances"] > 2
    assert "exists already" in novasched("snapshot", "--output", path, *live, status=1).stderr
    assert [each.name for each in tmp_path.iterdir()] == ["cloud.yaml"]
