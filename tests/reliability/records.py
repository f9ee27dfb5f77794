"""The rows that Nova's API, conductor and computes write around a scheduler's work."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import pymysql
from oslo_serialization import jsonutils
from pymysql.constants import ER

from lab import caller
from lab.cloud import PROJECT, USER, Cloud, Group, Host, cell_uuid
from lab.mariadb import MariaDB, insert
from lab.process import wait_until
from reliability.conductor import DATA, Call

CELLS = ("nova_cell1", "nova_cell2")


def spec(size: Any = None, **fields: Any) -> Any:
    """A RequestSpec as it travels, which any number of calls can share."""
    return json.loads(jsonutils.dumps(caller.request_spec(size, **fields).obj_to_primitive()))


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None, microsecond=0)


class Records:
    def __init__(self, database: MariaDB) -> None:
        self._database = database

    def boot(self, template: Any, group: Group | None = None, count: int = 1) -> Call:
        """Accept new servers as the API does, and return the call for them."""
        instances = [caller.new_uuid() for _ in range(count)]
        if group:
            group.members += instances
        call = self._call(template, instances, group)
        new = [{"created_at": _now(), "instance_uuid": instance} for instance in instances]
        owner = {"project_id": PROJECT, "user_id": USER, "queued_for_delete": False}
        stored = {"spec": json.dumps(call.spec)}
        with self._database.transaction() as cursor:
            insert(cursor, "nova_api.request_specs", [row | stored for row in new])
            insert(cursor, "nova_api.instance_mappings", [row | owner for row in new])
            if group:
                cursor.execute(
                    "SELECT id FROM nova_api.instance_groups WHERE uuid = %s", group.uuid
                )
                link = {"group_id": cursor.fetchone()["id"]}
                insert(cursor, "nova_api.instance_group_member", [row | link for row in new])
        return call

    def move(self, template: Any, instance: str, away: str | None, group: Group | None) -> Call:
        """The call for a server that exists."""
        return self._call(template, [instance], group, ignore_hosts=[away] if away else None)

    def land(self, call: Call, hosts: Sequence[Host]) -> None:
        """Build the servers on the hosts of the answer, which then report their usage."""
        size = call.spec[DATA]["flavor"][DATA]
        row = {name: size[name] for name in ("vcpus", "memory_mb", "root_gb")}
        row |= {"project_id": PROJECT, "user_id": USER, "vm_state": "active", "deleted": 0}
        with self._database.transaction() as cursor:
            for instance, name in zip(call.instances, call.answer.hosts, strict=True):
                cell = next(host.cell for host in hosts if host.name == name)
                place = {"created_at": _now(), "uuid": instance, "host": name, "node": name}
                insert(cursor, f"nova_cell{cell}.instances", [row | place])
                self._map(cursor, [instance], cell)
                self._report_usage(cursor, f"nova_cell{cell}")

    def bury(self, call: Call) -> None:
        """Put servers that found no host in cell0."""
        self.map(call.instances, 0)

    def map(self, instances: Sequence[str], cell: int) -> None:
        with self._database.transaction() as cursor:
            self._map(cursor, instances, cell)

    def erase(self, instances: Sequence[str]) -> None:
        """Delete servers and their allocations, far faster than the APIs would."""

        def is_erased() -> bool:
            try:
                self._erase(instances)
            except pymysql.OperationalError as error:
                # Placement may still be writing a worker's undo, and then one of us must retry.
                if error.args[0] != ER.LOCK_DEADLOCK:
                    raise
                return False
            return True

        if instances:
            wait_until(is_erased, "the servers to be deleted")

    def _erase(self, instances: Sequence[str]) -> None:
        with self._database.transaction() as cursor:
            for table, column in [
                ("placement.allocations", "consumer_id"),
                ("placement.consumers", "uuid"),
                ("nova_api.request_specs", "instance_uuid"),
            ]:
                cursor.execute(f"DELETE FROM {table} WHERE {column} IN %s", [instances])
            for cell in CELLS:
                cursor.execute(
                    f"UPDATE {cell}.instances SET deleted = id, vm_state = 'deleted',"
                    " deleted_at = %s WHERE uuid IN %s",
                    [_now(), instances],
                )
                self._report_usage(cursor, cell)
            cursor.execute(
                "UPDATE nova_api.instance_mappings SET queued_for_delete = 1"
                " WHERE instance_uuid IN %s",
                [instances],
            )

    def soft_delete(self, instance: str) -> None:
        """Delete a server as the API does when `reclaim_instance_interval` is set."""
        self.change(instance, vm_state="soft-delete", deleted_at=_now())
        self._database.query(
            "UPDATE nova_api.instance_mappings SET queued_for_delete = 1 WHERE instance_uuid = %s",
            instance,
        )

    def change(self, instance: str, **columns: object) -> None:
        changes = ", ".join(f"{column} = %s" for column in columns)
        for cell in CELLS:
            statement = f"UPDATE {cell}.instances SET updated_at = %s, {changes} WHERE uuid = %s"
            self._database.query(statement, _now(), *columns.values(), instance)

    def migration(
        self,
        instance: str,
        kind: str,
        status: str,
        source: Host,
        destination: Host | None = None,
        days_ago: int = 0,
    ) -> None:
        to = destination.name if destination else None
        began = _now() - timedelta(days_ago)
        row: dict[str, object] = {"created_at": began, "uuid": caller.new_uuid(), "deleted": 0}
        row["updated_at"] = None if status == "accepted" else began
        row |= {"instance_uuid": instance, "migration_type": kind, "status": status}
        row |= {"source_compute": source.name, "source_node": source.name}
        row |= {"dest_compute": to, "dest_node": to}
        with self._database.transaction() as cursor:
            insert(cursor, f"nova_cell{source.cell}.migrations", [row])

    def _call(self, template: Any, instances: list[str], group: Group | None, **own: Any) -> Call:
        own |= {"instance_uuid": instances[0], "num_instances": len(instances)}
        if group:
            sent = caller.server_group(group, Cloud())
            hosts = " UNION ".join(
                f"SELECT host FROM {cell}.instances WHERE uuid IN %s AND deleted = 0"
                " AND vm_state <> 'soft-delete'"
                for cell in CELLS
            )
            rows = self._database.query(hosts, *[group.members] * len(CELLS))
            sent.hosts = [row["host"] for row in rows if row["host"]]
            own["instance_group"] = json.loads(jsonutils.dumps(sent.obj_to_primitive()))
        return Call(template | {DATA: template[DATA] | own}, instances, group)

    def _map(self, cursor: Any, instances: Sequence[str], cell: int) -> None:
        cursor.execute(
            "UPDATE nova_api.instance_mappings SET cell_id ="
            " (SELECT id FROM nova_api.cell_mappings WHERE uuid = %s) WHERE instance_uuid IN %s",
            [cell_uuid(cell), instances],
        )

    def _report_usage(self, cursor: Any, cell: str) -> None:
        cursor.execute(
            f"UPDATE {cell}.compute_nodes n LEFT JOIN (SELECT host, COUNT(*) AS guests,"
            f" SUM(vcpus) AS cpus, SUM(memory_mb) AS ram FROM {cell}.instances WHERE deleted = 0"
            " GROUP BY host) i USING (host) SET n.updated_at = %s,"
            " n.vcpus_used = COALESCE(i.cpus, 0), n.memory_mb_used = COALESCE(i.ram, 0),"
            " n.free_ram_mb = n.memory_mb - COALESCE(i.ram, 0),"
            " n.stats = JSON_SET(n.stats, '$.num_instances', CONCAT(COALESCE(i.guests, 0)))",
            [_now()],
        )
