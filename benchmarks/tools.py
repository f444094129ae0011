"""What toolrelay's workers run."""

import asyncio
import os
import time

from toolrelay import tool

from .workload import mirrored

NAP_SECONDS = 0.5
DOZE_SECONDS = 10
_DAY = 86400


@tool
async def mirror(text: str) -> str:
    """Reverse a text."""
    return mirrored(text)


@tool
def nap(text: str) -> str:
    """Hold a thread for a moment, then reverse a text."""
    time.sleep(NAP_SECONDS)
    return mirrored(text)


@tool
async def doze(text: str) -> str:
    """Wait, then reverse a text."""
    await asyncio.sleep(DOZE_SECONDS)
    return mirrored(text)


async def _stall(text: str) -> None:
    """Hold a worker's slot until cancelled."""
    await asyncio.Event().wait()


stall = tool(name="stall", timeout=_DAY)(_stall)
stall_elsewhere = tool(name="stall_elsewhere", timeout=_DAY, queue="other")(_stall)
stall_limited = tool(name="stall_limited", timeout=_DAY, max_concurrency=1)(_stall)
spares = [tool(name=f"spare_{n}")(_stall) for n in range(int(os.getenv("BENCH_SPARE_TOOLS", "0")))]
