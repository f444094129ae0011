"""Running a session's generator. Shared by the worker and `call_tool`."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ..context import ToolContext
from ..sessions import Session

T = TypeVar("T")


class OpenSession:
    """Begins to open at once. It belongs to the event loop on which it is made.

    An async generator runs in one task from start to end, as cancel scopes require. A plain one has
    a thread of its own, since many libraries may be used only by the thread that opened them.
    """

    def __init__(self, definition: Session, context: ToolContext, variables: Context) -> None:
        self.thread = None if definition.is_async else OwnThread(definition.policy.name)
        self._opened: Future[Any] = Future()
        self._settled = asyncio.Event()
        self._closing = asyncio.Event()
        generate = partial(definition.generator, context)
        self._task = asyncio.create_task(self._live(generate), context=variables)

    async def value(self) -> Any:
        """What the generator yields. Raises what it raised before that."""
        await self._settled.wait()
        return self._opened.result()

    async def close(self) -> BaseException | None:
        """Gives what the generator raised while it closed."""
        self._closing.set()
        if not (self._settled.is_set() or self.thread):
            self._task.cancel()
        try:
            await asyncio.wait([self._task])
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        return None if self._task.cancelled() else self._task.result()

    async def _live(self, generate: Callable[[], Any]) -> BaseException | None:
        try:
            if self.thread is None:
                async with asynccontextmanager(generate)() as value:
                    await self._hold(value)
            else:
                manager, run = contextmanager(generate)(), copy_context().run
                await self._hold(await self.thread.run(partial(run, manager.__enter__)))
                await self.thread.run(partial(run, manager.__exit__, None, None, None))
        except BaseException as error:
            if self._settled.is_set():
                return error
            self._opened.set_exception(error)
            self._settled.set()
        finally:
            if self.thread:
                self.thread.stop()
        return None

    async def _hold(self, value: object) -> None:
        self._opened.set_result(value)
        self._settled.set()
        await self._closing.wait()


class OwnThread:
    """A daemon, unlike an executor's, so that code which never returns cannot keep the process."""

    def __init__(self, name: str) -> None:
        self._inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name=f"session-{name}", daemon=True).start()

    def submit(self, work: Callable[[], None]) -> None:
        self._inbox.put(work)

    def stop(self) -> None:
        self._inbox.put(None)

    async def run(self, function: Callable[[], T]) -> T:
        return await run_to_completion(self.submit, function)

    def _serve(self) -> None:
        while work := self._inbox.get():
            work()


async def run_to_completion(
    submit: Callable[[Callable[[], None]], None], function: Callable[[], T]
) -> T:
    """Have `submit` run it in a thread, and wait for it even through a cancellation."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    result: Future[T] = Future()

    def work() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)
        loop.call_soon_threadsafe(done.set)

    submit(work)
    while not done.is_set():
        with suppress(asyncio.CancelledError):
            await done.wait()
    return result.result()
