"""Stopping a process that is still waiting to start."""

import asyncio
import signal
from collections.abc import Awaitable

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


async def finishes_uninterrupted(work: Awaitable[None]) -> bool:
    """SIGTERM or SIGINT cancels the work. Process 1 of a container would otherwise ignore them."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    interrupted = False

    def interrupt(_number: int, _frame: object) -> None:
        nonlocal interrupted
        interrupted = True
        loop.call_soon_threadsafe(task.cancel)

    handlers = {number: signal.signal(number, interrupt) for number in _SIGNALS}
    try:
        await task
    except asyncio.CancelledError:
        if not interrupted:
            raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return not interrupted
