"""Each operation that asks the scheduler, on the same guests, under one fault after another."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from nova import exception, objects
from oslo_messaging import RemoteError

from lab import conf
from lab.caller import request_spec
from lab.process import LabError, wait_until
from operations.faults import FAULTS, Wiring
from operations.servers import Outcome
from operations.world import AT_ONCE, DOOMED, HOSTS, PYTHON


@dataclass(frozen=True)
class _Guests:
    running: str
    stranded: str
    shelved: str


class Ordeal:
    """The guests have a port each, and a server group, so that scheduling needs every service."""

    def __init__(self, wiring: Wiring, faults: Iterable[str]) -> None:
        self._wiring = wiring
        self._world = world = wiring.world
        self._servers = world.servers
        self._faults = {name: FAULTS[name] for name in faults}
        self._small = world.add_flavor("small, tiered", 64, tier=">= 1")
        self._large = world.add_flavor("large, tiered", 128, tier=">= 1")
        queries = {fault.query for fault in self._faults.values()}
        with world.scheduler(PYTHON, wiring.config(PYTHON)):
            self._guests = {query: self._boot_guests(query) for query in queries}

    def run(self, subject: str) -> dict[str, dict[str, Outcome]]:
        """By fault and operation, what becomes of a guest with `subject` as the only scheduler."""
        by_config: dict[str, list[str]] = {}
        for name, fault in self._faults.items():
            by_config.setdefault(conf.render(fault.config), []).append(name)
        outcomes: dict[str, dict[str, Outcome]] = {}
        with self._world.host_down():
            for names in by_config.values():
                config = conf.merged(self._wiring.config(subject), FAULTS[names[0]].config)
                with self._world.scheduler(subject, config):
                    outcomes |= {name: self._suffer(name, subject) for name in names}
        return outcomes

    def _suffer(self, name: str, subject: str) -> dict[str, Outcome]:
        fault = FAULTS[name]
        if subject == PYTHON and fault.counterpart:
            fault = FAULTS[fault.counterpart]
        guests, image = self._guests[fault.query], self._world.nova.glance.add_image()
        running = {
            "live migration": ("os-migrateLive", {"host": None, "block_migration": "auto"}),
            "cold migration": ("migrate", None),
            "resize": ("resize", {"flavorRef": self._large}),
            "rebuild": ("rebuild", {"imageRef": image}),
        }
        lanes: list[Callable[[], dict[str, Outcome]]] = [
            lambda: {key: self._try(guests.running, *it) for key, it in running.items()},
            lambda: {"evacuation": self._try(guests.stranded, "evacuate", {})},
            lambda: {"unshelve": self._try(guests.shelved, "unshelve", None)},
            lambda: {"boot": self._boot(fault.query)[1]},
        ]
        wait_until(self._has_recovered, "the scheduler to get over the last fault")
        with fault.cause(self._wiring), ThreadPoolExecutor(AT_ONCE) as pool:
            done = list(pool.map(lambda lane: lane(), lanes))
        return {operation: it for lane in done for operation, it in lane.items()}

    def _try(self, guest: str, action: str, arguments: object) -> Outcome:
        """Afterwards the guest is reset, as its operator would, if that is needed."""
        before = self._servers.settle(guest)
        after = self._servers.act(guest, action, arguments)
        if (after.host, after.holds) != (before.host, before.holds):
            raise LabError(f"{action} was to fail and leave the guest where it is: {after}")
        if after.task_state or after.vm_state == "error":
            self._servers.reset(guest)
        return after

    def _has_recovered(self) -> bool:
        there = objects.Destination(host=HOSTS[0])
        try:
            return bool(
                self._world.stack.caller().ranking(request_spec(requested_destination=there))
            )
        except (exception.NovaException, RemoteError):
            return False

    def _boot(self, query: str | None, **fields: object) -> tuple[str, Outcome]:
        nova = self._world.nova
        hints = {"group": self._servers.add_group("anti-affinity")}
        networks = [{"port": nova.neutron.add_port(self._wiring.network, nova.project)}]
        hints |= {"query": query} if query else {}
        (booted,) = self._servers.boot(self._small, 1, hints, networks=networks, **fields).items()
        return booted

    def _boot_guests(self, query: str | None) -> _Guests:
        def boot(host: str) -> str:
            # A forced boot skips the filters, and later moves do not.
            guest, outcome = self._boot(query, availability_zone=f":{host}")
            if outcome.error:
                raise LabError(f"a guest did not boot: {outcome}")
            return guest

        guests = _Guests(boot(HOSTS[0]), boot(DOOMED), boot(HOSTS[0]))
        self._servers.act(guests.shelved, "shelve")
        return guests
