"""Costs as whole numbers, which Lua and both databases add exactly."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

_MILLION = 10**6


def cost_counts(costs: Sequence[str]) -> dict[str, int]:
    millionths, rest = divmod(round(sum(map(Decimal, costs)) * _MILLION**2), _MILLION)
    return {"priced": len(costs), "cost_millionths": millionths, "cost_trillionths": rest}


def cost_of(counts: Mapping[str, int]) -> str | None:
    """The sum of some `cost_counts`, as a decimal number. None if nothing had a price."""
    if not counts.get("priced"):
        return None
    cost = Decimal(counts["cost_millionths"] * _MILLION + counts["cost_trillionths"]).scaleb(-12)
    return f"{cost.normalize():f}"
