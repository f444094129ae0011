"""The catalog, each tool's figures, and holding a tool's calls."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field

from toolrelay.records import ToolInfo, ToolStats

from ...service.tools import MAX_LONG_WINDOW_SECONDS, GroupBy, Tools
from ..auth.access import KeyedRequest, keyed_router, needs
from ..parameters import Format, Segment

router = keyed_router("tools")


class ToolList(BaseModel):
    tools: list[ToolInfo]


class Stats(BaseModel):
    window: int
    since: datetime = Field(
        description="The window's start, rounded down to a second, a minute or an hour."
    )
    tools: list[ToolStats]


@router.get("/v1/tools", openapi_extra=needs(Tools.describe))
async def list_tools(request: KeyedRequest, format: Format = "chat") -> ToolList:
    """The tools that this key may use, each with its `definition` in this format."""
    return ToolList(tools=await request.service.tools.describe(request.caller, format=format))


@router.get("/v1/tools/stats", openapi_extra=needs(Tools.stats))
async def read_stats(
    request: KeyedRequest,
    window: Annotated[
        int,
        Query(ge=1, le=MAX_LONG_WINDOW_SECONDS, description="Seconds."),
    ] = 300,
    group_by: Annotated[
        GroupBy | None, Query(description="A row for each tool and each of these, of attempts.")
    ] = None,
) -> Stats:
    """Each tool's figures across the fleet, worst first."""
    since, tools = await request.service.tools.stats(request.caller, window, group_by=group_by)
    if group_by is None:
        tools = await request.service.tools.with_causes(request.caller, tools, window)
    return Stats(window=window, since=since, tools=tools)


@router.post("/v1/tools/{name}/pause", openapi_extra=needs(Tools.set_paused))
async def pause_tool(request: KeyedRequest, name: Segment) -> ToolInfo:
    """Hold a tool's calls, with their clocks stopped. Those that have started go on."""
    return await request.service.tools.set_paused(request.caller, name, paused=True)


@router.post("/v1/tools/{name}/resume", openapi_extra=needs(Tools.set_paused))
async def resume_tool(request: KeyedRequest, name: Segment) -> ToolInfo:
    """Release a paused tool's calls, and end any pause of its `limit`."""
    return await request.service.tools.set_paused(request.caller, name, paused=False)
