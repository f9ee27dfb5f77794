"""A cloud as plain data, which `lab.seeding` writes to Nova's and Placement's databases."""

import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

PROJECT = "0c1ea5e0000040008000000000000001"
USER = "0c1ea5e0000040008000000000000002"

#: Amounts by resource class, by provider UUID.
Allocations = dict[str, dict[str, int]]


def uuid_of(name: str) -> str:
    """The same UUID for the same name, every time."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def cell_uuid(number: int) -> str:
    return uuid_of(f"cell{number}") if number else str(uuid.UUID(int=0))


@dataclass
class Inventory:
    total: int
    allocation_ratio: float = 1.0
    reserved: int = 0
    min_unit: int = 1
    max_unit: int | None = None
    step_size: int = 1


@dataclass
class Provider:
    """A resource provider. `aggregates` are UUIDs that Placement alone knows of."""

    name: str
    inventories: dict[str, Inventory] = field(default_factory=dict)
    traits: set[str] = field(default_factory=set)
    aggregates: set[str] = field(default_factory=set)
    children: list["Provider"] = field(default_factory=list)

    @property
    def uuid(self) -> str:
        return uuid_of(self.name)

    def tree(self) -> Iterator["Provider"]:
        yield self
        for child in self.children:
            yield from child.tree()


@dataclass
class Migration:
    """A move of weeks ago, which has ended or is stuck. A stuck one can hold `allocations`."""

    kind: str
    status: str
    source: "Host" = field(repr=False, compare=False)
    destination: "Host" = field(repr=False, compare=False)
    allocations: Allocations = field(default_factory=dict)


@dataclass
class Guest:
    """A server that has been running for days.

    It holds `allocations`, or by default its size on its host's root provider. While it is
    `moving`, as at the start of a resize, its migration holds them instead.
    """

    uuid: str
    vcpus: int = 1
    memory_mb: int = 512
    root_gb: int = 1
    project: str = PROJECT
    image_properties: dict[str, str] = field(default_factory=dict)
    allocations: Allocations | None = None
    moving: bool = False
    #: Its owner has deleted it and may still restore it, so it keeps its host and its allocations.
    soft_deleted: bool = False
    #: Oldest first.
    migrations: list[Migration] = field(default_factory=list)

    @property
    def consumer(self) -> str:
        return uuid_of(f"migration of {self.uuid}") if self.moving else self.uuid


@dataclass
class Host:
    """A compute node, with its service and its providers. Nodes with one `name` share a service."""

    name: str
    cell: int = 1
    vcpus: int = 32
    memory_mb: int = 65536
    disk_gb: int = 1000
    cpu_ratio: float = 4.0
    ram_ratio: float = 1.0
    disk_ratio: float = 1.0
    node: str = ""
    guests: list[Guest] = field(default_factory=list)
    #: Their rows have not been archived yet.
    deleted_guests: list[Guest] = field(default_factory=list)
    #: Whether the service is enabled, has a recent heartbeat, and has been discovered.
    enabled: bool = True
    alive: bool = True
    mapped: bool = True
    forced_down: bool = False
    #: Entries for `compute_nodes.stats`, and values that replace those of other columns.
    stats: dict[str, object] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    #: Made from the sizes above; change it afterwards at will.
    provider: Provider = field(init=False)

    def __post_init__(self) -> None:
        self.node = self.node or self.name
        inventories = {
            "VCPU": Inventory(self.vcpus, self.cpu_ratio),
            "MEMORY_MB": Inventory(self.memory_mb, self.ram_ratio),
            "DISK_GB": Inventory(self.disk_gb, self.disk_ratio),
        }
        traits = {"COMPUTE_NODE", "OWNER_NOVA"}
        if not self.enabled:
            traits.add("COMPUTE_STATUS_DISABLED")
        self.provider = Provider(self.node, inventories, traits)

    @property
    def uuid(self) -> str:
        return self.provider.uuid

    def allocations_of(self, guest: Guest) -> Allocations:
        if guest.allocations is not None:
            return guest.allocations
        size = {"VCPU": guest.vcpus, "MEMORY_MB": guest.memory_mb, "DISK_GB": guest.root_gb}
        return {self.uuid: dict(+Counter(size))}


@dataclass
class Aggregate:
    """A host aggregate, which Placement mirrors."""

    name: str
    hosts: list[str]
    metadata: dict[str, str] = field(default_factory=dict)

    @property
    def uuid(self) -> str:
        return uuid_of(f"aggregate {self.name}")


@dataclass
class Group:
    name: str
    policy: str
    members: list[str] = field(default_factory=list)
    max_server_per_host: int | None = None

    @property
    def uuid(self) -> str:
        return uuid_of(f"group {self.name}")


@dataclass
class Cloud:
    hosts: list[Host] = field(default_factory=list)
    aggregates: list[Aggregate] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    #: Providers that are no compute node: shared storage, network segments.
    providers: list[Provider] = field(default_factory=list)
    #: The cells that are mapped, and those of them that are disabled.
    cells: list[int] = field(default_factory=lambda: [1, 2])
    disabled_cells: list[int] = field(default_factory=list)
    #: Custom traits and resource classes that exist although no provider has them.
    custom_traits: set[str] = field(default_factory=set)
    custom_classes: set[str] = field(default_factory=set)
    #: Hosts whose services and nodes are deleted. A live host may have the same name.
    deleted_hosts: list[Host] = field(default_factory=list)
    #: Whether to write what Nova stores of each guest's request, which takes several times as long.
    has_requests: bool = False

    def hosts_of(self, group: Group) -> list[str]:
        """As the conductor lists them, without those of soft-deleted members."""
        members = set(group.members)
        guests = ((host, guest) for host in self.hosts for guest in host.guests)
        return sorted({h.name for h, g in guests if g.uuid in members and not g.soft_deleted})
