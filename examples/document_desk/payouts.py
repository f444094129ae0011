"""A tool with a side effect. A SQLite file stands in for the bank."""

import os
import sqlite3
from contextlib import closing

from pydantic import PositiveInt

from toolrelay import Approval, Dedupe, ToolContext, ToolError, tool

YEAR = 365 * 86400


def preview(arguments: dict[str, int], ctx: ToolContext) -> str:
    if ctx.customer is None:
        raise ToolError("This run names no customer, so there is nobody to pay.")
    return f"Pay ${arguments['cents'] / 100:,.2f} to {ctx.customer} for claim {arguments['claim']}"


@tool(
    approval=Approval(preview=preview),
    dedupe=Dedupe(arguments=["claim"], per_customer=True, seconds=YEAR),
    idempotent=True,
)
def pay_out(claim: int, cents: PositiveInt, ctx: ToolContext) -> dict[str, int]:
    """Pay a claim's total to the customer."""
    with closing(sqlite3.connect(os.environ.get("DESK_BANK", "bank.db"))) as bank, bank:
        bank.execute("CREATE TABLE IF NOT EXISTS payouts (key UNIQUE, customer, claim, cents)")
        bank.execute(
            "INSERT OR IGNORE INTO payouts VALUES (?, ?, ?, ?)",
            (ctx.idempotency_key, ctx.customer, claim, cents),
        )
    return {"paid_cents": cents}
