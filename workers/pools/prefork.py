"""Celery's prefork pool, from the parent's side. A child can be killed, and has its own GIL."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import structlog

from toolrelay.errors import ToolrelayError
from toolrelay.ledger.work import Assignment, Grant
from toolrelay.records import Policy
from toolrelay.telemetry.log_writer import write_waiting_lines
from toolrelay.tools.loading import Toolbox

from .. import framing
from ..celery.forking import ChildProcess, Fork, Forking, OnCall
from ..timing import LIFESPAN_EXIT_SECONDS
from .child import become_child
from .forked_batch import ForkedBatch
from .interface import BatchJob, ChildLimits, Halt, Job, Listener, Owner
from .link import CallReceived, InBatch, Notice, Order, Prepare, Started, tell
from .runtime import Runtime

log = structlog.get_logger()

_SPARE_STARTS = 3


@contextmanager
def paused(
    loops: Sequence[asyncio.AbstractEventLoop], never_if: Callable[[], bool] = bool
) -> Iterator[None]:
    """Make these loops stand still between two callbacks. Call it from another thread."""
    standing, resume = threading.Semaphore(0), threading.Event()

    def pause() -> None:
        if not never_if():
            standing.release()
            resume.wait()

    for loop in loops:
        loop.call_soon_threadsafe(pause)
        standing.acquire()
    try:
        yield
    finally:
        resume.set()


class PreforkPool:
    name = "prefork"

    def __init__(
        self,
        owner: Owner,
        toolbox: Toolbox,
        *,
        concurrency: int,
        max_result_bytes: int,
        limits: ChildLimits,
        other_loops: Sequence[asyncio.AbstractEventLoop] = (),
    ) -> None:
        self.concurrency = concurrency
        self.capacity = 0
        self.celery = Forking(self._forking)
        self._owner = owner
        self._limits = limits
        self._new_runtime = partial(Runtime, toolbox, max_result_bytes=max_result_bytes)
        self._loop = asyncio.get_running_loop()
        self._other_loops = other_loops
        self._started: asyncio.Future[None] = self._loop.create_future()
        self._children: dict[ChildLink, asyncio.Task[None]] = {}
        self._stopping = False
        self._failed_starts = 0

    async def start(self) -> None:
        await self._started

    def batch_job(self, job: Job) -> BatchJob:
        assert isinstance(job, ChildLink)
        return job.start_batch()

    async def stop(self, timeout: float) -> None:
        self._stopping = True
        for child in self._children:
            child.send(Order.EXIT)
        if self._children and self._started.done():
            await asyncio.wait(self._children.values(), timeout=timeout)
        for child in self._children:
            child.kill()

    @contextmanager
    def _forking(self) -> Iterator[Fork]:
        """On Celery's thread. Every event loop stands still, or one's lock could stay held."""
        ours, theirs = socket.socketpair()

        def in_child() -> OnCall:
            ours.close()
            return become_child(theirs, self._new_runtime(), self._limits).offer

        def in_parent(process: ChildProcess) -> None:
            self._loop.call_soon_threadsafe(self._adopt, ours, process)

        # Once the pool is stopping, Celery waits here for the process to end.
        control = paused([self._loop], never_if=lambda: self._stopping)
        with control, paused(self._other_loops), theirs:
            yield Fork(in_child, in_parent)

    def _adopt(self, end: socket.socket, process: ChildProcess) -> None:
        child = ChildLink(process)
        self._children[child] = asyncio.create_task(self._follow(child, end))

    async def _follow(self, child: "ChildLink", end: socket.socket) -> None:
        reader, child.writer = await asyncio.open_unix_connection(sock=end)
        started: Started | None = None
        try:
            started = await framing.receive(reader)
            if started and started.failure is None:
                self._failed_starts = 0
                self._count(+1)
                while True:
                    message = await framing.receive(reader)
                    if isinstance(message, CallReceived):
                        self._owner.take(message.call_id, child, partial(child.send, Order.DONE))
                    elif message is Notice.RETIRING:
                        child.retire()
                    else:
                        child.receive(message)
            child.kill()  # It has said why it cannot start, and waits.
        except (EOFError, OSError):
            pass
        finally:
            del self._children[child]
            child.on_exit()
        if started is None:
            # One such death may be chance, as when memory ran short.
            self._failed_starts += 1
            if self._failed_starts > self.concurrency + _SPARE_STARTS:
                self._fail("Each child process dies as it starts: check lifespan.", None)
        elif started.failure is None:
            self._count(-1)
        else:
            self._fail(started.failure, started.traceback)

    def _count(self, change: int) -> None:
        self.capacity += change
        self._owner.on_capacity()
        if self.capacity == self.concurrency and not self._started.done():
            self._started.set_result(None)

    def _fail(self, failure: str, traceback: str | None) -> None:
        if self._stopping:
            return
        self._stopping = True  # Celery would fork one doomed child after another.
        if traceback:
            log.error("worker.lifespan_failed", exception=traceback)
        if self._started.done():
            self._owner.drain(failure, 1)
        else:
            self._started.set_exception(ToolrelayError(failure))


class ChildLink:
    """The `Job` of whichever call the child has."""

    def __init__(self, process: ChildProcess) -> None:
        self.writer: asyncio.StreamWriter | None = None
        self._process = process
        self._dead = False
        self._listener: Listener
        self._batch = ForkedBatch(self, dead=False)
        self.answered = asyncio.Event()
        """Clear while it owes an answer."""
        self.answered.set()

    def prepare(self, assignment: Assignment, policy: Policy, listener: Listener) -> None:
        self._listener = listener
        self._ask(Prepare(assignment, policy))

    def invoke(self, grant: Grant) -> None:
        self._ask(grant)

    def interrupt(self) -> None:
        self.send(Order.INTERRUPT)

    def kill(self) -> bool:
        if not self._dead:
            self._process.expect_exit()
            self._kill_group()
        return True

    def retire(self) -> None:
        log.info("worker.child_retired", pid=self._process.pid)
        self._process.expect_exit()
        asyncio.get_running_loop().call_later(LIFESPAN_EXIT_SECONDS, self.kill)

    def send(self, message: object) -> None:
        if self.writer is not None and not self.writer.is_closing():
            write_waiting_lines()
            self.writer.write(framing.encode(message))

    def receive(self, message: Any) -> None:
        if isinstance(message, InBatch):
            self._batch.receive(message)
        elif tell(self._listener, message):
            self.answered.set()

    def start_batch(self) -> BatchJob:
        self._batch = ForkedBatch(self, dead=self._dead)
        return self._batch

    def on_exit(self) -> None:
        self._kill_group()  # What it started must not overlap a retry.
        self._dead = True
        if self.writer is not None:
            self.writer.close()
        if not self.answered.is_set():
            self.receive(Halt.PROCESS_DIED)
        self._batch.on_exit()

    def _kill_group(self) -> None:
        for kill in (os.killpg, os.kill):  # A child that is just starting has no group yet.
            with suppress(ProcessLookupError, PermissionError):
                kill(self._process.pid, signal.SIGKILL)

    def _ask(self, message: object) -> None:
        if self._dead:
            self._listener.answer(Halt.NEVER_BEGAN)
        else:
            self.answered.clear()
            self.send(message)
