"""One call to a scheduler, as plain data that can be printed and sent any number of times."""

from dataclasses import dataclass, field, fields
from typing import Any

from nova import objects

from lab import caller
from lab.cloud import PROJECT, Cloud


@dataclass
class Case:
    number: int
    instances: list[str]
    #: What the generator meant it to try.
    features: list[str] = field(default_factory=list)

    version: str = "4.5"
    sends_uuids: bool = True
    return_objects: bool = True
    return_alternates: bool = True

    project: str = PROJECT
    flavor: dict[str, Any] = field(default_factory=dict)
    extra_specs: dict[str, str] = field(default_factory=dict)
    #: Extra specs that nova-api would have refused, added once it has done its part.
    unchecked_specs: dict[str, str] = field(default_factory=dict)
    image: dict[str, Any] = field(default_factory=dict)
    properties: dict[str, Any] = field(default_factory=dict)
    hints: dict[str, Any] = field(default_factory=dict)
    group: str | None = None
    #: The fields of Nova's objects of the same names.
    spec_fields: dict[str, Any] = field(default_factory=dict)
    destination: dict[str, Any] = field(default_factory=dict)
    pci_requests: list[dict[str, Any]] = field(default_factory=list)
    request_groups: list[dict[str, Any]] = field(default_factory=list)
    request_level_params: dict[str, Any] = field(default_factory=dict)
    networks: list[dict[str, Any]] = field(default_factory=list)
    network_metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def is_rebuild(self) -> bool:
        return self.hints.get("_nova_check_type") == ["rebuild"]

    @property
    def claims(self) -> bool:
        return self.sends_uuids and not self.is_rebuild

    def __str__(self) -> str:
        plain = Case(-1, [])
        return "\n".join(
            f"  {each.name}: {getattr(self, each.name)}"
            for each in fields(self)
            if getattr(self, each.name) != getattr(plain, each.name)
        )

    def request_spec(self, cloud: Cloud) -> Any:
        spec = caller.request_spec(
            caller.flavor(extra_specs=self.extra_specs, **self.flavor),
            caller.image(self.properties, name="image", **self.image),
            instance=self.instances[0],
            project=self.project,
            hints=self.hints,
            pci_requests=[objects.InstancePCIRequest(**each) for each in self.pci_requests],
            num_instances=len(self.instances),
            requested_resources=[objects.RequestGroup(**each) for each in self.request_groups],
            request_level_params=objects.RequestLevelParams(**self.request_level_params),
            requested_networks=objects.NetworkRequestList(
                objects=[objects.NetworkRequest(**each) for each in self.networks]
            ),
            **self.spec_fields,
        )
        spec.flavor.extra_specs.update(self.unchecked_specs)
        if self.group:
            (group,) = (group for group in cloud.groups if group.name == self.group)
            spec.instance_group = caller.server_group(group, cloud)
        if self.destination:
            cell = self.destination.get("cell")
            mapping = {"cell": caller.cell_mapping(cell)} if cell else {}
            # Nova fails on a host with several nodes unless the node is at least null.
            no_node = {"node": None} if "host" in self.destination else {}
            named = no_node | self.destination | mapping
            spec.requested_destination = objects.Destination(**named)
        if self.network_metadata:
            spec.network_metadata = objects.NetworkMetadata(**self.network_metadata)
        return spec

    def send(self, to: caller.Caller, cloud: Cloud) -> Any:
        return to.api(self.version).select_destinations(
            caller.new_context(self.project),
            self.request_spec(cloud),
            self.instances if self.sends_uuids else None,
            self.return_objects,
            self.return_alternates,
        )
