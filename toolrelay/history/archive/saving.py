"""Writing copies of runs, and deleting them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Table, select

from ...records import FAILURES
from ...stats.reader import UNKNOWN_TOOL
from ..copies import Copy
from ..rows import CallRow, RunRow
from . import tables
from .database import insert_all
from .tables import attempt_mark, column_text
from .transcripts import SavedContents

_FLUSH_CHARS = 4 * 2**20
_RUNS_PER_EXPIRY = 500
_CALLS_PER_EXPIRY = 10_000
_KEYS_PER_EXPIRY = 10_000
_NEVER = 2**52
_REPLACE_KEY = (
    "ON CONFLICT (digest) DO UPDATE SET run_id = excluded.run_id, request = excluded.request, "
    "expires_at = excluded.expires_at"
)


class _Rows:
    """Gathers rows, and inserts them whenever they come to a few megabytes."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._waiting: dict[Table, list[dict[str, Any]]] = defaultdict(list)
        self._chars = 0

    def add(self, table: Table, **row: Any) -> None:
        self._waiting[table].append(row)
        self._chars += len(row.get("record", ""))
        if self._chars > _FLUSH_CHARS:
            self.flush()

    def flush(self) -> None:
        for table, rows in self._waiting.items():
            insert_all(self._connection, table, rows)
        self._waiting.clear()
        self._chars = 0


def save(connection: Connection, copies: Sequence[Copy]) -> None:
    """A copy that is no newer than the archive's is passed over, and so is an erased run's."""
    states = [copy.row.parse_state() for copy in copies]
    runs = tables.runs
    wanted = select(runs.c.id, runs.c.version).where(runs.c.id.in_([s["id"] for s in states]))
    versions = {row.id: row.version for row in connection.execute(wanted)}
    gone = select(tables.erased.c.run_id).where(
        tables.erased.c.run_id.in_([s["id"] for s in states])
    )
    erased = set(connection.scalars(gone))
    newer = [
        (state, copy)
        for state, copy in zip(states, copies, strict=True)
        if state.get("version", 0) > versions.get(state["id"], -1) and state["id"] not in erased
    ]
    delete_runs(connection, [state["id"] for state, _ in newer if state["id"] in versions])
    rows = _Rows(connection)
    for state, copy in newer:
        _add_run(rows, state, copy)
    rows.flush()
    _keep_idempotency_keys(connection, newer)
    by_expiry = sorted(newer, key=lambda pair: pair[1].expires_at)
    for digest, copy in {s["toolset"]: copy for s, copy in by_expiry if copy.toolset}.items():
        _keep_toolset(connection, digest, copy)


def _add_run(rows: _Rows, state: dict[str, Any], copy: Copy) -> None:
    run_id, customer = state["id"], state.get("customer")
    owner = {"tenant": column_text(state["tenant"]), "customer": customer and column_text(customer)}
    works_for = state.get("parent_call_id", "").partition(".")[0] or None
    fields: dict[str, str] = {}
    place, has_doubt, contents = 0, False, SavedContents()
    for number, (kind, values) in enumerate(copy.pieces):
        if kind == "calls":
            for row in values:
                call = row.parse_state()
                columns = _call_columns(call) | _record(row)
                rows.add(tables.calls, run_id=run_id, place=place, **owner, **columns)
                contents.add(call["id"], row)
                place, has_doubt = place + 1, has_doubt or "holds_run" in call
        elif values:
            last = from_json(values[-1])["id"] if kind == "events" else number
            kept = contents.left_out_of(values) if kind == "transcript" else values
            record = to_json(kept).decode()
            rows.add(tables.pieces, run_id=run_id, kind=kind, number=last, record=record)
        if kind == "fields":
            named = zip(values[::2], values[1::2], strict=True)
            fields |= {name: value for name, value in named if name in ("files", "folders")}
    for folder in set(fields.get("folders", "").split()):
        rows.add(tables.folders, run_id=run_id, folder=folder)
    rows.add(
        tables.runs,
        id=run_id,
        position=int(state["position"]),
        version=state.get("version", 0),
        expires_at=_NEVER if has_doubt else copy.expires_at,
        is_open=None if state.get("retained") else True,
        **owner,
        conversation_id=column_text(state["conversation_id"]),
        status=state["status"],
        call_count=place,
        parent_id=state.get("previous_run_id") or state.get("forked_from") or works_for,
        is_child=True if works_for else None,
        asked=state.get("asked_digest"),
        answer=state.get("answer_digest"),
        files=fields.get("files"),
        **_record(copy.row),
    )


def _call_columns(call: dict[str, Any]) -> dict[str, object]:
    """These mirror the facets in lua/core/index.lua."""
    tool = column_text(call["tool"]) if "version" in call else UNKNOWN_TOOL
    return {
        "id": call["id"],
        "position": int(call["position"]),
        "tool": tool,
        "status": call["status"],
        "failed_tool": tool if call["status"] in FAILURES else None,
        "error_type": column_text(call["error"]["type"]) if "error" in call else None,
        "lookup_key": re.sub(r"(?<=.)~.*", "", call["id"].partition(".")[2]),
        "in_doubt": call.get("in_doubt") or None,
        **_attempt_columns(call.get("attempts", ())),
    }


def _attempt_columns(attempts: Sequence[dict[str, Any]]) -> dict[str, object]:
    places = [(attempt["worker"], attempt.get("build")) for attempt in attempts]
    worker, build = last = places[-1] if places else (None, None)
    marks = {
        attempt_mark(*wanted)
        for other in places
        if other != last
        for wanted in (other, (other[0], None), (None, other[1]))
    }
    return {
        "worker": worker and column_text(worker),
        "build": build and column_text(build),
        "earlier": " ".join(sorted(marks)) or None,
    }


def _record(row: RunRow | CallRow) -> dict[str, object]:
    record = to_json(row).decode()
    return {"record": record, "size": len(record)}


def _keep_idempotency_keys(
    connection: Connection, copies: Sequence[tuple[dict[str, Any], Copy]]
) -> None:
    keys = {
        state["idempotency"]: {
            "digest": state["idempotency"],
            "run_id": state["id"],
            "request": state["request_digest"],
            "expires_at": copy.expires_at,
        }
        for state, copy in copies
        if "request_digest" in state
    }
    insert_all(connection, tables.idempotency_keys, list(keys.values()), _REPLACE_KEY)


def _keep_toolset(connection: Connection, digest: str, copy: Copy) -> None:
    table = tables.toolsets
    expires_at = connection.scalar(select(table.c.expires_at).where(table.c.digest == digest))
    if expires_at is None:
        row = {"digest": digest, "expires_at": copy.expires_at, "record": copy.toolset}
        connection.execute(table.insert().values(row))
    elif expires_at < copy.expires_at:
        extend = table.update().where(table.c.digest == digest).values(expires_at=copy.expires_at)
        connection.execute(extend)


def find_expired(connection: Connection, now: int) -> tuple[list[str], list[str]]:
    """Some runs whose retention has ended, and the folders of the store that they use."""
    runs, folders = tables.runs, tables.folders
    due = select(runs.c.id, runs.c.call_count).where(runs.c.expires_at <= now)
    ids, calls = [], 0
    # Among equals the newest come first, since they may link to the others.
    in_order = due.order_by(runs.c.expires_at, runs.c.position.desc())
    for run_id, count in connection.execute(in_order.limit(_RUNS_PER_EXPIRY)):
        if calls < _CALLS_PER_EXPIRY:
            ids.append(run_id)
            calls += count
    used = select(folders.c.folder).where(folders.c.run_id.in_(ids)).distinct()
    return ids, list(connection.scalars(used)) if ids else []


def delete_expired(connection: Connection, run_ids: Sequence[str], now: int) -> None:
    """A run that has been retried since it was found has a later expiry, and stays."""
    runs = tables.runs
    due = select(runs.c.id).where(runs.c.id.in_(run_ids), runs.c.expires_at <= now)
    delete_runs(connection, list(connection.scalars(due)))
    connection.execute(tables.toolsets.delete().where(tables.toolsets.c.expires_at <= now))
    keys = tables.idempotency_keys
    oldest = select(keys.c.digest).where(keys.c.expires_at <= now).order_by(keys.c.expires_at)
    connection.execute(keys.delete().where(keys.c.digest.in_(oldest.limit(_KEYS_PER_EXPIRY))))


def delete_runs(connection: Connection, run_ids: Sequence[str]) -> None:
    if run_ids:
        connection.execute(tables.runs.delete().where(tables.runs.c.id.in_(run_ids)))
        for table in (tables.calls, tables.pieces, tables.folders):
            connection.execute(table.delete().where(table.c.run_id.in_(run_ids)))
