"""Calling one tool as a worker would, with no Redis."""

import asyncio
import inspect
import json
import secrets
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ..jsontext import dumps
from ..outcome import Outcome
from ..records import Attempt, Call, CallStatus, ErrorInfo, Progress
from ..settings import load_settings
from ..tools import Tool, ToolContext, steps

_CUT_OFF = (CallStatus.TIMED_OUT, CallStatus.LOST)


def call_tool(
    tool: Tool[..., Any],
    arguments: str | Mapping[str, Any] = "{}",
    *,
    context: Mapping[str, Any] | None = None,
    state: Any = None,
    approve: bool = True,
) -> Call:
    """Make one attempt at a call: validation, approval hooks, the timeout, and the result.

    What takes a fleet is left out: retries, limits, and recognising repeats.

    Args:
        arguments: JSON text, as a model would send it, or a dict.
        context: The run's context, which the tool reads as `ctx.values`.
        state: `ctx.state`. The module's `lifespan()` is not entered.
        approve: If false, a call that needs approval stops at `awaiting_approval`.
    """
    if not isinstance(tool, Tool) or tool._needs_instance:
        raise TypeError("call_tool takes a function under @tool, or such a method of an instance.")
    text = arguments if isinstance(arguments, str) else dumps(dict(arguments))
    # Through JSON, as a real run's context is.
    values = json.loads(dumps(dict(context or {})))
    # In a thread with a loop of its own, so that this works in async tests too.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, _call(tool, text, values, state, approve)).result()


async def _call(
    tool: Tool[..., Any], text: str, values: dict[str, Any], state: Any, approve: bool
) -> Call:
    run_id = f"run_{secrets.token_hex(8)}"
    call = Call(
        id=f"{run_id}.call_1",
        run_id=run_id,
        tool_call_id="call_1",
        tool=tool.name,
        queue=tool.spec.queue,
        iteration=1,
        status=CallStatus.QUEUED,
        background=tool.spec.background,
        arguments=_as_sent(text),
        idempotency_key=secrets.token_hex(16),
        created_at=datetime.now(UTC),
    )

    def report(message: str, fraction: float | None) -> None:
        call.progress = Progress(message=message, fraction=fraction)

    arguments = steps.validate(tool, text, context=values)
    if isinstance(arguments, Outcome):
        return _end(call, tool, arguments)
    key = steps.dedupe_key(tool, arguments, tenant="test", conversation_id=run_id, context=values)
    if isinstance(key, Outcome):
        return _end(call, tool, key)
    call.idempotency_key = key or call.idempotency_key

    cancel = threading.Event()
    context = ToolContext(
        values,
        state=state,
        run_id=run_id,
        tool_call_id=call.tool_call_id,
        idempotency_key=call.idempotency_key,
        cancel=cancel,
        on_progress=report,
    )
    preview = await steps.review(tool, arguments, context)
    if isinstance(preview, Outcome):
        return _end(call, tool, preview)
    if preview is not None:
        call.preview = preview
        if not approve:
            call.status, call.waiting_for = CallStatus.AWAITING_APPROVAL, "approval"
            return call
        call.decided_by = "call_tool"

    call.started_at = datetime.now(UTC)
    attempt = asyncio.create_task(_attempt(tool, arguments, context))
    done, _ = await asyncio.wait([attempt], timeout=tool.spec.timeout)
    if done:
        return _end(call, tool, attempt.result())
    cancel.set()
    attempt.cancel()
    message = f"The tool did not finish within {tool.spec.timeout:g} s."
    late = Outcome(
        status=CallStatus.TIMED_OUT, content=message, error_type="timeout", error_message=message
    )
    return _end(call, tool, late)


async def _attempt(
    tool: Tool[..., Any], arguments: steps.Arguments, context: ToolContext
) -> Outcome:
    max_bytes = load_settings().max_result_bytes
    invoke = partial(steps.invoke, tool, arguments, context)
    try:
        value = invoke() if steps.is_async(tool) else (await _in_thread(invoke)).result()
        if inspect.isawaitable(value):
            value = await value
    except BaseException as error:
        return steps.from_exception(tool, error, context=context.values)
    return steps.from_result(tool, value, context=context.values, max_bytes=max_bytes)


async def _in_thread(function: Callable[[], Any]) -> Future[Any]:
    """In a daemon thread, so that a tool that never returns does not hang the test run."""
    # Two futures, as asyncio's cannot carry every exception: not StopIteration.
    result: Future[Any] = Future()
    finished: Future[None] = Future()
    finished.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)
        finished.set_result(None)

    threading.Thread(target=run, daemon=True).start()
    await asyncio.wrap_future(finished)
    return result


def _as_sent(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _end(call: Call, tool: Tool[..., Any], outcome: Outcome) -> Call:
    call.ended_at = datetime.now(UTC)
    call.status, call.content, call.traceback = outcome.status, outcome.content, outcome.traceback
    call.in_doubt = outcome.status in _CUT_OFF and not tool.spec.idempotent
    if outcome.result is not None:
        call.result = json.loads(outcome.result)
    if outcome.error_type is not None:
        call.error = ErrorInfo(type=outcome.error_type, message=outcome.error_message or "")
    if call.started_at is not None:
        call.attempts = [
            Attempt(
                worker="call_tool",
                queued_at=call.created_at,
                started_at=call.started_at,
                ended_at=call.ended_at,
                outcome=outcome.status,
                error_type=outcome.error_type,
            )
        ]
    return call
