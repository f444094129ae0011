"""Whether a call costs more when there is ten times as much of something."""

from ..load import AT_ONCE, Load, each
from ..results import Figure
from .rig import Rig, Trial, reaches

Cost = dict[str, float]
"""Milliseconds of CPU for each call, by process."""


async def backlog(trial: Trial) -> None:
    costs = {}
    async with trial.rig() as rig:
        # The calls that fill the slots are counted, or their cost would inflate the smaller case.
        stalled = await rig.queue("capacity")
        for calls in (trial.sized(1000), 10 * trial.sized(1000)):
            meter = rig.meter()
            async with rig.workers_busy():
                runs = await rig.api.submit("mirror", calls)
                await reaches("queued calls", lambda: rig.queue("depth"), calls)
            await rig.api.collect(runs)
            costs[f"a backlog of {calls:,}"] = meter.ms_per_call(stalled + calls)
    _judge(trial, costs)


async def stored(trial: Trial) -> None:
    costs, more = {}, trial.sized(500)
    async with trial.rig() as rig:
        for case in ("few stored runs", "ten times as many"):
            await each(rig.api.call, ["mirror"] * more)
            costs[case] = await _cost(trial, rig)
            # Counted, because warming up and measuring store runs too.
            count = await _stored_runs(rig)
            trial.section.add(Figure.of(case.capitalize(), count, "runs"))
            more = 9 * count
    _judge(trial, costs)


async def tools(trial: Trial) -> None:
    costs = {}
    spares = 45
    for _ in range(2):
        async with trial.rig(env={"BENCH_SPARE_TOOLS": str(spares)}) as rig:
            count = len((await rig.api.request("GET", "/v1/tools"))["tools"])
            costs[f"{count} tools in the catalog"] = await _cost(trial, rig)
        spares += 9 * count
    _judge(trial, costs)


async def _stored_runs(rig: Rig) -> int:
    count, query = 0, {"limit": "200"}
    while True:
        page = await rig.api.request("GET", "/v1/runs", params=query)
        count += len(page["runs"])
        if page["next"] is None:
            return count
        query["cursor"] = page["next"]


async def _cost(trial: Trial, rig: Rig) -> Cost:
    meter = rig.meter()
    return meter.ms_per_call(await rig.work(Load(AT_ONCE, seconds=0, at_least=trial.sized(8))))


def _judge(trial: Trial, costs: dict[str, Cost]) -> None:
    totals = []
    for case, cost in costs.items():
        trial.section.add_cpu(case.capitalize(), cost)
        totals.append(cost["orchestrator"] + cost["worker"] + cost["redis"])
        trial.section.add(Figure.of(f"CPU for each call, with {case}", totals[-1], "ms"))
    few, many = totals
    trial.section.add(Figure.of("The second, against the first", many / few, "x", at_most=1.3))
