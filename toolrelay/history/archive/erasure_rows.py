"""The erasures themselves: what each is for, how far it has come, and whose turn it is."""

from sqlalchemy import Connection, select

from ..erasures import StoredErasure
from .database import insert_all
from .tables import column_text, erasures

_KEPT_MS = 30 * 86400 * 1000


def add(connection: Connection, erasure: StoredErasure) -> None:
    ended = erasure.completed_at
    row = {
        "id": erasure.id,
        "due_at": erasure.created_at if ended is None else None,
        "expires_at": None if ended is None else ended + _KEPT_MS,
        "record": erasure.model_dump_json(),
    }
    insert_all(connection, erasures, [row], "ON CONFLICT DO NOTHING")


def read(connection: Connection, erasure_id: str) -> StoredErasure | None:
    wanted = select(erasures.c.record).where(erasures.c.id == column_text(erasure_id))
    record = connection.scalar(wanted)
    return StoredErasure.model_validate_json(record) if record else None


def find_due(connection: Connection, now: int) -> str | None:
    due = select(erasures.c.id).where(erasures.c.due_at <= now).order_by(erasures.c.due_at)
    erasure_id: str | None = connection.scalar(due.limit(1))
    return erasure_id


def claim(connection: Connection, now: int, hold: int) -> StoredErasure | None:
    """It is due again after `hold`, in case the claimant dies."""
    erasure_id = find_due(connection, now)
    if erasure := read(connection, erasure_id) if erasure_id else None:
        erasure.claims += 1
        _write(connection, erasure, due_at=now + hold)
    return erasure


def save(connection: Connection, erasure: StoredErasure, due_at: int) -> bool:
    """False if someone else has claimed or finished it since."""
    stored = read(connection, erasure.id)
    if stored is None or stored.claims != erasure.claims or stored.completed_at is not None:
        return False
    _write(connection, erasure, due_at=due_at)
    return True


def finish(connection: Connection, erasure_id: str, now: int) -> None:
    if (erasure := read(connection, erasure_id)) and erasure.completed_at is None:
        erasure.completed_at = now
        _write(connection, erasure, due_at=None, expires_at=now + _KEPT_MS)


def _write(connection: Connection, erasure: StoredErasure, **times: int | None) -> None:
    update = erasures.update().where(erasures.c.id == erasure.id)
    connection.execute(update.values(record=erasure.model_dump_json(), **times))
