"""Seeded flavors and images, and the NUMA topology that Nova makes of them."""

import re
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from nova import exception, objects
from nova.virt import hardware

from parity.fitting.placing import guest_view

MASKS = ["0", "^0", "1-2", "0-1,^1", " ^0-1", "0-3", "1,40", "^0-15", "2-1", "^x", "1,x", ""]
PAGES = ["small", "large", "any", "any", "2048", "2MB", "1GiB", "16Mb", ".5MB", "0", "2mb", "1.GB"]

# Each key with its chance of being set, and its values.
EXTRA_SPECS = {
    "hw:cpu_policy": (0.6, ["dedicated"] * 6 + ["mixed"] * 4 + ["shared", "", "pinned"]),
    "hw:cpu_thread_policy": (0.2, ["prefer", "isolate", "require"] * 3 + ["avoid"]),
    "hw:emulator_threads_policy": (0.25, ["share", "isolate"] * 4 + ["", "apart"]),
    "hw:cpu_dedicated_mask": (0.05, MASKS),
    "hw:cpu_realtime": (0.15, ["yes", " True", "no"]),
    "hw:cpu_realtime_mask": (0.5, MASKS),
    "hw:numa_nodes": (0.4, ["1", "2", "2", "2", "3", "4"] * 3 + ["0", "", "two", "02", "-1"]),
    "hw:mem_page_size": (0.35, PAGES),
    "hw:locked_memory": (0.08, ["true", "false"]),
    "hw:pmem": (0.05, ["4GB", " , "]),
    "hw:pci_numa_affinity_policy": (0.2, ["required", "legacy", "preferred", "socket", "near"]),
    "resources:PCPU": (0.08, ["2", "4", "4", "5", "0", "x"]),
    "resources1:PCPU": (0.02, ["2"]),
    "resources01:PCPU": (0.02, ["2"]),
    "resources:VCPU": (0.05, ["4", "0"]),
    "trait:HW_CPU_HYPERTHREADING": (0.1, ["required", "forbidden", "other"]),
}
IMAGE_PROPERTIES = {
    "hw_cpu_policy": (0.15, ["dedicated", "mixed", "shared"]),
    "hw_cpu_thread_policy": (0.1, ["prefer", "isolate", "require"]),
    "hw_cpu_realtime_mask": (0.1, MASKS),
    "hw_numa_nodes": (0.08, ["0", "1", "2"]),
    "hw_mem_page_size": (0.08, PAGES),
    "hw_locked_memory": (0.08, ["true", "false"]),
    "hw_pci_numa_affinity_policy": (0.1, ["required", "socket"]),
    "trait:HW_CPU_HYPERTHREADING": (0.04, ["required"]),
}


def _draw(rng: Random, table: dict[str, tuple[float, list[str]]]) -> dict[str, str]:
    return {
        key: rng.choice(values) for key, (chance, values) in table.items() if rng.random() < chance
    }


def _layout(rng: Random, prefix: str, vcpus: int, memory_mb: int) -> dict[str, str]:
    """Two uneven cells, with at most one mistake."""
    split = rng.randint(1, vcpus - 1)
    layout = {
        "nodes": "2",
        "cpus.0": f"0-{split - 1}",
        "cpus.1": f"{split}-{vcpus - 1}",
        "mem.0": "512",
        "mem.1": str(memory_mb - 512),
    }
    mistakes = [
        {"cpus.1": f"{split}-{vcpus}"},
        {"cpus.1": f"{split - 1}-{vcpus - 1}"},
        {"cpus.0": ""},
        {"mem.0": "1024"},
        {"mem.2": "0"},
    ]
    layout |= rng.choice([{}] * 4 + mistakes)
    return {prefix + key: value for key, value in layout.items()}


class Sizing:
    """Runs one flavor and image through Nova."""

    def __init__(self, rng: Random) -> None:
        vcpus, memory_mb = rng.choice([2, 4, 4, 4, 6, 12]), rng.choice([2048, 3072, 3072, 4099])
        specs, properties = _draw(rng, EXTRA_SPECS), _draw(rng, IMAGE_PROPERTIES)
        if specs.get("hw:cpu_policy") == "mixed" and rng.random() < 0.7:
            specs["hw:cpu_dedicated_mask"] = rng.choice(MASKS[:4] * 2 + MASKS)
        if rng.random() < 0.3:
            specs |= _layout(rng, "hw:numa_", vcpus, memory_mb)
        if rng.random() < 0.12:
            properties |= _layout(rng, "hw_numa_", vcpus, memory_mb)
            if rng.random() < 0.3:
                del properties["hw_numa_nodes"]
        flavor = objects.Flavor(name="f", vcpus=vcpus, memory_mb=memory_mb, extra_specs=specs)
        image = objects.ImageMeta.from_dict({"properties": properties})
        self.question = {
            "vcpus": vcpus,
            "memory_mb": memory_mb,
            "extra_specs": specs,
            "image_properties": image.properties.obj_to_primitive()["nova_object.data"],
        }

        def topology() -> dict[str, Any] | None:
            found = hardware.numa_get_constraints(flavor, image)
            return guest_view(found) if found else None

        self.expected = {
            "topology": _outcome(topology),
            "pci_policy": _outcome(lambda: hardware.get_pci_numa_policy_constraint(flavor, image)),
        }
        self.reached = {
            f"error: {one['error']}" for one in self.expected.values() if "error" in one
        }
        if "value" in (outcome := self.expected["topology"]):
            cells = outcome["value"]["cells"] if outcome["value"] else []
            self.reached.add(f"topology: {cells[0]['cpu_policy']}" if cells else "no topology")

    def differences(self, answer: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
        """What differs, Nova's value and ours."""
        return ((key, one, answer[key]) for key, one in self.expected.items() if one != answer[key])


def _outcome(call: Callable[[], Any]) -> dict[str, Any]:
    try:
        return {"value": call()}
    except exception.NovaException as error:
        # Python prints a set in hash order.
        message = re.sub(
            r"\{([\d, ]+)\}",
            lambda found: "{" + ", ".join(sorted(found[1].split(", "), key=int)) + "}",
            error.format_message(),
        )
        return {"error": type(error).__name__, "message": message}
