"""Tools' figures over more than a day. Redis keeps a day of them, and the archive whole hours."""

import math
import time
from collections import Counter
from datetime import UTC, datetime
from itertools import pairwise
from typing import TYPE_CHECKING

from ..stats.counters import Counters
from ..stats.reader import MAX_WINDOW_SECONDS, Point, Stats, ToolsSince, worst_first
from .finder import History

if TYPE_CHECKING:
    from .archive import Archive

HOUR = 3600
MAX_LONG_WINDOW_SECONDS = 90 * 86400
_CLOCK_MARGIN = 120
"""An hour is closed this many seconds late, in case Redis's clock is behind ours."""


class LongStats:
    def __init__(self, stats: Stats, history: History) -> None:
        self._stats = stats
        self._history = history
        self._closed_until = 0

    async def close_hours(self) -> None:
        """Give the archive the counts of each hour that has ended since the last time."""
        until = int(time.time() - _CLOCK_MARGIN) // HOUR * HOUR
        if until <= self._closed_until or not (archive := await self._history.archive()):
            return
        closed = await archive.hours_closed_until()
        if closed < until:
            edges = list(range(max(closed, until - MAX_WINDOW_SECONDS), until + 1, HOUR))
            hours = {}
            for tool in (await self._stats.counts(edges=edges[-1:]))[1]:
                steps = (await self._stats.counts(edges=edges, tool=tool))[1][tool][:-1]
                hours[tool] = {
                    at: s.values for at, s in zip(edges, steps, strict=False) if s.values
                }
            await archive.close_hours(hours, since=closed, until=until)
        self._closed_until = until

    async def tools(self, window: int) -> ToolsSince:
        """Like `Stats.tools`, from the start of an hour."""
        since = int(time.time() - window) // HOUR * HOUR
        edges, steps = await self._read([since], None)
        return ToolsSince(
            edges[0], worst_first(own[0].tool_stats(name) for name, own in steps.items())
        )

    async def series(self, tool: str, window: int, points: int) -> list[Point]:
        now, step = int(time.time()), math.ceil(window / points / HOUR) * HOUR
        starts = range((now - window) // step * step, now + 1, step)[-points:]
        edges, steps = await self._read(list(starts), tool)
        spans = zip(pairwise(edges), steps[tool], strict=True)
        return [Point(*span, counts.tool_stats(tool)) for span, counts in spans]

    async def _read(
        self, starts: list[int], tool: str | None
    ) -> tuple[list[datetime], dict[str, list[Counters]]]:
        """Each step is the archive's part of it plus Redis's."""
        archive: Archive | None = await self._history.archive()
        assert archive is not None
        closed = await archive.hours_closed_until()
        edges, recent = await self._stats.counts(
            edges=[max(at, closed) for at in starts], tool=tool
        )
        earlier = await archive.count_hours(
            list(recent), [min(at, closed) for at in (*starts, closed)]
        )
        steps = {
            name: [
                Counters(Counter(old)) + new for old, new in zip(earlier[name], own, strict=True)
            ]
            for name, own in recent.items()
        }
        return [datetime.fromtimestamp(at, UTC) for at in (*starts, edges[-1])], steps
