"""Tools that write each effect down, in the file that the run's context names."""

import asyncio
from pathlib import Path

from toolrelay import ToolContext, tool


def note(ctx, what):
    with Path(ctx.values["book"]).open("a") as book:
        book.write(f"{what}\n")


@tool(dedupe=True)
def pay(ctx: ToolContext) -> str:
    """Pay."""
    note(ctx, "pay")
    return "paid"


@tool(dedupe=True, return_direct=True)
def receipt(ctx: ToolContext) -> str:
    """Pay, and answer with the receipt."""
    note(ctx, "receipt")
    return "Receipt\n\nNo. 7"


@tool(timeout=0.3)
async def wire(ctx: ToolContext) -> str:
    """Send money, and hear nothing back."""
    note(ctx, "wire")
    await asyncio.Event().wait()
    return "sent"
