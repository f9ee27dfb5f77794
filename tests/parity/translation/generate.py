"""A small cloud, and random requests to it made of Nova's own objects."""

import datetime
import json
from collections.abc import Sequence
from random import Random
from typing import Any, TypeVar

from nova import exception, objects
from nova.virt import hardware

T = TypeVar("T")


def uuid(number: int) -> str:
    return f"00000000-0000-4000-8000-{number:012}"


CELLS = [(uuid(1), False), (uuid(2), True)]
NODES = [
    {"uuid": uuid(10 + number), "cell": CELLS[cell][0], "host": host, "name": name}
    for number, (cell, host, name) in enumerate(
        [(0, "a", "a.example"), (0, "metal", "m1"), (0, "metal", "m2"), (1, "off", "off.example")]
    )
]
AGGREGATES = list(
    zip(
        map(uuid, range(20, 28)),
        [
            {"availability_zone": "east"},
            {"availability_zone": "east", "filter_tenant_id": "red"},
            {"filter_tenant_id2": "red", "filter_tenant_id3": "green"},
            {"filter_tenant_id": "green", "owner": "blue"},
            {"trait:CUSTOM_A": "required"},
            {"trait:CUSTOM_A": "required", "trait:CUSTOM_B": "required"},
            {"trait:COMPUTE_SECURITY_TPM_2_0": "required", "trait:CUSTOM_C": "forbidden"},
            {"zone": "west"},
        ],
        strict=True,
    )
)
PLAIN_PORT, REMOTE_PORT, PLAIN_NETWORK, ROUTED_NETWORK, SEGMENT_AGGREGATE = map(uuid, range(30, 35))
OPTIONS = {
    "disable_fallback_pcpu_query": "workarounds",
    "limit_tenants_to_placement_aggregate": "scheduler",
    "placement_aggregate_required_for_tenants": "scheduler",
    "query_placement_for_image_type_support": "scheduler",
    "query_placement_for_routed_network_aggregates": "scheduler",
    "query_placement_for_availability_zone": "scheduler",
    "enable_isolated_aggregate_filtering": "scheduler",
    "image_metadata_prefilter": "scheduler",
}

FLAGS = ["true", " Yes ", "1", "false", "maybe", ""]
AMOUNTS = ["0", "1", "2", " 3 ", "1_0", "+4", "-1", "1.5", ""]
MODES = ["required", "required", "forbidden", "preferred"]
BUSES = ["fdc", "ide", "lxc", "sata", "scsi", "uml", "usb", "virtio", "xen"]
MODELS = ["amd-sev", "amd-sev-es", "amd-sev-snp", "intel-tdx"]
Choices = dict[str, Sequence[Any]]

# Each theme has extra specs and image properties that bear on one another.
THEMES: list[tuple[Choices, Choices]] = [
    (
        {f"resources:{name}": AMOUNTS for name in ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB", "NO")},
        {},
    ),
    (
        {
            **{f"resources:{name}": ["0"] for name in ("VCPU", "MEMORY_MB", "DISK_GB")},
            "resources:CUSTOM_METAL": ["1"],
        },
        {},
    ),
    (
        {
            "resources1:VGPU": AMOUNTS,
            "resources1:VCPU": ["2"],
            "resources_net-a:CUSTOM_LINK": AMOUNTS,
            "trait1:CUSTOM_B": MODES,
            "group_policy": ["none", "isolate", "isolate", "other"],
        },
        {},
    ),
    (
        {"trait:CUSTOM_A": MODES, "trait:HW_CPU_HYPERTHREADING": MODES},
        {"trait:CUSTOM_A": ["required"], "trait:CUSTOM_B": MODES},
    ),
    (
        {
            "trait:lower": MODES,
            "traits:CUSTOM_A": MODES,
            "trait.1:CUSTOM_A": MODES,
            "resources:CUSTOM_a b": ["1"],
            f"resources{'x' * 65}:VGPU": ["1"],
        },
        {},
    ),
    (
        {
            "hw:cpu_policy": ["dedicated", "dedicated", "dedicated", "shared", "odd"],
            "hw:cpu_thread_policy": ["prefer", "isolate", "require", "odd"],
            "hw:emulator_threads_policy": ["share", "isolate", "isolate", "odd"],
        },
        {
            "hw_cpu_policy": ["dedicated", "shared", "mixed"],
            "hw_cpu_thread_policy": ["prefer", "isolate", "require"],
        },
    ),
    (
        {
            "hw:cpu_policy": ["mixed"],
            "hw:cpu_dedicated_mask": ["0", "^0", "0-1", "0-9"],
            "hw:cpu_realtime": FLAGS,
            "hw:cpu_realtime_mask": ["^0", "1"],
            "hw:emulator_threads_policy": ["isolate"],
        },
        {"hw_cpu_realtime_mask": ["^1"]},
    ),
    (
        {"hw:numa_nodes": ["1", "2"], "hw:mem_page_size": ["small", "large", "any", "2048"]},
        {"hw_cpu_cores": ["2"]},
    ),
    (
        {"hw:mem_encryption": FLAGS, "hw:mem_encryption_model": [*MODELS, "", "it's"]},
        {
            "hw_mem_encryption": [True, True, False],
            "hw_mem_encryption_model": MODELS,
            "hw_firmware_type": ["uefi", "uefi", "bios"],
            "hw_machine_type": ["pc-q35-8.2", "pc"],
        },
    ),
    (
        {"hw:mem_encryption": ["true"], "hw:mem_encryption_model": MODELS[2:]},
        {
            "hw_firmware_type": ["uefi"],
            "hw_firmware_stateless": [True, True, False],
            "hw_video_model": ["none", "vga"],
        },
    ),
    (
        {
            "hw:tpm_version": ["1.2", "2.0", "2.0", "3", ""],
            "hw:tpm_model": ["tpm-tis", "tpm-crb", "odd"],
            "hw:tpm_secret_security": ["user", "host", "deployment", "odd", ""],
        },
        {"hw_tpm_version": ["1.2", "2.0"], "hw_tpm_model": ["tpm-tis", "tpm-crb"]},
    ),
    (
        {"hw:pmem": ["4GB", "4GB, small,4GB", "-a..b-,,é", ""], "accel:device_profile": ["p", ""]},
        {},
    ),
    (
        {
            "hw:pci_numa_affinity_policy": ["socket", "legacy", "odd"],
            "os:secure_boot": ["required", "optional", "odd"],
        },
        {"hw_pci_numa_affinity_policy": ["socket"], "os_secure_boot": ["required", "disabled"]},
    ),
    (
        {"hw:maxphysaddr_mode": ["passthrough", "emulate", "odd"], "hw:virtio_packed_ring": FLAGS},
        {"hw_maxphysaddr_mode": ["emulate"], "hw_virtio_packed_ring": [True, False]},
    ),
    (
        {
            "hw:ephemeral_encryption": FLAGS,
            "hw:ephemeral_encryption_format": ["luks", "luksv2", "plain", "odd"],
            "hw:sound_model": ["virtio", "virtio", "ac97", "odd"],
        },
        {
            "hw_ephemeral_encryption": [True, False],
            "hw_ephemeral_encryption_format": ["luks"],
            "hw_ephemeral_encryption_secret_uuid": [uuid(40)],
            "hw_sound_model": ["virtio", "usb"],
        },
    ),
    (
        {},
        {
            "hw_cdrom_bus": BUSES,
            "hw_disk_bus": BUSES,
            "hw_video_model": objects.fields.VideoModel.ALL,
            "hw_vif_model": objects.fields.VIFModel.ALL,
            "architecture": [*objects.fields.Architecture.ALL, "amd64"],
        },
    ),
    (
        {},
        {
            "hw_disk_bus": BUSES,
            "hw_emulation_architecture": ["aarch64", "s390x", "ppc64le", "sparc"],
            "hw_viommu_model": ["intel"],
            "hw_firmware_stateless": [True],
        },
    ),
]
WHEN = datetime.datetime(2024, 2, 29, 12, 30, 45, tzinfo=datetime.UTC)


def sometimes(rng: Random, chance: float, *values: T) -> T | None:
    return rng.choice(values) if rng.random() < chance else None


def some(rng: Random, choices: Choices, chance: float) -> dict[str, Any]:
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < chance}


def known_property(name: str, value: object) -> bool:
    """Whether this release of Nova takes the value. Older ones lack some."""
    try:
        objects.ImageMetaProps.from_dict({name: value})
    except ValueError:
        return False
    return True


def flavor_and_image(rng: Random) -> tuple[Any, Any]:
    specs: dict[str, Any] = {}
    properties: dict[str, Any] = {}
    for of_flavor, of_image in rng.sample(THEMES, rng.choice([0, 1, 1, 2, 2, 3])):
        specs |= some(rng, of_flavor, 0.65)
        properties |= some(rng, of_image, rng.choice([0, 0.4, 0.9]))
    sizes: Choices = {
        "vcpus": [2, 4],
        "memory_mb": [512, 4096],
        "root_gb": [0, 20],
        "ephemeral_gb": [0, 5],
        "swap": [0, 1, 1024, 1025],
    }
    flavor = objects.Flavor(
        id=1,
        flavorid="f1",
        name="m1.é",
        extra_specs=specs,
        rxtx_factor=1.0,
        disabled=False,
        is_public=True,
        created_at=WHEN,
        **some(rng, sizes, 1),
    )
    image = {
        "id": uuid(41),
        "name": "linux",
        "disk_format": rng.choice(["raw", "qcow2", "vhdx", "ploop", "odd", ""]),
        "properties": {key: it for key, it in properties.items() if known_property(key, it)},
        **some(rng, {"created_at": [WHEN], "size": [7], "tags": [["x"]], "min_ram": [0]}, 0.5),
    }
    return flavor, objects.ImageMeta.from_dict(image)


def numa_topology(rng: Random, flavor: Any, image: Any) -> Any:
    try:
        topology = hardware.numa_get_constraints(flavor, image)
    except exception.NovaException:
        return None
    if topology and rng.random() < 0.3:
        topology.cells[0].cpu_topology = objects.VirtCPUTopology(sockets=1, cores=2, threads=1)
    return topology


def add_devices(rng: Random, spec: Any) -> None:
    for number in range(rng.choice([0, 0, 0, 1, 2])):
        request = objects.InstancePCIRequest(
            count=1,
            spec=[{"vendor_id": "8086", "dev_type": None}],
            alias_name=sometimes(rng, 0.7, "gpu"),
            request_id=uuid(50 + number),
            numa_policy=sometimes(rng, 0.5, "preferred"),
        )
        spec.pci_requests.requests.append(request)
        suffix = sometimes(rng, 0.15, "1", "two words") or f"{request.request_id}-0"
        contents: Choices = {
            "required_traits": [{"CUSTOM_A"}, {"CUSTOM_B", "CUSTOM_A"}],
            "forbidden_traits": [{"CUSTOM_C"}],
            "aggregates": [[[uuid(22), uuid(21)], [uuid(20)]]],
            "forbidden_aggregates": [{uuid(23)}],
            "in_tree": [uuid(10)],
        }
        spec.requested_resources.append(
            objects.RequestGroup(
                requester_id=suffix,
                resources={rng.choice(["CUSTOM_PCI", "CUSTOM_PCI", "DISK_GB"]): 1},
                **some(rng, contents, 0.2),
            )
        )
    suffixes = [group.requester_id for group in spec.requested_resources]
    params: Choices = {
        "root_required": [{"CUSTOM_A"}, {"OWNER_NOVA"}, {"COMPUTE_STATUS_DISABLED"}],
        "root_forbidden": [{"CUSTOM_C"}],
        "same_subtree": [[suffixes[::-1] or ["absent"]]],
    }
    spec.request_level_params = objects.RequestLevelParams(**some(rng, params, 0.06))


def add_place(rng: Random, spec: Any) -> None:
    host = sometimes(rng, 0.3, "a", "a", "metal", "metal", "off", "nowhere")
    node = sometimes(rng, 0.12, "a.example", "m2", "off.example")
    if rng.random() < 0.5:
        spec.force_hosts, spec.force_nodes = host and [host], node and [node]
        host = node = None
    if host or node or rng.random() < 0.2:
        fields: Choices = {
            "cell": [objects.CellMapping.get_by_uuid(spec._context, rng.choice(CELLS)[0])],
            "allow_cross_cell_move": [True, False],
            "aggregates": [[f"{uuid(27)},{uuid(20)}", uuid(21)]],
            "forbidden_aggregates": [{uuid(27)}],
        }
        named = {key: name for key, name in [("host", host), ("node", node)] if name}
        spec.requested_destination = objects.Destination(**some(rng, fields, 0.25), **named)


def server_group(rng: Random) -> Any:
    policy = rng.choice(["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"])
    return objects.InstanceGroup(
        uuid=uuid(60),
        name="team",
        policy=policy,
        policies=[policy],
        rules=some(rng, {"max_server_per_host": ["2"]}, 0.5),
        members=[uuid(61)],
        hosts=["a"],
    )


def request_spec(rng: Random, context: Any) -> Any:
    flavor, image = flavor_and_image(rng)
    hints: Choices = {
        "group": [[uuid(60)]],
        "same_host": [[uuid(61), uuid(62)]],
        "different_host": [[uuid(61)]],
        "query": [[json.dumps([">", "$free_ram_mb", 1])]],
        "_nova_check_type": [["rebuild"], ["live_migrate"]],
    }
    networks = [
        objects.NetworkRequest(network_id=PLAIN_NETWORK, port_id=PLAIN_PORT),
        objects.NetworkRequest(network_id=PLAIN_NETWORK, port_id=REMOTE_PORT),
        objects.NetworkRequest(network_id=ROUTED_NETWORK),
    ]
    retry = {"num_attempts": 2, "hosts": [["a", "a.example"]]}
    spec = objects.RequestSpec(
        context,
        instance_uuid=uuid(70),
        num_instances=rng.choice([1, 2]),
        project_id=rng.choice(["red", "red", "green", "green", "blue"]),
        user_id="user",
        flavor=flavor,
        image=image,
        is_bfv=rng.random() < 0.2,
        availability_zone=sometimes(rng, 0.3, "east", "east", "west"),
        numa_topology=numa_topology(rng, flavor, image),
        pci_requests=objects.InstancePCIRequests(requests=[]),
        requested_resources=[],
        ignore_hosts=sometimes(rng, 0.1, ["metal"]),
        force_hosts=None,
        force_nodes=None,
        instance_group=sometimes(rng, 0.15, server_group(rng)),
        scheduler_hints=some(rng, hints, 0.05),
        retry=sometimes(rng, 0.1, objects.SchedulerRetries.from_dict(context, retry)),
        security_groups=objects.SecurityGroupList(
            objects=[objects.SecurityGroup(name="default"), objects.SecurityGroup(uuid=uuid(71))]
        ),
    )
    if rng.random() < 0.2:
        spec.requested_networks = objects.NetworkRequestList(objects=rng.sample(networks, 2))
    add_devices(rng, spec)
    add_place(rng, spec)
    return spec


def call_args(rng: Random, spec: Any) -> dict[str, Any]:
    """The arguments as Nova's client makes them under a version cap of 4.0, 4.3, 4.4 or 4.5."""
    minor = rng.choice([0, 3, 4, 5, 5, 5, 5, 5])
    if minor == 0:
        return {
            "request_spec": spec.to_legacy_request_spec_dict(),
            "filter_properties": spec.to_legacy_filter_properties_dict(),
        }
    args = {"spec_obj": spec}
    if minor >= 4:
        args["instance_uuids"] = sometimes(rng, 0.8, [uuid(70)], [uuid(70), uuid(72)])
    if minor == 5:
        args |= {"return_objects": rng.random() < 0.9, "return_alternates": rng.random() < 0.5}
    return args


def selections(rng: Random) -> list[list[dict[str, Any]]]:
    def choice(node: dict[str, str]) -> dict[str, Any]:
        networks = sometimes(rng, 0.5, {"physnets": ["public"], "tunneled": True})
        ratios = {"cpu_allocation_ratio": 4.0, "ram_allocation_ratio": 1.1}
        allocation = {
            "allocations": {node["uuid"]: {"resources": {"VCPU": 2}}},
            "mappings": {"": [node["uuid"]]},
        }
        return {
            "node": node,
            "availability_zone": "nova",
            "numa_limits": sometimes(rng, 0.5, ratios | {"network_metadata": networks}),
            "allocation": sometimes(rng, 0.7, allocation),
        }

    return [
        list(map(choice, rng.sample(NODES, rng.randint(1, 3)))) for _ in range(rng.randint(1, 2))
    ]
