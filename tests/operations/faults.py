"""The ways in which a scheduler can be made to fail, and the lines on which some are injected."""

import contextlib
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from lab import caller, conf, identity, schemas
from lab.process import LOOPBACK
from operations.world import HOSTS, World
from reliability.proxies import Effect, Line, Request, Response, WebProxy, is_claim, page


class Wiring:
    """What lies between a scheduler and the services that it needs. Nova's others go direct."""

    def __init__(self, world: World) -> None:
        self.world = world
        stack = world.stack
        self.placement = WebProxy(stack.placement.port)
        self.neutron = WebProxy(world.nova.neutron.port)
        self.keystone = Line(stack.keystone.port)
        self.api_database = Line(stack.database.port)
        self.cells = Line(stack.database.port)
        self.placement_database = Line(stack.database.port)
        self._lines = [it for it in vars(self).values() if isinstance(it, Line)]
        self.network = world.nova.neutron.add_network()
        #: The aggregate whose `tier` the guests' flavors need to be 1 at least.
        self.tier = world.add_aggregate("tier", HOSTS, tier="2")

    def heal(self) -> None:
        for line in self._lines:
            line.heal()

    def close(self) -> None:
        for line in self._lines:
            line.close()

    def config(self, subject: str) -> conf.Config:
        stack = self.world.stack

        def url(schema: str, line: Line) -> str:
            return stack.database.url(schema, schemas.WORKER, line.port)

        login = stack.keystone.auth_options(identity.SERVICE)
        login["auth_url"] = f"http://{LOOPBACK}:{self.keystone.port}/v3"
        mirrored = url("placement", self.placement_database) if subject == "mirror" else None
        return {
            "api_database": {"connection": url("nova_api", self.api_database)},
            "database": {"connection": url("nova_cell0", self.cells)},
            "placement": login | {"endpoint_override": f"{self.placement.url(subject)}/"},
            "neutron": login | {"endpoint_override": self.neutron.url(subject)},
            "scheduler": {"query_placement_for_routed_network_aggregates": True},
            "novasched": {"placement_database": mirrored},
        }


Cause = Callable[[Wiring], AbstractContextManager[object]]


def on_a_line(*acts: Callable[[Wiring], object]) -> Cause:
    @contextlib.contextmanager
    def cause(wiring: Wiring) -> Iterator[None]:
        for act in acts:
            act(wiring)
        yield
        wiring.heal()

    return cause


@dataclass(frozen=True)
class Fault:
    #: Part of what novasched says to a new guest, which shows that this is the failure meant.
    told: str
    cause: Cause = field(default_factory=on_a_line)
    #: Options that the scheduler starts with.
    config: conf.Config = field(default_factory=dict)
    #: A scheduler hint `query` that the guests have had since they were booted.
    query: str | None = None
    #: If Nova's scheduler does not notice this fault, the nearest one that it does.
    counterpart: str | None = None


def error(status: int, body: object) -> Effect:
    answer = Response(status, {"Content-Type": "application/json"}, json.dumps(body).encode())
    return lambda _: answer


def placement_answers(effect: Effect, when: Callable[[Request], bool] = lambda _: True) -> Cause:
    return on_a_line(lambda wiring: wiring.placement.inject(effect, when))


def claims_conflict(code: str, detail: str) -> Cause:
    errors = [{"status": 409, "title": "Conflict", "detail": detail, "code": f"placement.{code}"}]
    return placement_answers(error(409, {"errors": errors}), is_claim)


def neutron_answers(status: int, kind: str) -> Cause:
    body = {"NeutronError": {"type": kind, "message": kind, "detail": ""}}
    return on_a_line(lambda wiring: wiring.neutron.inject(error(status, body)))


def tier_is(value: str) -> Cause:
    @contextlib.contextmanager
    def cause(wiring: Wiring) -> Iterator[None]:
        def change(tier: str) -> None:
            body = {"set_metadata": {"metadata": {"tier": tier}}}
            wiring.world.nova.call("POST", wiring.tier, body)

        change(value)
        yield
        change("2")

    return cause


def segment(has_provider: bool) -> Cause:
    """The guests' network becomes a routed one, with a segment that no host is on."""

    @contextlib.contextmanager
    def cause(wiring: Wiring) -> Iterator[None]:
        records, name = wiring.world.nova.neutron.records, caller.new_uuid()
        if has_provider:
            provider = {"name": name, "uuid": name}
            wiring.world.stack.placement.call("POST", "/resource_providers", provider)
        subnet = {"id": caller.new_uuid(), "network_id": wiring.network, "segment_id": name}
        records["subnets"] = [subnet]
        yield
        del records["subnets"]

    return cause


@contextlib.contextmanager
def cells_unreadable(wiring: Wiring) -> Iterator[None]:
    def change(statement: str) -> None:
        database = wiring.world.stack.database
        for cell in schemas.CELL_SCHEMAS[1:]:
            database.query(statement.format(cell), schemas.WORKER.name, LOOPBACK)
        database.disconnect(schemas.WORKER)

    change("REVOKE SELECT ON {}.* FROM %s@%s")
    try:
        yield
    finally:
        change("GRANT SELECT ON {}.* TO %s@%s")


_REFUSED = "No valid host was found"
_FAILED = "The scheduler failed"

FAULTS = {
    "no host passes the filters": Fault("not enough hosts", tier_is("0")),
    "a request filter fails": Fault("Aggregates not found", segment(has_provider=True)),
    "a segment has no provider": Fault("Failed to get aggregates", segment(has_provider=False)),
    "an aggregate's value is no number": Fault("compares a number", tier_is("gold")),
    "a hint is not JSON": Fault("cannot be read as JSON", query="[oops"),
    "a metric is missing": Fault("Metric load", config={"metrics": {"weight_setting": "load=1"}}),
    "Placement is down": Fault(_REFUSED, on_a_line(lambda it: it.placement.down())),
    "Placement's error page": Fault(_REFUSED, placement_answers(page(503))),
    "Placement's database is down": Fault(
        _REFUSED,
        on_a_line(
            lambda it: it.placement_database.down(), lambda it: it.placement.inject(page(500))
        ),
    ),
    "claims fail": Fault(_REFUSED, placement_answers(page(500), is_claim)),
    "every claim loses its race": Fault(
        _REFUSED,
        claims_conflict(
            "concurrent_update",
            "Inventory and/or allocations changed while attempting to allocate",
        ),
    ),
    "another writes the consumer": Fault(
        "Failed to update allocations",
        claims_conflict("concurrent_update", "consumer generation conflict - expected 2 but got 1"),
    ),
    "Keystone is down": Fault(
        _REFUSED,
        on_a_line(lambda it: it.keystone.down(), lambda it: it.placement.inject(page(401))),
    ),
    "the API database is down": Fault(
        _FAILED,
        on_a_line(lambda it: it.api_database.down()),
        counterpart="the cells' databases are down",
    ),
    "the cells' databases are down": Fault(_FAILED, on_a_line(lambda it: it.cells.down())),
    "the cells cannot be read": Fault(_FAILED, cells_unreadable),
    "Neutron is down": Fault(_FAILED, on_a_line(lambda it: it.neutron.down())),
    "Neutron fails": Fault(_FAILED, neutron_answers(500, "HTTPInternalServerError")),
    "Neutron has lost the port": Fault("could not be found", neutron_answers(404, "PortNotFound")),
    "Neutron refuses the token": Fault("unauthorized", neutron_answers(401, "HTTPUnauthorized")),
    "Neutron forbids it": Fault("Forbidden", neutron_answers(403, "PolicyNotAuthorized")),
    "Neutron rejects the call": Fault("Failed to access port", neutron_answers(400, "BadRequest")),
}
