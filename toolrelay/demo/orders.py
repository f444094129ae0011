"""A shop's support desk: a lookup, and an action that a person confirms."""

import sqlite3
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from toolrelay import Approval, ToolContext, ToolError, tool

from .database import transaction

OrderId = Annotated[str, Field(pattern=r"^ORD-[0-9]{4}$", description="In the form ORD-1234.")]


@dataclass
class Order:
    id: str
    item: str
    total: str
    status: str


@tool(idempotent=True, timeout=60)
def get_order(order_id: OrderId, ctx: ToolContext) -> Order:
    """Look up one of the customer's orders: its item, total and status."""
    with transaction() as db:
        return _find(db, order_id, ctx)


def _describe_cancellation(arguments: dict[str, Any], ctx: ToolContext) -> str:
    # Raising here spares the person a question about an order that cannot be cancelled.
    with transaction() as db:
        order = _find_unshipped(db, arguments["order_id"], ctx)
    return f"Cancel {order.id} ({order.item}, {order.total}), which is {order.status}."


@tool(approval=Approval(preview=_describe_cancellation), dedupe=["order_id"], timeout=60)
def cancel_order(order_id: OrderId, ctx: ToolContext, reason: str | None = None) -> str:
    """Cancel one of the customer's orders that has not shipped.

    Args:
        reason: Why, if the customer said.
    """
    with transaction() as db:
        # Checked again, as it may have shipped while the approval waited.
        order = _find_unshipped(db, order_id, ctx)
        if order.status == "cancelled":
            return f"{order_id} was already cancelled."
        db.execute(
            "UPDATE orders SET status = 'cancelled', reason = ? WHERE id = ?", (reason, order_id)
        )
    return f"{order_id} is cancelled."


def _find(db: sqlite3.Connection, order_id: str, ctx: ToolContext) -> Order:
    # From the context, which the application sets. An argument would let the model pick anyone.
    customer_id = ctx.values.get("customer_id")
    if not isinstance(customer_id, str):
        raise ToolError(
            "No customer is signed in. To see the sample orders, start the run with the context "
            '{"customer_id": "C-1"}.'
        )
    row = db.execute(
        "SELECT id, item, total, status FROM orders WHERE id = ? AND customer_id = ?",
        (order_id, customer_id),
    ).fetchone()
    if row is None:
        # The same answer for another customer's order, so that nobody learns that it exists.
        raise ToolError(f"Order {order_id} was not found.")
    return Order(*row)


def _find_unshipped(db: sqlite3.Connection, order_id: str, ctx: ToolContext) -> Order:
    order = _find(db, order_id, ctx)
    if order.status == "shipped":
        raise ToolError(f"{order_id} has already shipped, so it cannot be cancelled.")
    return order
