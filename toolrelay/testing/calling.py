"""Calling one tool as a worker would, with no Redis."""

import asyncio
import inspect
import json
import threading
import time
from collections.abc import Callable, Mapping
from contextvars import Context
from datetime import UTC, datetime
from functools import partial
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import Any, Self

from ..completion_tokens import PATH, join_token, new_secret
from ..config.settings import Settings
from ..jsontext import dumps
from ..local.threads import in_thread, on_loop
from ..records import CUT_OFF, Attempt, Call, CallStatus, ErrorInfo, Progress
from ..records.outcome import Outcome
from ..store.names import Owner
from ..store.workspace import Workspace
from ..tools import File, Tool, ToolContext
from ..tools.checkpoints import encode_checkpoint, refusal_for
from ..tools.context import NO_SESSION, to_redact
from ..tools.execution import steps
from ..tools.execution.batches import invoke_batch, share_out
from ..tools.execution.open_session import OpenSession, OwnThread
from ..tools.execution.outcomes import timed_out
from ..tools.files import Exchange
from ..tools.sessions import Session

_CLOSE_SECONDS = 10


class Conversation:
    """Keeps sessions open from one `call_tool` to the next, until the end of a `with` block.

    As on a worker, each opens at its first call, and each customer has their own.
    """

    def __init__(self) -> None:
        self._sessions: dict[tuple[Session, str | None], OpenSession] = {}

    def close(self) -> None:
        """Close every session. Raises what one raised as it closed, which a worker only logs."""
        on_loop(self._close())

    async def _close(self) -> None:
        sessions, self._sessions = self._sessions, {}
        closing = [asyncio.create_task(session.close()) for session in sessions.values()]
        if closing and (await asyncio.wait(closing, timeout=_CLOSE_SECONDS))[1]:
            for task in closing:
                task.cancel()
            raise TimeoutError(f"A session did not close within {_CLOSE_SECONDS} seconds.")
        for task in closing:
            if failure := task.result():
                raise failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def call_tool(
    tool: Tool[..., Any],
    arguments: str | Mapping[str, Any] = "{}",
    *,
    context: Mapping[str, Any] | None = None,
    customer: str | None = None,
    secrets: Mapping[str, str] | None = None,
    state: Any = None,
    session: Any = NO_SESSION,
    conversation: Conversation | None = None,
    approve: bool = True,
    last_checkpoint: Any = None,
    on_checkpoint: Callable[[Any], object] | None = None,
    max_result_bytes: int = Settings.model_fields["max_result_bytes"].default,
) -> Call:
    """Make one attempt at a call: validation, approval hooks, the timeout, and the result.

    What takes a fleet is left out: retries, limits, and recognising repeats. A call that would
    go on elsewhere is returned as it waits, with its `waiting_for`.

    Args:
        arguments: JSON text, as a model would send it, or a dict. That may hold `File` objects.
        context: The run's context, which the tool reads as `ctx.values`.
        customer: `ctx.customer`.
        secrets: `ctx.secrets`.
        state: `ctx.state`. The module's `lifespan()` is not entered.
        session: A stand-in for `ctx.session`. The tool uses it on another thread than yours.
        conversation: Keeps the tool's session for later calls. By default it lasts for this one.
        approve: If false, a call that needs approval stops at `awaiting_approval`.
        last_checkpoint: `ctx.last_checkpoint`, as an earlier attempt left it.
        on_checkpoint: Given each value that the tool saves, as the next attempt would get it.
        max_result_bytes: In place of the workers' setting, which is not read.
    """
    if not isinstance(tool, Tool) or tool._needs_instance:
        raise TypeError("call_tool takes a function under @tool, or such a method of an instance.")
    # Through JSON, as a real run's context is.
    values = json.loads(dumps(dict(context or {})))

    def save_checkpoint(text: str) -> None:
        if on_checkpoint:
            on_checkpoint(json.loads(text))

    checkpoints = {
        "last_checkpoint": json.loads(encode_checkpoint(last_checkpoint)),
        "save_checkpoint": refusal_for(tool.spec) or save_checkpoint,
    }
    with TemporaryDirectory(prefix="toolrelay-") as folder:
        workspace = Workspace(
            owner=Owner("test", customer, f"run_{token_hex(10)}"),
            directory=f"{folder}/call",
            given={},
            has_store=False,
            max_file_bytes=max_result_bytes,
        )
        text = arguments if isinstance(arguments, str) else _with_ids(arguments, workspace)
        return on_loop(
            _call(
                tool,
                text,
                values,
                dict(secrets or {}),
                Exchange(workspace),
                state,
                session,
                conversation,
                approve,
                checkpoints,
            )
        )


def _with_ids(arguments: Mapping[str, Any], workspace: Workspace) -> str:
    """The arguments as JSON. Each file is given to the run, and replaced by its id."""
    giving = Exchange(workspace)

    def id_of(value: object) -> str:
        if not isinstance(value, File):
            raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
        return giving.add(value).id

    text = json.dumps(dict(arguments), allow_nan=False, default=id_of)
    giving.copy_returned()
    workspace.given.update({info.id: info for info in giving.returned.values()})
    return text


async def _call(
    tool: Tool[..., Any],
    text: str,
    values: dict[str, Any],
    secrets: dict[str, str],
    exchange: Exchange,
    state: Any,
    session: Any,
    conversation: Conversation | None,
    approve: bool,
    checkpoints: dict[str, Any],
) -> Call:
    _, customer, run_id = exchange.workspace.owner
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
        idempotency_key=token_hex(16),
        created_at=datetime.now(UTC),
    )

    def report(message: str, fraction: float | None) -> None:
        call.progress = Progress(message=message, fraction=fraction)

    with exchange:
        arguments = steps.validate(tool, text, context=to_redact(values, secrets))
    if isinstance(arguments, Outcome):
        return _end(call, tool, arguments)
    keys = steps.keys_of(tool, arguments, steps.Asker("test", customer, run_id, values), tool.spec)
    if isinstance(keys, Outcome):
        return _end(call, tool, keys)
    hooks_key = keys.dedupe.key if keys.dedupe else call.id

    cancel = threading.Event()
    context = partial(
        ToolContext,
        values,
        customer=customer,
        secrets=secrets,
        state=state,
        run_id=run_id,
        tool_call_id=call.tool_call_id,
        cancel=cancel,
        on_progress=report,
    )
    # As on a worker, where the hooks run before the claim that settles the tool's key.
    preview = await steps.review(tool, arguments, context(idempotency_key=hooks_key))
    if isinstance(preview, Outcome):
        return _end(call, tool, preview)
    if preview is not None:
        call.preview = preview
        if not approve:
            call.status, call.waiting_for = CallStatus.AWAITING_APPROVAL, "approval"
            return call
        call.decided_by = "call_tool"

    call.started_at = datetime.now(UTC)
    deadline = time.monotonic() + tool.spec.timeout
    token = join_token(new_secret(), call.id) if tool.spec.deferred else None
    granted = context(
        idempotency_key=call.idempotency_key,
        session=session,
        approved_by=call.decided_by,
        completion_token=token,
        completion_url=token and f"http://toolrelay.invalid{PATH}{token}",
        **checkpoints,
    )
    attempt = asyncio.create_task(
        _attempt_in_session(tool, arguments, granted, exchange, conversation)
    )
    done, _ = await asyncio.wait([attempt], timeout=tool.spec.timeout)
    if done and time.monotonic() < deadline:  # An async tool that blocks holds up the timer.
        return _end(call, tool, attempt.result())
    cancel.set()
    attempt.cancel()
    return _end(call, tool, timed_out(tool.spec.timeout))


async def _attempt_in_session(
    tool: Tool[..., Any],
    arguments: steps.Arguments,
    context: ToolContext,
    exchange: Exchange,
    conversation: Conversation | None,
) -> Outcome:
    definition = tool._behaviour.session
    if definition is None or context._session is not NO_SESSION:
        return await _attempt(tool, arguments, context, exchange)
    kept, key = conversation._sessions if conversation else {}, (definition, context.customer)
    session = kept[key] = kept.get(key) or OpenSession(definition, context, Context())
    try:
        context._session = await session.value()
    except BaseException as error:
        kept.pop(key, None)
        await session.close()
        private = to_redact(context.values, context.secrets)
        return steps.from_exception(tool, error, context=private, began=False)
    outcome = await _attempt(tool, arguments, context, exchange, session.thread)
    if not conversation and (failure := await session.close()):
        raise failure  # A worker would only log it, but a test should see it.
    return outcome


async def _attempt(
    tool: Tool[..., Any],
    arguments: steps.Arguments,
    context: ToolContext,
    exchange: Exchange,
    thread: OwnThread | None = None,
) -> Outcome:
    private = to_redact(context.values, context.secrets)
    invoke = partial(steps.invoke, tool, arguments, context)
    if tool.spec.batch:
        invoke = partial(invoke_batch, tool, [(arguments, context)])
    try:
        if steps.is_async(tool):
            value = invoke()
        else:
            value = await thread.run(invoke) if thread else (await in_thread(invoke)).result()
        if inspect.isawaitable(value):
            value = await value
        if tool.spec.batch and isinstance(value := share_out(value, 1)[0], BaseException):
            raise value
    except BaseException as error:
        return steps.from_exception(tool, error, context=private)
    limit = exchange.workspace.max_file_bytes
    return steps.from_result(tool, value, context=private, max_bytes=limit, exchange=exchange)


def _as_sent(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _end(call: Call, tool: Tool[..., Any], outcome: Outcome) -> Call:
    if question := outcome.question:
        call.status, call.waiting_for = CallStatus.AWAITING_INPUT, "input"
        call.preview, call.choices = question.text, list(question.choices or ()) or None
        return call
    if outcome.deferred or outcome.child:
        call.waiting_for = "completion" if outcome.deferred else "agent"
        return call
    call.ended_at = datetime.now(UTC)
    call.status, call.content, call.traceback = outcome.status, outcome.content, outcome.traceback
    call.files = list(outcome.files)
    call.in_doubt = outcome.status in CUT_OFF and not tool.spec.idempotent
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
