"""The twins of the ledger's queries. Each takes and gives what its namesake in lua/ does."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, Table, bindparam, func, select, union

from ...records import Customer, Viewer
from ...records.filters import CallFilter, ListFilter, RunFilter
from ...redis.errors import Conflict, not_found
from ..key_lookups import Found
from .tables import attempt_mark, calls, column_text, idempotency_keys, pieces, runs, toolsets
from .transcripts import with_contents

_PAGE_CHARS = 2 * 2**20
_CALLS_PER_PAGE = 500
_BY_KEYS = select(idempotency_keys).where(
    idempotency_keys.c.digest.in_(bindparam("keys", expanding=True))
)

Condition = ColumnElement[bool]
Row = list[str | None]
"""As Lua would give it. `Archive.ask` reads it as one of the types in history/rows.py."""

QUERIES: dict[str, Callable[..., Any]] = {}


def _query(function: Callable[..., Any]) -> Callable[..., Any]:
    QUERIES[function.__name__] = function
    return function


def equal(table: Table, **wanted: str | None) -> list[Condition]:
    return [table.c[name] == column_text(text) for name, text in wanted.items() if text is not None]


def visible(table: Table, viewer: Viewer) -> list[Condition]:
    if isinstance(viewer, Customer):
        return equal(table, tenant=viewer.tenant, customer=viewer.id)
    return equal(table, tenant=viewer)


def listed(table: Table, wanted: ListFilter, viewer: Viewer) -> list[Condition]:
    """The conditions that every list has."""
    where = visible(table, viewer) + equal(table, customer=wanted.customer)
    if wanted.first_position is not None:
        where.append(table.c.position >= int(wanted.first_position))
    if wanted.end_position is not None:
        where.append(table.c.position < int(wanted.end_position))
    return where


def _find_run(connection: Connection, id: str, tenant: Viewer, *columns: str) -> Sequence[Any]:
    wanted = select(*runs.c[columns or ("id",)]).where(*equal(runs, id=id), *visible(runs, tenant))
    if (found := connection.execute(wanted).first()) is None:
        raise not_found("run")
    return found


def _page(
    connection: Connection, table: Table, key: str, where: Sequence[Condition], limit: int
) -> tuple[list[Row], int | None]:
    """Up to `limit` rows or a few megabytes, and the last one's key if there may be more."""
    newest_first = key == "position"
    column = table.c[key]
    first = select(column, table.c.size, table.c.record).where(*where).limit(limit + 1)
    some = first.order_by(column.desc() if newest_first else column).subquery()
    order = some.c[key].desc() if newest_first else some.c[key]
    summed = select(some, func.sum(some.c.size).over(order_by=order).label("total")).subquery()
    within = select(summed.c[key], summed.c.total, summed.c.record)
    within = within.where(summed.c.total - summed.c.size < _PAGE_CHARS).order_by(summed.c.total)
    found = connection.execute(within).all()
    more = len(found) > limit or (found and found[-1].total >= _PAGE_CHARS)
    return [from_json(row.record) for row in found[:limit]], found[:limit][-1][0] if more else None


def _flat(connection: Connection, run_id: str, kind: str) -> list[str]:
    wanted = select(pieces.c.record).where(*equal(pieces, run_id=run_id, kind=kind))
    return [text for record in connection.scalars(wanted) for text in from_json(record)]


@_query
def read_head(connection: Connection, id: str) -> tuple[Row, int]:
    record, expires_at = _find_run(connection, id, None, "record", "expires_at")
    return from_json(record), expires_at


@_query
def read_run(
    connection: Connection, id: str, tenant: Viewer, start: int = 0
) -> tuple[Row, list[Row], int | None, str | None, None]:
    record, files = _find_run(connection, id, tenant, "record", "files")
    where = [calls.c.run_id == id, calls.c.place >= start]
    rows, last = _page(connection, calls, "place", where, _CALLS_PER_PAGE)
    return from_json(record), rows, None if last is None else last + 1, files, None


@_query
def read_origin(connection: Connection, id: str, tenant: Viewer) -> list[str | None]:
    [record] = _find_run(connection, id, tenant, "record")
    flat = _flat(connection, id, "fields")
    fields = dict(zip(flat[::2], flat[1::2], strict=True))
    return [from_json(record)[0], *map(fields.get, ("context", "webhook_url", "files"))]


@_query
def read_transcript(
    connection: Connection, id: str, tenant: Viewer, cursor: None
) -> tuple[list[str], None]:
    _find_run(connection, id, tenant)
    return with_contents(connection, {id: _flat(connection, id, "transcript")})[id], None


@_query
def read_trace(
    connection: Connection, id: str, tenant: Viewer, after: int
) -> tuple[list[str], bool, bool]:
    _find_run(connection, id, tenant)
    later = (*equal(pieces, run_id=id, kind="events"), pieces.c.number > after)
    found = connection.scalars(
        select(pieces.c.record).where(*later).order_by(pieces.c.number).limit(2)
    ).all()
    events = (
        [text for text in from_json(found[0]) if from_json(text)["id"] > after] if found else []
    )
    return events, len(found) > 1, True


@_query
def read_call(connection: Connection, id: str, tenant: Viewer) -> Row:
    where = equal(calls, run_id=id.partition(".")[0], id=id) + visible(calls, tenant)
    if (record := connection.scalar(select(calls.c.record).where(*where))) is None:
        raise not_found("call")
    row: Row = from_json(record)
    return row


@_query
def read_toolset(connection: Connection, digest: str) -> list[str | None]:
    return [connection.scalar(select(toolsets.c.record).where(toolsets.c.digest == digest))]


@_query
def cancel_run(connection: Connection, id: str, tenant: Viewer, by: str | None) -> dict[str, bool]:
    """An archived run has ended, so there is nothing to cancel."""
    _find_run(connection, id, tenant)
    return {"cancelled": False}


@_query
def set_secrets(connection: Connection, id: str, tenant: Viewer, secrets: str) -> None:
    _find_run(connection, id, tenant)
    raise Conflict("This run and its calls have ended, so it keeps no secrets.")


def find_keys(connection: Connection, keys: Sequence[str]) -> Found:
    rows = connection.execute(_BY_KEYS, {"keys": keys})
    return {row.digest: (row.run_id, row.request) for row in rows}


@_query
def find_asked(
    connection: Connection, asked: str, answers: Sequence[str] | None, limit: int
) -> list[Sequence[Any]]:
    wanted = select(runs.c.id, runs.c.answer, runs.c.call_count).where(runs.c.asked == asked)
    if answers is not None:
        wanted = wanted.where(runs.c.answer.in_(answers))
    in_order = wanted.order_by(runs.c.answer.desc(), runs.c.position.desc())
    return list(connection.execute(in_order.limit(limit)))


@_query
def list_runs(
    connection: Connection, wanted: RunFilter, tenant: str | None
) -> tuple[list[Row], str | None]:
    where = equal(
        runs,
        status=wanted.status,
        conversation_id=wanted.conversation_id,
        parent_id=wanted.parent_run_id,
    )
    if wanted.parent_run_id is not None:
        where.append(runs.c.is_child.is_not(None))
    elif not wanted.children:
        where.append(runs.c.is_child.is_(None))
    return _list(connection, runs, where, wanted, tenant)


@_query
def list_calls(
    connection: Connection, wanted: CallFilter, tenant: str | None
) -> tuple[list[Row], str | None]:
    """Redis has every call that is in doubt, so nobody asks here for those."""
    where = equal(calls, status=wanted.status, error_type=wanted.error_type, lookup_key=wanted.key)
    if wanted.failed:
        where += [*equal(calls, failed_tool=wanted.tool), calls.c.failed_tool.is_not(None)]
    else:
        where += equal(calls, tool=wanted.tool)
    if wanted.in_doubt is False:
        where.append(calls.c.in_doubt.is_(None))
    if wanted.failed is False:
        where.append(calls.c.failed_tool.is_(None))
    if wanted.worker is not None or wanted.build is not None:
        where = [_attempted_there(where + listed(calls, wanted, tenant), wanted)]
    return _list(connection, calls, where, wanted, tenant)


def _attempted_there(where: list[Condition], wanted: CallFilter) -> Condition:
    """Two short lists, each from an index of its own. With OR, the whole table would be read."""
    last = equal(calls, worker=wanted.worker, build=wanted.build)
    mark = attempt_mark(wanted.worker, wanted.build)
    earlier = [calls.c.earlier.is_not(None), calls.c.earlier.contains(mark, autoescape=True)]
    newest = select(calls.c.position).order_by(calls.c.position.desc()).limit(wanted.limit + 1)
    both = (select(newest.where(*where, *there).subquery()) for there in (last, earlier))
    return calls.c.position.in_(union(*both))


def _list(
    connection: Connection,
    table: Table,
    where: list[Condition],
    wanted: ListFilter,
    tenant: str | None,
) -> tuple[list[Row], str | None]:
    where = [*where, *listed(table, wanted, tenant)]
    rows, last = _page(connection, table, "position", where, wanted.limit)
    return rows, None if last is None else f"{last:016}"


def read_piece(
    connection: Connection, id: str, kind: str, after: int
) -> tuple[int, list[str]] | None:
    later = (*equal(pieces, run_id=id, kind=kind), pieces.c.number > after)
    wanted = select(pieces.c.number, pieces.c.record).where(*later).order_by(pieces.c.number)
    if (found := connection.execute(wanted.limit(1)).first()) is None:
        return None
    return found.number, with_contents(connection, {id: from_json(found.record)})[id]
