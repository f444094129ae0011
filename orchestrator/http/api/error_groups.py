"""Failures grouped by cause."""

from pydantic import BaseModel

from toolrelay.records import ErrorGroup

from ...service.error_groups import ErrorGroups
from ..auth.access import KeyedRequest, keyed_router, needs
from ..parameters import Filter, Limit, Moment, Segment

router = keyed_router("tools")


class ErrorGroupList(BaseModel):
    groups: list[ErrorGroup]


@router.get("/v1/error-groups", openapi_extra=needs(ErrorGroups.page))
async def list_error_groups(
    request: KeyedRequest, tool: Filter = None, since: Moment = None, limit: Limit = 100
) -> ErrorGroupList:
    """The most recently seen first. With `since`, only the failures from then on are counted."""
    groups = request.service.error_groups
    return ErrorGroupList(
        groups=await groups.page(request.caller, tool=tool, since=since, limit=limit)
    )


@router.get("/v1/error-groups/{group_id}", openapi_extra=needs(ErrorGroups.read))
async def read_error_group(request: KeyedRequest, group_id: Segment) -> ErrorGroup:
    """One group. `POST /v1/retries` takes its id as `error_group`."""
    return await request.service.error_groups.read(request.caller, group_id)
