"""Tools with the options that came after format 1: customers, files, jobs, questions and agents.

They record their effects as those of shop.py do.
"""

import asyncio
import json
import os
from pathlib import Path
from typing import Literal

from toolrelay import Dedupe, File, Question, ToolContext, agent_tool, tool

FOLDER = Path(os.environ["SHOP_FOLDER"])


def record(label: str, ctx: ToolContext, **more: object) -> None:
    effect = {"label": label, "key": ctx.idempotency_key, **more}
    with (FOLDER / "effects").open("ab", buffering=0) as effects:
        effects.write(json.dumps(effect).encode() + b"\n")


async def transfer(
    label: str,
    ctx: ToolContext,
    then: Literal["succeed", "fail", "hang"] = "succeed",
    cents: int = 100,
    padding: int = 0,
) -> dict:
    """Have an effect, and then end in the given way. After the upgrade it always succeeds."""
    record(label, ctx)
    if not (FOLDER / "upgraded").exists():
        if then == "fail":
            raise RuntimeError("The bank hung up.")
        if then == "hang":
            await asyncio.Event().wait()
    return {"did": label, "receipt": f"private receipt for {cents}" + "." * padding}


_BY_LABEL = {"arguments": ["label"], "seconds": 9000}

no_dedupe = tool(transfer, name="no_dedupe")
by_all = tool(transfer, name="by_all", dedupe=True)
by_list = tool(transfer, name="by_list", dedupe=["label"])
by_context = tool(transfer, name="by_context", dedupe=Dedupe(context=["user"], **_BY_LABEL))
by_customer = tool(
    transfer, name="by_customer", dedupe=Dedupe(context=[], per_customer=True, **_BY_LABEL)
)
by_tenant = tool(
    transfer, name="by_tenant", dedupe=Dedupe(context=[], per_customer=False, **_BY_LABEL)
)


@tool(dedupe=True)
def shout(label: str, document: File, ctx: ToolContext) -> dict:
    """Give a file back in capitals."""
    record(label, ctx)
    return {"loud": File(document.read().upper(), name="loud.txt")}


@tool(deferred=9000)
def render(label: str, ctx: ToolContext) -> None:
    """Start a job that reports later."""
    record(label, ctx, token=ctx.completion_token)


@tool
def choose() -> Question:
    """Ask a person."""
    return Question("Which account?", choices=["Current", "Savings"])


@tool(approval=True)
def sign(label: str, ctx: ToolContext) -> str:
    """Use the run's secret, once a person has approved."""
    record(label, ctx, secret=ctx.secrets["pen"])
    return "Signed."


helper = agent_tool(name="helper", description="Help.", instructions="Help.", tools=["choose"])
