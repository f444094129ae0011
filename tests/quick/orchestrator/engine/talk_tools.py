import asyncio
from pathlib import Path

from toolrelay import ToolContext, ToolError, agent_tool, tool


async def _gated(name, ctx):
    """Note the start, and return once the test has made a file with this name."""
    folder = Path(ctx.values["folder"])
    with (folder / "started").open("a") as file:
        file.write(f"{name}\n")
    while not (folder / name).exists():
        await asyncio.sleep(0.02)
    if name == "broken":
        raise RuntimeError("internal detail")
    if name == "refused":
        raise ToolError("No such year.")
    return f"Report {name}"


@tool(detach_after=0.05, idempotent=True)
async def report(year: str, ctx: ToolContext) -> str:
    """Be slow, and let the model go on."""
    return await _gated(year, ctx)


@tool(detach_after=0.05)
async def book(year: str, ctx: ToolContext) -> str:
    """The same, with an effect."""
    return await _gated(year, ctx)


@tool(idempotent=True)
async def slow(year: str, ctx: ToolContext) -> str:
    """Be slow, and keep the model waiting."""
    return await _gated(year, ctx)


@tool(background=True)
async def export(year: str, ctx: ToolContext) -> str:
    """Be slow, and outlive the run."""
    return await _gated(year, ctx)


@tool(detach_after=600)
def quick() -> str:
    """End long before it would be detached."""
    return "At once"


@tool(approval=True)
def pay(ctx: ToolContext) -> str:
    """Need a person."""
    return f"Paid with {ctx.secrets.get('card')}"


@tool(return_direct=True)
def verbatim(text: str) -> str:
    """Say it to the user."""
    return text


@tool(max_result_chars=100_000)
def catalogue() -> str:
    """Give a long text."""
    return "".join(f"item {number:05}\n" for number in range(4000))


helper = agent_tool(
    name="helper",
    description="Hand a task on.",
    instructions="Help.",
    tools=["report"],
    detach_after=0.05,
)
