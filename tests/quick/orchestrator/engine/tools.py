import asyncio
from pathlib import Path

from toolrelay import ToolContext, ToolError, tool


@tool(idempotent=True)
async def echo(text: str, after: float = 0) -> str:
    """Say it back."""
    await asyncio.sleep(after)
    return text


@tool(return_direct=True)
async def verbatim(text: str) -> str:
    """Say it to the user."""
    if not text:
        raise ToolError("Nothing to say.")
    return text


@tool
async def crash() -> str:
    """Raise."""
    raise RuntimeError("internal detail")


@tool(idempotent=True)
async def hang() -> None:
    """Never return."""
    await asyncio.Event().wait()


@tool(dedupe=["order"])
def refund(order: int, ctx: ToolContext, remark: str = "") -> str:
    """Leave a line in a file."""
    with Path(ctx.values["file"]).open("a") as file:
        file.write(f"{order}\n")
    return f"Refunded {order}"


@tool(background=True)
async def render(frames: int, ctx: ToolContext) -> str:
    """Finish once a file exists."""
    while not Path(ctx.values["file"]).exists():
        await asyncio.sleep(0.02)
    return f"{frames} frames"
