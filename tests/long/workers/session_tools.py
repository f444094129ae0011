"""Tools with sessions, which write what they do to the file that SESSION_LOG names."""

import asyncio
import json
import logging
import os
import secrets
import sqlite3
import subprocess
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

from toolrelay import ToolContext, ToolError, agent_tool, session, tool

LOG = Path(os.environ["SESSION_LOG"])


def note(**line):
    with LOG.open("ab", buffering=0) as log:
        log.write(json.dumps(line).encode() + b"\n")


@asynccontextmanager
async def lifespan():
    state = {"is_open": True}
    yield state
    state["is_open"] = False


@session(per_worker=50)
async def tab(ctx: ToolContext):
    if (trouble := LOG.with_name(f"{ctx.conversation_id}.trouble")).exists():
        kind = trouble.read_text()
        trouble.unlink()
        await asyncio.sleep(600 if kind == "hang" else 0)
        raise (ToolError if kind == "refuse" else OSError)("No display.")
    browser = subprocess.Popen(["sleep", "600"], start_new_session=True)
    try:
        yield {"id": secrets.token_hex(4), "pages": [], "browser": browser.pid, "pid": os.getpid()}
    finally:
        browser.kill()
        browser.wait()
        note(closed=ctx.conversation_id, before_lifespan=ctx.state["is_open"])


@tool(session=tab, idempotent=True)
async def visit(page: str, ctx: ToolContext, seconds: float = 0) -> dict:
    """Open a page."""
    await asyncio.sleep(seconds)
    ctx.session["pages"].append(page)
    return ctx.session


@tool(session=tab, timeout=3, max_attempts=1)
async def dawdle(mark: str, ctx: ToolContext) -> None:
    """Take too long."""
    await asyncio.sleep(600)


@tool(session=tab, approval=True)
def buy(item: str, ctx: ToolContext) -> list:
    """Buy something on the open page."""
    return [*ctx.session["pages"], item, ctx.approved_by is not None]


@tool(session=tab)
def crash(mark: str, ctx: ToolContext) -> None:
    """End the process."""
    os._exit(1)


@tool(session=tab, idempotent=True, max_attempts=1)
def quote_tokens(how: str, ctx: ToolContext) -> str:
    """Sign in with the run's token, and quote all that the session has been given."""
    ctx.session.setdefault("tokens", []).extend(ctx.secrets.values())
    ctx.progress(said := " ".join(ctx.session["tokens"]))
    logging.getLogger("shop").warning("Signed in with %s", said)
    if how != "return":
        raise (ToolError if how == "decline" else OSError)(said)
    return said


@session(idle=2, per_worker=1)
def notes(ctx: ToolContext):
    with closing(sqlite3.connect(":memory:")) as database:  # It works only on this thread.
        database.execute("CREATE TABLE notes (text)")
        note(opened=ctx.conversation_id)
        yield database
        time.sleep(0.2)
    note(closed=ctx.conversation_id)


@tool(session=notes)
def jot(text: str, ctx: ToolContext) -> int:
    """Keep a note."""
    return ctx.session.execute("INSERT INTO notes VALUES (?)", [text]).lastrowid


helper = agent_tool(name="helper", description="Help.", instructions="", tools=["visit"])
