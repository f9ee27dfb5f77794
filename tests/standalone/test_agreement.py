"""Commands and messages that take the same input must agree about it."""

import json

import pytest

pytestmark = pytest.mark.quick

PLACED, FAILED, REFUSED = 0, 1, 3
SIZES = "vcpus: 8, memory: 8GiB, disk: 1TiB"
TINY = ["--vcpus", "1", "--memory", "1GiB"]
CLOUD = ["--cloud", "cloud.yaml", "--ledger", "ledger.db"]
GROUPS = f"""
hosts: [{{name: h, count: 2, {SIZES}}}]
server_groups: [{{name: web, policy: anti-affinity}}]
"""
ROOT, DEVICE = (f"00000000-0000-0000-0000-00000000000{number}" for number in (1, 2))
UNITS = "reserved: 0, min_unit: 1, step_size: 1, allocation_ratio: 1, used: 0"
# The device is in Placement too, as in a snapshot.
DEVICES = f"""
pci_aliases: [{{name: t4, vendor_id: 10de, product_id: "1eb8"}}]
hosts:
- name: listed
  nodes:
  - {{uuid: {ROOT}, name: listed, vcpus: 4, vcpus_used: 0, memory_mb: 4096, free_ram_mb: 4096,
     disk_gb: 0, disk_used_mb: 0, free_disk_mb: 0, num_instances: 0, cpu_allocation_ratio: 1,
     ram_allocation_ratio: 1, disk_allocation_ratio: 1,
     pci_pools: [{{count: 2, tags: {{vendor_id: 10de, product_id: "1eb8", rp_uuid: {DEVICE}}}}}]}}
providers:
- uuid: {ROOT}
  name: listed
  traits: [OWNER_NOVA]
  inventories:
  - {{class: VCPU, total: 4, max_unit: 4, {UNITS}}}
  - {{class: MEMORY_MB, total: 4096, max_unit: 4096, {UNITS}}}
- uuid: {DEVICE}
  name: device
  traits: [OWNER_NOVA]
  parent: {ROOT}
  inventories: [{{class: CUSTOM_PCI_10DE_1EB8, total: 2, max_unit: 2, {UNITS}}}]
"""


@pytest.fixture
def site(file_site):
    return file_site


def test_the_group_hint_is_a_server_group_everywhere(site, plain):
    site.serve(GROUPS)
    flags = [*TINY, "--hint", "group=web"]
    message = {"vcpus": 1, "memory": "1GiB", "hints": {"group": "web"}}
    assert site.command("request", *flags).returncode == PLACED
    assert "placements" in plain.call(message)

    assert site.command("explain", *CLOUD, *flags).returncode == REFUSED
    assert site.command("request", *flags).returncode == REFUSED
    assert plain.call(message)["error"]["type"] == "NoValidHost"
    assert len({stay["host"] for stay in site.stays()}) == 2


def test_a_policy_that_contradicts_the_cloud_file_is_refused_everywhere(site, plain):
    site.serve(GROUPS)
    complaint = 'the cloud file gives server group "web" another policy'
    for command in (["request"], ["explain", *CLOUD], ["capacity", *CLOUD]):
        done = site.command(*command, *TINY, "--group", "web", "--policy", "affinity")
        assert (done.returncode, done.stderr) == (FAILED, f"novasched: {complaint}\n")
    message = {"vcpus": 1, "memory": "1GiB", "group": "web", "policy": "affinity"}
    assert plain.call(message)["error"]["message"] == complaint
    assert site.stays() == []


def test_pci_in_placement_is_honoured_everywhere(site, plain):
    site.env["OS_FILTER_SCHEDULER__PCI_IN_PLACEMENT"] = "true"
    site.serve(DEVICES)
    flags = [*TINY, "--extra-spec", "pci_passthrough:alias=t4:1", "--json"]
    message = {"vcpus": 1, "memory": "1GiB", "extra_specs": {"pci_passthrough:alias": "t4:1"}}
    assert json.loads(site.command("explain", *CLOUD, *flags).stdout)["chosen"] == ["listed"]
    assert site.command("request", *flags).returncode == PLACED
    assert "placements" in plain.call(message)
    assert [(stay["host"], DEVICE in stay["allocations"]) for stay in site.stays()] == [
        ("listed", True)
    ] * 2

    assert site.command("explain", *CLOUD, *flags).returncode == REFUSED
    assert site.command("request", *flags).returncode == REFUSED
    assert plain.call(message)["error"]["type"] == "NoValidHost"


def test_pci_in_placement_does_not_rule_out_devices_that_have_no_providers(site, plain):
    site.env["OS_FILTER_SCHEDULER__PCI_IN_PLACEMENT"] = "true"
    site.serve(f"""
pci_aliases: [{{name: t4, vendor_id: 10de, product_id: "1eb8"}}]
hosts: [{{name: h, {SIZES}, devices: [{{alias: t4, count: 4}}]}}]
""")
    flags = [*TINY, "--extra-spec", "pci_passthrough:alias=t4:1"]
    message = {"vcpus": 1, "memory": "1GiB", "extra_specs": {"pci_passthrough:alias": "t4:1"}}
    assert site.command("explain", *CLOUD, *flags).returncode == PLACED
    assert site.command("request", *flags).returncode == PLACED
    assert "placements" in plain.call(message)


def test_request_names_its_project_to_a_worker_that_restricts_callers(site, plain):
    site.env["OS_NOVASCHED__RESTRICT_CALLERS_TO_OWN_PROJECT"] = "true"
    site.serve(GROUPS)
    assert site.command("request", *TINY, "--group", "web").returncode == PLACED
    assert plain.call({"vcpus": 1, "memory": "1GiB"})["error"]["type"] == "Forbidden"


def test_serve_and_check_list_the_same_mistakes(site):
    site.cloud_file.write_text(GROUPS)
    mistakes = {
        "OS_FILTER_SCHEDULER__HOST_SUBSET_SIZE": "0",
        "OS_NOVASCHED__CLAIM_TIMEOUT": "never",
        "OS_DEFAULT__USE_JSON": "perhaps",
        "OS_NOVASCHED__HTTP_TOKEN": "short",
    }
    site.env |= mistakes
    checked, served = site.command("check", *CLOUD, "--json"), site.command("serve", *CLOUD)
    assert (checked.returncode, served.returncode) == (REFUSED, FAILED)
    findings = json.loads(checked.stdout)["findings"]
    listed = [finding["detail"] for finding in findings if finding["subject"] == "configuration"]
    assert served.stderr.splitlines() == [f"novasched: {detail}" for detail in listed]
    assert all(name in detail for name, detail in zip(mistakes, listed, strict=True))
