"""Queues, workers and the fleet's health."""

from pydantic import BaseModel

from toolrelay.records import Check, QueueInfo, SessionPage, WorkerInfo

from ...service.fleet import Fleet
from ..auth.access import KeyedRequest, keyed_router, needs
from ..document import refusals
from ..parameters import Cursor, Filter, Limit, Segment

router = keyed_router("fleet")


class QueueList(BaseModel):
    queues: list[QueueInfo]


class WorkerList(BaseModel):
    workers: list[WorkerInfo]


class Checkup(BaseModel):
    checks: list[Check]


@router.get("/v1/queues", openapi_extra=needs(Fleet.queues))
async def list_queues(request: KeyedRequest) -> QueueList:
    """Each queue's backlog and capacity."""
    return QueueList(queues=await request.service.fleet.queues(request.caller))


@router.get("/v1/queues/{name}", openapi_extra=needs(Fleet.queue))
async def read_queue(request: KeyedRequest, name: Segment) -> QueueInfo:
    """One queue, for an autoscaler to read `demand` from."""
    return await request.service.fleet.queue(request.caller, name)


@router.delete(
    "/v1/queues/{name}",
    status_code=204,
    responses=refusals(409),
    openapi_extra=needs(Fleet.forget_queue),
)
async def forget_queue(request: KeyedRequest, name: Segment) -> None:
    """Retire a queue that has no worker and no calls, and with it its last known tools."""
    await request.service.fleet.forget_queue(request.caller, name)


@router.get("/v1/workers", openapi_extra=needs(Fleet.workers))
async def list_workers(request: KeyedRequest) -> WorkerList:
    """The live workers, those that are draining included."""
    return WorkerList(workers=await request.service.fleet.workers(request.caller))


@router.post("/v1/workers/{name}/drain", openapi_extra=needs(Fleet.drain_worker))
async def drain_worker(request: KeyedRequest, name: Segment) -> WorkerInfo:
    """Give a worker no more calls. It finishes those that it has, and exits with 0."""
    return await request.service.fleet.drain_worker(request.caller, name)


@router.get("/v1/sessions", openapi_extra=needs(Fleet.sessions))
async def list_sessions(
    request: KeyedRequest, worker: Filter = None, limit: Limit = 50, cursor: Cursor = None
) -> SessionPage:
    """The open sessions, newest first."""
    fleet = request.service.fleet
    return await fleet.sessions(request.caller, limit=limit, worker=worker, cursor=cursor)


@router.post("/v1/doctor", openapi_extra=needs(Fleet.doctor))
async def doctor(request: KeyedRequest) -> Checkup:
    """Check the storage, the model, and a real round trip through each queue that has a worker."""
    return Checkup(checks=await request.service.fleet.doctor(request.caller))
