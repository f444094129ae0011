"""Long jobs that save checkpoints. Each step leaves a line in a file."""

import asyncio
import time
from pathlib import Path

from toolrelay import ToolContext, tool

JOB = {"idempotent": True, "max_attempts": 1, "description": "Take a hundred steps."}
STEP_SECONDS = 0.1


def step(spot, number, ctx):
    with Path(spot).open("a") as lines:
        lines.write(f"{ctx.attempt} {number} {time.time()}\n")
    ctx.checkpoint({"done": number + 1})


def steps_left(ctx):
    return range((ctx.last_checkpoint or {"done": 0})["done"], 100)


def may_take(spot, number):
    """The test says how far the job may go, so that it cannot end before its faults."""
    return number < int(Path(spot).with_suffix(".until").read_text() or 0)


@tool(**JOB)
def plain(spot: str, ctx: ToolContext) -> str:
    for number in steps_left(ctx):
        while not may_take(spot, number) and not ctx.cancelled:
            time.sleep(0.02)
        time.sleep(STEP_SECONDS)
        step(spot, number, ctx)
    return "done"


@tool(**JOB)
async def awaited(spot: str, ctx: ToolContext) -> str:
    for number in steps_left(ctx):
        while not may_take(spot, number):
            await asyncio.sleep(0.02)
        await asyncio.sleep(STEP_SECONDS)
        step(spot, number, ctx)
    return "done"


@tool(idempotent=True)
def stumble(ctx: ToolContext) -> list:
    """Save as fast as it can, and then fail, twice."""
    earlier = ctx.last_checkpoint or []
    if len(earlier) == 2:
        return earlier
    for number in range(1000):
        ctx.checkpoint([*earlier, number])
    raise ConnectionError


@tool(**JOB)
def one_long_step(spot: str, ctx: ToolContext) -> int:
    if ctx.last_checkpoint is None:
        ctx.checkpoint(0)
        while not may_take(spot, 0):
            time.sleep(0.02)
        ctx.checkpoint(1)
        ctx.checkpoint(2)
    return ctx.last_checkpoint


@tool(description="Keep its worker from exiting.")
def hold(spot: str) -> None:
    while not may_take(spot, 0):
        time.sleep(0.02)
