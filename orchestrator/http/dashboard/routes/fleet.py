"""The overview, and each tool."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import Form, Query, Response
from pydantic import AwareDatetime

from toolrelay.records import Retried, RunPage, RunStatus, ToolStats
from toolrelay.records.filters import CallFilter, RunFilter

from ....service.errors import NotFound
from ....service.fleet import Fleet
from ....service.requests.inputs import RetryRequest
from ....service.tools import MAX_LONG_WINDOW_SECONDS, UNKNOWN_TOOL, Tools
from ...parameters import Segment
from ..forms import Filter, redirect
from ..pages import PageRequest, page_router
from ..rendering import url
from ..views import charts, health

router = page_router()

WindowSeconds = Annotated[int, Query(ge=1, le=MAX_LONG_WINDOW_SECONDS)]
_WINDOW = 900
_WINDOWS = {300: "5m", 900: "15m", 3600: "1h", 21600: "6h", 86400: "24h"}
_WINDOWS |= {days * 86400: f"{days}d" for days in (7, 30, 90)}
# Each sparkline is a read of its own, so a large catalog shows only its worst tools at first.
_TOOLS_CHARTED = 25
_QUEUES_WITH_USERS = 10
_USERS_SHOWN = 8
_SESSIONS_SHOWN = 20
_RETRY_PAGES = 10
Moment = Annotated[AwareDatetime, Form()]


@router.get("/")
async def overview(
    request: PageRequest, window: WindowSeconds = _WINDOW, all: bool = False
) -> Response:
    service, caller = request.service, request.caller
    tools = await service.tools.describe(caller)
    if not caller.may(Fleet.damaged):
        page = await service.runs.page(caller, RunFilter(limit=10))
        return await request.render("tenant.html", runs=page.runs, tools=tools)

    figures, totals, queues, workers, damaged, storage = await asyncio.gather(
        service.tools.stats(caller, window),
        service.fleet.totals(caller),
        service.fleet.queues(caller),
        service.fleet.workers(caller),
        service.fleet.damaged(caller),
        service.fleet.storage(caller),
    )
    failed = RunPage(runs=[])
    if storage.up.get("database", True):
        # A model can fail runs, and no tool's figures show it.
        failed = await service.runs.page(caller, RunFilter(status=RunStatus.FAILED, limit=1))
    users = [
        (queue.name, user)
        for queue in sorted(queues, key=lambda queue: -queue.demand)[:_QUEUES_WITH_USERS]
        if queue.demand
        for user in (await service.fleet.queue_users(caller, queue.name))[:_USERS_SHOWN]
    ]
    has_sessions = any(worker.sessions for worker in workers)
    sessions = has_sessions and await service.fleet.sessions(caller, limit=_SESSIONS_SHOWN)
    models = await service.fleet.troubled_models(caller)
    busy = [stats.name for stats in figures.tools[:_TOOLS_CHARTED] if stats.calls]
    series = await asyncio.gather(
        *(service.tools.series(caller, name, window, 30) for name in busy)
    )
    explained = await service.tools.with_causes(caller, figures.tools, window)
    alerts = [alert for alert in await service.alerts.recent(caller) if not alert.resolved_at]
    rows = health.tool_rows(explained, tools, dict(zip(busy, series, strict=True)))
    return await request.render(
        "overview.html",
        window=window,
        windows=_WINDOWS,
        rows=rows,
        sessions=sessions,
        shown=len(rows) if all else _TOOLS_CHARTED,
        fleet=health.summed(figures.tools),
        alerts=alerts,
        totals=totals,
        failed_run=next(
            (r for r in failed.runs if r.ended_at and r.ended_at >= figures.since), None
        ),
        queues=[(queue, health.judge_queue(queue, workers)) for queue in queues],
        slots_in_use={queue.name: health.slots_in_use(queue, workers) for queue in queues},
        workers=workers,
        builds=await service.builds.list(caller),
        damaged=damaged,
        models=models,
        storage=storage,
        users=users,
    )


@router.get("/tools/{name}")
async def tool(request: PageRequest, name: Segment, window: WindowSeconds = _WINDOW) -> Response:
    request.require(Tools.set_paused)
    service, caller = request.service, request.caller
    info, figures, points, failures, queues = await asyncio.gather(
        service.tools.find(caller, name),
        service.tools.stats(caller, window),
        service.tools.series(caller, name, window, 60),
        service.calls.page(caller, CallFilter(tool=name, failed=True, limit=8)),
        service.fleet.queues(caller),
    )
    # A tool that has left the catalog still has its figures.
    stats = next((stats for stats in figures.tools if stats.name == name), None)
    if info is None and stats is None:
        raise NotFound("There is no such tool: the overview lists them.")
    [stats] = await service.tools.with_causes(caller, [stats or ToolStats(name=name)], window)
    queue = next((queue for queue in queues if info and queue.name == info.queue), None)
    by_worker, by_build, workers, builds, deploys = await asyncio.gather(
        service.tools.stats(caller, window, group_by="worker", tool=name),
        service.tools.stats(caller, window, group_by="build", tool=name),
        service.fleet.workers(caller),
        service.builds.list(caller),
        service.builds.deploys(caller),
    )
    sharing = []
    if info and info.limit:
        specs = (await service.tools.specs(caller)).values()
        sharing = [spec.name for spec in specs if spec.limit and spec.limit.name == info.limit.name]
    return await request.render(
        "tool.html",
        sharing=sharing,
        by_worker=by_worker.tools,
        by_build=by_build.tools,
        ejected={worker.name: "ejected" for worker in workers if name in worker.ejected},
        held_back={build.name: build.state for build in builds if build.state != "active"},
        deploys=charts.deploy_marks(
            points, [d for d in deploys if info and info.queue in d.queues]
        ),
        window=window,
        windows=_WINDOWS,
        info=info,
        invented=name == UNKNOWN_TOOL,
        stats=stats,
        trouble=health.trouble(points),
        groups=await service.error_groups.page(caller, tool=name, since=figures.since, limit=10),
        failures=failures.calls,
        charts=charts.for_tool(points),
        queue=queue,
        verdict=queue and health.judge_queue(queue, workers),
    )


@router.get("/tools/{name}/retry")
async def count_retries(
    request: PageRequest, name: Segment, window: WindowSeconds = _WINDOW, error_group: Filter = ""
) -> Response:
    """An error group's calls are counted whatever their age."""
    until = datetime.now(UTC)
    since = datetime.fromtimestamp(0, UTC) if error_group else until - timedelta(seconds=window)
    wanted = RetryRequest(tool=name, since=since, until=until, error_group=error_group or None)
    return await _retry_page(request, wanted.model_copy(update={"dry_run": True}))


@router.post("/tools/{name}/retry")
async def retry_failed(
    request: PageRequest,
    name: Segment,
    since: Moment,
    until: Moment,
    include_uncertain: Annotated[bool, Form()] = False,
    error_group: Annotated[str, Form(max_length=64)] = "",
) -> Response:
    wanted = RetryRequest(
        tool=name,
        since=since,
        until=until,
        error_group=error_group or None,
        include_uncertain=include_uncertain,
    )
    return await _retry_page(request, wanted)


async def _retry_page(request: PageRequest, wanted: RetryRequest) -> Response:
    total = Retried()
    for _ in range(_RETRY_PAGES):
        onward = wanted.model_copy(update={"cursor": total.next})
        total += await request.service.calls.retry_failed(request.caller, onward)
        if total.next is None:
            break
    return await request.render("retry.html", wanted=wanted, total=total)


@router.post("/tools/{name}/pause")
async def pause(request: PageRequest, name: Segment) -> Response:
    return await _set_paused(request, name, paused=True)


@router.post("/tools/{name}/resume")
async def resume(request: PageRequest, name: Segment) -> Response:
    return await _set_paused(request, name, paused=False)


async def _set_paused(request: PageRequest, name: str, *, paused: bool) -> Response:
    await request.service.tools.set_paused(request.caller, name, paused=paused)
    return redirect(url("tools", name))
