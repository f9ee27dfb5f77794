"""The faults of the seeded run. Each begins its trouble, and returns for how many seconds."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from lab import seeding
from lab.cloud import Cloud, Host
from lab.wsgi import HttpError
from reliability.checker import BROKER_CUT, BROKER_KILLED, QUEUE_DELETED
from reliability.proxies import Request, Response, after_effect, drop, is_claim, page

if TYPE_CHECKING:
    from reliability.chaos import Run

Fault = Callable[["Run"], float]

#: Seconds after which a worker gives Placement up.
PLACEMENT_TIMEOUT = 5


def worker_killed(run: "Run") -> float:
    return _kill_workers(run, 1)


def two_workers_killed(run: "Run") -> float:
    return _kill_workers(run, 2)


def _kill_workers(run: "Run", count: int) -> float:
    # Later in a round the cloud is full, and requests are refused.
    run.go_on(run.dice.random())
    for victim in run.dice.sample(run.rig.workers, count):
        victim.kill()
        run.tally["workers killed"] += 1
        run.repairs.append(victim.start)
    return 0


def broker_killed(run: "Run") -> float:
    victim = run.dice.choice(run.brokers)
    victim.kill()
    run.mark(BROKER_KILLED)
    if len(run.brokers) == 1:
        victim.start()
        return 0
    # The other nodes carry on meanwhile.
    run.repairs.append(victim.start)
    return 5


def broker_cut_silently(run: "Run") -> float:
    for line in run.broker_lines:
        line.cut_silently()
    run.mark(BROKER_CUT)
    return 0


def queue_deleted(run: "Run") -> float:
    run.rig.conductor.delete_shared_queue()
    run.mark(QUEUE_DELETED)
    return 0


def reply_queue_gone(run: "Run") -> float:
    for _ in range(4):
        run.send(deaf=True)
    return 2


def placement_down(run: "Run") -> float:
    run.rig.placement.down()
    return 1


def placement_slow(run: "Run") -> float:
    run.rig.placement.slow(0.3)
    return 1


def placement_hung(run: "Run") -> float:
    run.rig.placement.hang()
    return PLACEMENT_TIMEOUT + 0.5


def placement_error_page(run: "Run") -> float:
    run.rig.placement.inject(page(run.dice.choice([200, 500, 502, 503, 504])))
    return 1


def claims_in_doubt(run: "Run") -> float:
    run.rig.placement.inject(after_effect(drop), is_claim)
    run.rig.placement.inject(page(503), lambda request: request.path.startswith("/allocations"))
    return 4


def claims_land_late(run: "Run") -> float:
    held = run.rig.placement.inject(page(504), is_claim, times=4)
    run.repairs.append(lambda: [request.forward() for request in held.struck])
    return 1.5


def provider_deleted(run: "Run") -> float:
    """A host that every weigher prefers appears, and is deleted under the first claim on it."""
    host = Host(f"doomed{run.rounds}", vcpus=1024, memory_mb=2**20)
    lock = threading.Lock()

    def delete(_: object = None) -> None:
        with lock:
            try:
                run.rig.stack.placement.call("DELETE", f"/resource_providers/{host.uuid}")
            except HttpError as error:
                if error.status != 404:
                    raise

    def delete_first(request: Request) -> Response:
        delete()
        return request.forward()

    run.rig.placement.heal()
    run.rig.placement.inject(delete_first, lambda request: host.uuid.encode() in request.body)
    seeding.add(run.rig.stack.database, Cloud([host]))
    run.repairs.append(delete)
    return 3


def tokens_refused(run: "Run") -> float:
    refused = set(run.rig.placement.tokens.values())
    run.rig.placement.inject(page(401), lambda request: request.token in refused)
    return 1


def keystone_down(run: "Run") -> float:
    run.rig.keystone.down()
    return tokens_refused(run)


def keystone_error_page(run: "Run") -> float:
    run.rig.keystone.inject(page(503))
    return tokens_refused(run)


def databases_down(run: "Run") -> float:
    run.rig.database.down()
    return 1


def databases_slow(run: "Run") -> float:
    run.rig.database.slow(0.1)
    return 1


def cell_hung(run: "Run") -> float:
    run.rig.cell2.hang()
    return 3.5


KILLS: list[Fault] = [worker_killed, two_workers_killed]
ALL: list[Fault] = [
    *KILLS,
    broker_killed,
    broker_cut_silently,
    queue_deleted,
    reply_queue_gone,
    placement_down,
    placement_slow,
    placement_hung,
    placement_error_page,
    claims_in_doubt,
    claims_land_late,
    provider_deleted,
    tokens_refused,
    keystone_down,
    keystone_error_page,
    databases_down,
    databases_slow,
    cell_hung,
]
