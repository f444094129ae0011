"""Tools for the API's tests."""

import asyncio
from pathlib import Path

from toolrelay import ToolContext, tool


@tool
async def echo(text: str = "") -> str:
    """Say it back."""
    return text


@tool
async def whoami(ctx: ToolContext) -> dict:
    """Give the context."""
    return dict(ctx.values)


@tool
async def crash() -> str:
    """Fail."""
    raise RuntimeError("out of paper")


@tool(approval=True)
async def refund(cents: int) -> str:
    """Pay back."""
    return f"refunded {cents}"


@tool
async def gate(path: str) -> str:
    """End once a file exists."""
    while not Path(path).exists():
        await asyncio.sleep(0.02)
    return "through"


@tool(timeout=0.2)
async def hang() -> str:
    """Get cut off, and so end in doubt."""
    await asyncio.Event().wait()
    return "never"
