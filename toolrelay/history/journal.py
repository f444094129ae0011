"""Usage and the audit log, which the ledger notes and the archive keeps."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ..records import AuditPage, UsagePage, Viewer
from ..records.filters import AuditFilter
from ..redis.replies import Script
from ..redis.scripts import Scripts
from .finder import History

_MANY = 500


class _Entry(NamedTuple):
    id: str
    kind: str
    json: str

    @property
    def at(self) -> int:
        return int(self.id.partition("-")[0])


class _Oldest(NamedTuple):
    now: int
    entries: list[_Entry]


_READ_JOURNAL = Script("read_journal", _Oldest)


class Journal:
    def __init__(self, scripts: Scripts, history: History) -> None:
        self._scripts = scripts
        self._history = history

    async def copy_some(self) -> bool:
        """Give the archive the oldest entries. True if there may be many more."""
        _, entries = await self._scripts.run(_READ_JOURNAL)
        if not entries:
            return False
        await self._history.archive.take_journal(entries)
        await self._scripts.run("trim_journal", last=entries[-1].id)
        return len(entries) >= _MANY

    async def catch_up(self, most: int | None = None) -> int:
        """Copy all that is there now, in up to `most` batches. Gives the time that is reached."""
        now, oldest = await self._scripts.run(_READ_JOURNAL, limit=1)
        batches = 0
        while oldest and oldest[0].at <= now and batches != most:
            await self.copy_some()
            _, oldest = await self._scripts.run(_READ_JOURNAL, limit=1)
            batches += 1
        return min([now, *(entry.at for entry in oldest)])

    async def expire(self) -> bool:
        days = self._scripts.settings.audit_and_usage_days
        return await self._history.archive.expire_journal(await self._now(), days)

    async def usage(
        self,
        *,
        viewer: Viewer,
        customer: str | None = None,
        group_by: Sequence[str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 1000,
        cursor: str | None = None,
    ) -> UsagePage:
        skip = int(cursor or 0)
        complete_until = await self.catch_up(most=2)
        rows = await self._history.archive.read_usage(
            viewer=viewer,
            customer=customer,
            group_by=group_by,
            since=since,
            until=until,
            now=await self._now(),
            skip=skip,
            limit=limit + 1,
        )
        return UsagePage(
            usage=rows[:limit],
            next=f"{skip + limit:016}" if len(rows) > limit else None,
            complete_until=datetime.fromtimestamp(complete_until / 1000, UTC),
        )

    async def audit(self, wanted: AuditFilter, *, viewer: Viewer) -> AuditPage:
        await self.catch_up(most=2)  # So that whoever has just decided finds the entry.
        entries, following = await self._history.archive.read_audit(wanted, viewer)
        return AuditPage(entries=entries, next=following)

    async def _now(self) -> datetime:
        return datetime.fromtimestamp(await self._history.now() / 1000, UTC)
