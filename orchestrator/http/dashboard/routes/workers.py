"""Builds and workers, and what an operator does with them."""

import asyncio

from fastapi import Response

from toolrelay.records import BuildState

from ....service.builds import Builds
from ...parameters import Segment
from ..forms import redirect
from ..pages import PageRequest, page_router
from ..rendering import url
from ..views import health

router = page_router()

_WINDOW = 900


@router.get("/workers")
async def workers(request: PageRequest) -> Response:
    request.require(Builds.overrule)
    service, caller = request.service, request.caller
    builds, workers, attempts = await asyncio.gather(
        service.builds.list(caller),
        service.fleet.workers(caller),
        service.tools.stats(caller, _WINDOW, group_by="worker"),
    )
    return await request.render(
        "workers.html",
        window=_WINDOW,
        builds=builds,
        workers=sorted(workers, key=lambda worker: not worker.ejected),
        by_worker=health.summed_by(attempts.tools, lambda row: row.worker),
        by_build=health.summed_by(attempts.tools, lambda row: row.build),
    )


@router.post("/builds/{name}/promote")
async def promote(request: PageRequest, name: Segment) -> Response:
    await request.service.builds.overrule(request.caller, name, BuildState.ACTIVE)
    return redirect(url("workers"))


@router.post("/builds/{name}/withdraw")
async def withdraw(request: PageRequest, name: Segment) -> Response:
    await request.service.builds.overrule(request.caller, name, BuildState.WITHDRAWN)
    return redirect(url("workers"))


@router.post("/workers/{name}/readmit")
async def readmit(request: PageRequest, name: Segment) -> Response:
    await request.service.builds.readmit(request.caller, name)
    return redirect(url("workers"))


@router.post("/workers/{name}/drain")
async def drain(request: PageRequest, name: Segment) -> Response:
    await request.service.fleet.drain_worker(request.caller, name)
    return redirect(url("workers"))
