"""Running the user's code for a batch, in this process."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context
from functools import partial
from typing import Any

import structlog
from structlog.contextvars import bind_contextvars

from toolrelay.ledger.work import Assignment, Grant
from toolrelay.records import Policy
from toolrelay.redaction import Secrets
from toolrelay.tools import Retry, ToolContext
from toolrelay.tools.execution import steps
from toolrelay.tools.execution.batches import BadBatchResult, invoke_batch, share_out

from .interface import Answer, Halt, Listener
from .job import Later, LocalJob, Step
from .runtime import Runtime, Work

log = structlog.get_logger()


class LocalBatch:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._members: dict[str, _Member] = {}
        self._invocation: _Invocation | None = None
        self._validations: deque[Work] = deque()
        self._lock = threading.Lock()

    def prepare(self, assignment: Assignment, policy: Policy, listener: Listener) -> None:
        member = self._members[assignment.call_id] = _Member(self._runtime, self._validate_in_turn)
        member.prepare(assignment, policy, listener)

    def invoke(self, grants: Mapping[str, Grant]) -> None:
        members = [self._members[call_id] for call_id in grants]
        for member, grant in zip(members, grants.values(), strict=True):
            member.invoke(grant)
        self._invocation = _Invocation(self._runtime, members)

    def interrupt(self, call_id: str) -> None:
        member = self._members[call_id]
        if self._invocation and member.is_granted:
            self._invocation.drop(member)
        else:
            member.interrupt()

    def kill(self) -> bool:
        return False

    def _validate_in_turn(self, work: Work) -> None:
        """A batch has one slot, and so one thread."""
        with self._lock:
            self._validations.append(work)
            if len(self._validations) == 1:
                self._runtime.in_thread(self._validate_all)

    def _validate_all(self) -> None:
        while True:
            self._validations[0]()
            with self._lock:
                self._validations.popleft()
                if not self._validations:
                    return


class _Member(LocalJob):
    """One call. It is validated, and its outcome is built, like any other's."""

    context: ToolContext

    def __init__(self, runtime: Runtime, in_turn: Callable[[Work], None]) -> None:
        super().__init__(runtime)
        self.is_granted = False
        self._in_turn = in_turn

    def invoke(self, grant: Grant) -> None:
        self._grant, self._interrupted, self.is_granted = grant, False, True

    def begin(self) -> None:
        self.context = self._variables.copy().run(self._begin_attempt)

    def end(self, step: Step) -> None:
        self._variables.copy().run(self._run, step, threading.Lock())

    def _start_thread(self, work: Work) -> None:
        self._in_turn(work)


_Part = list[_Member]


class _Invocation(LocalJob):
    """Calls the function with the whole batch, and then with the halves of any part that raises."""

    def __init__(self, runtime: Runtime, members: _Part) -> None:
        super().__init__(runtime)
        self._members = members
        self._parts = [members]
        self._wanted = set(members)
        self._unanswered: dict[_Member, Step | None] = dict.fromkeys(members)
        """Calls with no answer yet. An interrupted call's is kept here until the function ends."""
        self._tool = members[0]._tool
        self._variables = Context()
        self._variables.run(bind_contextvars, tool=self._tool.name, batch_size=len(members))
        self._private = {}
        self._start(self._begin)

    def drop(self, member: _Member) -> None:
        """The function is interrupted only when nobody wants its result."""
        member._interrupted = True
        self._wanted.discard(member)
        if self._wanted or self._interrupted:
            return
        self._interrupted = True
        if self._begin_lock.acquire(blocking=False):
            self._answer(Halt.NEVER_BEGAN)
        else:
            self._runtime.loop.call_soon_threadsafe(self._cancel_task)

    def _begin(self) -> Answer | Later:
        self._pool_secrets()
        for member in self._members:
            member.begin()
        pending = self._call_parts()
        return self._await_parts(pending) if pending else Halt.INTERRUPTED

    def _pool_secrets(self) -> None:
        """The function sees every call's secrets, and so could quote any of them to any call."""
        calls = [member._assignment for member in self._members]
        values = {value for call in calls for value in call.secrets.values()}
        secrets = {str(number): value for number, value in enumerate(values)}
        self._private = {"values": {c.call_id: c.context for c in calls}, "secrets": secrets}
        hidden = Secrets(values)
        for member in self._members:
            member._private = {**member._private, "secrets": secrets, "hidden": hidden}

    def _call_parts(self) -> tuple[_Part, Awaitable[Any]] | None:
        """Until none is left, or the function gives something to await."""
        while self._parts:
            if not (part := [member for member in self._parts.pop() if member in self._wanted]):
                continue
            try:
                result = invoke_batch(self._tool, [(m._arguments, m.context) for m in part])
            except BaseException as error:
                self._on_error(part, error)
                continue
            if inspect.isawaitable(result):
                return part, result
            self._on_result(part, result)
        return None

    async def _await_parts(self, pending: tuple[_Part, Awaitable[Any]] | None) -> Answer:
        while pending:
            part, awaitable = pending
            try:
                result = await awaitable
            except BaseException as error:
                if self._interrupted and isinstance(error, asyncio.CancelledError):
                    raise
                self._on_error(part, error)
            else:
                self._on_result(part, result)
            if steps.is_async(self._tool):
                pending = self._call_parts()
            else:
                pending = await self._runtime.wait_in_thread(self._call_parts)
        return Halt.INTERRUPTED

    def _on_result(self, part: _Part, result: object) -> None:
        try:
            items = share_out(result, len(part))
        except BadBatchResult as error:
            self._on_error(part, error)
            return
        for member in part:
            member._note_return()
        for member, item in zip(part, items, strict=True):
            make_outcome = member._failure if isinstance(item, BaseException) else member._result
            self._end(member, partial(make_outcome, item))

    def _on_error(self, part: _Part, error: BaseException) -> None:
        if isinstance(error, Retry):
            outcome = steps.from_exception(self._tool, error, context=self._private)
            self._parts.clear()
            for member in list(self._unanswered):
                self._end(member, lambda: outcome)
        elif len(part) == 1:
            self._end(part[0], partial(part[0]._failure, error))
        else:
            if len(part) == len(self._members):
                log.warning("batch.split", error_type=type(error).__name__)
            half = len(part) // 2
            self._parts += [part[half:], part[:half]]

    def _end(self, member: _Member, step: Step) -> None:
        if member in self._wanted:
            self._wanted.discard(member)
            del self._unanswered[member]
            member.end(step)
        else:
            self._unanswered[member] = self._unanswered[member] or step

    def _answer(self, answer: Answer) -> None:
        for member, step in self._unanswered.items():
            member.end(step or (lambda: answer))
