"""Running a call in its session, in this process."""

import asyncio
import threading
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from toolrelay.ledger.work import Grant
from toolrelay.records import CallStatus
from toolrelay.records.outcome import Outcome
from toolrelay.tools import ToolContext
from toolrelay.tools.execution import steps
from toolrelay.tools.execution.open_session import OpenSession, run_to_completion
from toolrelay.tools.sessions import SessionGone, Watched

from ..pools.interface import Answer, Halt, Prepared
from ..pools.job import Later, LocalJob, Step
from ..pools.runtime import Runtime
from .held import HeldSessions


def lost(name: str) -> Outcome:
    """As lua/sessions/sessions.lua words it."""
    message = (
        f"The session {name} has gone, because its process or connection ended. Whatever it held, "
        "such as an open page or a sign-in, is lost. This call was not run. Your next call opens a "
        "new session, so first repeat the steps that set it up."
    )
    return Outcome(
        status=CallStatus.TOOL_ERROR,
        content=message,
        error_type="session_lost",
        error_message=message,
        harmless=True,
        session="gone",
    )


class SessionJob(LocalJob):
    """Opening the session is part of its first call, and takes from that call's timeout."""

    def __init__(self, runtime: Runtime, sessions: HeldSessions) -> None:
        super().__init__(runtime)
        self._sessions = sessions
        self._value: tuple[object] | None = None

    def invoke(self, grant: Grant) -> None:
        if self._tool._behaviour.session is None:
            super().invoke(grant)
            return
        self._grant, self._interrupted = grant, False
        self._begin_lock = begin_lock = threading.Lock()
        self._runtime.loop.call_soon_threadsafe(
            self._begin, begin_lock, context=self._variables.copy()
        )

    def _begin(self, begin_lock: threading.Lock) -> None:
        if begin_lock.acquire(blocking=False):
            self._spawn(self._call_in_session())

    async def _call_in_session(self) -> Answer:
        definition, grant = self._tool._behaviour.session, self._grant
        assert definition is not None
        assert grant.session is not None
        held = self._sessions.find(grant.session, definition)
        async with held.turn(definition):
            # A parallel session's connections are told apart by their credentials.
            if not definition.policy.parallel:
                self._private = held.with_earlier_secrets(self._private)
            context = self._context(attempt=grant.attempt, idempotency_key=grant.idempotency_key)
            context._cancel = context._on_progress = None  # It outlives this call.
            try:
                session, value = await held.open(definition, context)
            except BaseException as error:
                if self._interrupted:
                    return Halt.NEVER_BEGAN
                failed = steps.from_exception(self._tool, error, context=self._private, began=False)
                return replace(failed, session="unopened")
            self._value = (value,)
            return await self._take_step(self._call, session)

    async def _take_step(self, step: Step, session: OpenSession | None = None) -> Answer:
        answer: Answer | Later
        if self._interrupted:
            return Halt.NEVER_BEGAN
        if steps.is_async(self._tool):
            answer = step()
        else:
            thread = session.thread if session else None
            submit = thread.submit if thread else self._runtime.in_thread
            answer = await run_to_completion(
                submit, partial(copy_context().run, self._in_thread, step)
            )
        return answer if isinstance(answer, Answer) else await answer

    def _in_thread(self, step: Step) -> Answer | Later:
        try:
            return step()
        except BaseException as error:  # Here, since a coroutine cannot pass StopIteration on.
            return self._failure(error)

    def _context(self, **more: Any) -> ToolContext:
        if self._value is not None:
            more["session"] = self._value[0]
        return super()._context(**more)

    def _failure(self, error: BaseException) -> Answer:
        if isinstance(error, SessionGone) and self._policy.session:
            return lost(self._policy.session.name)
        answer = super()._failure(error)
        return Halt.NEVER_BEGAN if answer is Halt.INTERRUPTED and not self._invoked else answer

    def _answer(self, answer: Answer) -> None:
        value = self._value and self._value[0]
        if isinstance(value, Watched) and isinstance(answer, Outcome) and answer.session is None:
            answer = replace(answer, session=value.state)
        super()._answer(answer)


class HandedOverJob(SessionJob):
    """A call that another process has prepared. `prepare` gives no answer, and `invoke` follows."""

    def _start(self, step: Step) -> None:
        """The arguments are validated again once the call begins, to have them in this process."""

    async def _call_in_session(self) -> Answer:
        answer = await self._take_step(self._validate)
        return await super()._call_in_session() if isinstance(answer, Prepared) else answer


class RuntimeHome:
    """The sessions of one of this process's runtimes, as the control loop sees them."""

    def __init__(self, runtime: Runtime, job_class: type[SessionJob] = SessionJob) -> None:
        self._runtime = runtime
        self._job_class = job_class
        self._sessions = HeldSessions()
        runtime.before_leaving = self._sessions.close_all

    def job(self, _pools_job: object = None) -> SessionJob:
        return self._job_class(self._runtime, self._sessions)

    async def close(self, session_id: str) -> None:
        closing = self._sessions.close(session_id)
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(closing, self._runtime.loop))
