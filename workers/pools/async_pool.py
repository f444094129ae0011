"""The default pool: async tools share one event loop, and plain ones get threads."""

import asyncio
import threading
import time
from collections.abc import Callable

import structlog

from toolrelay.ledger.work import InlineAssignment
from toolrelay.tools.loading import Toolbox

from ..celery.in_process import InProcess
from .interface import BatchJob, Job, Owner
from .job import LocalJob
from .local_batch import LocalBatch
from .runtime import Runtime

log = structlog.get_logger()

_WATCH_SECONDS = 0.5
_ON_TIME_SECONDS = 0.1


class AsyncPool:
    name = "async"

    def __init__(
        self,
        owner: Owner,
        toolbox: Toolbox,
        *,
        concurrency: int,
        max_result_bytes: int,
        hook_timeout: float,
    ) -> None:
        self.concurrency = concurrency
        self.capacity = 0
        self.celery = InProcess(self._take)
        self._owner = owner
        self._hook_timeout = hook_timeout
        self.runtime = Runtime(toolbox, max_result_bytes=max_result_bytes)

    async def start(self) -> None:
        await asyncio.wrap_future(self.runtime.start())
        self.capacity = self.concurrency
        self._watcher = asyncio.create_task(self._watch())

    async def stop(self, timeout: float) -> None:
        if self.capacity:  # Or else the lifespans were never entered, or their loop is blocked.
            await asyncio.wait([asyncio.wrap_future(self.runtime.stop())], timeout=timeout)

    def batch_job(self, job: Job) -> BatchJob:
        return LocalBatch(self.runtime)

    def _take(
        self, call_id: str, inline: InlineAssignment | None, done: Callable[[], None]
    ) -> None:
        self._owner.take(call_id, LocalJob(self.runtime), done, inline)

    async def _watch(self) -> None:
        """Take no calls while the tools' loop is blocked, and give up if it stays so."""
        while True:
            answered = threading.Event()
            self.runtime.loop.call_soon_threadsafe(answered.set)
            blocked = 0.0
            while True:
                on_time = await _sleep_on_time(_WATCH_SECONDS)
                if answered.is_set():
                    break
                # If this loop is late too, the cause is a freeze or a crowd waiting for the GIL.
                if on_time and (stack := self.runtime.loop_stack()):
                    blocked += _WATCH_SECONDS
                    self._on_blocked(blocked, stack)
            if not self.capacity:
                self.capacity = self.concurrency
                self._owner.on_capacity()

    def _on_blocked(self, seconds: float, stack: str) -> None:
        if seconds > 1 and self.capacity:
            self.capacity = 0
            self._owner.on_capacity()
            log.warning(
                "worker.loop_blocked",
                remedy="Make the tool a plain `def`, or await its blocking call.",
                stack=stack,
            )
        if seconds > self._hook_timeout:
            self._owner.drain("an async tool has blocked the event loop", 1)


async def _sleep_on_time(seconds: float) -> bool:
    due = time.monotonic() + seconds
    await asyncio.sleep(seconds)
    return time.monotonic() - due < _ON_TIME_SECONDS
