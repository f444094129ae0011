"""Runs whose plans link to the messages of earlier runs: see ledger/transcripts/earlier.py."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic_core import from_json
from sqlalchemy import Connection, Integer, func, literal_column, select

from ...redis.replies import pairs
from .tables import pieces, runs
from .transcripts import with_contents

_SOONEST, _LATEST = 60_000, 86_400_000


def find(connection: Connection, run_ids: Sequence[str]) -> list[tuple[str, str]]:
    """The twin of lua/history/queries/find_links.lua."""
    later = select(runs.c.parent_id, runs.c.id, runs.c.record)
    rows = connection.execute(later.where(runs.c.parent_id.in_(run_ids), runs.c.is_child.is_(None)))
    return [(row[0], row[1]) for row in rows if "linked" in from_json(from_json(row[2])[0])]


def read_ancestors(connection: Connection, run_id: str, count: int) -> dict[str, dict[str, str]]:
    """The transcripts of this run and those before it. One that may yet change is left out."""
    columns = (runs.c.id, runs.c.parent_id, runs.c.is_open)
    first = select(*columns, literal_column("1", Integer).label("depth")).where(runs.c.id == run_id)
    line = first.cte("line", recursive=True)
    step = select(*columns, line.c.depth + 1).join(line, runs.c.id == line.c.parent_id)
    line = line.union_all(step.where(line.c.depth < count))
    wanted = select(pieces.c.run_id, pieces.c.record).where(
        pieces.c.run_id.in_(select(line.c.id).where(line.c.is_open.is_(None))),
        pieces.c.kind == "transcript",
    )
    stored: dict[str, list[str | None]] = defaultdict(list)
    for id, record in connection.execute(wanted):
        stored[id] += from_json(record)
    return {id: pairs(flat) for id, flat in with_contents(connection, stored).items()}


def postpone_expiry(connection: Connection, run_ids: Sequence[str], now: int) -> None:
    """Until the last run of their conversation expires, so that they can all go together."""
    named = select(runs.c.tenant, runs.c.conversation_id, runs.c.id).where(runs.c.id.in_(run_ids))
    conversations = defaultdict(list)
    for tenant, conversation_id, run_id in connection.execute(named):
        conversations[tenant, conversation_id].append(run_id)
    for (tenant, conversation_id), ids in conversations.items():
        last = select(func.max(runs.c.expires_at)).where(
            runs.c.conversation_id == conversation_id, runs.c.tenant == tenant
        )
        until = min(max(connection.scalar(last) or 0, now + _SOONEST), now + _LATEST)
        due = runs.update().where(runs.c.id.in_(ids), runs.c.expires_at <= now)
        connection.execute(due.values(expires_at=until))
