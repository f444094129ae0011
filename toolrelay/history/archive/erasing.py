"""The archive's part in an erasure."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from ...jsontext import digest
from .database import insert_all
from .queries import equal
from .saving import delete_runs
from .tables import audit, erased, folders, runs

_PAGE = 500
_TOMBSTONE_SECONDS = 7 * 86400


def find(
    connection: Connection, /, cursor: str, **wanted: str | None
) -> tuple[list[str], str | None]:
    """The ids of some runs before this position, and the cursor to go on from."""
    where = [*equal(runs, **wanted), runs.c.position < int(cursor)]
    newest = select(runs.c.id, runs.c.position).where(*where).order_by(runs.c.position.desc())
    rows = connection.execute(newest.limit(_PAGE)).all()
    return [row.id for row in rows], f"{rows[-1].position:016}" if len(rows) == _PAGE else None


def find_children(connection: Connection, run_ids: Sequence[str]) -> list[str]:
    return list(connection.scalars(select(runs.c.id).where(runs.c.parent_id.in_(run_ids))))


def folders_of(connection: Connection, run_ids: Sequence[str]) -> list[str]:
    used = select(folders.c.folder).where(folders.c.run_id.in_(run_ids)).distinct()
    return list(connection.scalars(used))


def erase_runs(connection: Connection, run_ids: Sequence[str], now: int) -> None:
    """Each leaves a mark, so that a copy that is on its way here is refused."""
    expires_at = now + _TOMBSTONE_SECONDS * 1000
    marks = [{"run_id": run_id, "expires_at": expires_at} for run_id in run_ids]
    insert_all(connection, erased, marks, "ON CONFLICT DO NOTHING")
    delete_runs(connection, run_ids)


def blank_audit_of_runs(connection: Connection, run_ids: Sequence[str]) -> None:
    connection.execute(audit.update().where(audit.c.run_id.in_(run_ids)).values(content=None))


def blank_audit(
    connection: Connection,
    *,
    tenant: str,
    customer: str | None,
    conversation_id: str | None,
    cursor: str,
) -> None:
    """This also reaches the entries of runs that had already expired."""
    conversation = conversation_id and digest(conversation_id)
    where = equal(audit, tenant=tenant, customer=customer, conversation=conversation)
    where += [audit.c.position < int(cursor), audit.c.content.is_not(None)]
    connection.execute(audit.update().where(*where).values(content=None))


def empty_log(connection: Connection) -> None:
    """SQLite has overwritten the deleted rows, but its write-ahead log has their old pages."""
    if connection.engine.name == "sqlite":
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
