"""Error groups. The ledger notes each failed call in its journal, and the archive groups them."""

from collections.abc import Collection
from datetime import datetime

from ..records import ErrorGroup, Viewer
from ..redis.errors import not_found
from ..stats.errors import CustomerCalls, NewError
from .finder import History
from .journal import Journal


class ErrorGroups:
    def __init__(self, history: History, journal: Journal) -> None:
        self._history = history
        self._journal = journal

    async def page(
        self,
        viewer: Viewer,
        *,
        id: str | None = None,
        tool: str | None = None,
        since: datetime | None = None,
        limit: int = 100,
    ) -> list[ErrorGroup]:
        """The most recently seen first. With `since`, only the failures from then on count."""
        await self._journal.catch_up(most=2)  # So that whoever has just seen a failure finds it.
        return await self._history.archive.read_error_groups(
            viewer, id=id, tool=tool, since=_ms(since) if since else 0, limit=limit
        )

    async def read(self, id: str, viewer: Viewer) -> ErrorGroup:
        if not (found := await self.page(viewer, id=id)):
            raise not_found("error group")
        return found[0]

    async def latest_calls(self, id: str, viewer: Viewer, limit: int) -> list[str]:
        return await self._history.archive.find_latest_failures(id, viewer, limit)

    async def members(self, id: str, run_ids: Collection[str]) -> set[str]:
        """The calls of these runs that are in the group."""
        return await self._history.archive.find_group_members(id, list(run_ids))

    async def first_seen_since(self, since: datetime) -> list[NewError]:
        return await self._history.archive.find_new_errors(_ms(since))

    async def calls_by_customer(self, tool: str, since: datetime) -> list[CustomerCalls]:
        return await self._history.archive.count_calls_by_customer(tool, _ms(since))

    async def expire_some(self) -> bool:
        return await self._history.archive.expire_failures(await self._history.now())


def _ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
