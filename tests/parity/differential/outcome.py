"""All that a call brought about, in a form that can be compared and shown."""

import difflib
import json
from dataclasses import asdict, dataclass, field
from typing import Any

import oslo_messaging
from nova import exception

from lab.caller import Caller
from lab.cloud import Cloud, uuid_of
from lab.mariadb import MariaDB, Row, insert
from parity.differential.allocation import normalised
from parity.differential.case import Case

Selection = dict[str, Any]


@dataclass
class Outcome:
    #: For each instance, the chosen host and then its alternates.
    selections: list[list[Selection]] = field(default_factory=list)
    #: The exception's class and message.
    failure: str | None = None
    #: How Placement's tables differ from the seeded cloud afterwards.
    written: list[str] = field(default_factory=list)

    def choice(self) -> tuple[object, ...]:
        """Only which hosts were named, or why none was."""
        return self.failure, [[each["nodename"] for each in row] for row in self.selections]

    def shares(self, instance: str) -> list[str]:
        """Each "provider class amount" that was written for the instance."""
        rows = (line.split() for line in self.written if line.startswith(f"+ {instance} "))
        return [f"{uuid_of(name)} {kind} {amount}" for *_, name, kind, amount in rows]

    def difference(self, other: "Outcome", own_name: str, other_name: str) -> str:
        lines = [f"{own_name}: {self.choice()}", f"{other_name}: {other.choice()}"]
        if self.choice() == other.choice():
            ours, theirs = (
                json.dumps(asdict(each), indent=1, sort_keys=True).splitlines()
                for each in (self, other)
            )
            diff = difflib.unified_diff(ours, theirs, own_name, other_name, n=8, lineterm="")
            lines += list(diff)[:80]
        return "\n".join(lines)


class Ledger:
    """Remembers Placement's allocations as they are now, to see and undo what a call writes."""

    def __init__(self, database: MariaDB) -> None:
        self._database = database
        with database.transaction() as cursor:
            self._seeded = self._describe(cursor)
            self._rows: dict[str, list[Row]] = {}
            for table in ("consumers", "allocations"):
                cursor.execute(f"SELECT * FROM placement.{table}")
                self._rows[table] = list(cursor.fetchall())

    def take_changes(self) -> list[str]:
        with self._database.transaction() as cursor:
            now = self._describe(cursor)
            changes = [f"+ {' '.join(row)}" for row in now - self._seeded]
            changes += [f"- {' '.join(row)}" for row in self._seeded - now]
            for consumer in {row[0] for row in now ^ self._seeded}:
                for table, key in (("consumers", "uuid"), ("allocations", "consumer_id")):
                    cursor.execute(f"DELETE FROM placement.{table} WHERE {key} = %s", [consumer])
                    seeded = [row for row in self._rows[table] if row[key] == consumer]
                    insert(cursor, f"placement.{table}", seeded)
        return sorted(changes)

    @staticmethod
    def _describe(cursor: Any) -> set[tuple[str, ...]]:
        cursor.execute(
            "SELECT c.uuid, p.external_id AS project, u.external_id AS user,"
            " r.name AS provider, k.name AS class, a.used FROM placement.consumers c"
            " JOIN placement.projects p ON p.id = c.project_id"
            " JOIN placement.users u ON u.id = c.user_id"
            " LEFT JOIN placement.allocations a ON a.consumer_id = c.uuid"
            " LEFT JOIN placement.resource_providers r ON r.id = a.resource_provider_id"
            " LEFT JOIN placement.resource_classes k ON k.id = a.resource_class_id"
        )
        return {tuple(map(str, row.values())) for row in cursor.fetchall()}


def observe(case: Case, caller: Caller, cloud: Cloud, ledger: Ledger) -> Outcome:
    """Make the call, and put Placement back as it was."""
    outcome = Outcome()
    try:
        reply = case.send(caller, cloud)
    except oslo_messaging.MessagingTimeout:
        raise
    except Exception as error:
        outcome.failure = _failure(error)
    else:
        rows = reply if case.return_objects else [[each] for each in reply]
        outcome.selections = [[_selection(each) for each in row] for row in rows]
    outcome.written = ledger.take_changes()
    return outcome


def _failure(error: Exception) -> str:
    name = type(error).__name__.removesuffix("_Remote")
    if isinstance(error, exception.NovaException):
        return f"{name}: {error.format_message()}"
    return f"{name}: {str(error).splitlines()[0]}"


def _selection(selection: Any) -> Selection:
    plain: Selection = _plain(
        selection if isinstance(selection, dict) else selection.obj_to_primitive()
    )
    if "allocation_request" in plain:
        plain["allocation_request"] = normalised(json.loads(plain["allocation_request"]))
    return plain


def _plain(value: Any) -> Any:
    """Versioned objects as dicts, with their name and version but not their list of changes."""
    if hasattr(value, "obj_to_primitive"):
        value = value.obj_to_primitive()
    if isinstance(value, dict) and "nova_object.data" in value:
        kind = f"{value['nova_object.name']} {value['nova_object.version']}"
        return {"object": kind, **_plain(value["nova_object.data"])}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    # The only sequences in a reply are sets.
    return sorted(value) if isinstance(value, list | tuple) else value
