"""Tools that pay into a file. A test says how each order's next tries end, in a second file."""

import asyncio
import os
from pathlib import Path

from toolrelay import Dedupe, File, Retry, ToolContext, agent_tool, tool


async def charge(order: str, ctx: ToolContext, cents: int = 2000):
    """Charge for an order."""
    bank = Path(os.environ["BANK"])
    plan = bank / f"{order}.plan"
    how, *later = (plan.read_text().split() if plan.exists() else None) or ["pay"]
    plan.write_text(" ".join(later))
    if how == "busy":
        raise Retry
    with (bank / order).open("a") as book:
        book.write(f"{ctx.idempotency_key}\n")
    if how == "raise":
        raise TimeoutError("The bank did not answer.")
    if how == "hang":
        await asyncio.Event().wait()
    endings = {"odd": object(), "long": "x" * 40_000, "file": File(b"receipt", "receipt.txt")}
    return endings.get(how, f"Paid {cents} with {ctx.idempotency_key}.")


def paying(name, **options):
    return tool(charge, name=name, **{"max_attempts": 1, "max_result_chars": 50_000, **options})


TOOLS = [
    paying("pay"),
    paying("pay_with_key", idempotent=True),
    paying("pay_once", dedupe=["order"]),
    paying("pay_later", background=True),
    paying("pay_directly", dedupe=True, return_direct=True),
    paying(
        "pay_own", dedupe=Dedupe(arguments=["order"], context=[], seconds=99, per_customer=True)
    ),
    paying(
        "use_coupon", dedupe=Dedupe(arguments=["order"], context=[], seconds=99, per_customer=False)
    ),
    agent_tool(name="clerk", description="Pays.", instructions="Pay.", tools=["pay"]),
    agent_tool(name="late_clerk", description="Pays.", instructions="Pay.", tools=["pay_later"]),
]
