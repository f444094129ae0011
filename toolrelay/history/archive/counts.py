"""Each tool's counters by the minute and by the hour, as running totals."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Table, select

from .database import insert_all
from .schema import read_meta, write_meta
from .tables import hours, minutes

_HOURS_KEPT_SECONDS = 91 * 86400
_MINUTES_KEPT_SECONDS = 26 * 3600

Counts = Mapping[str, int]
Periods = Mapping[str, Mapping[int, Counts]]
"""Each tool's busy minutes or hours in order, by their first second."""


def closed_until(connection: Connection) -> int:
    """The end of the last hour that has been counted, in seconds."""
    return int(read_meta(connection, "hours_closed_until") or 0)


def add_minutes(connection: Connection, periods: Periods) -> None:
    _append(connection, minutes, periods)


def close_hours(connection: Connection, periods: Periods, since: int, until: int) -> None:
    """Add the hours between `since` and `until`, unless another orchestrator has done so."""
    if closed_until(connection) != since:
        return
    _append(connection, hours, periods)
    for table, kept in ((hours, _HOURS_KEPT_SECONDS), (minutes, _MINUTES_KEPT_SECONDS)):
        connection.execute(table.delete().where(table.c.start < until - kept))
    write_meta(connection, "hours_closed_until", until)


def _append(connection: Connection, table: Table, periods: Periods) -> None:
    """A period that is no later than the tool's last row has been added before."""
    for tool, own in periods.items():
        last, total = _latest(connection, table, tool)
        rows = []
        for start, counted in own.items():
            if start > last:
                before, total = total, total + Counter(counted)
                totals = {"total_before": _text(before), "total_after": _text(total)}
                rows.append({"tool": tool, "start": start, **totals})
        insert_all(connection, table, rows)


def count(
    connection: Connection, table: Table, edges: Mapping[str, Sequence[int]]
) -> dict[str, list[Counts]]:
    """What each tool counted between each of its edges and the next."""
    steps: dict[str, list[Counts]] = {}
    for tool, own in edges.items():
        first = select(table.c.total_before).where(table.c.tool == tool).order_by(table.c.start)
        last = select(table.c.total_after).where(table.c.tool == tool)
        wanted = [first.where(table.c.start >= at) for at in own]
        wanted.append(last.order_by(table.c.start.desc()))
        # One statement, so that a row that is added meanwhile is in all of these or in none.
        together = select(*(query.limit(1).scalar_subquery() for query in wanted))
        *totals, latest = connection.execute(together).one()
        levels = [Counter(from_json(total or latest or "{}")) for total in totals]
        steps[tool] = [later - earlier for earlier, later in pairwise(levels)]
    return steps


def _latest(connection: Connection, table: Table, tool: str) -> tuple[int, Counter[str]]:
    own = select(table.c.start, table.c.total_after).where(table.c.tool == tool)
    row = connection.execute(own.order_by(table.c.start.desc()).limit(1)).first()
    return (row.start, Counter(from_json(row.total_after))) if row else (0, Counter())


def _text(total: Counts) -> str:
    return to_json(total).decode()
