import asyncio
from pathlib import Path

from toolrelay import ToolContext, agent_tool, session, tool


@session(per_worker=32)  # Each test leaves one open.
def tab():
    yield None


async def book(seat: str, ctx: ToolContext, count: int = 1, tip: float = 0) -> str:
    """Note the start, and return once the test says so."""
    folder = Path(ctx.values["folder"])
    with (folder / "started").open("a") as file:
        file.write(f"{seat}\n")
    while not (folder / "go").exists():
        await asyncio.sleep(0.02)
    return "Booked"


async def charge(ctx: ToolContext) -> str:
    """Fail after the effect."""
    with (Path(ctx.values["folder"]) / "charged").open("a") as file:
        file.write("paid\n")
    raise RuntimeError("No receipt")


async def charge_slowly(ctx: ToolContext) -> str:
    """The same, once the test says so."""
    await book("none", ctx)
    return await charge(ctx)


def apologise() -> str:
    """Speak to the user."""
    return "It failed."


TOOLS = [
    tool(apologise, return_direct=True),
    tool(charge),
    tool(charge, name="charge_later", background=True),
    tool(charge_slowly, detach_after=0.05),
    agent_tool(name="clerk", description="Pay.", instructions="Pay.", tools=["*"]),
    agent_tool(
        name="night_clerk", description="Pay.", instructions="Pay.", tools=["*"], background=True
    ),
    tool(book, name="book_patiently"),
    tool(book, name="book_later", background=True, session=tab),
    tool(book, detach_after=0.05),
    tool(book, name="book_in_session", detach_after=0.05, session=tab),
    tool(book, name="book_in_one_slot", detach_after=0.05, queue="narrow"),
    tool(book, name="book_once", detach_after=0.05, session=tab, dedupe=True),
    tool(book, name="book_idempotent", detach_after=0.05, session=tab, idempotent=True),
    tool(book, name="book_approved", detach_after=0.05, approval=True),
]
