"""A record's position is when it was made, in microseconds and unique. Cursors are positions."""

from datetime import datetime
from typing import Any


def between(since: datetime | None, until: datetime | None, cursor: str | None) -> dict[str, Any]:
    """The bounds of a list, as its query takes them. It has `since`, and stops short of `until`."""
    bounds = [cursor, until and f"{min(_milliseconds(until) * 1000, 10**16 - 1):016}"]
    return {
        "since": since and _milliseconds(since),
        "cursor": min(filter(None, bounds), default=None),
    }


def _milliseconds(moment: datetime) -> int:
    return max(round(moment.timestamp() * 1000), 0)
