"""Attempts by worker and by build, over any window.

Redis keeps the last 15 minutes. Each older minute moves to the archive, which also adds it to its
hour and its day.
"""

import asyncio
from datetime import UTC, datetime

from ..redis.replies import Script
from ..redis.scripts import Scripts
from ..stats.attempts import GroupBy, Tally, group, read_minutes
from ..stats.reader import MAX_WINDOW_SECONDS, ToolsSince
from .finder import History

SPANS = {60: 2 * 3600, 3600: 2 * 86400, 86400: 90 * 86400}
"""The length of each kind of period, and the longest window that is added up from those."""
_KEPT_WITHOUT_DATABASE = 86400

_READ_FIRST_MINUTE = Script("read_first_attempt_minute", int | None)
_DROP_ATTEMPT_COUNTS = Script("drop_attempt_counts", bool)


class AttemptStats:
    def __init__(self, scripts: Scripts, history: History) -> None:
        self._scripts = scripts
        self._history = history

    async def minutes(self, window: int, tool: str | None = None) -> list[Tally]:
        """Oldest first, for a window of up to 15 minutes."""
        return await read_minutes(self._scripts, (await self._now() - window) // 60 * 60, tool=tool)

    async def grouped(self, window: int, by: GroupBy, tool: str | None = None) -> ToolsSince:
        """From the start of a minute; beyond two hours, of an hour; beyond two days, of a day."""
        span = next((span for span, longest in SPANS.items() if window <= longest), max(SPANS))
        since = (await self._now() - window) // span * span
        # Redis is asked first, since a minute is in the archive before it leaves Redis.
        tallies = await read_minutes(self._scripts, since, tool=tool)
        if window > MAX_WINDOW_SECONDS:
            older, until = await self._history.archive.read_attempt_counts(span, since, tool)
            tallies = older + [tally for tally in tallies if tally.start >= until]
        rows = await asyncio.to_thread(group, tallies, by)
        return ToolsSince(datetime.fromtimestamp(since, UTC), rows)

    async def close_minute(self) -> bool:
        """Move the oldest minute to the archive. False if no minute is old enough."""
        first, now = await self._scripts.run(_READ_FIRST_MINUTE), await self._now()
        if first is None or first + 120 > now - MAX_WINDOW_SECONDS:
            return False
        try:
            tallies = await read_minutes(self._scripts, first, first + 60)
            await self._history.archive.add_attempt_counts(first, tallies)
        except Exception:
            await self._drop(now - _KEPT_WITHOUT_DATABASE)
            raise
        await self._drop(first + 60)
        return True

    async def _drop(self, before: int) -> None:
        while not await self._scripts.run(_DROP_ATTEMPT_COUNTS, before=before):
            pass

    async def _now(self) -> int:
        """On Redis's clock, in seconds."""
        return await self._history.now() // 1000
