"""Running the user's code for one attempt, in this process. Both pools come down to this."""

import asyncio
import inspect
import json
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import Any

from opentelemetry.trace import Span
from structlog.contextvars import bind_contextvars

from toolrelay.ledger.work import Assignment, Grant
from toolrelay.records import Policy, Progress
from toolrelay.records.outcome import Outcome
from toolrelay.telemetry.log_writer import write_waiting_lines
from toolrelay.telemetry.secrets_in_use import SecretsInUse
from toolrelay.tools import Tool, ToolContext
from toolrelay.tools.checkpoints import refusal_for
from toolrelay.tools.context import to_redact
from toolrelay.tools.execution import steps
from toolrelay.tools.files import Exchange

from .binding import bind, restore
from .interface import Answer, Halt, Listener, Prepared
from .leftovers import Leftovers
from .runtime import Runtime, Work
from .spans import close_tool_span, open_tool_span

Later = Coroutine[Any, Any, Answer]
Step = Callable[[], Answer | Later]
"""Runs on the loop for an async tool, else in a thread. It may leave a part for the loop."""


def log_fields(assignment: Assignment) -> dict[str, Any]:
    return {
        "run_id": assignment.run_id,
        "iteration": assignment.iteration,
        "tool_call_id": assignment.tool_call_id,
        "tool": assignment.tool,
    }


class LocalJob:
    _tool: Tool[..., Any]
    _arguments: steps.Arguments
    _exchange: Exchange

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._interrupted = False
        self._invoked = False
        self._returned = False
        self._leftovers = Leftovers()
        self._task: asyncio.Task[None] | None = None
        self._span: Span | None = None

    def prepare(self, assignment: Assignment, policy: Policy, listener: Listener) -> None:
        self._assignment, self._policy, self._listener = assignment, policy, listener
        self._private = to_redact(assignment.context, assignment.secrets)
        self._tool = self._runtime.toolbox.tools[assignment.tool]
        self._variables = Context()
        self._variables.run(bind_contextvars, **log_fields(assignment))
        if assignment.secrets:
            self._variables.run(SecretsInUse(assignment.secrets.values()).enter)
        self._start(self._validate)

    def invoke(self, grant: Grant) -> None:
        self._grant = grant
        self._start(self._call)

    def interrupt(self) -> None:
        self._interrupted = True
        if self._begin_lock.acquire(blocking=False):
            self._listener.answer(Halt.NEVER_BEGAN)
        else:
            self._runtime.loop.call_soon_threadsafe(self._cancel_task)

    def kill(self) -> bool:
        return False

    def is_set(self) -> bool:
        """`ctx.cancelled`."""
        return self._interrupted

    def _validate(self) -> Answer | Later:
        call, tool = self._assignment, self._tool
        self._exchange = Exchange(call.workspace)
        with self._exchange:
            arguments = steps.validate(tool, call.arguments, context=self._private)
            if isinstance(arguments, Outcome):
                return arguments
            approved = call.approved
            if call.approved_arguments is not None:
                seen = restore(tool, call.approved_arguments, arguments, self._private)
                approved, arguments = seen is not None, seen or arguments
        self._arguments = arguments

        conversation = call.scope or call.conversation_id
        later = call.scope and call.conversation_id
        asker = steps.Asker(
            call.tenant, call.customer, conversation, call.context, later, call.secrets
        )
        keys = steps.keys_of(tool, arguments, asker, self._policy)
        if isinstance(keys, Outcome):
            return keys
        prepared = Prepared(
            keys=keys,
            edit=arguments.text if call.edited else None,
            files=tuple(self._exchange.taken),
            max_result_chars=tool._behaviour.max_result_chars,
        )
        return self._review(prepared) if self._policy.approval and not approved else prepared

    async def _review(self, prepared: Prepared) -> Answer:
        dedupe = prepared.keys.dedupe
        verdict = await steps.review(
            self._tool,
            self._arguments,
            self._context(idempotency_key=dedupe.key if dedupe else self._assignment.call_id),
            required=True,
            in_thread=self._runtime.wait_in_thread,
        )
        if isinstance(verdict, Outcome):
            return replace(prepared, refusal=verdict)
        if verdict is None:
            return prepared
        with self._exchange:
            bound = bind(self._tool, self._arguments, self._private)
        return replace(prepared, preview=verdict, bound=bound)

    def _call(self) -> Answer | Later:
        value = steps.invoke(self._tool, self._arguments, self._begin_attempt())
        return self._await_result(value) if inspect.isawaitable(value) else self._result(value)

    def _begin_attempt(self) -> ToolContext:
        write_waiting_lines()
        self._invoked = True
        self._span = open_tool_span(self._assignment, self._grant)
        saved = self._grant.checkpoint
        return self._context(
            attempt=self._grant.attempt,
            idempotency_key=self._grant.idempotency_key,
            completion_token=self._grant.completion_token,
            completion_url=self._grant.completion_url,
            on_progress=self._report,
            last_checkpoint=saved and json.loads(saved),
            save_checkpoint=refusal_for(self._tool.spec) or self._listener.checkpoint,
        )

    async def _await_result(self, awaitable: Any) -> Answer:
        answer = self._result(await awaitable)
        return answer if isinstance(answer, Outcome) else await answer

    def _note_return(self) -> None:
        """Before the outcome is built, which can take long and is not the tool's time."""
        if self._invoked and not (self._interrupted or self._returned):
            self._returned = True
            self._listener.returned()

    def _result(self, value: object) -> Outcome | Later:
        if not steps.has_work_left(value):
            self._note_return()
        limit, context = self._runtime.max_result_bytes, self._private
        outcome = steps.from_result(
            self._tool, value, context=context, max_bytes=limit, exchange=self._exchange
        )
        self._note_return()
        if not outcome.files:
            return outcome
        copy = partial(steps.with_files_copied, outcome, self._exchange, context)
        return self._runtime.wait_in_thread(copy)

    def _context(self, **more: Any) -> ToolContext:
        call = self._assignment
        context = ToolContext(
            call.context,
            customer=call.customer,
            secrets=call.secrets,
            tenant=call.tenant,
            conversation_id=call.conversation_id,
            call_id=call.call_id,
            approved_by=call.approved_by,
            state=self._runtime.states.get(call.tool),
            run_id=call.run_id,
            tool_call_id=call.tool_call_id,
            cancel=self,
            **more,
        )
        if hidden := self._private.get("hidden"):
            context._to_hide = hidden
        return context

    def _report(self, message: str, fraction: float | None) -> None:
        self._listener.progress(Progress.model_construct(message=message, fraction=fraction))

    def _start(self, step: Step) -> None:
        # The step begins only if its thread takes this lock before `interrupt` does.
        self._begin_lock = begin_lock = threading.Lock()
        self._interrupted = False
        variables = self._variables.copy()
        if steps.is_async(self._tool):
            self._runtime.loop.call_soon_threadsafe(self._run, step, begin_lock, context=variables)
        else:
            self._start_thread(partial(variables.run, self._run, step, begin_lock))

    def _start_thread(self, work: Work) -> None:
        self._runtime.in_thread(work)

    def _run(self, step: Step, begin_lock: threading.Lock) -> None:
        if not begin_lock.acquire(blocking=False):
            return
        try:
            answer = step()
        except BaseException as error:
            answer = self._failure(error)
        if isinstance(answer, Answer):
            self._answer(answer)
        elif steps.is_async(self._tool):
            self._spawn(answer)
        else:
            self._runtime.loop.call_soon_threadsafe(self._spawn, answer)

    def _spawn(self, later: Later) -> None:
        self._task = self._runtime.loop.create_task(self._finish(later))
        if self._interrupted:
            self._cancel_task()

    def _cancel_task(self) -> None:
        # A turn later, as a task that is cancelled before its first step would never answer.
        if self._task is not None:
            self._runtime.loop.call_soon(self._task.cancel)
            self._task = None

    async def _finish(self, later: Later) -> None:
        self._leftovers.collect()
        try:
            answer = await later
        except BaseException as error:
            answer = self._failure(error)
        if self._interrupted and not self._returned:
            # The answer frees the tool's permit, so it waits until all of the work has stopped.
            await self._end_leftovers()
        self._answer(answer)

    async def _end_leftovers(self) -> None:
        while True:
            with suppress(asyncio.CancelledError):  # The interruption may arrive only now.
                return await self._leftovers.end()

    def _answer(self, answer: Answer) -> None:
        if self._span is not None:
            close_tool_span(self._span, answer)
        self._listener.answer(answer)

    def _failure(self, error: BaseException) -> Answer:
        if self._interrupted and isinstance(error, asyncio.CancelledError):
            return Halt.INTERRUPTED
        self._note_return()
        return steps.from_exception(self._tool, error, context=self._private)
