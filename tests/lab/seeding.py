"""Writes a `Cloud` straight into the databases, as its computes and Nova's API would have."""

import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

from nova.objects.service import SERVICE_VERSION

from lab import stored
from lab.cloud import PROJECT, USER, Allocations, Cloud, Guest, Host, Provider, cell_uuid, uuid_of
from lab.mariadb import MariaDB, Row, insert
from lab.schemas import CELL_SCHEMAS

#: `service_down_time` for seeded clouds, where nothing sends heartbeats.
SERVICE_DOWN_TIME = 7 * 24 * 3600

_KEPT_TABLES = {"alembic_version", "migrate_version", "traits", "resource_classes"}
_CPU_INFO = {
    "arch": "x86_64",
    "model": "Cascadelake-Server",
    "vendor": "Intel",
    "topology": {"cells": 2, "sockets": 1, "cores": 16, "threads": 2},
    "features": ["aes", "avx", "avx2", "sse4.2", "vmx"],
}


def wipe(database: MariaDB) -> None:
    """Empty Nova's and Placement's tables, all but the standard traits and resource classes."""
    with database.transaction() as cursor:
        cursor.execute("SET foreign_key_checks = 0")
        cursor.execute(
            "SELECT table_schema AS db, table_name AS name FROM information_schema.tables"
            " WHERE table_schema IN %s",
            [["placement", "nova_api", *CELL_SCHEMAS]],
        )
        for table in cursor.fetchall():
            if table["name"] not in _KEPT_TABLES:
                cursor.execute(f"DELETE FROM {table['db']}.`{table['name']}`")
        for name in ("traits", "resource_classes"):
            cursor.execute(rf"DELETE FROM placement.{name} WHERE name LIKE 'CUSTOM\_%'")


def add(database: MariaDB, cloud: Cloud, generation: int = 1) -> None:
    """Add a cloud, in one transaction, to what is there. Cells that are mapped already are kept.

    Its aggregates take in its own hosts only. `generation` is that of its providers.
    """
    with database.transaction() as cursor:
        _Writer(cursor, generation).write(cloud)


class _Writer:
    def __init__(self, cursor: Any, generation: int) -> None:
        self.cursor = cursor
        self.generation = generation
        self.now = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
        # So old that nothing looks like a build in flight, and a service last seen then is down.
        self.long_ago = self.now - timedelta(days=30)
        self.rows: dict[str, list[Row]] = defaultdict(list)
        self.last_ids: dict[str, int] = {}
        self.known: dict[str, dict[str, int]] = {}
        self.has_requests = False

    def write(self, cloud: Cloud) -> None:
        self.has_requests = cloud.has_requests
        for number in [0, *cloud.cells]:
            self._cell(number, disabled=number in cloud.disabled_cells)
        aggregates_of = self._aggregates(cloud)
        for name in sorted(cloud.custom_traits):
            self._trait(name)
        for name in sorted(cloud.custom_classes):
            self._resource_class(name)
        for provider in cloud.providers:
            self._provider(provider, [])
        for host in cloud.hosts:
            self._provider(host.provider, aggregates_of[host.name])
        for host in cloud.hosts:
            self._host(host)
        for host in cloud.deleted_hosts:
            self._deleted_host(host)
        self._groups(cloud)
        self.cursor.execute("SET foreign_key_checks = 0")
        for table, rows in self.rows.items():
            insert(self.cursor, table, rows)

    def _add(self, table: str, /, **row: object) -> int:
        if table not in self.last_ids:
            self.cursor.execute(f"SELECT COALESCE(MAX(id), 0) AS id FROM {table}")
            # Placement numbers custom resource classes from 10,000.
            floor = 9999 if table == "placement.resource_classes" else 0
            self.last_ids[table] = max(self.cursor.fetchone()["id"], floor)
        self.last_ids[table] += 1
        self._link(table, id=self.last_ids[table], **row)
        return self.last_ids[table]

    def _add_deletable(self, table: str, is_deleted: bool, /, **row: object) -> int:
        """Nova deletes a cell's row by setting `deleted` to its id."""
        number = self._add(table, **row, deleted=0, deleted_at=None)
        if is_deleted:
            self.rows[table][-1] |= {"deleted": number, "deleted_at": self.long_ago}
        return number

    def _link(self, table: str, /, **row: object) -> None:
        self.rows[table].append({"created_at": self.long_ago, **row})

    def _find_or_add(self, table: str, column: str, key: str, /, **others: object) -> int:
        if table not in self.known:
            self.cursor.execute(f"SELECT id, `{column}` AS `key` FROM {table}")
            self.known[table] = {row["key"]: row["id"] for row in self.cursor.fetchall()}
        if key not in self.known[table]:
            self.known[table][key] = self._add(table, **{column: key}, **others)
        return self.known[table][key]

    def _trait(self, name: str) -> int:
        return self._find_or_add("placement.traits", "name", name)

    def _resource_class(self, name: str) -> int:
        return self._find_or_add("placement.resource_classes", "name", name)

    def _cell(self, number: int, disabled: bool = False) -> int:
        # Templates, so that each service reaches the cell with its own account.
        server = "{scheme}://{username}:{password}@{hostname}:{port}"
        return self._find_or_add(
            "nova_api.cell_mappings",
            "uuid",
            cell_uuid(number),
            name=f"cell{number}",
            database_connection=f"{server}/{CELL_SCHEMAS[number]}",
            transport_url=f"{server}/{{path}}" if number else "none:///",
            disabled=disabled,
        )

    def _cell_id(self, number: int) -> int:
        return self.known["nova_api.cell_mappings"][cell_uuid(number)]

    def _aggregates(self, cloud: Cloud) -> dict[str, list[str]]:
        uuids_by_host: dict[str, list[str]] = defaultdict(list)
        for aggregate in cloud.aggregates:
            owner = self._add("nova_api.aggregates", uuid=aggregate.uuid, name=aggregate.name)
            for key, value in aggregate.metadata.items():
                self._add("nova_api.aggregate_metadata", aggregate_id=owner, key=key, value=value)
            for host in aggregate.hosts:
                self._add("nova_api.aggregate_hosts", aggregate_id=owner, host=host)
                uuids_by_host[host].append(aggregate.uuid)
        return uuids_by_host

    def _groups(self, cloud: Cloud) -> None:
        for group in cloud.groups:
            owner = self._add(
                "nova_api.instance_groups",
                uuid=group.uuid,
                name=group.name,
                project_id=PROJECT,
                user_id=USER,
            )
            limit = group.max_server_per_host
            rules = json.dumps({"max_server_per_host": str(limit)}) if limit else None
            self._add(
                "nova_api.instance_group_policy", group_id=owner, policy=group.policy, rules=rules
            )
            for member in group.members:
                self._add("nova_api.instance_group_member", group_id=owner, instance_uuid=member)

    def _provider(
        self,
        provider: Provider,
        aggregates: list[str],
        parent: int | None = None,
        root: int | None = None,
    ) -> None:
        table = "placement.resource_providers"
        number = self._find_or_add(
            table,
            "uuid",
            provider.uuid,
            name=provider.name,
            generation=self.generation,
            parent_provider_id=parent,
        )
        self.rows[table][-1]["root_provider_id"] = root or number
        for name, inventory in provider.inventories.items():
            self._add(
                "placement.inventories",
                resource_provider_id=number,
                resource_class_id=self._resource_class(name),
                **vars(inventory) | {"max_unit": inventory.max_unit or inventory.total},
            )
        for trait in sorted(provider.traits):
            self._link(
                "placement.resource_provider_traits",
                resource_provider_id=number,
                trait_id=self._trait(trait),
            )
        for aggregate in sorted({*aggregates, *provider.aggregates}):
            self._link(
                "placement.resource_provider_aggregates",
                resource_provider_id=number,
                aggregate_id=self._find_or_add("placement.placement_aggregates", "uuid", aggregate),
            )
        for child in provider.children:
            self._provider(child, [], number, root or number)

    def _host(self, host: Host) -> None:
        schema = CELL_SCHEMAS[host.cell]
        live = self._service_row(host) | {"deleted": 0, "deleted_at": None}
        service = self._find_or_add(f"{schema}.services", "host", host.name, **live)
        if host.mapped:
            cell = self._cell_id(host.cell)
            self._find_or_add("nova_api.host_mappings", "host", host.name, cell_id=cell)
        row = self._node_row(host) | {"service_id": service} | host.columns
        self._add_deletable(f"{schema}.compute_nodes", False, **row)
        for guest in host.deleted_guests:
            self._guest(host, guest, is_deleted=True)
        for guest in host.guests:
            self._guest(host, guest, is_deleted=False)
            self._consumer(guest.consumer, guest.project, host.allocations_of(guest))

    def _deleted_host(self, host: Host) -> None:
        schema = CELL_SCHEMAS[host.cell]
        # It was last upgraded long before the oldest release that is supported.
        old = {"host": host.name, "uuid": uuid_of(f"old service {host.uuid}"), "version": 40}
        service = self._add_deletable(f"{schema}.services", True, **self._service_row(host) | old)
        row = self._node_row(host) | {"service_id": service}
        self._add_deletable(f"{schema}.compute_nodes", True, **row)
        for guest in host.deleted_guests:
            self._guest(host, guest, is_deleted=True)

    def _service_row(self, host: Host) -> Row:
        return {
            "uuid": uuid_of(f"service {host.name}"),
            "binary": "nova-compute",
            "topic": "compute",
            "report_count": 1,
            "disabled": not host.enabled,
            "forced_down": host.forced_down,
            "last_seen_up": self.now if host.alive else self.long_ago,
            "version": SERVICE_VERSION,
        }

    def _node_row(self, host: Host) -> Row:
        memory_used = sum(guest.memory_mb for guest in host.guests)
        disk_used = sum(guest.root_gb for guest in host.guests)
        stats = {"num_instances": len(host.guests), "io_workload": 0, "failed_builds": 0}
        return {
            "updated_at": self.long_ago,
            "uuid": host.uuid,
            "host": host.name,
            "hypervisor_hostname": host.node,
            "hypervisor_type": "QEMU",
            "hypervisor_version": 8002000,
            "host_ip": "192.0.2.1",
            "mapped": int(host.mapped),
            "vcpus": host.vcpus,
            "vcpus_used": sum(guest.vcpus for guest in host.guests),
            "memory_mb": host.memory_mb,
            "memory_mb_used": memory_used,
            "free_ram_mb": host.memory_mb - memory_used,
            "local_gb": host.disk_gb,
            "local_gb_used": disk_used,
            "free_disk_gb": host.disk_gb - disk_used,
            "disk_available_least": None,
            "cpu_allocation_ratio": host.cpu_ratio,
            "ram_allocation_ratio": host.ram_ratio,
            "disk_allocation_ratio": host.disk_ratio,
            "running_vms": len(host.guests),
            "current_workload": 0,
            "cpu_info": json.dumps(_CPU_INFO),
            "supported_instances": '[["x86_64", "qemu", "hvm"], ["x86_64", "kvm", "hvm"]]',
            "stats": json.dumps({key: str(value) for key, value in (stats | host.stats).items()}),
            "metrics": "[]",
            "numa_topology": None,
            "pci_stats": None,
        }

    def _guest(self, host: Host, guest: Guest, is_deleted: bool) -> None:
        schema = CELL_SCHEMAS[host.cell]
        owner = {"project_id": guest.project, "user_id": USER}
        state = "deleted" if is_deleted else "soft-delete" if guest.soft_deleted else "active"
        self._add_deletable(
            f"{schema}.instances",
            is_deleted,
            updated_at=self.long_ago,
            uuid=guest.uuid,
            host=host.name,
            node=host.node,
            vm_state=state,
            power_state=int(state == "active"),
            launched_at=self.long_ago,
            image_ref=uuid_of("image"),
            vcpus=guest.vcpus,
            memory_mb=guest.memory_mb,
            root_gb=guest.root_gb,
            ephemeral_gb=0,
            hidden=False,
            **owner,
        )
        self._add(
            "nova_api.instance_mappings",
            instance_uuid=guest.uuid,
            cell_id=self._cell_id(host.cell),
            queued_for_delete=state != "active",
            **owner,
        )
        if self.has_requests and not is_deleted:
            self._add("nova_api.request_specs", **stored.request(guest))
            extra = stored.extra(guest)
            self._add_deletable(
                f"{schema}.instance_extra", is_deleted, instance_uuid=guest.uuid, **extra
            )
        for key, value in guest.image_properties.items():
            self._add_deletable(
                f"{schema}.instance_system_metadata",
                is_deleted,
                instance_uuid=guest.uuid,
                key=f"image_{key}",
                value=value,
            )

        def migration(uuid: str, kind: str, status: str, source: Host, to: Host | None) -> None:
            self._add_deletable(
                f"{schema}.migrations",
                is_deleted,
                updated_at=self.long_ago,
                uuid=uuid,
                instance_uuid=guest.uuid,
                source_compute=source.name,
                source_node=source.node,
                dest_compute=to and to.name,
                dest_node=to and to.node,
                status=status,
                migration_type=kind,
                hidden=False,
                **owner,
            )

        for number, past in enumerate(guest.migrations):
            uuid = uuid_of(f"migration {number} of {guest.uuid}")
            migration(uuid, past.kind, past.status, past.source, past.destination)
            if past.allocations:
                self._consumer(uuid, guest.project, past.allocations)
        if guest.moving:
            migration(guest.consumer, "resize", "pre-migrating", host, None)

    def _consumer(self, uuid: str, project: str, allocations: Allocations) -> None:
        self._add(
            "placement.consumers",
            uuid=uuid,
            project_id=self._find_or_add("placement.projects", "external_id", project),
            user_id=self._find_or_add("placement.users", "external_id", USER),
            generation=1,
        )
        for provider, amounts in allocations.items():
            for name, used in amounts.items():
                self._add(
                    "placement.allocations",
                    consumer_id=uuid,
                    resource_provider_id=self.known["placement.resource_providers"][provider],
                    resource_class_id=self._resource_class(name),
                    used=used,
                )
