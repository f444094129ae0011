"""Tools that fail on a worker for as long as the file that its BROKEN names exists."""

import asyncio
import os
from pathlib import Path

from toolrelay import Breaker, tool


async def _work(seconds):
    if Path(os.environ.get("BROKEN", "/nowhere")).exists():
        raise ModuleNotFoundError("No module named 'PIL'")
    await asyncio.sleep(seconds)
    return "done"


@tool
async def resize(number: int, seconds: float = 0) -> str:
    """Resize a picture."""
    return await _work(seconds)


@tool(idempotent=True)
async def measure(number: int, seconds: float = 0) -> str:
    """Measure a picture."""
    return await _work(seconds)


@tool(breaker=Breaker())
async def crop(number: int, seconds: float = 0) -> str:
    """Crop a picture."""
    return await _work(seconds)
