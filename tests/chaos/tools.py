"""Tools whose effects are lines in a file, where no fault in Redis can add or hide one."""

import asyncio
import json
import os
import secrets
import time
from contextlib import contextmanager
from pathlib import Path

from toolrelay import Retry, ToolContext, tool

KINDS = {
    "charge": {},
    "lookup": {"idempotent": True},
    "reserve": {"dedupe": ["label"]},
    "refund": {"approval": True},
    "export": {"background": True},
    "engrave": {"max_concurrency": 2},
    "reluctant": {},
}


def _append(**line):
    # One write to a file opened for appending: whole or absent, whenever SIGKILL comes.
    with Path(os.environ["CHAOS_JOURNAL"]).open("ab", buffering=0) as journal:
        journal.write(json.dumps({**line, "at": time.time()}).encode() + b"\n")


@contextmanager
def _effect(name, label, seconds, ctx):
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
    )
    yield receipt
    _append(receipt=receipt)


def _define(kind, options):
    def plain(label: str, seconds: float, ctx: ToolContext) -> str:
        with _effect(f"{kind}_plain", label, seconds, ctx) as receipt:
            time.sleep(seconds)
        return receipt

    async def awaited(label: str, seconds: float, ctx: ToolContext) -> str:
        with _effect(f"{kind}_async", label, seconds, ctx) as receipt:
            await asyncio.sleep(seconds)
        return receipt

    options = {"description": "Take effect, and then take some time.", **options}
    yield tool(plain, name=f"{kind}_plain", **options)
    yield tool(awaited, name=f"{kind}_async", **options)


TOOLS = [defined for kind, options in KINDS.items() for defined in _define(kind, options)]
SPECS = {defined.spec.name: defined.spec for defined in TOOLS}
