"""Builds, and overruling what the fleet has decided about a build or a worker."""

from pydantic import BaseModel

from toolrelay.records import BuildInfo, BuildState, WorkerInfo

from ...service.builds import Builds
from ..auth.access import KeyedRequest, keyed_router, needs
from ..parameters import Segment

router = keyed_router("fleet")


class BuildList(BaseModel):
    builds: list[BuildInfo]


@router.get("/v1/builds", openapi_extra=needs(Builds.list))
async def list_builds(request: KeyedRequest) -> BuildList:
    """The builds that have a worker, newest first."""
    return BuildList(builds=await request.service.builds.list(request.caller))


@router.post("/v1/builds/{name}/promote", openapi_extra=needs(Builds.overrule))
async def promote_build(request: KeyedRequest, name: Segment) -> BuildInfo:
    """Make a build active, and keep it so whatever it fails."""
    return await request.service.builds.overrule(request.caller, name, BuildState.ACTIVE)


@router.post("/v1/builds/{name}/withdraw", openapi_extra=needs(Builds.overrule))
async def withdraw_build(request: KeyedRequest, name: Segment) -> BuildInfo:
    """Give a build no calls that another build can take."""
    return await request.service.builds.overrule(request.caller, name, BuildState.WITHDRAWN)


@router.post("/v1/workers/{name}/readmit", openapi_extra=needs(Builds.readmit))
async def readmit_worker(request: KeyedRequest, name: Segment) -> WorkerInfo:
    """Give an ejected worker its calls again. It is not ejected for the next ten minutes."""
    return await request.service.builds.readmit(request.caller, name)
