"""A tool whose outcome the test chooses, and a few others."""

import asyncio
import os
from pathlib import Path

from toolrelay import Retry, ToolContext, ToolError, tool


@tool
def pay(outcome: str, ctx: ToolContext) -> str:
    """End as asked."""
    if outcome == "declined":
        raise ToolError("The card was declined.")
    if outcome == "unreachable":
        raise ConnectionError("secret-in-a-message")
    if outcome == "odd":
        raise type('Odd"\\\nup 1', (Exception,), {})
    if outcome == "busy" and ctx.attempt == 1:
        raise Retry(after=0.01)
    return "paid"


@tool(timeout=0.3)
async def hang() -> None:
    """Never end."""
    await asyncio.Event().wait()


@tool(approval=True)
def refund() -> str:
    """Need a person."""
    return "refunded"


@tool(dedupe=True)
def mail() -> str:
    """Run once in a conversation."""
    return "sent"


@tool
async def meet(folder: str) -> None:
    """Return once three workers have come here."""
    Path(folder, str(os.getpid())).touch()
    while len(list(Path(folder).iterdir())) < 3:
        await asyncio.sleep(0.01)


@tool
def unused() -> None:
    """Never be called."""
