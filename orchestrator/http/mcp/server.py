"""The handlers that the SDK calls. They keep nothing, so any orchestrator will do.

A call's `_meta` may hold a `traceparent`, which wins over the header.
"""

import json
import logging
import time
from contextlib import aclosing, suppress
from importlib.metadata import version
from typing import Any

import anyio
import structlog
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from toolrelay.config.settings import Settings
from toolrelay.records import Run

from ...service.errors import Outdated, Stopping, Unavailable
from ...service.requests.inputs import MAX_NAME_CHARS, ToolCallsRequest
from .handling import Context, as_mcp_error, request_of, whole_result
from .results import TOOL_CALL_ID, Progress, describe, unfinished
from .tasks import result_or_task, serve_tasks, takes_tasks

log = structlog.get_logger()

_CONVERSATION_ID = "toolrelay/conversation_id"
_REMINDER_SECONDS = 10


def create_manager(settings: Settings) -> StreamableHTTPSessionManager:
    for name in ("mcp", "sse_starlette"):  # At debug level they log arguments and results.
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))
    server = Server(
        "toolrelay",
        version=version("toolrelay"),
        on_list_tools=_list_tools,
        # Arguments are read from the body alone. Without this, each call would list every tool.
        get_tool_input_schema=lambda _: None,
    )
    # Not `on_call_tool`, whose type allows no task.
    server.add_request_handler("tools/call", types.CallToolRequestParams, _call_tool)
    serve_tasks(server)
    # The SDK's only middleware would add a second tool span, under whatever name a client sent.
    server.middleware.clear()
    # The middleware has checked Host and Origin.
    return StreamableHTTPSessionManager(
        server, stateless=True, max_request_body_size=settings.max_body_bytes
    )


async def _list_tools(ctx: Context, _: object) -> types.ListToolsResult:
    request = request_of(ctx)
    with as_mcp_error():
        tools = await request.service.tools.specs(request.caller, request.tools)
    return types.ListToolsResult(tools=[describe(tool) for tool in tools.values()])


async def _call_tool(
    ctx: Context, params: types.CallToolRequestParams
) -> types.CallToolResult | dict[str, Any]:
    request = request_of(ctx)
    run = await _start(ctx, params)
    try:
        if takes_tasks(ctx):
            return await result_or_task(ctx, run)
        run = run if run.ended else await _report_until_ended(ctx, run.id)
        return await whole_result(request, run)
    except Stopping:
        with suppress(Unavailable, Outdated):
            await request.service.lookups.note_left(request.caller, run.id)
        return unfinished(run.id)
    except anyio.get_cancelled_exc_class():
        # Since 2026-07-28 a client cancels by hanging up. Before, that must not count as such.
        if ctx.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
            with anyio.CancelScope(shield=True):
                try:
                    await request.service.runs.cancel(request.caller, run.id)
                except (Unavailable, Outdated):
                    log.warning("run.not_cancelled", run_id=run.id)
        raise


async def _start(ctx: Context, params: types.CallToolRequestParams) -> Run:
    request, meta = request_of(ctx), dict(params.meta or {})
    conversation_id = meta.get(_CONVERSATION_ID, request.conversation_id)
    if conversation_id is not None and not (
        isinstance(conversation_id, str) and 0 < len(conversation_id) <= MAX_NAME_CHARS
    ):
        problem = f"_meta's {_CONVERSATION_ID} must be text of 1 to {MAX_NAME_CHARS} characters."
        raise MCPError(types.INVALID_PARAMS, problem)
    function = {"name": params.name, "arguments": json.dumps(params.arguments or {})}
    asked = ToolCallsRequest(
        tool_calls=[{"id": TOOL_CALL_ID, "type": "function", "function": function}],
        tools=request.tools,
        context=request.context,
        conversation_id=conversation_id,
        customer=request.customer,
    )
    trace = meta.get("traceparent")
    # Cut short here, a run could start whose id nobody has, and so that nobody can cancel.
    with anyio.CancelScope(shield=True), as_mcp_error():
        run = await request.service.admission.start(
            request.caller,
            asked,
            traceparent=trace if isinstance(trace, str) else request.traceparent,
        )
        # It is accepted, and an error would invite a second call.
        with suppress(Unavailable, Outdated):
            await request.register_call(ctx.request_id, run.id)
    return run


async def _report_until_ended(ctx: Context, run_id: str) -> Run:
    request, progress, told_at = request_of(ctx), Progress(), time.monotonic()
    async with aclosing(request.service.traces.watch(request.caller, run_id)) as updates:
        while True:
            events, ended = await anext(updates)
            before = progress
            for event in events:
                if latest := progress.after(event):
                    await ctx.session.report_progress(*(progress := latest))
            if ended:
                return ended
            # Many clients restart their timeout on progress, and an approval can take a while.
            if progress is before and time.monotonic() - told_at > _REMINDER_SECONDS:
                progress = progress.further(progress.message)
                await ctx.session.report_progress(*progress)
            if progress is not before:
                told_at = time.monotonic()
