"""MCP's tasks extension. A task is only a view of its call's run, and has the same id.

- It is `working` while the call is under way or waits for approval.
- It is `input_required` for a `Question`, with a form of one field, `answer`. Declining cancels the
  call that asked.
- It is `completed` once the call has ended, even for a failure, which has `isError`.
- It is `cancelled` with its run, and `statusMessage` says if the call may still take effect.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from mcp import MCPError, types
from mcp.server import Server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, Field, ValidationError

from toolrelay import mcp_tasks
from toolrelay.mcp_tasks import EXTENSION, Reply, TaskParams, UpdateParams
from toolrelay.records import Call, CallStatus, Run, RunStatus

from ...service.errors import Conflict, Forbidden, InvalidRequest, NotFound, Outdated, Unavailable
from ..parameters import MAX_ANSWER_CHARS
from .handling import Context, as_mcp_error, request_of, whole_result
from .results import TOOL_CALL_ID, status_message

_INLINE_SECONDS = 2
_MIN_POLL_MS, _MAX_POLL_MS = 500, 5_000
_RUN_ID = re.compile(r"run_\w{1,64}", re.ASCII)


class _Form(BaseModel):
    answer: str = Field(min_length=1, max_length=MAX_ANSWER_CHARS)


def serve_tasks(server: Server[Any]) -> None:
    server.extensions[EXTENSION] = {}
    server.add_method(mcp_tasks.GET, _get)
    server.add_method(mcp_tasks.UPDATE, _update)
    server.add_method(mcp_tasks.CANCEL, _cancel)


def takes_tasks(ctx: Context) -> bool:
    """A client says so with each request."""
    declared = ctx.session.client_capabilities
    extensions = (declared.extensions if declared else None) or {}
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS and EXTENSION in extensions


async def result_or_task(ctx: Context, run: Run) -> types.CallToolResult | dict[str, Any]:
    """The answer to `tools/call`: the result if it comes quickly, and otherwise a task."""
    request = request_of(ctx)
    if not run.ended:
        # The call is accepted, and an error would invite a second one.
        with suppress(Unavailable, Outdated):
            run = await request.service.runs.read(
                request.caller, run.id, wait=_INLINE_SECONDS, until="person"
            )
    if run.ended:
        return await whole_result(request, run)
    return _describe(ctx, run) | {"resultType": "task"}


async def _get(ctx: Context, params: TaskParams) -> Reply:
    run = await _find(ctx, params.task_id)
    task = _describe(ctx, run)
    if task["status"] == "input_required":
        task["inputRequests"] = {call.id: _form_for(call) for call in _questions(ctx, run)}
    elif task["status"] == "completed":
        try:
            result = await whole_result(request_of(ctx), run)
            task["result"] = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        except MCPError as error:
            task |= {"status": "failed", "error": {"code": error.code, "message": error.message}}
    return Reply(**task)


async def _update(ctx: Context, params: UpdateParams) -> Reply:
    """A response to a question that is no longer open is ignored, so it is safe to send again."""
    run = await _find(ctx, params.task_id)
    for call in _questions(ctx, run):
        if call.id in params.input_responses:
            with as_mcp_error(), suppress(Conflict):
                await _respond(ctx, call, params.input_responses[call.id])
    return Reply()


async def _respond(ctx: Context, call: Call, given: object) -> None:
    request = request_of(ctx)
    try:
        response = types.ElicitResult.model_validate(given)
        if response.action == "accept":
            body = _Form.model_validate(response.content or {})
            await request.service.completions.answer(request.caller, call.id, body.answer)
        else:
            # Left open, the question would be put to the same person again at the next poll.
            reason = "They chose not to answer its question."
            await request.service.calls.cancel(request.caller, call.id, reason=reason)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "response"
        raise _still_open(f"{field}: {first['msg']}.") from None
    except InvalidRequest as error:
        raise _still_open(str(error)) from None


def _still_open(problem: str) -> MCPError:
    return MCPError(types.INVALID_PARAMS, f"{problem} The question is still open.")


async def _cancel(ctx: Context, params: TaskParams) -> Reply:
    request, run = request_of(ctx), await _find(ctx, params.task_id)
    if not run.ended:
        with as_mcp_error():
            await request.service.runs.cancel(request.caller, run.id)
    return Reply()


async def _find(ctx: Context, task_id: str) -> Run:
    if not takes_tasks(ctx):
        raise MCPError(
            types.MISSING_REQUIRED_CLIENT_CAPABILITY,
            f"This request must declare the extension {EXTENSION}.",
            {"requiredCapabilities": {"extensions": {EXTENSION: {}}}},
        )
    request = request_of(ctx)
    if _RUN_ID.fullmatch(task_id):
        with as_mcp_error(), suppress(NotFound):
            run = await request.service.runs.read(request.caller, task_id)
            is_task = run.model is None and {c.tool_call_id for c in run.calls} == {TOOL_CALL_ID}
            if is_task and request.customer in (None, run.customer):
                return run
    raise MCPError(types.INVALID_PARAMS, "There is no such task. It may have expired.")


def _describe(ctx: Context, run: Run) -> dict[str, Any]:
    if run.ended:
        status = "cancelled" if run.status == RunStatus.CANCELLED else "completed"
    else:
        status = "input_required" if _questions(ctx, run) else "working"
    age_ms = round(((run.ended_at or datetime.now(UTC)) - run.created_at).total_seconds() * 1000)
    assert ctx.request is not None
    retention_seconds = ctx.request.app.state.settings.retention_seconds
    changes = [run.created_at, run.ended_at]
    for call in run.calls:
        changes += [attempt.ended_at or attempt.started_at for attempt in call.attempts]
    task = {
        "taskId": run.id,
        "status": status,
        "createdAt": run.created_at.isoformat(),
        "lastUpdatedAt": max(filter(None, changes)).isoformat(),
        # MCP counts from a task's creation, and a run is kept from its end.
        "ttlMs": max(age_ms, 0) + round(retention_seconds * 1000),
        "pollIntervalMs": min(max(age_ms // 10, _MIN_POLL_MS), _MAX_POLL_MS),
    }
    message = status_message(run) if status != "completed" else None
    return task | ({"statusMessage": message} if message else {})


def _questions(ctx: Context, run: Run) -> list[Call]:
    """Those that this client can answer. An approval is never one: no caller approves itself."""
    declared = ctx.session.client_capabilities
    modes = declared.elicitation if declared else None
    if run.ended or modes is None or (modes.form is None and modes.url is not None):
        return []
    questions = []
    for call in run.awaiting:
        if call.status == CallStatus.AWAITING_INPUT and not call.background:
            with suppress(Forbidden):
                request_of(ctx).caller.check_tool(call.tool)
                questions.append(call)
    return questions


def _form_for(call: Call) -> dict[str, Any]:
    answer = {"type": "string", "title": "Answer"} | (
        {"enum": call.choices} if call.choices else {}
    )
    schema = {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
    params = {"mode": "form", "message": call.preview or "", "requestedSchema": schema}
    return {"method": "elicitation/create", "params": params}
