"""Measures how quickly each scheduler says no, and what a flood of refusals does to a boot."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from nova import exception

from benches.cloud import CONFIG, DEFAULTS
from benches.measure import Figures, Verdict
from lab import caller, conf
from lab.cloud import Cloud
from lab.process import PATIENCE, LabError
from lab.stack import MODES, Stack
from reliability.conductor import Call, Conductor
from reliability.records import spec

CALLS = 15
#: Before a lone refusal, in seconds.
PAUSE = 0.5
FLOOD = 200
FLOODS = 15
#: A mode's time for a refusal, as a multiple of Nova's.
TARGETS = {"ask": 1.25, "mirror": 0.5}
VAST = 2**30


def measure(stack: Stack, cloud: Cloud) -> list[Verdict]:
    # The largest hosts could take the second if they were empty, so their usage has to be summed.
    sizes = {"too large": VAST, "no room": max(host.memory_mb for host in cloud.hosts)}
    # Nova reads no host for these, so it need not spend minutes loading their instances.
    config = conf.merged(DEFAULTS, {"filter_scheduler": {"track_instance_changes": False}})
    scheduler = stack.python_scheduler(config)
    try:
        scheduler.spawn().wait_for(scheduler.is_ready, "readiness", 10 * PATIENCE)
        novas = _refusals(stack, sizes)
    finally:
        scheduler.kill()
    verdicts = [Verdict(f"Nova: {what}", ms, "ms") for what, ms in novas.items()]
    for mode in MODES:
        with stack.novasched(mode, CONFIG):
            ours = _refusals(stack, sizes)
            alone, behind = _boots(stack)
        for what, ms in ours.items():
            ratio = Verdict(f"{mode}: {what}", ms / novas[what], "x Nova", at_most=TARGETS[mode])
            verdicts += [Verdict(ratio.what, ms, "ms"), ratio]
        what = f"{mode}: a boot behind {FLOOD} refusals"
        verdicts += [
            Verdict(what, behind, "ms"),
            Verdict(what, behind / alone, "x alone", at_most=3),
        ]
    return verdicts


def refuse(stack: Stack, memory_mb: int = VAST) -> float:
    """Milliseconds until a request for this much memory is refused."""
    request = caller.request_spec(caller.flavor(memory_mb=memory_mb))
    began = time.perf_counter()
    try:
        stack.caller().select(request)
    except exception.NoValidHost:
        return 1000 * (time.perf_counter() - began)
    raise LabError(f"a host was found for {memory_mb} MiB")


def _refusals(stack: Stack, sizes: dict[str, int]) -> Figures:
    def median(call: Callable[[], float], pause: float) -> float:
        times = []
        for _ in range(CALLS):
            time.sleep(pause)
            times.append(call())
        return statistics.median(times)

    # Each of Nova's workers logs in to Keystone for its first call.
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: refuse(stack), range(8)))
    return {
        f"{kind}, {how}": median(partial(refuse, stack, size), pause)
        for kind, size in sizes.items()
        for how, pause in (("alone", PAUSE), ("in a row", 0))
    }


def _boots(stack: Stack) -> tuple[float, float]:
    """Milliseconds for a boot alone, and for one sent straight after a flood."""
    conductor = Conductor([stack.rabbit.amqp_url("/")])
    small, vast = spec(), spec(caller.flavor(memory_mb=VAST))

    def send(template: Any) -> Call:
        return conductor.send(Call(template, [caller.new_uuid()]))

    def boot_behind(count: int) -> float:
        calls = [*(send(vast) for _ in range(count)), boot := send(small)]
        conductor.wait(calls)
        if boot.answer.error:
            raise LabError(f"the boot failed with {boot.answer.error}")
        stack.placement.release(boot.instances[0])
        return 1000 * boot.took

    try:
        alone, behind = ([boot_behind(count) for _ in range(FLOODS)] for count in (0, FLOOD))
    finally:
        conductor.close()
    return statistics.median(alone), statistics.median(behind)
