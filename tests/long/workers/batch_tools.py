"""Tools that take batches. Each text says what its call does to the batch."""

import asyncio
import json
import os
import time
from pathlib import Path

from toolrelay import Batch, Retry, ToolContext, ToolError, tool

# Only a full batch starts at once, so a test's calls are together however slow the machine is.
OPTIONS = {"description": "Shout.", "idempotent": True, "batch": Batch(max_size=8, max_wait=2)}


def _note(spot, text):
    with Path(spot[0]).open("a") as file:
        file.write(json.dumps(text) + "\n")


def _is_held(spot, text):
    return "hold" in text and not Path(spot[0]).with_suffix(".go").exists()


def _results(text, ctx):
    if "crash" in text:
        os._exit(1)
    if "poison" in text:
        raise ValueError("Bad input.")
    if "busy" in text and ctx[0].attempt == 1:
        raise Retry(after=0)
    ctx[-1].progress(f"last of {[each.secrets for each in ctx]}" if "leak" in text else "last")
    results = {"decline": ToolError("No."), "leak": [dict(each.secrets) for each in ctx]}
    return [results.get(each, each.upper()) for each in text if each != "skip"]


def shout(spot: list[str], text: list[str], ctx: list[ToolContext]) -> list[object]:
    _note(spot, text)
    while _is_held(spot, text):
        time.sleep(0.02)
    return _results(text, ctx)


async def shout_async(spot: list[str], text: list[str], ctx: list[ToolContext]) -> list[object]:
    _note(spot, text)
    try:
        while _is_held(spot, text):
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        _note(spot, "cancelled")
        raise
    return _results(text, ctx)


TOOLS = [
    tool(shout, max_attempts=2, **OPTIONS),
    tool(shout_async, max_attempts=2, **OPTIONS),
    tool(shout_async, name="hasty", timeout=1, max_attempts=1, **OPTIONS),
    tool(shout, name="stubborn", timeout=1, max_attempts=1, **OPTIONS),
    tool(shout, name="large", **OPTIONS | {"batch": Batch(max_size=640, max_wait=60)}),
]
