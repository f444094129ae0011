"""Each tool's counters by the hour, for windows longer than the day that Redis keeps."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, select

from .schema import read_meta, write_meta
from .tables import hours

_KEPT_SECONDS = 91 * 86400

Counts = Mapping[str, int]


def closed_until(connection: Connection) -> int:
    """The end of the last hour that has been counted, in seconds."""
    return int(read_meta(connection, "hours_closed_until") or 0)


def close(
    connection: Connection, counts: Mapping[str, Mapping[int, Counts]], since: int, until: int
) -> None:
    """`counts` has each tool's busy hours in order. Nothing changes if they are already in."""
    if closed_until(connection) != since:
        return
    for tool, own in counts.items():
        total = _latest_total(connection, tool)
        for start, counted in own.items():
            before, total = total, total + Counter(counted)
            totals = {
                "total_before": to_json(before).decode(),
                "total_after": to_json(total).decode(),
            }
            connection.execute(hours.insert().values(tool=tool, start=start, **totals))
    connection.execute(hours.delete().where(hours.c.start < until - _KEPT_SECONDS))
    write_meta(connection, "hours_closed_until", until)


def count(
    connection: Connection, tools: Sequence[str], edges: Sequence[int]
) -> dict[str, list[Counts]]:
    """What each tool counted between each edge and the next."""
    steps: dict[str, list[Counts]] = {}
    for tool in tools:
        first = select(hours.c.total_before).where(hours.c.tool == tool).order_by(hours.c.start)
        at_edges = (first.where(hours.c.start >= at).limit(1).scalar_subquery() for at in edges)
        totals = connection.execute(select(*at_edges)).one()
        latest = _latest_total(connection, tool)
        levels = [latest if total is None else Counter(from_json(total)) for total in totals]
        steps[tool] = [later - earlier for earlier, later in pairwise(levels)]
    return steps


def _latest_total(connection: Connection, tool: str) -> Counter[str]:
    last = select(hours.c.total_after).where(hours.c.tool == tool).order_by(hours.c.start.desc())
    return Counter(from_json(connection.scalar(last.limit(1)) or "{}"))
