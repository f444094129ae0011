"""The archive: ended runs, in SQLite or PostgreSQL. Only orchestrators use it.

The modules here do blocking work on a connection, and `Archive` runs that work in threads.
"""

from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from anyio import CapacityLimiter
from sqlalchemy import Connection, Engine, exc, select

from ...errors import Outdated
from ...records import AuditEntry, ErrorGroup, UsageRow, Viewer
from ...records.filters import AuditFilter
from ...redis.replies import Reply, Script
from ...stats.attempts import Tally
from ...stats.errors import CustomerCalls, NewError
from ...store.backing import Backing
from ..copies import Copy, Effect, Piece, Version
from ..erasures import StoredErasure
from ..key_lookups import KeyLookups
from ..rows import READ_RUN
from . import (
    attempt_counts,
    counts,
    erasing,
    erasure_rows,
    error_groups,
    journal,
    links,
    ownership,
    restores,
    saving,
    schema,
)
from .database import address_of, is_read_only, open_engine, reading, writing
from .queries import QUERIES, find_keys, read_piece
from .tables import folders, hours, minutes

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_READ_SECONDS = 15
_READERS = 6


class _Writer(NamedTuple):
    """A connection and a thread of its own, which reads that are slow cannot take."""

    engine: Engine
    thread: CapacityLimiter


class Archive(Backing):
    kind = "database"
    # A missing table or privilege is a ProgrammingError, and a person may yet mend it.
    outages = (
        *(exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.ProgrammingError),
        *(exc.TimeoutError, OSError),
    )

    def __init__(self, url: str) -> None:
        self._engine = open_engine(url, _READERS)
        self._archiver = _Writer(open_engine(url), CapacityLimiter(1))
        self._writer = _Writer(open_engine(url), CapacityLimiter(1))
        self.idempotency_keys = KeyLookups(lambda keys: self.read(find_keys, keys))
        super().__init__(address_of(self._engine), threads=_READERS)

    def close(self) -> None:
        """Drop every connection. Later work makes new ones."""
        for engine in (self._engine, self._archiver.engine, self._writer.engine):
            engine.dispose()

    async def claim(self, ledger: str, *, take_over: bool) -> str | None:
        def claim() -> str | None:
            with writing(self._writer.engine) as connection:
                return ownership.claim(connection, ledger, self.expected, take_over)

        await self.identify(create=True)
        if (identity := await self._in_thread(claim, None, self._writer.thread)) is None:
            raise Outdated(
                f"The database at {self.address} belongs with another Redis, and two fleets "
                "cannot share one. Give this fleet a database of its own in "
                "TOOLRELAY_DATABASE_URL, or check TOOLRELAY_REDIS_URL. If the other Redis is lost "
                "for good, run `toolrelay migrate --take-over` with these settings."
            )
        self._found = identity
        return identity

    async def probe(self) -> None:
        """A write, since a replica or a full disk would still answer a read."""
        await self._in_transaction(lambda c: schema.write_meta(c, "probe", ""), _READ_SECONDS)

    async def ask(self, query: Script[Reply], /, **arguments: object) -> Reply:
        return query.read(await self.read(QUERIES[query], **arguments))

    async def save(self, copies: Sequence[Copy]) -> None:
        """In one transaction. Their pieces are read in its thread."""
        await self._in_transaction(lambda c: saving.save(c, copies), None, self._archiver)

    async def pieces(self, run_id: str) -> AsyncIterator[Piece]:
        start: object = 0
        while start is not None:
            part = await self.ask(READ_RUN, id=run_id, tenant=None, start=start)
            start = part.start
            yield Piece("calls", part.calls)
        for kind in ("fields", "transcript", "events"):
            after = -1
            while found := await self.read(read_piece, id=run_id, kind=kind, after=after):
                after, values = found
                yield Piece(kind, values)

    async def find_expired(self, now: int) -> tuple[list[str], list[str]]:
        return await self.read(saving.find_expired, now)

    async def postpone_expiry(self, run_ids: Sequence[str], now: int) -> None:
        await self.write(links.postpone_expiry, run_ids, now)

    async def find_links(self, run_ids: Sequence[str]) -> list[tuple[str, str]]:
        return await self.read(links.find, run_ids)

    async def read_ancestors(self, run_id: str, count: int) -> dict[str, dict[str, str]]:
        return await self.read(links.read_ancestors, run_id, count)

    async def delete_expired(self, run_ids: Sequence[str], now: int) -> None:
        await self.write(saving.delete_expired, run_ids, now)

    async def folders_in_use(self, names: Sequence[str]) -> Collection[str]:
        used = select(folders.c.folder).where(folders.c.folder.in_(names)).distinct()
        return await self.read(lambda connection: set(connection.scalars(used)))

    async def take_journal(self, entries: Sequence[Sequence[str]]) -> None:
        await self._in_transaction(lambda c: journal.take(c, entries), _READ_SECONDS)

    async def expire_journal(self, now: datetime, days: float) -> bool:
        return await self.write(journal.expire, now, days)

    async def read_usage(self, **wanted: Any) -> list[UsageRow]:
        return await self.read(journal.read_usage, **wanted)

    async def read_audit(
        self, wanted: AuditFilter, viewer: Viewer
    ) -> tuple[list[AuditEntry], str | None]:
        return await self.read(journal.read_audit, wanted, viewer)

    async def read_error_groups(self, viewer: Viewer, **wanted: Any) -> list[ErrorGroup]:
        return await self.read(error_groups.read, viewer, **wanted)

    async def find_latest_failures(self, group_id: str, viewer: Viewer, limit: int) -> list[str]:
        return await self.read(error_groups.latest_calls, group_id, viewer, limit)

    async def find_group_members(self, group_id: str, run_ids: Sequence[str]) -> set[str]:
        return await self.read(error_groups.members, group_id, run_ids)

    async def find_new_errors(self, since: int) -> list[NewError]:
        return await self.read(error_groups.find_new, since)

    async def count_calls_by_customer(self, tool: str, since: int) -> list[CustomerCalls]:
        return await self.read(error_groups.calls_by_customer, tool, since)

    async def expire_failures(self, now: int) -> bool:
        """True if there were any. It reads first, so that an idle fleet writes nothing."""
        if is_due := await self.read(error_groups.has_expired, now):
            await self.write(error_groups.expire, now)
        return is_due

    async def add_erasure(self, erasure: StoredErasure, by: str) -> None:
        await self._in_transaction(lambda c: journal.add_erasure(c, erasure, by), _READ_SECONDS)

    async def read_erasure(self, erasure_id: str) -> StoredErasure | None:
        return await self.read(erasure_rows.read, erasure_id)

    async def claim_erasure(self, now: int, hold: int) -> StoredErasure | None:
        """It reads first, so that an idle fleet writes nothing."""
        is_due = await self.read(erasure_rows.find_due, now)
        return await self.write(erasure_rows.claim, now, hold) if is_due else None

    async def save_erasure(self, erasure: StoredErasure, due_at: int) -> bool:
        return await self.write(erasure_rows.save, erasure, due_at)

    async def finish_erasure(self, erasure_id: str, now: int) -> None:
        await self.write(erasure_rows.finish, erasure_id, now)

    async def find_to_erase(
        self, cursor: str, limit: int, **wanted: Any
    ) -> tuple[list[str], str | None]:
        return await self.read(erasing.find, cursor, limit, **wanted)

    async def find_children(self, run_ids: Sequence[str], limit: int) -> list[str]:
        return await self.read(erasing.find_children, run_ids, limit)

    async def folders_of(self, run_ids: Sequence[str]) -> list[str]:
        return await self.read(erasing.folders_of, run_ids)

    async def erase_runs(self, run_ids: Sequence[str], now: int) -> None:
        await self.write(erasing.erase_runs, run_ids, now)

    async def blank_audit_of_runs(self, run_ids: Sequence[str]) -> None:
        await self.write(erasing.blank_audit_of_runs, run_ids)

    async def blank_audit(self, **wanted: Any) -> str | None:
        return await self.write(erasing.blank_audit, **wanted)

    async def empty_log(self) -> None:
        await self.read(erasing.empty_log)

    async def add_minutes(self, periods: counts.Periods) -> None:
        await self.write(counts.add_minutes, periods)

    async def hours_closed_until(self) -> int:
        return await self.read(counts.closed_until)

    async def close_hours(self, periods: counts.Periods, *, since: int, until: int) -> None:
        await self.write(counts.close_hours, periods, since, until)

    async def count_minutes(
        self, edges: Mapping[str, Sequence[int]]
    ) -> dict[str, list[counts.Counts]]:
        return await self.read(counts.count, minutes, edges)

    async def count_hours(
        self, edges: Mapping[str, Sequence[int]]
    ) -> dict[str, list[counts.Counts]]:
        return await self.read(counts.count, hours, edges)

    async def add_attempt_counts(self, minute: int, tallies: Sequence[Tally]) -> None:
        await self.write(attempt_counts.add_minute, minute, tallies)

    async def read_attempt_counts(
        self, span: int, since: int, tool: str | None
    ) -> tuple[list[Tally], int]:
        return await self.read(attempt_counts.read, span, since, tool)

    async def read_mark(self) -> int:
        return await self.read(restores.read_mark)

    async def raise_mark(self, mark: int) -> None:
        await self._in_transaction(lambda c: restores.raise_mark(c, mark), _READ_SECONDS)

    async def find_outdated(self, in_redis: Sequence[Version]) -> set[str]:
        return await self.read(restores.find_outdated, in_redis)

    async def find_effects_of(self, run_ids: Sequence[str]) -> list[tuple[str, int]]:
        return await self.read(restores.find_effects_of, run_ids)

    async def find_effects_from(self, position: int) -> tuple[list[tuple[str, int]], int | None]:
        return await self.read(restores.find_effects_from, position)

    async def read_effect(self, run_id: str, place: int) -> Effect | None:
        return await self.read(restores.read_effect, run_id, place)

    async def read(
        self,
        work: Callable[Concatenate[Connection, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        def connected() -> _Result:
            with reading(self._engine) as connection:
                return work(connection, *args, **kwargs)

        return await self.run(connected, seconds=_READ_SECONDS)

    async def write(
        self,
        work: Callable[Concatenate[Connection, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        return await self._in_transaction(lambda c: work(c, *args, **kwargs), None)

    async def _in_transaction(
        self,
        work: Callable[[Connection], _Result],
        seconds: float | None,
        writer: _Writer | None = None,
    ) -> _Result:
        engine, thread = writer or self._writer

        def whole() -> _Result:
            try:
                with writing(engine) as connection:
                    self._require_ours(connection)
                    return work(connection)
            except exc.DBAPIError as error:
                # After a failover, every open connection may lead to what is now a standby.
                if is_read_only(error):
                    self.close()
                raise

        return await self.run_write(whole, seconds=seconds, threads=thread)

    def _require_ours(self, connection: Connection) -> None:
        """Another Redis may have taken it over since it was last verified."""
        if (found := schema.read_meta(connection, "id")) is None:
            raise OSError("it has lost its contents")
        if found != self.expected:
            self._found = found
            raise self._not_the_one()

    def _read_identity(self, *, create: bool) -> str | None:
        return schema.prepare(self._engine, create=create)

    def _inspect(self) -> str | None:
        return schema.check_usable(self._engine)

    def _describe(self, error: Exception) -> str:
        return super()._describe(getattr(error, "orig", None) or error)
