"""Scenarios that are judged by the clock."""

import asyncio
import time

from .. import model_tools
from ..load import Load, drive, p95
from ..results import Figure
from ..tools import DOZE_SECONDS, NAP_SECONDS
from ..usage import rss_mb
from .rig import Rig, Trial, reaches

_SLOTS = 8
_WAVES = 6


async def workers(trial: Trial) -> None:
    add, rates = trial.section.add, {}
    async with trial.rig(concurrency=_SLOTS) as rig:
        for count in (1, 2, 4, 8):
            while len(rig.stack.workers) < count:
                await asyncio.to_thread(
                    rig.stack.start_worker, queues=["default"], concurrency=_SLOTS
                )
            await rig.api.collect(await rig.api.submit("nap", count * _SLOTS))  # Warms new workers.
            calls = count * _SLOTS * trial.sized(_WAVES)
            meter, began = rig.meter(), time.perf_counter()
            await rig.api.collect(await rig.api.submit("nap", calls))
            rates[count] = calls / (time.perf_counter() - began)
            name = f"Calls of {NAP_SECONDS} s, on {count} of 8 workers with {_SLOTS} slots each"
            add(Figure.of(name, rates[count], "calls/s"))
        trial.section.add_cpu("8 workers", meter.ms_per_call(calls))
    add(Figure.of("8 workers, of linear", 100 * rates[8] / (8 * rates[1]), "%", at_least=90))


async def batches(trial: Trial) -> None:
    add, calls = trial.section.add, trial.sized(300)
    async with trial.rig(more_tools=[model_tools.__name__]) as rig:
        took = []
        for tool in ("infer", "infer_in_batches"):
            began = time.perf_counter()
            await asyncio.gather(*(rig.api.call(tool) for _ in range(calls)))
            took.append(time.perf_counter() - began)
        stats = (await rig.api.request("GET", "/v1/tools/stats"))["tools"]
    [sizes] = [each["batch_sizes"] for each in stats if each["name"] == "infer_in_batches"]
    cost = f"{model_tools.INFERENCE_SECONDS * 1000:g} ms"
    add(Figure.of(f"{calls} runs at once, with one inference of {cost} at a time", took[0], "s"))
    add(Figure.of("The same in batches", took[1], "s"))
    add(Figure.of("Times sooner", took[0] / took[1], "x", at_least=4))
    add(Figure.of("Times fewer inferences", calls / sum(sizes.values()), "x", at_least=10))


async def async_calls(trial: Trial) -> None:
    add, calls = trial.section.add, trial.sized(5000)
    async with trial.rig(fsync=True, concurrency=max(calls, 100)) as rig:

        async def make_all() -> float:
            began = time.perf_counter()
            await rig.api.collect(await rig.api.submit("doze", calls))
            return time.perf_counter() - began

        meter, making, peak = rig.meter(), asyncio.create_task(make_all()), 0.0
        while not making.done():
            peak = max(peak, rss_mb(rig.stack.workers[0].pid))
            await asyncio.sleep(0.05)
        name = f"{calls:,} calls of {DOZE_SECONDS} s, from first request to last result"
        add(Figure.of(name, making.result(), "s", at_most=2 * DOZE_SECONDS))
        add(Figure.of("The worker's peak RSS", peak, "MB", at_most=250))
        trial.section.add_cpu("Long async calls", meter.ms_per_call(calls))


async def isolation(trial: Trial) -> None:
    add, backlog = trial.section.add, trial.sized(10_000)

    async def p95_ms(rig: Rig, when: str) -> float:
        load = Load(1, seconds=2 * trial.size, at_least=20 + trial.sized(200))
        meter = rig.meter()
        latencies = await drive(lambda: rig.api.call("mirror"), load)
        trial.section.add_cpu(f"One call at a time, {when}", meter.ms_per_call(len(latencies)))
        add(Figure.of(f"p95 of one call, {when}", ms := 1000 * p95(latencies), "ms"))
        return ms

    async with trial.rig() as rig:
        await asyncio.to_thread(rig.stack.start_worker, queues=["other"], concurrency=1)
        await drive(lambda: rig.api.call("mirror"), Load(1, seconds=0, at_least=50))
        idle = await p95_ms(rig, "idle")

        # One call of each backlog runs, and so keeps the rest waiting.
        await rig.api.submit("stall_elsewhere", backlog + 1)
        await reaches("queued calls", lambda: rig.queue("depth", "other"), backlog)
        queued = await p95_ms(rig, f"beside {backlog:,} on another queue")

        await rig.api.submit("stall_limited", backlog + 1)
        await reaches("held calls", lambda: rig.held("stall_limited"), backlog)
        held = await p95_ms(rig, f"beside {backlog:,} more, held by a limit on its own queue")
    add(Figure.of("Beside the other queue, against idle", queued / idle, "x", at_most=1.5))
    add(Figure.of("Beside the held calls too, against idle", held / idle, "x", at_most=1.5))
