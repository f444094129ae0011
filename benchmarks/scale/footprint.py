"""Scenarios that count memory, commands, connections and bytes."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

from aiohttp import ClientResponse

from ..http_api import Json
from ..load import AT_ONCE, Load, each
from ..results import Figure
from ..stack import pids_of
from ..usage import pss_mb, rss_mb
from ..workload import BenchmarkError, Plan
from .rig import Rig, Trial, reaches, until_archived

_WATCH_SECONDS = 12  # More than a lease, so that anything done once a lease is seen.
_THREE_LEASES = 30
_SOAK_SECONDS = 600
_SOAK_RUNS_PER_SECOND = 32
_SOAK_SAMPLES = 120


async def waiting(trial: Trial) -> None:
    add, count = trial.section.add, trial.sized(10_000)
    async with trial.rig() as rig:
        orchestrator = rig.stack.orchestrators[0].pid
        await until_archived(rig.api)  # Or the warm-up's runs would count as idle work.
        async with rig.workers_busy():
            idle, before = await _commands_per_second(rig, 4), rss_mb(orchestrator)
            meter = rig.meter()
            runs = await _start_waiting(rig, count)
            loaded = await _commands_per_second(rig, _WATCH_SECONDS)
            growth = rss_mb(orchestrator) - before
        await _check_all(rig, runs)
        trial.section.add_cpu("Runs of one call", meter.ms_per_call(count))
    add(Figure.of(f"Orchestrator RSS growth with {count:,} waiting", growth, "MB", at_most=20))
    add(Figure.of("Redis commands, with none waiting", idle, "a second"))
    add(Figure.of(f"Redis commands, with {count:,} waiting", loaded, "a second"))
    # Polling each run even once in 100 s would reach this bound.
    add(Figure.of("The difference", loaded - idle, "a second", at_most=count / 100))


async def streams(trial: Trial) -> None:
    add, count = trial.section.add, trial.sized(1000)
    async with trial.rig() as rig, AsyncExitStack() as cleanup:

        async def open_stream(run: Json) -> ClientResponse:
            request = rig.api.session.get(f"/v1/runs/{run['id']}/events", raise_for_status=True)
            stream = await cleanup.enter_async_context(request)
            await _read_until(stream, "call.queued")
            return stream

        orchestrator, meter = rig.stack.orchestrators[0].pid, rig.meter()
        async with rig.workers_busy():
            runs = await _start_waiting(rig, count)
            before, memory = rig.redis.info()["connected_clients"], rss_mb(orchestrator)
            opened = await each(open_stream, [run for _, run in runs])
            await asyncio.sleep(1)  # For any connection that a stream opens once it has caught up.
            added = rig.redis.info()["connected_clients"] - before
            growth = rss_mb(orchestrator) - memory
        await each(lambda stream: _read_until(stream, "run.finished"), opened)
        await _check_all(rig, runs)
        trial.section.add_cpu("Streamed runs of one call", meter.ms_per_call(count))
    add(Figure.of("Redis connections, with no stream", before))
    add(Figure.of(f"Connections added by {count:,} streams", added, at_most=2))
    add(Figure.of("Orchestrator RSS growth", growth, "MB"))


async def long_run(trial: Trial) -> None:
    add, short, long = trial.section.add, 25, 100
    per_iteration: dict[str, dict[int, float]] = {}
    async with trial.rig() as rig:
        rig.redis.config_set("auto-aof-rewrite-percentage", 0)  # A rewrite would shrink the file.
        for iterations in (short, long):
            await until_archived(rig.api)  # So that no earlier run leaves Redis meanwhile.
            plan, before, meter = Plan(iterations), _bytes(rig), rig.meter()
            plan.check(await rig.api.ask(plan.question, max_iterations=iterations + 1))
            trial.section.add_cpu(f"{iterations} iterations", meter.ms_per_call(plan.calls))
            for kind, after in _bytes(rig).items():
                per_iteration.setdefault(kind, {})[iterations] = (after - before[kind]) / iterations
    for kind, sizes in per_iteration.items():
        for iterations, size in sizes.items():
            add(Figure.of(f"{kind} for each iteration, of {iterations}", size / 1000, "kB"))
        # Growth with the square would give 4.
        ratio = sizes[long] / sizes[short]
        add(Figure.of(f"{kind}: the second, against the first", ratio, "x", at_most=1.2))


async def soak(trial: Trial) -> None:
    section, seconds = trial.section, _SOAK_SECONDS * trial.size
    retention = {"TOOLRELAY_RETENTION_SECONDS": str(max(1, seconds / 20))}
    async with trial.rig(fsync=True, env=retention) as rig:
        pids, meter, began = pids_of(rig.stack), rig.meter(), time.monotonic()
        load = Load(AT_ONCE, seconds, every=AT_ONCE / _SOAK_RUNS_PER_SECOND)
        working = asyncio.create_task(rig.work(load))
        while not working.done():
            sizes = {name: rss_mb(pid) for name, pid in pids.items()}
            section.rss_mb.append({"seconds": round(time.monotonic() - began, 1), **sizes})
            await asyncio.wait([working], timeout=seconds / _SOAK_SAMPLES)
        calls = working.result()
        section.add_cpu("Steady load", meter.ms_per_call(calls))
    section.add(Figure.of(f"Calls in {seconds:g} s", calls))
    fifth = len(section.rss_mb) // 5
    for name in pids:
        series = [sample[name] for sample in section.rss_mb]
        # The first fifth is left out: caches fill, and nothing has expired yet.
        early, late = map(statistics.median, (series[fifth : 2 * fifth], series[-fifth:]))
        section.add(Figure.of(f"RSS of {name}, in the last fifth", late, "MB"))
        growth = 100 * (late / early - 1)
        section.add(Figure.of(f"Growth of {name} since the second fifth", growth, "%", at_most=5))


async def _start_waiting(rig: Rig, count: int) -> list[tuple[Plan, Json]]:
    plans = [Plan(iterations=1, width=1) for _ in range(count)]
    runs = await each(lambda plan: rig.api.start(plan.question), plans)
    await reaches("queued calls", lambda: rig.queue("depth"), count)
    return list(zip(plans, runs, strict=True))


async def _check_all(rig: Rig, runs: list[tuple[Plan, Json]]) -> None:
    ended = await each(rig.api.ended, [run for _, run in runs])
    for (plan, _), run in zip(runs, ended, strict=True):
        plan.check(run["output"])


async def _commands_per_second(rig: Rig, seconds: float) -> float:
    """Redis counts the commands inside a script too."""
    before, began = rig.redis.info()["total_commands_processed"], time.monotonic()
    await asyncio.sleep(seconds)
    commands: int = rig.redis.info()["total_commands_processed"] - before
    return commands / (time.monotonic() - began)


async def _read_until(stream: ClientResponse, event: str) -> None:
    async for line in stream.content:
        if line.strip() == f"event: {event}".encode():
            return
    raise BenchmarkError(f"An event stream ended before {event}.")


def _bytes(rig: Rig) -> dict[str, int]:
    """What is written would show a transcript that is stored once, but rewritten at each turn."""
    sizes = (rig.redis.memory_usage(key, samples=0) for key in set(rig.redis.scan_iter(count=1000)))
    return {
        "Stored": sum(size or 0 for size in sizes),
        "Written": rig.redis.info()["aof_current_size"],
    }


async def many_async_calls(trial: Trial) -> None:
    """Each call waits until it is cancelled, so all of them are under way at the same moment."""
    add, calls = trial.section.add, trial.sized(50_000)
    async with trial.rig(fsync=True, concurrency=max(calls, 100)) as rig:
        await rig.api.submit("stall", calls)
        await reaches("running calls", lambda: rig.queue("running"), calls)
        await asyncio.sleep(_THREE_LEASES * min(trial.size, 1))
        running = await rig.queue("running")
        name = f"Still running {_THREE_LEASES} s after the last of {calls:,} had started"
        add(Figure.of(name, running, at_least=calls))
        memory = pss_mb(rig.stack.workers[0].pid)
        add(Figure.of("PSS of the worker and its companion", memory, "MB", at_most=1000))
