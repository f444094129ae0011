"""The archive's part in an erasure."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from ...jsontext import digest
from . import error_groups
from .database import insert_all
from .queries import equal
from .saving import delete_runs
from .tables import audit, erased, folders, runs

_AUDIT_PAGE = 500
_TOMBSTONE_SECONDS = 7 * 86400


def find(
    connection: Connection, /, cursor: str, limit: int, *, by_age: bool, **wanted: str | None
) -> tuple[list[str], str | None]:
    """The ids of some runs before this position, and the cursor to go on from."""
    where = [*equal(runs, **wanted), runs.c.position < int(cursor)]
    newest = select(runs.c.id, runs.c.position, runs.c.is_open).where(*where)
    rows = connection.execute(newest.order_by(runs.c.position.desc()).limit(limit)).all()
    found = [row.id for row in rows if not (by_age and row.is_open)]
    return found, f"{rows[-1].position:016}" if len(rows) == limit else None


def find_children(connection: Connection, run_ids: Sequence[str], limit: int) -> list[str]:
    children = select(runs.c.id).where(runs.c.parent_id.in_(run_ids))
    return list(connection.scalars(children.limit(limit)))


def folders_of(connection: Connection, run_ids: Sequence[str]) -> list[str]:
    used = select(folders.c.folder).where(folders.c.run_id.in_(run_ids)).distinct()
    return list(connection.scalars(used))


def erase_runs(connection: Connection, run_ids: Sequence[str], now: int) -> None:
    """Each run leaves a tombstone, so that a copy of it that arrives later is refused."""
    expires_at = now + _TOMBSTONE_SECONDS * 1000
    marks = [{"run_id": run_id, "expires_at": expires_at} for run_id in run_ids]
    insert_all(connection, erased, marks, "ON CONFLICT DO NOTHING")
    delete_runs(connection, run_ids)
    error_groups.erase(connection, run_ids)


def blank_audit_of_runs(connection: Connection, run_ids: Sequence[str]) -> None:
    connection.execute(audit.update().where(audit.c.run_id.in_(run_ids)).values(content=None))


def blank_audit(
    connection: Connection,
    *,
    tenant: str,
    customer: str | None,
    conversation_id: str | None,
    cursor: str,
) -> str | None:
    """One page, and the cursor to go on from. This also reaches the entries of expired runs."""
    conversation = conversation_id and digest(conversation_id)
    where = equal(audit, tenant=tenant, customer=customer, conversation=conversation)
    newest = select(audit.c.position).where(*where, audit.c.position < int(cursor))
    page = connection.scalars(newest.order_by(audit.c.position.desc()).limit(_AUDIT_PAGE)).all()
    with_content = audit.update().where(audit.c.position.in_(page), audit.c.content.is_not(None))
    connection.execute(with_content.values(content=None))
    return f"{page[-1]:016}" if len(page) == _AUDIT_PAGE else None


def empty_log(connection: Connection) -> None:
    """SQLite has overwritten the deleted rows, but its write-ahead log has their old pages."""
    if connection.engine.name == "sqlite":
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
