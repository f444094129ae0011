"""Tools whose effects are lines in a file, where no fault in Redis can add or hide one.

A release's workers run them too, so this file imports only public names of toolrelay.
"""

import asyncio
import json
import os
import secrets
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import toolrelay
from toolrelay import Retry, ToolContext, ToolError, tool

KINDS = {
    "charge": {},
    "lookup": {"idempotent": True},
    "reserve": {"dedupe": ["label"]},
    "refund": {"approval": True},
    "export": {"background": True},
    "engrave": {"max_concurrency": 2},
    "reluctant": {},
}


ERRAND_KINDS = {
    "pay": {},
    "pay_once": {"dedupe": ["label"]},
    "pay_with_key": {"idempotent": True, "max_attempts": 2},
}
ERRAND_TIMEOUT = 3

SESSION_IDLE = 2
_SURVEY_STEPS = 20

JOB_SECONDS = 8
AGENTS = ("delegate", "delegate_again")
"""For a top run, and for its sub-agents."""

THREADS_QUEUE = "threads"
"""Served only by workers that run plain tools in threads, which cannot be killed."""


def result_for(receipt, size):
    """What a tool returns: its receipt, repeated up to `size` bytes so that damage would show."""
    return " ".join([receipt] * max(1, size // (len(receipt) + 1)))


def _append(**line):
    # One write to a file opened for appending: whole or absent, whenever SIGKILL comes.
    with Path(os.environ["CHAOS_JOURNAL"]).open("ab", buffering=0) as journal:
        journal.write(json.dumps({**line, "at": time.time()}).encode() + b"\n")


@contextmanager
def effect(name, label, seconds, size, ctx, **more):
    if name.startswith("reluctant") and ctx.attempt == 1:
        raise Retry(after=0.05)
    receipt = secrets.token_hex(8)
    _append(
        receipt=receipt,
        tool=name,
        conversation=ctx.values["conversation"],
        label=label,
        call_id=f"{ctx.run_id}.{ctx.tool_call_id}",
        idempotency_key=ctx.idempotency_key,
        worker=os.environ["CHAOS_WORKER"],
        pid=os.getpid(),
        seconds=seconds,
        size=size,
        **more,
    )
    yield result_for(receipt, size)
    _append(receipt=receipt)


def _define(kind, options):
    def plain(label: str, seconds: float, ctx: ToolContext, size: int = 0) -> str:
        with effect(f"{kind}_plain", label, seconds, size, ctx) as result:
            time.sleep(seconds)
        return result

    async def awaited(label: str, seconds: float, ctx: ToolContext, size: int = 0) -> str:
        with effect(f"{kind}_async", label, seconds, size, ctx) as result:
            await asyncio.sleep(seconds)
        return result

    options = {"description": "Take effect, and then take some time.", **options}
    yield tool(plain, name=f"{kind}_plain", **options)
    yield tool(awaited, name=f"{kind}_async", **options)


def _next_ending(label, endings):
    """A file's length counts how often the errand's tool has run, on any worker."""
    with Path(os.environ["CHAOS_JOURNAL"]).with_name(label).open("ab", buffering=0) as counter:
        counter.write(b".")
        return dict(enumerate(endings.split(), 1)).get(counter.tell())


def _define_for_errands(name, options):
    async def pay(label: str, seconds: float, endings: str, ctx: ToolContext) -> object:
        """Take effect, and then end in the next of these ways. Or `decline`, with no effect."""
        ending = _next_ending(label, endings)
        if ending == "decline":
            raise ToolError("The card was declined.")
        with effect(name, label, seconds, 0, ctx, ending=ending) as result:
            await asyncio.sleep(3600 if ending == "hang" else seconds)
        if ending == "raise":
            raise ConnectionError("The bank hung up.")
        return object() if ending == "unreadable" else result

    return tool(pay, name=name, timeout=ERRAND_TIMEOUT, **options)


@tool
def crunch(label: str, seconds: float, ctx: ToolContext) -> str:
    """Take effect, and then compute in pure Python."""
    with effect("crunch", label, seconds, 0, ctx) as result:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            sum(n * n for n in range(1000))
    return result


@tool(queue=THREADS_QUEUE, timeout=0.5, max_concurrency=1)
def hang(label: str, seconds: float, ctx: ToolContext) -> None:
    """Take effect, and then never return."""
    with effect("hang", label, seconds, 0, ctx):
        threading.Event().wait()


@contextmanager
def _effects(name, label, seconds, ctx):
    """One for each call. A call of no seconds spoils any batch that it is not alone in."""
    if len(label) > 1 and 0 in seconds:
        raise ValueError("This batch must be split.")
    with ExitStack() as stack:
        calls = zip(label, seconds, ctx, strict=True)
        yield [stack.enter_context(effect(name, each, took, 0, its)) for each, took, its in calls]


def embed_plain(label: list[str], seconds: list[float], ctx: list[ToolContext]) -> list[str]:
    """Take effect in a batch, and then take some time."""
    with _effects("embed_plain", label, seconds, ctx) as results:
        time.sleep(max(seconds))
    return results


async def embed_async(label: list[str], seconds: list[float], ctx: list[ToolContext]) -> list[str]:
    """Take effect in a batch, and then take some time."""
    with _effects("embed_async", label, seconds, ctx) as results:
        await asyncio.sleep(max(seconds))
    return results


async def job(label: str, seconds: float, report: str, ctx: ToolContext) -> None:
    """Start a job that reports `early`, `soon`, `twice` or `late`, and then take some time."""
    with effect("job", label, seconds, 0, ctx, token=ctx.completion_token, report=report):
        await asyncio.sleep(seconds)


def notebook(ctx: ToolContext):
    yield secrets.token_hex(8)


def jot(label: str, seconds: float, ctx: ToolContext) -> str:
    """Take effect in the conversation's session, and then take some time."""
    with effect("jot", label, seconds, 0, ctx, session=ctx.session) as result:
        time.sleep(seconds)
    return result


def _survey(name, label, seconds, ctx):
    """Yields the result, and then the time to take before each of its checkpoints."""
    resumed = ctx.last_checkpoint
    saved = {"call_id": ctx.call_id, "attempt": ctx.attempt, "step": (resumed or {}).get("step", 0)}
    ctx.checkpoint(saved)
    left = range(saved["step"], _SURVEY_STEPS)
    each = seconds / _SURVEY_STEPS
    more = {"attempt": ctx.attempt, "resumed": resumed}
    with effect(name, label, each * len(left), 0, ctx, **more) as result:
        yield result
        for step in left:
            yield each
            ctx.checkpoint(saved | {"step": step + 1})


def survey_plain(label: str, seconds: float, ctx: ToolContext) -> str:
    """Take some time, in steps that are each followed by a checkpoint."""
    result = next(steps := _survey("survey_plain", label, seconds, ctx))
    for pause in steps:
        time.sleep(pause)
    return result


async def survey_async(label: str, seconds: float, ctx: ToolContext) -> str:
    """Take some time, in steps that are each followed by a checkpoint."""
    result = next(steps := _survey("survey_async", label, seconds, ctx))
    for pause in steps:
        await asyncio.sleep(pause)
    return result


TOOLS = [defined for kind, options in KINDS.items() for defined in _define(kind, options)]
TOOLS += [crunch, hang, *(_define_for_errands(*kind) for kind in ERRAND_KINDS.items())]
if hasattr(toolrelay, "agent_tool"):  # The first release has neither kind.
    TOOLS += [tool(job, deferred=JOB_SECONDS)]
    TOOLS += [
        toolrelay.agent_tool(name=name, description="Help.", instructions="", tools=["*"])
        for name in AGENTS
    ]
if hasattr(toolrelay, "session"):
    TOOLS += [tool(jot, session=toolrelay.session(notebook, idle=SESSION_IDLE, per_worker=4))]
if hasattr(toolrelay, "Cache"):
    TOOLS += _define("quote", {"idempotent": True, "cache": 5})
if hasattr(toolrelay.Client, "send_message"):
    TOOLS += _define("linger", {"detach_after": 0.2})
if hasattr(toolrelay, "Limit"):
    _SURVEYS = toolrelay.Limit("surveys", max_concurrency=4)
    TOOLS += [tool(each, idempotent=True, limit=_SURVEYS) for each in (survey_plain, survey_async)]
if hasattr(toolrelay, "Batch"):
    BATCH = toolrelay.Batch(max_size=8, max_wait=0.2)
    TOOLS += [tool(each, idempotent=True, batch=BATCH) for each in (embed_plain, embed_async)]
SPECS = {defined.spec.name: defined.spec for defined in TOOLS}
