"""Gives a cloud what years of use leave in its databases."""

from collections import defaultdict
from random import Random

from lab.cloud import Cloud, Guest, Host, Migration, uuid_of

#: Kinds of migration with the statuses in which they end, and in which a dead service leaves them.
ENDED = {
    "resize": ["confirmed", "reverted", "error"],
    "migration": ["confirmed", "error"],
    "live-migration": ["completed", "failed", "cancelled"],
    "evacuation": ["done", "completed", "failed"],
}
STUCK = {
    "resize": ["pre-migrating", "migrating", "post-migrating", "finished", "reverting"],
    "migration": ["confirming"],
    "live-migration": ["accepted", "queued", "preparing", "running"],
    "evacuation": ["accepted", "pre-migrating"],
}


def age(
    cloud: Cloud,
    rng: Random,
    deleted_per_host: int = 5,
    moves_per_guest: int = 2,
    share: float = 0.02,
) -> Cloud:
    """Change the cloud, and return it.

    About `share` of the guests get a stuck migration. As many of the hosts get a soft-deleted
    guest, a deleted node and service of the same name, or a neighbour that has been retired.
    """
    by_cell: dict[int, list[Host]] = defaultdict(list)
    for host in cloud.hosts:
        by_cell[host.cell].append(host)
    for host in cloud.hosts:
        if rng.random() < share:
            _retire_neighbour(cloud, rng, host, deleted_per_host)
        if rng.random() < share:
            reinstalled = Host(host.name, host.cell, node=host.node, enabled=False, alive=False)
            reinstalled.provider.name = f"earlier {host.node}"
            cloud.deleted_hosts.append(reinstalled)
        for guest in host.guests:
            others = rng.choices(by_cell[host.cell], k=moves_per_guest)
            guest.migrations += [_migration(rng, ENDED, host, other) for other in others]
            if rng.random() < share:
                guest.migrations.append(_stuck(rng, host, rng.choice(by_cell[host.cell])))
        if host.guests and rng.random() < share:
            host.guests.append(_former_guest(cloud, rng, f"soft-deleted on {host.node}"))
            host.guests[-1].soft_deleted = True
        _add_deleted_guests(cloud, rng, host, deleted_per_host)
    return cloud


def _migration(rng: Random, statuses: dict[str, list[str]], *ends: Host) -> Migration:
    kind = rng.choice(list(statuses))
    source, destination = rng.sample(ends, 2)
    return Migration(kind, rng.choice(statuses[kind]), source, destination)


def _stuck(rng: Random, host: Host, other: Host) -> Migration:
    migration = _migration(rng, STUCK, host, other)
    source = migration.source
    if migration.kind != "evacuation" and "MEMORY_MB" in source.provider.inventories:
        migration.allocations = {source.uuid: {"VCPU": 1, "MEMORY_MB": 512}}
    return migration


def _former_guest(cloud: Cloud, rng: Random, name: str) -> Guest:
    """Nova keeps a server among its group's members until it is archived."""
    guest = Guest(uuid_of(name), root_gb=0, image_properties={"os_distro": "ubuntu"})
    if cloud.groups and rng.random() < 0.5:
        rng.choice(cloud.groups).members.append(guest.uuid)
    return guest


def _add_deleted_guests(cloud: Cloud, rng: Random, host: Host, count: int) -> None:
    for number in range(count):
        guest = _former_guest(cloud, rng, f"deleted {number} on {host.node}")
        if number == 0:
            guest.migrations.append(_migration(rng, STUCK, host, host))
        host.deleted_guests.append(guest)


def _retire_neighbour(cloud: Cloud, rng: Random, host: Host, deleted_guests: int) -> None:
    retired = Host(f"retired-{host.node}", host.cell, alive=False)
    _add_deleted_guests(cloud, rng, retired, deleted_guests)
    cloud.deleted_hosts.append(retired)
    # Deleting a service leaves its provider behind if Placement refuses to delete that.
    if rng.random() < 0.5:
        cloud.providers.append(retired.provider)
