"""Noticing that Redis is behind the archive, and making it safe to go on.

That happens when Redis is restored from a backup, loses writes, or is replaced. Until it has been
compared, no call starts that is not idempotent: see lua/restarts/restarts.lua. Every step here can
be repeated, so any orchestrator can do it, and any can die.

A mark reaches the replicas before the database, so a clean failover never looks like a loss.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

import structlog
from pydantic_core import from_json

from ..redis.errors import NotFound
from ..redis.replies import Script
from ..redis.scripts import Scripts
from .copies import Version
from .finder import History

if TYPE_CHECKING:
    from .archive import Archive

log = structlog.get_logger()

_EFFECTS_AT_ONCE = 4


class _Restart(NamedTuple):
    server: str
    mark: int
    is_due: bool
    """There is reason to compare the marks."""


class _Compared(NamedTuple):
    mark: int
    behind: int | None = None
    """Until when Redis has lost writes, if it has."""


class _EarlierRuns(NamedTuple):
    runs: list[Version]
    cursor: str | None


_READ_RESTART = Script("read_restart", _Restart)
_COMPARE_MARKS = Script("compare_marks", _Compared)
_READ_FORGOTTEN = Script("read_forgotten", list[str])
_LIST_EARLIER_RUNS = Script("list_earlier_runs", _EarlierRuns)


class CatchUp:
    def __init__(self, scripts: Scripts, history: History) -> None:
        self._run = scripts.run
        self._history = history
        self._archived_mark: int | None = None

    async def compare(self) -> None:
        """Call this often. While nothing happens, it does not touch the database."""
        state = await self._run(_READ_RESTART)
        if state.mark == self._archived_mark and not state.is_due:
            return
        archive = self._history.archive
        archived, server = await archive.read_mark(), state.server
        found = await self._run(_COMPARE_MARKS, archived=archived, server=server)
        if behind := found.behind:
            await self._catch_up(archive, found.mark, behind)
            await self._run("end_catching_up", behind=behind, server=server)
            return
        if found.mark > archived:
            await archive.raise_mark(found.mark)
        self._archived_mark = found.mark

    async def _catch_up(self, archive: "Archive", since: int, until: int) -> None:
        """What Redis did between these two times is lost."""
        log.error(
            "redis.behind",
            detail="Redis has lost writes. Waiting calls that may have run are put in doubt.",
            since=datetime.fromtimestamp(since / 1000, UTC).isoformat() if since else None,
            until=datetime.fromtimestamp(until / 1000, UTC).isoformat(),
        )
        await self._review_runs(archive, until)
        while run_ids := await self._run(_READ_FORGOTTEN):
            await self._take_effects(archive, await archive.find_effects_of(run_ids))
            await self._run("clear_forgotten", ids=run_ids)
        position: int | None = since * 1000
        while position is not None:
            places, position = await archive.find_effects_from(position)
            await self._take_effects(archive, places)
        log.info("redis.caught_up")

    async def _review_runs(self, archive: "Archive", until: int) -> None:
        cursor = None
        while True:
            runs, cursor = await self._run(_LIST_EARLIER_RUNS, before=until, cursor=cursor)
            outdated = await archive.find_outdated(runs)
            await asyncio.gather(
                *(self._run("forget_run", id=r.id) for r in runs if r.id in outdated)
            )
            await asyncio.gather(*(self._run("doubt_run", id=r.id) for r in runs))
            if cursor is None:
                return

    async def _take_effects(self, archive: "Archive", places: Sequence[tuple[str, int]]) -> None:
        for start in range(0, len(places), _EFFECTS_AT_ONCE):
            some = places[start : start + _EFFECTS_AT_ONCE]
            await asyncio.gather(*(self._take_effect(archive, *place) for place in some))

    async def _take_effect(self, archive: "Archive", run_id: str, place: int) -> None:
        effect = await archive.read_effect(run_id, place)
        if effect is None or "duplicate_of" in (call := from_json(effect.call)):
            return
        if "ended_at" not in call:  # Restoring its run ends it: see lua/restarts/orphans.lua.
            await self._history.restore_if_kept(run_id)
            return
        await self._run("take_effect", **effect._asdict())
        if call.get("in_doubt"):
            with suppress(NotFound):
                await self._history.restore(run_id)
                await self._run("hold_doubt", id=call["id"])
