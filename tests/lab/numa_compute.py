"""nova-compute on a small fake host with two NUMA cells, which moves pinned guests live."""

from typing import Any

import nova.cmd.compute
from nova.virt import fake

from lab import hardware


class NumaDriver(fake.FakeDriverWithoutFakeNodes):
    """Each cell has 2 shared CPUs, 6 dedicated ones and 8 GiB."""

    vcpus, memory_mb, local_gb = 4, 16384, 1000

    def get_available_resource(self, nodename: str) -> dict[str, object]:
        cells = [
            hardware.numa_cell(n, [8 * n, 8 * n + 1], range(8 * n + 2, 8 * n + 8), 8192)
            for n in (0, 1)
        ]
        resources: dict[str, object] = super().get_available_resource(nodename)
        return resources | {"numa_topology": hardware.numa_topology(cells)}

    def update_provider_tree(self, tree: Any, nodename: str, allocations: object = None) -> None:
        super().update_provider_tree(tree, nodename, allocations)
        pinnable = {"PCPU": {"total": 12, "max_unit": 12}}
        tree.update_inventory(nodename, tree.data(nodename).inventory | pinnable)

    def check_can_live_migrate_source(
        self, _context: object, instance: Any, data: Any, *_: object
    ) -> Any:
        # As libvirt's driver does, so that the destination claims CPUs for the guest.
        if instance.numa_topology:
            data.src_supports_numa_live_migration = True
        return data

    def post_live_migration(self, context: object, instance: Any, *_: object, **__: object) -> None:
        self.destroy(context, instance, None)

    def post_live_migration_at_destination(
        self, context: object, instance: Any, *_: object, **__: object
    ) -> None:
        self.spawn(context, instance, None, None, None, {})


if __name__ == "__main__":
    fake.NumaDriver = NumaDriver
    nova.cmd.compute.main()
