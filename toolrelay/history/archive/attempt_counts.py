"""Each worker's attempts at each tool, by the minute, the hour and the day."""

from collections import Counter
from collections.abc import Sequence

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, select

from ...stats.attempts import Tally
from ...stats.counters import Counters
from ..attempt_stats import SPANS
from .database import insert_all
from .schema import read_meta, write_meta
from .tables import attempt_counts as table
from .tables import column_text, plain_text

_CLOSED_UNTIL = "attempts_closed_until"
_REPLACE = "ON CONFLICT (span, start, tool, worker, build) DO UPDATE SET record = excluded.record"


def add_minute(connection: Connection, minute: int, tallies: Sequence[Tally]) -> None:
    """Add a minute's tallies to its minute, hour and day, unless that was done before."""
    if minute < _closed_until(connection):
        return
    for span, longest in SPANS.items():
        start = minute // span * span
        own = select(table.c.tool, table.c.worker, table.c.build, table.c.record)
        found = connection.execute(own.where(table.c.span == span, table.c.start == start))
        records = {(row.tool, row.worker, row.build): row.record for row in found}
        rows = []
        for tally in tallies:
            names = {"tool": tally.tool, "worker": tally.worker, "build": tally.build or ""}
            key = {column: column_text(name) for column, name in names.items()}
            so_far = records.get((key["tool"], key["worker"], key["build"]), "{}")
            record = to_json(Counter(from_json(so_far)) + tally.counts.values).decode()
            rows.append({"span": span, "start": start, **key, "record": record})
        insert_all(connection, table, rows, _REPLACE)
        expired = table.c.start < start - longest - span
        connection.execute(table.delete().where(table.c.span == span, expired))
    write_meta(connection, _CLOSED_UNTIL, minute + 60)


def read(
    connection: Connection, span: int, since: int, tool: str | None
) -> tuple[list[Tally], int]:
    """One tally for each tool, worker and build; and the first second that they do not cover."""
    wanted = select(table).where(table.c.span == span, table.c.start >= since)
    if tool is not None:
        wanted = wanted.where(table.c.tool == column_text(tool))
    while True:
        until = _closed_until(connection)
        rows = connection.execute(wanted.order_by(table.c.start)).all()
        if until == _closed_until(connection):
            break
    sums: dict[tuple[str, str, str], Counter[str]] = {}
    for row in rows:
        key = row.tool, row.worker, row.build
        sums[key] = counts = sums.pop(key, None) or Counter()  # The latest goes last.
        counts.update(from_json(row.record))
    return [
        Tally(
            since, plain_text(name), plain_text(worker), plain_text(build) or None, Counters(counts)
        )
        for (name, worker, build), counts in sums.items()
    ], until


def _closed_until(connection: Connection) -> int:
    return int(read_meta(connection, _CLOSED_UNTIL) or 0)
