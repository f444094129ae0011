"""Where the user's code runs in a process: one event loop, and threads."""

import _thread
import asyncio
import contextvars
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import structlog

from toolrelay.errors import ToolrelayError
from toolrelay.tools.loading import Toolbox

from .leftovers import ToolLoop, track_popen

log = structlog.get_logger()

Work = Callable[[], object]


class Runtime:
    """Every thread is a daemon, so that a tool that never returns cannot keep the process."""

    def __init__(self, toolbox: Toolbox, *, max_result_bytes: int) -> None:
        self.toolbox = toolbox
        self.max_result_bytes = max_result_bytes
        self.states: dict[str, Any] = {}
        self.before_leaving: Callable[[], Awaitable[None]] | None = None
        """Closes whatever relies on the lifespans."""
        self.loop = ToolLoop()
        track_popen()
        self._thread = threading.Thread(target=self._run_loop, name="tool-loop", daemon=True)
        self._idle: list[SimpleQueue[Work]] = []
        self._leaving = asyncio.Event()
        self._left: Future[None] = Future()

    def start(self) -> Future[None]:
        """Enter the lifespans. The future fails with a `ToolrelayError` if one does."""
        entered: Future[None] = Future()
        entered.set_running_or_notify_cancel()
        self._thread.start()
        self._left = asyncio.run_coroutine_threadsafe(self._live(entered), self.loop)
        return entered

    def stop(self) -> Future[None]:
        self.loop.call_soon_threadsafe(self._leaving.set)
        return self._left

    def in_thread(self, work: Work) -> None:
        """Start at once. The worker's slots are what bounds the number of threads."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            thread = threading.Thread(target=self._serve, args=[inbox], name="tool", daemon=True)
            # `start` waits until the thread has had the GIL, which takes long when many want it.
            _thread.start_new_thread(thread.start, ())
        inbox.put(work)

    async def wait_in_thread(self, function: Callable[[], Any]) -> Any:
        """Like `asyncio.to_thread`, but a cancellation waits for the thread to be done."""
        result: Future[Any] = Future()
        done, context = asyncio.Event(), contextvars.copy_context()

        def work() -> None:
            try:
                result.set_result(context.run(function))
            except BaseException as error:
                result.set_exception(error)
            self.loop.call_soon_threadsafe(done.set)

        self.in_thread(work)
        try:
            await done.wait()
        except asyncio.CancelledError:
            await done.wait()
            raise
        return result.result()

    def loop_stack(self) -> str | None:
        """Where the event loop's thread is now. None if it is between callbacks."""
        frame = sys._current_frames().get(self._thread.ident or 0)
        if frame is None or frame.f_code is Runtime._run_loop.__code__:
            return None
        return "".join(traceback.format_stack(frame, limit=8))

    def _serve(self, inbox: SimpleQueue[Work]) -> None:
        while True:
            inbox.get()()
            self._idle.append(inbox)

    def _run_loop(self) -> None:
        asyncio.set_event_loop(self.loop)
        # The loop is every tool's, so it outlives one that stops it or exits from a task.
        while True:
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()

    async def _live(self, entered: Future[None]) -> None:
        # In one task from entry to exit, as task groups and cancel scopes require.
        try:
            async with self.toolbox.lifespan() as self.states:
                entered.set_result(None)
                await self._leaving.wait()
                if self.before_leaving:
                    await self.before_leaving()
        except Exception as error:
            if entered.done():
                log.exception("worker.lifespan_failed")
            else:
                entered.set_exception(error)
        finally:
            if not entered.done():
                entered.set_exception(ToolrelayError("lifespan was cancelled before it yielded."))
