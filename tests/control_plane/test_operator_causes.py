"""`explain` names the well-known causes in both modes, on rows as Nova writes them."""

import json
import re
import socket
import subprocess

import pytest
from nova import exception, objects

from lab import hardware
from lab.caller import cell_mapping, flavor, new_uuid, request_spec
from lab.cloud import Aggregate, Cloud, Guest, Host, Inventory, Migration, Provider, uuid_of
from lab.conf import Repeated
from lab.process import LOOPBACK, PATIENCE, novasched_binary
from lab.stack import MODES
from standalone.test_monitoring import get

pytestmark = pytest.mark.parametrize("mode", MODES)

GPU = {"vendor_id": "10de", "product_id": "1eb8"}
ALIASES = [
    GPU | {"name": "gpu", "device_type": "type-PF"},
    GPU | {"name": "plain", "device_type": "type-PCI"},
    GPU | {"name": "untyped"},
]
CONFIG = {
    "filter_scheduler": {"enabled_filters": ["ComputeFilter", "PciPassthroughFilter"]},
    "pci": {"alias": Repeated([json.dumps(each) for each in ALIASES])},
}
GONE, EVACUATED = uuid_of("gone"), uuid_of("evacuated")


def bare_metal(name, **fields):
    """As the Ironic driver reports a node that is in use or being cleaned."""
    host = Host("ironic", node=name, vcpus=0, memory_mb=0, disk_gb=0, **fields)
    host.provider.inventories = {"CUSTOM_GOLD": Inventory(1, reserved=1)}
    return host


def make_cloud():
    """Each zone has one thing wrong with it."""
    tenant = Guest(uuid_of("tenant"), allocations={uuid_of("used"): {"CUSTOM_GOLD": 1}})
    cards = Host("cards", guests=[Guest(uuid_of("beside the cards"))])
    pool = GPU | {"count": 2, "numa_node": 0, "dev_type": "type-PF"}
    cards.columns["pci_stats"] = hardware.pci_stats([pool])

    leaky = Host("leaky", memory_mb=4096, guests=[Guest(GONE, memory_mb=3808)])
    leaky.columns |= {"free_ram_mb": 4096, "memory_mb_used": 0}
    left, refuge = Host("left", memory_mb=4096), Host("refuge")
    held = {left.uuid: {"MEMORY_MB": 2048}}
    stuck = Migration("resize", "confirming", left, refuge, held)
    refuge.guests = [Guest(EVACUATED, allocations=held), Guest(new_uuid(), migrations=[stuck])]
    moving = Guest(uuid_of("moving"), memory_mb=4096, moving=True)

    ceph = Provider("ceph", {"DISK_GB": Inventory(100)}, {"MISC_SHARES_VIA_AGGREGATE"})
    ceph.aggregates = {uuid_of("ceph"), uuid_of("aggregate ceph")}
    diskless = Host(
        "diskless", guests=[Guest(new_uuid(), allocations={ceph.uuid: {"DISK_GB": 100}})]
    )
    del diskless.provider.inventories["DISK_GB"]
    diskless.provider.aggregates.add(uuid_of("ceph"))
    brimful = Guest(new_uuid(), vcpus=1, memory_mb=1024, root_gb=1)

    zones = {
        "metal": [bare_metal("used", guests=[tenant]), bare_metal("cleaning")],
        "cards": [cards],
        "taken": [Host("taken", guests=[Guest(uuid_of("with the card"))])],
        "cardless": [Host("cardless", guests=[Guest(uuid_of("without a card"))])],
        "new": [Host("undiscovered", mapped=False)],
        "leaky": [leaky],
        "left": [left],
        "refuge": [refuge],
        "full": [Host("full", cell=2, memory_mb=4096, guests=[moving])],
        "ceph": [diskless],
        "tiny": [Host("tiny", vcpus=1, cpu_ratio=1, memory_mb=1024, disk_gb=1, guests=[brimful])],
    }
    aggregates = [
        Aggregate(zone, sorted({host.name for host in hosts}), {"availability_zone": zone})
        for zone, hosts in zones.items()
    ]
    aggregates.append(Aggregate("dense", ["full"], {"ram_allocation_ratio": "2.0"}))
    return Cloud([host for each in zones.values() for host in each], aggregates, providers=[ceph])


@pytest.fixture(scope="module", autouse=True)
def _cloud(stack):
    stack.seed(make_cloud())
    stack.database.query("UPDATE nova_cell1.instances SET deleted = id WHERE uuid = %s", GONE)
    stack.database.query(
        "INSERT INTO nova_cell1.pci_devices (compute_node_id, address, vendor_id, product_id,"
        " dev_type, label, status, instance_uuid, numa_node, deleted)"
        " SELECT id, '0000:81:00.0', '10de', '1eb8', 'type-PF', 'label_10de_1eb8', 'allocated',"
        " %s, 0, 0 FROM nova_cell1.compute_nodes WHERE host = 'taken'",
        uuid_of("with the card"),
    )


@pytest.fixture
def explain(stack, mode):
    def run(zone, *specs, memory="1GiB", disk="1GiB", config=None):
        _, path = stack.write_config("operator", stack.novasched_config(mode), CONFIG, config)
        flags = ["--vcpus=1", f"--memory={memory}", f"--disk={disk}", f"--zone={zone}"]
        flags += [f"--extra-spec={each}" for each in specs]
        argv = [novasched_binary(), "explain", *flags, "--json", "--config-file", path]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, check=False)
        assert done.stdout, done.stderr
        found = json.loads(done.stdout)
        assert done.returncode == (0 if found["outlook"] == "fits" else 3)
        return found | {"text": done.stdout}

    return run


def test_bare_metal_in_use_or_being_cleaned_is_not_there_for_now(explain):
    nothing_else = [f"resources:{each}=0" for each in ("VCPU", "MEMORY_MB", "DISK_GB")]
    found = explain("metal", "resources:CUSTOM_GOLD=1", *nothing_else)
    assert found["summary"].startswith("No valid host now: 2 of")
    assert "all of its CUSTOM_GOLD is reserved" in found["text"]
    assert explain("metal", "resources:CUSTOM_GOLD=2", *nothing_else)["outlook"] == "never"
    assert explain("metal")["outlook"] == "never"


def test_a_host_or_storage_with_nothing_free_is_judged_by_its_size(explain):
    assert explain("ceph")["outlook"] == "not_now"
    assert explain("ceph", disk="101GiB")["outlook"] == "never"
    assert explain("tiny")["outlook"] == "not_now"
    assert explain("tiny", disk="2GiB")["outlook"] == "never"


def test_devices_of_another_type_are_named(explain):
    for alias, wanted in [("plain", "type-PCI"), ("untyped", "none")]:
        found = explain("cards", f"pci_passthrough:alias={alias}:1")
        assert found["outlook"] == "never"
        assert f"device_type type-PF, but alias {alias} asks for {wanted}" in found["text"]


def test_a_device_in_use_is_told_from_one_that_never_was(explain):
    assert explain("taken", "pci_passthrough:alias=gpu:1")["outlook"] == "not_now"
    assert explain("taken", "pci_passthrough:alias=gpu:2")["outlook"] == "never"
    assert explain("cardless", "pci_passthrough:alias=gpu:1")["outlook"] == "never"


def test_a_device_that_no_filter_looks_for_is_not_said_to_fit(explain):
    config = {"filter_scheduler": {"enabled_filters": ["ComputeFilter"]}}
    found = explain("cardless", "pci_passthrough:alias=gpu:1", config=config)
    assert "It fits" not in found["summary"]
    assert "PciPassthroughFilter is not in enabled_filters, so nothing enforces" in found["text"]


def test_a_compute_that_was_never_discovered_does_not_fit(explain):
    found = explain("new")
    assert found["outlook"] == "not_now"
    assert "undiscovered, which is not mapped" in found["summary"]
    assert "nova-manage cell_v2 discover_hosts" in found["text"]
    assert explain("cardless")["outlook"] == "fits"


def test_allocations_of_no_instance_are_named_and_no_others(explain):
    for host, stray, count in [
        ("leaky", GONE, "1 allocation "),
        ("left", EVACUATED, "2 allocations"),
    ]:
        found = explain(host, memory="3GiB")
        assert f"belong to no instance take the room on {host}" in found["summary"]
        assert any(count in note and stray in note for note in found["notes"])
        changes = [each["change"] for each in found["remedies"]]
        assert changes[0].startswith("delete the allocations")
        assert not any("of memory" in change for change in changes)
    # A migration holds this guest's only allocation.
    assert "no instance" not in explain("full")["text"]


def test_a_ratio_in_an_aggregate_is_said_to_be_ignored(explain):
    assert (
        "ram_allocation_ratio in the metadata of aggregate dense is ignored"
        in explain("full")["text"]
    )


def test_nothing_is_said_for_ever_while_a_cell_does_not_answer(stack, explain):
    rename = "UPDATE nova_api.cell_mappings SET database_connection = %s WHERE name = 'cell2'"
    url = cell_mapping(2).database_connection
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        stack.database.query(rename, url.replace("{port}", str(closed.getsockname()[1])))
        try:
            found = explain("full")
        finally:
            stack.database.query(rename, url)
    assert found["outlook"] == "not_now"
    assert "cell cell2 does not answer" in found["text"]


def test_a_worker_records_the_shortage_in_a_zone_or_cell_and_tells_the_tenant_nothing(stack, mode):
    listening = {"novasched": {"http_listen": f"{LOOPBACK}:0"}}
    in_cell = objects.Destination(cell=cell_mapping(2))
    with stack.novasched(mode, listening) as worker:
        url = re.search(r"listening on (\S+)", worker.log())[1]
        for scope in ({"availability_zone": "full"}, {"requested_destination": in_cell}):
            with pytest.raises(exception.NoValidHost) as refusal:
                stack.caller().select(request_spec(flavor(), **scope))
            assert not re.search("MEMORY_MB|aggregate|full", str(refusal.value))
        of_cell, of_zone = get(f"{url}/page/decisions").json()

    assert re.search(
        r"not enough MEMORY_MB.*is not in aggregate full \(zone full\)", of_zone["why"]
    )
    for each in (of_cell, of_zone):
        assert each["report"]["main_cause"]["cause"] == "not enough MEMORY_MB"
