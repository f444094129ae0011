"""Timing for work that is done again and again."""

import asyncio
import time


async def next_tick(period: float) -> None:
    """Sleep until the clock next reaches a multiple of `period`.

    A process's periodic jobs then wake together, and share one round trip to Redis.
    """
    left = period - time.monotonic() % period
    # A timer may fire a little early, which must not give the same tick twice.
    await asyncio.sleep(left if left > period / 10 else left + period)
