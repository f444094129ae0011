"""Usage totals and the audit log: taking them from the ledger's journal, and reading them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, func, select

from ...jsontext import digest
from ...records import AuditEntry, UsageRow, Viewer
from ...records.costs import cost_counts, cost_of
from ...records.filters import AuditFilter
from ..erasures import StoredErasure
from . import erasure_rows, error_groups
from .database import insert_all
from .queries import equal, listed, visible
from .schema import read_meta, write_meta
from .tables import (
    USAGE_COUNTS,
    USAGE_KEYS,
    audit,
    column_text,
    erased,
    erasures,
    idempotency_keys,
    plain_text,
    usage,
)

_DELETED_AT_ONCE = 10_000
_ADD_UP = f"ON CONFLICT ({', '.join(USAGE_KEYS)}) DO UPDATE SET " + ", ".join(
    f"{name} = {usage.name}.{name} + excluded.{name}" for name in USAGE_COUNTS
)


def take(connection: Connection, entries: Sequence[Sequence[str]]) -> None:
    """Each entry is an id, a kind and JSON, in order. One that was taken before is passed over."""
    taken = _order(read_meta(connection, "journal_taken") or "0-0")
    position = connection.scalar(select(func.max(audit.c.position))) or 0
    totals: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    decisions, failures = [], []
    for entry_id, kind, text in entries:
        if _order(entry_id) <= taken:
            continue
        taken, entry = _order(entry_id), from_json(text)
        if kind == "audit":
            position = max(position + 1, entry["at"] * 1000)
            decisions.append(_audit_row(position, entry))
        elif kind == "failure":
            failures.append(entry)
        elif kind == "erasure":  # From lua/upgrades/migrations/move_erasures.lua.
            erasure_rows.add(connection, StoredErasure.model_validate(entry))
        elif kind == "usage":
            day = f"{datetime.fromtimestamp(entry['at'] / 1000, UTC):%F}"
            for row in entry["rows"]:
                key = (day, *(column_text(row.get(name, "")) for name in USAGE_KEYS[1:]))
                totals[key].update(_counts(row))
    rows = [
        dict(zip(USAGE_KEYS, key, strict=True)) | {name: counts[name] for name in USAGE_COUNTS}
        for key, counts in totals.items()
    ]
    insert_all(connection, usage, rows, _ADD_UP)
    insert_all(connection, audit, decisions)
    error_groups.add(connection, failures)
    write_meta(connection, "journal_taken", "{}-{}".format(*taken))


def add_erasure(connection: Connection, erasure: StoredErasure, by: str) -> None:
    """Store the erasure, and its entry in the audit log."""
    erasure_rows.add(connection, erasure)
    about = erasure.wanted.model_dump(include={"tenant", "customer", "run_id"}, exclude_none=True)
    entry = {"at": erasure.created_at, "action": "erase", "by": by, **about}
    last = connection.scalar(select(func.max(audit.c.position))) or 0
    insert_all(connection, audit, [_audit_row(max(last + 1, erasure.created_at * 1000), entry)])


def _order(entry_id: str) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split("-")))


def _counts(row: dict[str, Any]) -> dict[str, int]:
    counts = {name: int(row[name]) for name in USAGE_COUNTS if name in row}
    return counts | cost_counts(row.get("costs", ()))


def _audit_row(position: int, entry: dict[str, Any]) -> dict[str, object]:
    content = {name: entry.pop(name) for name in ("preview", "reason") if name in entry}
    conversation = entry.pop("conversation_id", None)
    return {
        "position": position,
        "tenant": column_text(entry["tenant"]),
        "customer": column_text(entry["customer"]) if "customer" in entry else None,
        "action": entry["action"],
        "run_id": column_text(entry["run_id"]) if "run_id" in entry else None,
        "conversation": conversation and digest(conversation),
        "record": to_json(entry).decode(),
        "content": to_json(content).decode() if content else None,
    }


def read_usage(
    connection: Connection,
    *,
    viewer: Viewer,
    customer: str | None,
    group_by: Sequence[str],
    since: datetime | None,
    until: datetime | None,
    now: datetime,
    skip: int,
    limit: int,
) -> list[UsageRow]:
    """Whole days in UTC: from the day of `since`, and up to the day of `until`."""
    # Two tenants may each have a customer of the same name.
    names = [*["tenant"] * ("customer" in group_by), *group_by]
    keys = [usage.c[name] for name in dict.fromkeys(names)]
    where = visible(usage, viewer) + equal(usage, customer=customer)
    if since:
        where.append(usage.c.day >= _boundary(since, now))
    if until:
        where.append(usage.c.day < _boundary(until, now))
    sums = (func.sum(usage.c[name]).label(name) for name in USAGE_COUNTS)
    wanted = select(*keys, *sums).where(*where).group_by(*keys).order_by(*keys)
    found = connection.execute(wanted.offset(skip).limit(limit)).mappings()
    return [_usage_row(dict(row)) for row in found]


def _boundary(moment: datetime, now: datetime) -> str:
    """The first day after this boundary. Both ends of a period use it, so none overlaps the next.

    A boundary in the future is tomorrow at the earliest, so a period that ends then includes today.
    """
    return max(_day(moment), _day(now + timedelta(days=1))) if moment > now else _day(moment)


def _day(moment: datetime) -> str:
    seconds = min(max(moment.timestamp(), 0), 2**36)
    return f"{datetime.fromtimestamp(seconds, UTC):%F}"


def _usage_row(row: dict[str, Any]) -> UsageRow:
    names = {name: plain_text(row[name]) or None for name in USAGE_KEYS if name in row}
    counts = {name: int(row[name] or 0) for name in USAGE_COUNTS}
    return UsageRow.model_validate(
        {
            **names,
            **counts,
            "tool_seconds": counts["tool_ms"] / 1000,
            "cost": cost_of(counts),
        }
    )


def read_audit(
    connection: Connection, wanted: AuditFilter, viewer: Viewer
) -> tuple[list[AuditEntry], str | None]:
    """Newest first."""
    where, limit = listed(audit, wanted, viewer) + equal(audit, action=wanted.action), wanted.limit
    newest = select(audit).where(*where).order_by(audit.c.position.desc()).limit(limit + 1)
    rows = connection.execute(newest).all()
    entries = [
        AuditEntry(**from_json(r.record), **from_json(r.content or "{}")) for r in rows[:limit]
    ]
    return entries, f"{rows[limit - 1].position:016}" if len(rows) > limit else None


def expire(connection: Connection, now: datetime, days: float) -> bool:
    """True if there may be more to delete."""
    oldest = now - timedelta(days=days)
    connection.execute(usage.delete().where(usage.c.day < _day(oldest)))
    more = False
    for key, due in (
        (audit.c.position, audit.c.position < int(oldest.timestamp() * 10**6)),
        (idempotency_keys.c.digest, idempotency_keys.c.expires_at < int(now.timestamp() * 1000)),
        (erasures.c.id, erasures.c.expires_at < int(now.timestamp() * 1000)),
        (erased.c.run_id, erased.c.expires_at < int(now.timestamp() * 1000)),
    ):
        some = select(key).where(due).limit(_DELETED_AT_ONCE)
        deleted = connection.execute(key.table.delete().where(key.in_(some))).rowcount
        more = more or deleted == _DELETED_AT_ONCE
    return more
