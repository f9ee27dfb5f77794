"""Says where the outcomes of Nova and novasched differ, and what the cases never reached."""

import json
from collections.abc import Iterator
from typing import Any

SETS = {"nova_object.changes", "cpuset", "pcpuset"}
#: Each must be seen in one of Nova's queries or exceptions.
RULES = [
    "in_tree",
    "same_subtree",
    "isolate",
    "!in:",
    "PCPU",
    "CUSTOM_METAL",
    "CUSTOM_PMEM_NAMESPACE_",
    "!HW_CPU_HYPERTHREADING",
    "MEM_ENCRYPTION_CONTEXT",
    "HW_CPU_X86_AMD_SEV",
    "COMPUTE_SECURITY_TPM_2_0",
    "COMPUTE_ADDRESS_SPACE_",
    "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
    "COMPUTE_SECURITY_STATELESS_FIRMWARE",
    "COMPUTE_IMAGE_TYPE_",
    "COMPUTE_SOCKET_PCI_NUMA_AFFINITY",
    "COMPUTE_STORAGE_BUS_",
    "COMPUTE_ACCELERATORS",
    "OWNER_NOVA",
    "COMPUTE_NET_VIRTIO_PACKED",
    "COMPUTE_REMOTE_MANAGED_PORTS",
    "COMPUTE_EPHEMERAL_ENCRYPTION_",
    "COMPUTE_SOUND_MODEL_VIRTIO",
    "COMPUTE_SECURITY_TPM_SECRET_SECURITY_",
    "FlavorImageConflict",
    "No such host",
    "No hosts available for tenant",
    "Allowed values",
]


def comparable(value: Any, key: str | None = None) -> Any:
    """Without what Python leaves to chance: the order of sets, and the spacing of JSON."""
    if isinstance(value, dict):
        # Nova's legacy payload shows some objects' internals, the caller's token among them.
        fields = (name for name in value if name.startswith("_obj_") or not name.startswith("_"))
        return {name: comparable(value[name], name) for name in fields}
    if isinstance(value, list):
        if key == "aggregates":
            return [sorted(alternatives.split(",")) for alternatives in value]
        return sorted(value) if key in SETS else [comparable(item) for item in value]
    return json.loads(value) if key == "allocation_request" else value


def differences(case: dict[str, Any]) -> list[str]:
    return [
        f"{what}:\n  Nova: {theirs}\n  ours: {ours}\n  arguments: {json.dumps(case['args'])}"
        for what, theirs, ours in _pairs(case["nova"], case["ours"], "spec_obj" in case["args"])
        if theirs != ours
    ]


def _pairs(nova: Any, ours: Any, has_spec: bool) -> Iterator[tuple[str, Any, Any]]:
    for part in ("failure", "queries"):
        yield part, nova.get(part), ours.get(part)
    if "reply" not in nova or "reply" not in ours:
        return
    yield "the reply as Nova reads it", comparable(nova["reply"]), comparable(ours["reply"])
    yield "service.create", nova["service_created"], ours["service_created"]
    both = comparable(nova["notifications"]), comparable(ours["notifications"])
    events = [[(it["publisher_id"], it["event_type"]) for it in side] for side in both]
    yield "events", events[0], events[1]
    if has_spec:
        # In making its first versioned payload, Nova adds UUIDs to its second legacy one.
        both[0][2]["payload"] = both[0][0]["payload"]
        yield "notifications", *both
    if "resent" in ours:
        yield "the query of arguments that we wrote", nova["queries"], ours["resent"].get("queries")


def gaps(cases: list[dict[str, Any]]) -> list[str]:
    outcomes = json.dumps([[it["nova"].get("queries"), it["nova"].get("failure")] for it in cases])
    missing = [f"never reached: {text}" for text in RULES if text not in outcomes]
    if sum("reply" in case["nova"] for case in cases) <= len(cases) / 3:
        missing.append("two thirds of the cases are refusals, which agree too easily")
    if not any("resent" in case["ours"] for case in cases):
        missing.append("Nova never read arguments that we wrote")
    return missing
