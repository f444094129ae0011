"""Crossing between plain code and an event loop, on threads that never hold up the exit."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_one_loop = threading.Lock()


def on_loop(work: Coroutine[Any, Any, T]) -> T:
    """Run it and wait, even from inside another event loop.

    The loop is always the same one, so a connection that one call opens serves the next.
    """
    with _one_loop:
        future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C.


async def in_thread(function: Callable[[], T]) -> Future[T]:
    """Wait for it, and give what came of it. An executor would cap how many may block."""
    # Two futures, as asyncio's cannot carry every exception: not StopIteration.
    result: Future[T] = Future()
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


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # From a task that a tool started.
                loop.run_forever()

    threading.Thread(target=run, name="toolrelay-loop", daemon=True).start()
    return loop


os.register_at_fork(after_in_child=_loop.cache_clear)  # The loop's thread does not come along.
