"""What the archive tells a Redis that has lost writes. See history/catching_up.py."""

from collections.abc import Sequence

from pydantic_core import from_json
from sqlalchemy import Connection, or_, select

from ..copies import Effect, Version
from ..rows import UNDER_WAY
from .schema import read_meta, write_meta
from .tables import calls, erased, runs

_SCANNED_AT_ONCE = 2000
# This only narrows the search, and the caller checks each call that it finds. The quotes are
# escaped because a record holds the call's JSON as a string inside other JSON.
_MAY_HAVE_EFFECT = or_(
    *(
        calls.c.record.contains(f'\\"{field}\\":', autoescape=True)
        for field in ("deduped", "in_doubt", "resolution")
    ),
    calls.c.status.in_(UNDER_WAY),
)


def read_mark(connection: Connection) -> int:
    return int(read_meta(connection, "mark") or 0)


def raise_mark(connection: Connection, mark: int) -> None:
    if mark > read_mark(connection):
        write_meta(connection, "mark", mark)


def find_outdated(connection: Connection, in_redis: Sequence[Version]) -> set[str]:
    """The ids of the runs that have been erased, or that differ from their archived copy."""
    by_id = {run.id: run for run in in_redis}
    found = set(connection.scalars(select(erased.c.run_id).where(erased.c.run_id.in_(by_id))))
    archived = select(runs.c.id, runs.c.version, runs.c.record).where(runs.c.id.in_(by_id))
    for run_id, version, record in connection.execute(archived):
        # A run that the restore brought back may have ended again, at another time.
        ended_at = from_json(from_json(record)[0]).get("ended_at")
        if version > by_id[run_id].version or ended_at != by_id[run_id].ended_at:
            found.add(run_id)
    return found


def find_effects_of(connection: Connection, run_ids: Sequence[str]) -> list[tuple[str, int]]:
    """The calls of these runs that left an entry or had not ended: as a run's id and a place."""
    wanted = select(calls.c.run_id, calls.c.place).where(calls.c.run_id.in_(run_ids))
    found = connection.execute(wanted.where(_MAY_HAVE_EFFECT).order_by(calls.c.position))
    return [(run_id, place) for run_id, place in found]


def find_effects_from(
    connection: Connection, start: int
) -> tuple[list[tuple[str, int]], int | None]:
    """Like `find_effects_of`, for a page of calls. Also gives where the next page starts."""
    later = select(calls.c.position).where(calls.c.position >= start).order_by(calls.c.position)
    end = connection.scalar(later.offset(_SCANNED_AT_ONCE).limit(1))
    where = [calls.c.position >= start, *([calls.c.position < end] if end else [])]
    wanted = select(calls.c.run_id, calls.c.place).where(*where, _MAY_HAVE_EFFECT)
    found = connection.execute(wanted.order_by(calls.c.position))
    return [(run_id, place) for run_id, place in found], end


def read_effect(connection: Connection, run_id: str, place: int) -> Effect | None:
    wanted = select(runs.c.record, calls.c.record).join(calls, calls.c.run_id == runs.c.id)
    found = connection.execute(wanted.where(runs.c.id == run_id, calls.c.place == place)).first()
    if found is None:
        return None
    return Effect(from_json(found[0])[0], from_json(found[1])[0])
