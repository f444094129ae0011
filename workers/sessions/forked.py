"""Under prefork, each session has a process of its own, which can be killed like any child.

One of Celery's children still holds the call's slot and runs its hooks. The session's process is
forked from the worker, enters the lifespans of its tools, and speaks the same protocol.
"""

import asyncio
import multiprocessing
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from toolrelay.ledger.work import Assignment, Grant, SessionGrant
from toolrelay.records import CallStatus, Policy
from toolrelay.records.outcome import Outcome
from toolrelay.tools.loading import Toolbox

from .. import framing
from ..celery.forking import ChildProcess
from ..pools.child import become_child
from ..pools.interface import ChildLimits, Halt, Job, Listener
from ..pools.link import Order, Started
from ..pools.prefork import ChildLink, paused
from ..pools.runtime import Runtime
from ..timing import LIFESPAN_EXIT_SECONDS, SESSION_CLOSE_SECONDS
from .job import HandedOverJob, RuntimeHome, lost

_NOT_STARTED = Outcome(
    status=CallStatus.FAILED,
    content="The tool failed before it started. Nothing was done.",
    error_type="session_not_started",
    error_message="The session's process died as it started: check lifespan.",
    harmless=True,
    session="unopened",
)


class ForkedHome:
    def __init__(
        self,
        toolbox: Toolbox,
        *,
        max_result_bytes: int,
        other_loops: Sequence[asyncio.AbstractEventLoop],
    ) -> None:
        self.processes: dict[str, _Process] = {}
        self._toolbox = toolbox
        self._max_result_bytes = max_result_bytes
        self._other_loops = other_loops

    def job(self, pools_job: Job) -> Job:
        return _ForkedJob(self, pools_job)

    async def close(self, session_id: str) -> None:
        if process := self.processes.get(session_id):
            await process.close()
            self.processes.pop(session_id, None)

    def fork(self, tool: str) -> "_Process":
        ours, theirs = socket.socketpair()
        serve = partial(self._serve, ours, theirs, tool)
        process = multiprocessing.get_context("fork").Process(target=serve)
        with theirs, paused(self._other_loops):
            process.start()
        return _Process(process, ours)

    def _serve(self, ours: socket.socket, theirs: socket.socket, tool: str) -> None:
        ours.close()
        tools, lifespans = self._toolbox.tools, self._toolbox.lifespans
        definition = tools[tool]._behaviour.session
        own = {name for name in tools if tools[name]._behaviour.session is definition}
        needed = {lifespan: names for lifespan, names in lifespans.items() if own & set(names)}
        runtime = Runtime(Toolbox(tools, needed), max_result_bytes=self._max_result_bytes)
        become_child(theirs, runtime, ChildLimits(), RuntimeHome(runtime, HandedOverJob).job)
        threading.Event().wait()


class _Process:
    def __init__(self, process: multiprocessing.process.BaseProcess, end: socket.socket) -> None:
        self.link = ChildLink(ChildProcess(process))
        self.failure: Outcome | None = _NOT_STARTED
        self.started = asyncio.Event()
        """Also set if it has failed to."""
        self.has_ended = False
        self._following = asyncio.create_task(self._follow(process, end))

    async def close(self) -> None:
        try:
            if self.started.is_set():
                await self.link.answered.wait()
                self.link.send(Order.EXIT)
                limit = SESSION_CLOSE_SECONDS + LIFESPAN_EXIT_SECONDS
                await asyncio.wait([self._following], timeout=limit)
        finally:
            self.link.kill()

    async def _follow(
        self, process: multiprocessing.process.BaseProcess, end: socket.socket
    ) -> None:
        reader, self.link.writer = await asyncio.open_unix_connection(sock=end)
        with suppress(EOFError, OSError):
            started: Started = await framing.receive(reader)
            if started.failure:
                self.failure = replace(
                    _NOT_STARTED, error_message=started.failure, traceback=started.traceback
                )
            else:
                self.failure = None
                self.started.set()
                while True:
                    self.link.receive(await framing.receive(reader))
        self.has_ended = True
        self.started.set()
        self.link.on_exit()
        await asyncio.to_thread(process.join)
        process.close()


class _ForkedJob:
    def __init__(self, home: ForkedHome, pools_job: Job) -> None:
        self._home = home
        self._job = pools_job
        self._starting: asyncio.Task[None] | None = None

    def prepare(self, assignment: Assignment, policy: Policy, listener: Listener) -> None:
        self._assignment, self._policy, self._listener = assignment, policy, listener
        self._job.prepare(assignment, policy, listener)

    def invoke(self, grant: Grant) -> None:
        self._starting = asyncio.create_task(self._hand_over(grant))

    def interrupt(self) -> None:
        if self._starting and self._starting.cancel():
            self._listener.answer(Halt.NEVER_BEGAN)
        else:
            self._job.interrupt()

    def kill(self) -> bool:
        return self._job.kill()

    async def _hand_over(self, grant: Grant) -> None:
        assert grant.session is not None
        found = await self._find_process(grant.session)
        if isinstance(found, Outcome):
            self._listener.answer(found)
            return
        self._job = found.link
        without_hooks = self._policy.model_copy(update={"approval": False})
        self._job.prepare(self._assignment, without_hooks, self._listener)
        self._job.invoke(replace(grant, session=grant.session._replace(is_new=True)))

    async def _find_process(self, session: SessionGrant) -> _Process | Outcome:
        processes, kind = self._home.processes, self._policy.session
        assert kind is not None
        if session.id not in processes:
            if not session.is_new:
                return lost(kind.name)
            try:
                processes[session.id] = self._home.fork(self._assignment.tool)
            except OSError as error:
                why = f"The session's process could not be started: {error}"
                return replace(_NOT_STARTED, error_message=why)
        process = processes[session.id]
        await process.started.wait()
        await process.link.answered.wait()
        return process.failure or (lost(kind.name) if process.has_ended else process)
