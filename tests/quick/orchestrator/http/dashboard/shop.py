"""Tools with every outcome that the dashboard shows, and a model that calls them."""

import asyncio
import json
from pathlib import Path

from toolrelay import Approval, Question, ToolContext, ToolError, tool
from toolrelay.testing import ToolCall


@tool
async def look_up(sku: str) -> str:
    """Look a product up."""
    if sku == "missing":
        raise ToolError("No such product.")
    if sku == "broken":
        raise ConnectionError("The warehouse hung up.")
    if sku == "garbled":
        raise ValueError("The warehouse sent nonsense.")
    return f"{sku} is in stock."


@tool
async def echo(text: str, fail: bool = False) -> str:
    """Say it back. <img src=x onerror=alert(1)>"""
    if fail:
        raise RuntimeError(text)
    return text


@tool(approval=Approval(preview=lambda arguments, ctx: f"Refund {arguments['order']}"))
async def refund(order: str, amount: int = 5) -> str:
    """Refund an order."""
    return f"Refunded {amount} on {order}."


@tool(timeout=0.2)
async def charge() -> str:
    """Never answers, and so is left in doubt."""
    await asyncio.Event().wait()


@tool(idempotent=True)
async def pack(gate: str, ctx: ToolContext) -> str:
    """Works until a file exists."""
    ctx.progress("Taping the box", 0.5)
    while not Path(gate).exists():
        await asyncio.sleep(0.02)
    return "Packed."


@tool
async def whoami(ctx: ToolContext) -> dict:
    """Give the context back."""
    return dict(ctx.values)


@tool
def ask() -> Question:
    """Ask for any text."""
    return Question("Which address?")


@tool(deferred=600)
def engrave() -> None:
    """Start a job that never reports."""


async def script(request):
    """The question is a JSON list of calls, as [name, arguments]."""
    if request.turn:
        return "Done: " + " ".join(request.results)
    return [ToolCall(*call) for call in json.loads(request.question)]
