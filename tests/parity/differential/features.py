"""The things that a request can ask for. Each function adds one of them to a case."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from lab.cloud import Cloud, Guest, Host, uuid_of
from parity.differential import clouds, devices
from parity.differential.case import Case
from parity.differential.settings import ISOLATED_IMAGE, Settings


@dataclass
class Draft:
    rng: Random
    settings: Settings
    cloud: Cloud
    case: Case

    def pick(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def host(self) -> Host:
        return self.rng.choice(self.cloud.hosts)

    def guests(self) -> list[tuple[Host, Guest]]:
        return [(host, guest) for host in self.cloud.hosts for guest in host.guests]

    def either(self, extra_spec: str, value: str) -> None:
        """Ask through the flavor or through the image."""
        if self.rng.random() < 0.5:
            self.case.extra_specs[extra_spec] = value
        else:
            self.case.properties[extra_spec.replace(":", "_")] = value

    def new_id(self) -> str:
        return uuid_of(str(self.rng.random()))


Feature = Callable[[Draft], None]
FEATURES: list[Feature] = []


def feature(function: Feature) -> Feature:
    FEATURES.append(function)
    return function


@feature
def size(draft: Draft) -> None:
    draft.case.flavor |= draft.pick(
        {"memory_mb": 40960, "name": "large"},
        {"memory_mb": 24576, "vcpus": 16, "name": "huge"},
        {"root_gb": 405, "ephemeral_gb": 100, "swap": 1500},
        {"root_gb": 0},
        {"memory_mb": 2**20},
    )
    draft.case.spec_fields["is_bfv"] = draft.rng.random() < 0.3


@feature
def zone(draft: Draft) -> None:
    name = draft.pick("east", "east", "east", "west", "west", "north", "nova")
    draft.case.spec_fields["availability_zone"] = name


@feature
def project(draft: Draft) -> None:
    draft.case.project = draft.pick(clouds.TENANT, clouds.TENANT, clouds.STRANGER)


@feature
def traits(draft: Draft) -> None:
    name = draft.pick("CUSTOM_GOLD", "CUSTOM_LICENSED", "HW_CPU_X86_AVX2")
    if draft.rng.random() < 0.3:
        draft.case.properties[f"trait:{name}"] = "required"
    else:
        draft.case.extra_specs[f"trait:{name}"] = draft.pick("required", "required", "forbidden")


@feature
def resource_overrides(draft: Draft) -> None:
    nothing = {f"resources:{name}": "0" for name in ("VCPU", "MEMORY_MB", "DISK_GB")}
    draft.case.extra_specs |= draft.pick(
        {"resources:VCPU": "12"},
        {"resources:DISK_GB": "0", "resources:MEMORY_MB": "20000"},
        {"resources:VGPU": "1"},
        {"resources:VGPU": "2", "trait:CUSTOM_NVIDIA_11": "required"},
        {"resources:NO_SUCH_CLASS": "1", "resources:MEMORY_MB": "lots"},
        {"resources:CUSTOM_UNKNOWN": "1"},
        nothing | {"resources:CUSTOM_BAREMETAL": "1"},
        nothing | {"resources:CUSTOM_BAREMETAL": "1"},
    )


@feature
def granular_groups(draft: Draft) -> None:
    two = {"resources1:VGPU": "1", "resources_B:VGPU": "1"}
    draft.case.extra_specs |= draft.pick(
        {"resources1:VGPU": "1", "trait1:CUSTOM_NVIDIA_11": draft.pick("required", "forbidden")},
        {"resources_cpu:VCPU": "2", "trait_cpu:HW_CPU_X86_AVX2": "required"},
        two | {"group_policy": "isolate"},
        two | {"group_policy": "none"},
        two | {"group_policy": "none", "trait_B:CUSTOM_NVIDIA_12": "required"},
        two,
    )


@feature
def bandwidth(draft: Draft) -> None:
    bridge, switch = draft.new_id(), draft.new_id()
    normal = {"CUSTOM_VNIC_TYPE_NORMAL"}
    draft.case.request_groups.append(
        {
            "requester_id": bridge,
            "resources": {devices.BANDWIDTH: draft.pick(500, 800, 5000)},
            "required_traits": normal | {"CUSTOM_PHYSNET_A"},
        }
    )
    if draft.rng.random() < 0.6:
        rate = {devices.PACKET_RATE: draft.pick(50, 500)}
        group = {"requester_id": switch, "resources": rate, "required_traits": normal}
        draft.case.request_groups.append(group)
        draft.case.request_level_params["same_subtree"] = [[bridge, switch]]


@feature
def accelerator(draft: Draft) -> None:
    draft.case.extra_specs["accel:device_profile"] = "fpga"
    if draft.rng.random() < 0.6:
        draft.case.request_groups.append(
            {
                "requester_id": "device_profile_0",
                "resources": {"FPGA": 1},
                "required_traits": {"CUSTOM_FPGA_INTEL"},
            }
        )


def _comparison(draft: Draft, number: int, word: str) -> str:
    numeric = f"{draft.pick('=', '==', '!=', '>=', '<=')} {number}"
    textual = f"{draft.pick('s==', 's!=', 's<', 's<=', 's>', 's>=', '<in>')} {word}"
    return str(draft.pick(numeric, textual))


@feature
def capabilities(draft: Draft) -> None:
    order = draft.pick("s==", "s!=", "s<", "s<=", "s>", "s>=")
    draft.case.extra_specs |= draft.pick(
        {"capabilities:vcpus_total": _comparison(draft, 48, "48")},
        {"capabilities:hypervisor_version": _comparison(draft, 8002000, "8002")},
        {"capabilities:cpu_info:topology:cores": _comparison(draft, 24, "24")},
        {"capabilities:free_ram_mb": ">= 50000"},
        {"capabilities:cpu_info:features": draft.pick("<in> avx512f", "<all-in> avx2 vmx")},
        {"capabilities:cpu_info:vendor": draft.pick("Intel", "<or> AMD <or> Arm")},
        {"capabilities:rack": f"{order} r10"},
        {"capabilities:cpu_allocation_ratio": "4.0"},
        {"capabilities:no_such_thing": "1"},
        {"num_io_ops": "<= 1"},
        {"hw:maxphysaddr_mode": "emulate", "hw:maxphysaddr_bits": "46"},
    )


@feature
def aggregate_specs(draft: Draft) -> None:
    scope = draft.pick("aggregate_instance_extra_specs:", "aggregate_instance_extra_specs:", "")
    key, value = draft.pick(
        ("ssd", "true"),
        ("speed", _comparison(draft, 10, "10")),
        ("tier", draft.pick("<or> silver <or> bronze", "<all-in> go ld", "s!= gold")),
    )
    draft.case.extra_specs[scope + key] = value


@feature
def hypervisor(draft: Draft) -> None:
    draft.case.properties |= draft.pick(
        {"hw_architecture": draft.pick("x86_64", "aarch64", "i686")},
        {"img_hv_type": draft.pick("kvm", "qemu"), "hw_architecture": "x86_64"},
        {"hw_vm_mode": "exe"},
        {"img_hv_type": "kvm", "img_hv_requested_version": draft.pick(">=7.2", ">6.2,<9.0")},
    )


@feature
def distribution(draft: Draft) -> None:
    draft.case.properties |= {
        "os_distro": draft.pick("ubuntu", *clouds.DISTROS),
        "os_type": "linux",
    }


@feature
def image_kind(draft: Draft) -> None:
    draft.case.image |= draft.pick({"disk_format": "raw"}, {"id": ISOLATED_IMAGE})
    if draft.rng.random() < 0.2:
        draft.case.spec_fields["is_bfv"] = True


@feature
def emulated_devices(draft: Draft) -> None:
    models = [("hw_video_model", "virtio"), ("hw_vif_model", "e1000")]
    models += [("hw_disk_bus", draft.pick("scsi", "scsi", "virtio")), ("hw_cdrom_bus", "scsi")]
    draft.case.properties |= dict(draft.rng.sample(models, 2))


@feature
def packed_ring(draft: Draft) -> None:
    draft.either("hw:virtio_packed_ring", draft.pick("true", "true", "true", "false"))


@feature
def sound(draft: Draft) -> None:
    draft.either("hw:sound_model", draft.pick("virtio", "virtio", "virtio", "ac97"))


@feature
def ephemeral_encryption(draft: Draft) -> None:
    draft.either("hw:ephemeral_encryption", "true")
    if draft.rng.random() < 0.5:
        draft.either("hw:ephemeral_encryption_format", "luks")


@feature
def tpm(draft: Draft) -> None:
    version, model = draft.pick(("1.2", "tpm-tis"), ("2.0", "tpm-tis"), ("2.0", "tpm-crb"))
    draft.case.extra_specs |= {"hw:tpm_version": version, "hw:tpm_model": model}
    if draft.rng.random() < 0.5:
        draft.case.extra_specs["hw:tpm_secret_security"] = draft.pick("user", "host")


@feature
def firmware(draft: Draft) -> None:
    draft.case.properties |= {"hw_firmware_type": "uefi", "hw_machine_type": "q35"}
    draft.case.properties |= draft.pick(
        {"os_secure_boot": "required"},
        {"hw_firmware_stateless": "true"},
        {"hw_mem_encryption": "true"},
        {"hw_maxphysaddr_mode": "passthrough"},
    )


@feature
def persistent_memory(draft: Draft) -> None:
    draft.case.extra_specs["hw:pmem"] = draft.pick("4GB", "4GB,4GB")


@feature
def numa_cells(draft: Draft) -> None:
    draft.case.flavor |= {"vcpus": 4, "memory_mb": draft.pick(4096, 16384)}
    rest = str(draft.case.flavor["memory_mb"] - 1024)
    uneven = {"cpus.0": "0", "cpus.1": "1-3", "mem.0": "1024", "mem.1": rest}
    layout = draft.pick({"nodes": "1"}, {"nodes": "2"}, {"nodes": "4"}, {"nodes": "2"} | uneven)
    draft.case.extra_specs |= {f"hw:numa_{key}": value for key, value in layout.items()}
    if draft.rng.random() < 0.4:
        draft.case.network_metadata = {
            "physnets": {"physnet1"},
            "tunneled": draft.pick(True, False),
        }


@feature
def pinning(draft: Draft) -> None:
    draft.case.flavor["vcpus"] = draft.pick(2, 4, 4, 8)
    draft.case.extra_specs |= {"hw:cpu_policy": "dedicated"} | draft.pick(
        {},
        {"hw:numa_nodes": "2"},
        {"hw:cpu_thread_policy": draft.pick("require", "isolate", "prefer")},
        {"hw:emulator_threads_policy": draft.pick("isolate", "share")},
        {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "0"},
        {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "0", "hw:numa_nodes": "2"},
    )


@feature
def huge_pages(draft: Draft) -> None:
    draft.case.flavor["memory_mb"] = draft.pick(1024, 2048)
    draft.case.extra_specs["hw:mem_page_size"] = draft.pick("small", "large", "any", "2MB", "1GB")


@feature
def pci_alias(draft: Draft) -> None:
    case = draft.case
    policy = draft.pick("legacy", "preferred", "required", "socket")
    kinds = [devices.GPU, devices.GPU, devices.CRYPTO, devices.CRYPTO | {"dev_type": "type-PF"}]
    for kind in draft.rng.sample(kinds, draft.pick(1, 1, 2)):
        request_id, count = draft.new_id(), draft.pick(1, 1, 1, 2)
        request = {"count": count, "spec": [kind], "numa_policy": policy}
        case.pci_requests.append(request | {"alias_name": "alias", "request_id": request_id})
        if draft.settings["filter_scheduler"]["pci_in_placement"]:
            case.request_groups += [
                {"requester_id": f"{request_id}-{n}", "resources": {devices.pci_class(kind): 1}}
                for n in range(count)
            ]
    if draft.rng.random() < 0.6:
        case.extra_specs |= {"hw:numa_nodes": "1", "hw:pci_numa_affinity_policy": policy}


@feature
def sriov_port(draft: Draft) -> None:
    kind = draft.pick(
        {"remote_managed": "False"}, {"remote_managed": "True"}, {"dev_type": "type-PF"}
    )
    draft.case.pci_requests.append(
        {
            "count": 1,
            "spec": [{"physical_network": "physnet1"} | kind],
            "alias_name": None,
            "numa_policy": draft.pick(None, "required", "preferred"),
            "request_id": draft.new_id(),
            "requester_id": uuid_of("port-flat"),
        }
    )


@feature
def remote_managed_port(draft: Draft) -> None:
    name = draft.pick(*["port-remote"] * 5, "port-flat", "port-unknown")
    draft.case.networks.append({"port_id": uuid_of(name), "network_id": uuid_of("flat")})


@feature
def routed_network(draft: Draft) -> None:
    port = draft.pick("port-a", "port-a", "port-b", "port-deferred", "port-lost")
    network = draft.pick("routed", "routed", "flat", "broken")
    wanted = draft.pick({"port_id": uuid_of(port)}, {"network_id": uuid_of(network)})
    draft.case.networks.append({"port_id": None, "network_id": None} | wanted)


@feature
def same_host(draft: Draft) -> None:
    chosen = draft.rng.sample(draft.guests(), draft.pick(1, 6))
    draft.case.hints["same_host"] = [guest.uuid for _, guest in chosen]


@feature
def different_host(draft: Draft) -> None:
    chosen = draft.rng.sample(draft.guests(), draft.pick(1, 6, 12))
    draft.case.hints["different_host"] = [guest.uuid for _, guest in chosen]


@feature
def near_address(draft: Draft) -> None:
    draft.case.hints["build_near_host_ip"] = f"10.0.{draft.pick(1, 2, 3)}.77"
    draft.case.hints |= draft.pick({}, {"cidr": "/23"}, {"cidr": "/25"})


@feature
def json_query(draft: Draft) -> None:
    roomy = [draft.pick(">", ">=", "<", "<="), "$free_ram_mb", 60000]
    racked = ["in", "$stats.rack", "r1", "r2"]
    named = ["=", "$hypervisor_hostname", draft.host().node]
    query = draft.pick(roomy, ["and", roomy, racked], ["or", named, roomy], ["not", racked])
    draft.case.hints["query"] = json.dumps(query)


@feature
def reservation(draft: Draft) -> None:
    if draft.rng.random() < 0.6:
        draft.case.hints["reservation"] = draft.pick(clouds.RESERVATION, clouds.RESERVATION, "none")
    else:
        draft.case.extra_specs["blazar:preemptible"] = "true"


@feature
def hard_group(draft: Draft) -> None:
    draft.case.group = draft.pick("apart", "apart", "pairs")


@feature
def affinity_group(draft: Draft) -> None:
    draft.case.group = draft.pick("together", "together", "together-new")


@feature
def soft_affinity_group(draft: Draft) -> None:
    draft.case.group = "near"


@feature
def soft_anti_affinity_group(draft: Draft) -> None:
    draft.case.group = "far"


@feature
def failure_domains(draft: Draft) -> None:
    draft.case.group = "apart-few"
    draft.case.hints["different_failure_domain"] = draft.pick("true", "true", "true", "false")


@feature
def ignored_hosts(draft: Draft) -> None:
    names = [draft.host().name for _ in range(4)]
    draft.case.spec_fields["ignore_hosts"] = [names[0].upper(), *names[1:]]


@feature
def forced_host(draft: Draft) -> None:
    host = draft.host()
    draft.case.spec_fields |= draft.pick(
        {"force_hosts": [host.name]},
        {"force_nodes": [host.node]},
        {"force_hosts": [host.name], "force_nodes": [host.node]},
        {"force_hosts": [host.name], "force_nodes": [draft.host().node]},
    )


@feature
def requested_host(draft: Draft) -> None:
    host = draft.host()
    draft.case.destination |= draft.pick(
        {"host": host.name},
        {"node": host.node},
        {"host": host.name, "node": host.node, "cell": host.cell},
        {"host": "nowhere"},
    )


@feature
def invalid_flavor(draft: Draft) -> None:
    specs, properties = draft.pick(
        ({"hw:cpu_policy": "sometimes"}, {}),
        ({"hw:cpu_thread_policy": "sometimes"}, {}),
        ({"hw:cpu_policy": "shared"}, {"hw_cpu_policy": "dedicated"}),
        ({"hw:tpm_version": "3.0"}, {}),
        ({"hw:tpm_version": "1.2", "hw:tpm_model": "tpm-crb"}, {}),
        ({"hw:virtio_packed_ring": "false"}, {"hw_virtio_packed_ring": "true"}),
        ({"hw:pci_numa_affinity_policy": "anywhere"}, {}),
        ({"hw:mem_encryption": "true"}, {"hw_firmware_type": "bios"}),
    )
    draft.case.unchecked_specs |= specs
    draft.case.properties |= properties
