"""Gathers what stats/causes.py needs: counts from Redis, and customers from the archive."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

from ..records import FAILURES
from ..redis.errors import Unavailable
from ..stats.attempts import GroupBy
from ..stats.causes import Evidence, Part, find_onset
from ..stats.counters import Counters
from ..stats.rates import Rate
from ..stats.reader import MAX_WINDOW_SECONDS, Stats
from .attempt_stats import AttemptStats
from .error_groups import ErrorGroups

_STEPS = 30
_ONGOING_SECONDS = 60
_DATABASE_SECONDS = 2


class Causes:
    def __init__(self, stats: Stats, attempts: AttemptStats, errors: ErrorGroups) -> None:
        self._stats = stats
        self._attempts = attempts
        self._errors = errors

    async def gather(
        self, tool: str, window: int, statuses: Collection[str] = FAILURES
    ) -> Evidence | None:
        """None if no call has had such a status in the window, or in its last 15 minutes."""

        def trouble(counts: Counters) -> Rate:
            rate = Rate.of(counts.family("status"), statuses)
            retries = counts.values["retries"] if statuses == FAILURES else 0
            return Rate(rate.bad + retries, rate.total + retries)

        window = widest = min(window, MAX_WINDOW_SECONDS)
        for _ in range(2):  # The second time in shorter steps, from just before the onset.
            edges, counted = await self._stats.counts(window=window, points=_STEPS, tool=tool)
            steps = counted[tool].steps
            if (onset := find_onset([trouble(step) for step in steps])) is None:
                return None
            now, start, after = edges[-1], edges[onset], steps[onset:]
            window = min(now - start + 2 * (edges[1] - edges[0]), widest)

        since, calls = datetime.fromtimestamp(start, UTC), sum(after[1:], after[0])
        lately = (
            s for s, end in zip(steps, edges[1:], strict=True) if end > now - _ONGOING_SECONDS
        )
        seconds = min(max(now - start - 1, 1), MAX_WINDOW_SECONDS)
        builds, workers, customers = await asyncio.gather(
            self.attempts_by("build", tool, seconds, statuses),
            self.attempts_by("worker", tool, seconds, statuses),
            self._customers(tool, since.replace(second=0), statuses),
        )
        errors = calls.family("error") if statuses == FAILURES else {}
        return Evidence(
            tool=tool,
            since=since,
            calls=Part(None, Rate.of(calls.family("status"), statuses), errors),
            retried=bool(calls.values["retries"]),
            ongoing=any(trouble(step).bad for step in lately),
            parts={"build": builds, "worker": workers, "customer": customers},
        )

    async def attempts_by(
        self, kind: GroupBy, tool: str, window: int, statuses: Collection[str]
    ) -> list[Part]:
        _, rows = await self._attempts.grouped(window, by=kind, tool=tool)
        return [Part(getattr(r, kind), Rate.of(r.by_status, statuses), r.by_error) for r in rows]

    async def _customers(self, tool: str, since: datetime, statuses: Collection[str]) -> list[Part]:
        """Empty while the database is down. The cause then comes from workers and builds alone."""
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_DATABASE_SECONDS):
                found = await self._errors.calls_by_customer(tool, since)
                return [Part(row.customer, Rate.of(row.by_status, statuses)) for row in found]
        return []
