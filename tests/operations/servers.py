"""Acts on servers through nova-api, and tells how each action ended."""

from dataclasses import dataclass, replace
from typing import Any

from lab import schemas
from lab.identity import ADMIN, User
from lab.nova import Nova
from lab.process import wait_until
from lab.wsgi import HttpError

# One statement, so that it sees one moment. Asking nova-api would cost a hundred times as much.
_PROGRESS = """
    SELECT i.vm_state, i.task_state, i.host, e.event, e.result, e.details, (
        SELECT m.status FROM {cell}.migrations m WHERE m.instance_uuid = i.uuid
        ORDER BY m.id DESC LIMIT 1
    ) AS migration, e.id AS number
    FROM {cell}.instances i LEFT JOIN {cell}.instance_actions_events e ON e.action_id = (
        SELECT MAX(a.id) FROM {cell}.instance_actions a WHERE a.instance_uuid = i.uuid
    ) WHERE i.uuid = %(server)s AND i.deleted = 0 AND NOT i.hidden
"""
_ALLOCATED = """
    SELECT DISTINCT p.name FROM placement.allocations a
    JOIN placement.resource_providers p ON p.id = a.resource_provider_id
    WHERE a.consumer_id = %s ORDER BY p.name
"""
_AT_REST = {None, "finished", "confirmed", "reverted", "completed", "done", "error", "failed"}


@dataclass(frozen=True)
class Outcome:
    vm_state: str
    task_state: str | None
    host: str | None
    #: The hosts on which it has an allocation.
    holds: tuple[str, ...]
    #: What the action failed with: an exception's message, or the API's status.
    error: str | None

    def __str__(self) -> str:
        state = "/".join(filter(None, [self.vm_state, self.task_state]))
        return f"{state} on {self.host}, holding {list(self.holds)}: {self.error or 'done'}"


class Servers:
    """Threads may share it."""

    def __init__(self, nova: Nova) -> None:
        self.nova = nova
        self._database = nova.stack.database

    def add_group(self, policy: str, limit: int | None = None) -> str:
        rules = {"rules": {"max_server_per_host": limit}} if limit else {}
        body = {"server_group": {"name": policy, "policy": policy} | rules}
        return str(self.nova.call("POST", "/os-server-groups", body)["server_group"]["id"])

    def boot(
        self, flavor: str, count: int = 1, hints: object = None, **fields: object
    ) -> dict[str, Outcome]:
        return {it: self.settle(it) for it in self.nova.create(flavor, count, hints, **fields)}

    def act(
        self, server: str, action: str, arguments: object = None, user: User = ADMIN
    ) -> Outcome:
        return self._call(server, "POST", "/action", {action: arguments}, user)

    def soft_delete(self, server: str) -> Outcome:
        return self._call(server, "DELETE", "", None, ADMIN)

    def reset(self, server: str) -> None:
        """Do what an operator would after a move that failed in cell 1."""
        self.nova.act({"id": server}, "os-resetState", {"state": "active"})
        self._database.query(
            "UPDATE nova_cell1.migrations SET status = 'error'"
            " WHERE instance_uuid = %s AND status = 'accepted'",
            server,
        )

    def destroy(self, server: str) -> None:
        self.nova.act({"id": server}, "forceDelete")
        wait_until(lambda: not self._progress(server), f"server {server} to go")

    def settle(self, server: str) -> Outcome:
        """Wait until no service is working on the server's latest action."""

        def ended() -> list[dict[str, Any]] | None:
            rows = self._progress(server)
            if not rows or any(row["event"] and not row["result"] for row in rows):
                return None
            # On an error that it does not expect, the conductor leaves a rebuild as it is.
            if any((row["event"], row["result"]) == ("rebuild_server", "Error") for row in rows):
                return rows
            state = rows[0]
            busy = state["task_state"] or state["vm_state"] == "building"
            return None if busy or state["migration"] not in _AT_REST else rows

        rows = wait_until(ended, f"server {server} to come to rest")
        errors = [row["details"] for row in rows if row["result"] == "Error"]
        holds = tuple(row["name"] for row in self._database.query(_ALLOCATED, server))
        state = rows[0]
        error = errors[0] if errors else None
        return Outcome(state["vm_state"], state["task_state"], state["host"], holds, error)

    def _call(self, server: str, method: str, path: str, body: object, user: User) -> Outcome:
        try:
            self.nova.call(method, f"/servers/{server}{path}", body, user)
        except HttpError as error:
            return replace(self.settle(server), error=f"HTTP {error.status}")
        return self.settle(server)

    def _progress(self, server: str) -> list[dict[str, Any]]:
        cells = (_PROGRESS.format(cell=cell) for cell in schemas.CELL_SCHEMAS[:3])
        with self._database.transaction() as cursor:
            cursor.execute(f"{' UNION ALL '.join(cells)} ORDER BY number", {"server": server})
            return list(cursor.fetchall())
