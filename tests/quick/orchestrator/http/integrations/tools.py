"""Tools that leave a mark, so that a test can count what really ran."""

import asyncio
from pathlib import Path

from toolrelay import Question, ToolContext, ToolError, tool


def _mark(path: str) -> None:
    with Path(path).open("a") as marks:
        marks.write("x")


@tool(idempotent=True)
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
async def whoami(ctx: ToolContext) -> dict:
    """Give the context."""
    return dict(ctx.values)


@tool
async def send(path: str, ctx: ToolContext) -> str:
    """Leave a mark, then end once the file `PATH.open` exists."""
    _mark(path)
    ctx.progress("Sending", 0.5)
    while not Path(f"{path}.open").exists():
        await asyncio.sleep(0.02)
    return "sent"


@tool(dedupe=True)
async def charge(path: str) -> str:
    """Leave a mark, once in a conversation."""
    _mark(path)
    return "charged"


@tool(background=True)
async def post(path: str) -> str:
    """End once the file `PATH.open` exists."""
    while not Path(f"{path}.open").exists():
        await asyncio.sleep(0.02)
    return "posted"


@tool(approval=True)
async def refund(cents: int) -> str:
    """Pay back."""
    return f"refunded {cents}"


@tool
async def ask() -> Question:
    """Ask a person."""
    return Question("Which size?", choices=["small", "large"])


@tool(return_direct=True)
async def receipt() -> str:
    """Give the final word."""
    return "Receipt 7"


@tool(render=lambda account: f"Balance: {account['balance']}")
async def account() -> dict:
    """Show the model only a part of the result."""
    return {"balance": 5, "internal": "not for the model"}


@tool
async def decline() -> str:
    """Say no."""
    raise ToolError("Out of stock.")


@tool
async def crash() -> str:
    """Fail."""
    raise RuntimeError("out of paper")


@tool(timeout=0.2)
async def hang() -> str:
    """Get cut off, and so end in doubt."""
    await asyncio.Event().wait()
    return "never"
