"""Tools for the workers' tests: patient ones, and hostile ones."""

import asyncio
import atexit
import contextvars
import ctypes
import enum
import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated

import structlog
from pydantic import AfterValidator, Field

from toolrelay import Approval, Retry, ToolContext, ToolError, tool

RELEASE = os.environ.get("RELEASE", "old")
seen = contextvars.ContextVar("seen", default="nothing")


def mark(spot, kind, pid=None):
    with Path(spot).open("a") as marks:
        marks.write(f"{kind} {pid or os.getpid()}\n")


def let_go(spot):
    return Path(spot).with_suffix(".go").exists()


def block(spot):
    mark(spot, "started")
    while not let_go(spot):
        time.sleep(0.02)
    mark(spot, "ended")
    return "done"


async def suspend(spot):
    mark(spot, "started")
    try:
        while not let_go(spot):
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        mark(spot, "cancelled")
        raise
    return "done"


if os.environ.get("LIFESPAN") == "raises":
    atexit.register(time.sleep, 0.5)  # A slow exit, in which other threads can have the last word.


@asynccontextmanager
async def lifespan():
    if os.environ.get("LIFESPAN") == "raises":
        raise ConnectionError("no database")
    yield {"pid": os.getpid(), "loop": asyncio.get_running_loop()}
    if spot := os.environ.get("LIFESPAN"):
        mark(spot, "left")


@tool
def echo(value: int = 0):
    """Answer at once."""
    return value


@tool
async def own_state(ctx: ToolContext):
    """Say whether the lifespan was entered in this process, on this loop."""
    return ctx.state == {"pid": os.getpid(), "loop": asyncio.get_running_loop()}


@tool
def hold(spot: str):
    """Block until let go, whatever is asked of it."""
    return block(spot)


@tool(idempotent=True)
def hold_again(spot: str):
    """The same, and safe to repeat."""
    return block(spot)


@tool(idempotent=True, max_attempts=2, timeout=0.5)
def hold_too_long(spot: str, ctx: ToolContext):
    """Overrun the timeout, the first time."""
    return block(spot) if ctx.attempt == 1 else "second try"


@tool(timeout=0.5)
def hold_past_timeout(spot: str):
    """Overrun the timeout."""
    return block(spot)


@tool
async def hold_async(spot: str):
    """Wait until let go."""
    return await suspend(spot)


@tool(timeout=0.5)
async def hold_async_too_long(spot: str):
    """Overrun the timeout."""
    return await suspend(spot)


@tool
async def shrug(spot: str):
    """Ignore cancellation."""
    while True:
        with suppress(asyncio.CancelledError):
            return await suspend(spot)


@tool
async def block_the_loop(spot: str):
    """Block in an async tool."""
    return block(spot)


def until_cancelled(spot: str, ctx: ToolContext):
    """Work until told to stop."""
    mark(spot, "started")
    while not ctx.cancelled:
        time.sleep(0.01)
    return "half done"


polite = tool(until_cancelled, name="polite")
polite_too_long = tool(until_cancelled, name="polite_too_long", timeout=0.5)


@tool
def run_program(spot: str):
    """Wait for another program."""
    program = subprocess.Popen(["sleep", "60"])
    mark(spot, "started", program.pid)
    program.wait()


@tool(timeout=1, max_concurrency=1)
async def run_program_async(spot: str, how: str):
    """Overrun the timeout while another program runs."""
    script = f"echo started $$ >> {spot}; exec sleep 600"
    if how == "thread":
        await asyncio.to_thread(subprocess.run, ["sh", "-c", script])
    else:
        await (await asyncio.create_subprocess_shell(script)).wait()


@tool(timeout=0.5, max_concurrency=1)
def hold_the_permit(spot: str):
    """Overrun the timeout, with the tool's only permit."""
    return block(spot)


@tool
def hold_the_gil(seconds: int):
    """Keep every other thread of the process from running."""
    ctypes.PyDLL(None).sleep(seconds)


@tool
def compute(spot: str):
    """Once let go, run pure Python for three seconds."""
    block(spot)
    end = time.monotonic() + 3
    while time.monotonic() < end:
        pass


def render_slowly(result):
    time.sleep(1.5)
    return result


@tool(timeout=0.5, render=render_slowly)
def return_in_time():
    """Return at once, and be rendered only after the timeout."""
    return "rendered"


@tool(idempotent=True)
def too_large():
    """Return more than can be kept."""
    return "x" * 2**21


@tool
def own_pid(megabytes: int = 0):
    """Use some memory, and say in which process."""
    _ = b"x" * (megabytes * 2**20)
    return os.getpid()


@tool
def spawn():
    """Use multiprocessing in the way that is the default on macOS."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(abs, [-3])


if os.environ.get("AT_IMPORT"):
    import numpy

    generator = numpy.random.default_rng()
    numpy.random.random()
    ThreadPoolExecutor(1, thread_name_prefix="early").submit(time.sleep, 600)

    @tool
    def draw():
        """Draw random numbers."""
        return [numpy.random.random(), generator.random()]


@tool
def fork_and_terminate(spot: str):
    """Use multiprocessing."""
    process = multiprocessing.get_context("fork").Process(target=block, args=[spot])
    process.start()
    while not Path(spot).exists():
        time.sleep(0.01)
    process.terminate()
    process.join()
    return process.exitcode


@tool
def report(spot: str, ctx: ToolContext):
    """Report progress once, then far too often."""
    ctx.progress("begun")
    block(spot)
    for row in range(1, 50_001):
        ctx.progress(f"row {row}", row / 50_000)


@tool
def flaky(ctx: ToolContext):
    """Ask for one more try."""
    if ctx.attempt == 1:
        raise Retry(after=0)
    return ctx.idempotency_key


def remember_and_log(secret: str):
    """Log in both ways, and leave a context variable behind."""
    before = seen.get()
    seen.set(secret)
    structlog.get_logger().info("from.structlog")
    logging.getLogger("theirs").info("from.logging")
    return before


async def remember_async(secret: str):
    """The same, on the loop."""
    await asyncio.sleep(0)
    return remember_and_log(secret)


remember = tool(remember_and_log, name="remember")
remember_on_loop = tool(remember_async)


def preview(arguments, ctx):
    match arguments["amount"]:
        case 0:
            raise ToolError("Nothing to pay.")
        case 1:
            raise KeyError("a bug")
        case 2:
            block(arguments["spot"])
        case 3:
            os._exit(1)
    return f"Pay {arguments['amount']} as {arguments['reference']}"


@tool(approval=Approval(preview=preview), dedupe=True)
def pay(
    amount: int,
    reference: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)],
    spot: str = "",
):
    """Needs approval, and has a default that differs each time."""
    return f"Pay {amount} as {reference}"


@tool(approval=True)
def stamp(text: Annotated[str, AfterValidator(lambda text: f"{text}-{uuid.uuid4().hex}")]):
    """Needs approval, and never validates to the same thing twice."""
    return text


@tool
def misbehave(how: str):
    """Do what no tool should."""
    match how:
        case "exit":
            sys.exit(3)
        case "interrupt":
            raise KeyboardInterrupt
        case "stop_iteration":
            raise StopIteration
        case "cancelled_error":
            raise asyncio.CancelledError
        case "unserialisable":
            return object()
        case "huge":
            return "x" * 100_000_000
        case "local_string":
            return enum.StrEnum("Local", ["odd"]).odd
        case "hard_exit":
            os._exit(0)
        case "segfault":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
    return None


@tool
async def misbehave_async(how: str):
    """The same, on the loop and in a task of its own."""

    async def inner():
        return misbehave(how)

    return await asyncio.create_task(inner())


@tool(idempotent=RELEASE == "new", approval=RELEASE == "old")
def changed(fail: bool = False):
    """Has other options in each release."""
    if fail:
        raise RuntimeError
    return RELEASE


@tool(queue="side")
def aside():
    """On another queue."""
    return "aside"


if RELEASE == "new":

    @tool
    def brand_new():
        """Only in the new release."""
        return RELEASE
