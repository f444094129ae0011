"""Tools' figures over more than 15 minutes.

A minute moves from Redis to the archive once it has ended. The archive keeps a day of minutes, and
adds them up into hours, which it keeps for 90 days.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise

from ..stats.counters import Counters
from ..stats.reader import Point, Stats, ToolsSince, worst_first
from .finder import History

HOUR = 3600
DAY = 86400
MAX_LONG_WINDOW_SECONDS = 90 * DAY
_TOOLS_AT_ONCE = 20

Steps = dict[str, list[Counters]]
"""What each tool counted between each edge and the next."""


class LongStats:
    def __init__(self, stats: Stats, history: History) -> None:
        self._stats = stats
        self._history = history

    async def close_minutes(self) -> bool:
        """Move some minutes of each tool to the archive. False if none had ended."""
        tools = await self._stats.tools_with_ended_minutes()
        for first in range(0, len(tools), _TOOLS_AT_ONCE):
            some = tools[first : first + _TOOLS_AT_ONCE]
            found = await asyncio.gather(*map(self._stats.ended_minutes, some))
            ended = {
                tool: {start: counted.values for start, counted in own.items()}
                for tool, own in zip(some, found, strict=True)
                if own
            }
            await self._history.archive.add_minutes(ended)
            await asyncio.gather(*(self._stats.drop_minutes(t, max(ended[t])) for t in ended))
        return bool(tools)

    async def close_hours(self) -> None:
        """Add up each hour that has ended since the last time."""
        archive = self._history.archive
        until = await self._now() // HOUR * HOUR
        if (closed := await archive.hours_closed_until()) >= until:
            return
        edges = list(range(max(closed, until - DAY), until + 1, HOUR))
        hours = {}
        for tool in (await self._stats.counts(edges=edges[-1:]))[1]:
            steps = (await self._by_minutes(edges=edges, tool=tool))[1][tool][:-1]
            hours[tool] = {at: s.values for at, s in zip(edges, steps, strict=False) if s.values}
        await archive.close_hours(hours, since=closed, until=until)

    async def tools(self, window: int) -> ToolsSince:
        """Like `Stats.tools`, from the start of a minute or an hour."""
        edges, steps = await self._read(window, 1, None)
        return ToolsSince(
            edges[0], worst_first(own[0].tool_stats(name) for name, own in steps.items())
        )

    async def series(self, tool: str, window: int, points: int) -> list[Point]:
        edges, steps = await self._read(window, points, tool)
        spans = zip(pairwise(edges), steps[tool], strict=True)
        return [Point(*span, counts.tool_stats(tool)) for span, counts in spans]

    async def _read(
        self, window: int, points: int, tool: str | None
    ) -> tuple[list[datetime], Steps]:
        if window <= DAY:
            edges, steps = await self._by_minutes(window=window, points=points, tool=tool)
        else:
            edges, steps = await self._by_hours(_hours_in(window, points, await self._now()), tool)
        return [datetime.fromtimestamp(edge, UTC) for edge in edges], steps

    async def _by_minutes(self, **wanted: object) -> tuple[list[int], Steps]:
        """Redis is asked first, since a minute is in the archive before it leaves Redis."""
        edges, recent = await self._stats.counts(**wanted)
        archived = {
            name: [min(edge, own.open_since) for edge in edges]
            for name, own in recent.items()
            if own.open_since > edges[0] and own.last_at >= edges[0]
        }
        earlier = await self._history.archive.count_minutes(archived)
        return edges, {name: _sum(earlier.get(name), own.steps) for name, own in recent.items()}

    async def _by_hours(self, starts: list[int], tool: str | None) -> tuple[list[int], Steps]:
        """Each step is its closed hours, plus the minutes since."""
        archive = self._history.archive
        closed = await archive.hours_closed_until()
        edges, recent = await self._by_minutes(edges=[max(at, closed) for at in starts], tool=tool)
        archived = [min(at, closed) for at in (*starts, closed)]
        earlier = await archive.count_hours(dict.fromkeys(recent, archived))
        return [*starts, edges[-1]], {name: _sum(earlier[name], recent[name]) for name in recent}

    async def _now(self) -> int:
        """On Redis's clock, in seconds."""
        return await self._history.now() // 1000


def _hours_in(window: int, points: int, now: int) -> list[int]:
    """The start of each step."""
    step = math.ceil(window / points / HOUR) * HOUR
    if points == 1:
        return [(now - window) // HOUR * HOUR]
    return list(range((now - window) // step * step, now + 1, step)[-points:])


def _sum(earlier: Sequence[Mapping[str, int]] | None, recent: list[Counters]) -> list[Counters]:
    if earlier is None:
        return recent
    return [Counters(Counter(old)) + new for old, new in zip(earlier, recent, strict=True)]
