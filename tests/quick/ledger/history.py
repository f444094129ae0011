"""What the tests of the archive share."""

from sqlalchemy import func, select

from tests.quick.ledger.desk import spec
from toolrelay.redis.errors import Unavailable


def ended(desk, *outcomes, tool=None, **fields):
    """The ids of the calls of a run that has ended, with one call for each outcome."""
    ids = desk.start(*[tool or spec()] * len(outcomes), **fields)
    for id, outcome in zip(ids, outcomes, strict=True):
        desk.work(id, outcome)
    desk.end_runs()
    return ids


def sql(desk, work):
    return desk.wait(desk.ledger.archive.read(work))


def rows(desk, table):
    return sql(desk, lambda connection: connection.scalar(select(func.count()).select_from(table)))


def take_database_away(desk, patch):
    async def refuse(*_, **__):
        raise Unavailable("Cannot use the database.")

    for method in ("run", "run_write"):
        patch.setattr(desk.ledger.archive, method, refuse)
