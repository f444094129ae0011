"""One reading of all that the alerts' conditions look at."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from toolrelay.ledger import Ledger
from toolrelay.records import FAILURES, BuildInfo, CallStatus, QueueInfo, WorkerInfo
from toolrelay.records.policy import ALERT_FAILURE_RATE
from toolrelay.redis.durability import Durability
from toolrelay.redis.errors import Unavailable
from toolrelay.stats.alerts import CheckTurn, StoredAlert
from toolrelay.stats.causes import Part
from toolrelay.stats.errors import NewError
from toolrelay.stats.models import ModelState

WINDOWS = (10, 60, 300, 900)
NEW_ERROR_SECONDS = 600
_WATCHED = (*FAILURES, CallStatus.TOOL_ERROR, CallStatus.INVALID)
_TROUBLED_SECONDS = 300
_TOOLS_AT_ONCE = 10
_STORAGE_SECONDS = 5
_DAY = 86400


class ToolFigures(NamedTuple):
    name: str
    alert_failure_rate: float
    by_status: Mapping[int, Mapping[str, int]]
    """For each of `WINDOWS`."""
    tool_errors_by_build: Sequence[Part] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class StorageFigures:
    """These take connections or requests of their own, so they are read less often."""

    up: Mapping[str, bool] = field(default_factory=dict)
    durability: Durability
    new_errors: Sequence[NewError] | None = ()
    """None while the database is away."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Figures:
    now: datetime
    open: Mapping[str, StoredAlert]
    """The alerts that are pending or firing, by key."""
    storage: StorageFigures
    tools: Sequence[ToolFigures] = ()
    """Only those with a call that has gone wrong lately."""
    muted: frozenset[str] = frozenset()
    """The tools with `alert_failure_rate=None`."""
    queues: Sequence[QueueInfo] = ()
    workers: Sequence[WorkerInfo] = ()
    builds: Sequence[BuildInfo] = ()
    models: Sequence[ModelState] = ()
    in_doubt: int = 0
    damaged_at: datetime | None = None
    archive_lag_seconds: float = 0
    replicas_seen: Mapping[str, float] = field(default_factory=dict)
    """For each number of replicas that Redis has had within a day, when it last had so many."""


class FigureReader:
    def __init__(self, ledger: Ledger, storage_every: float) -> None:
        self._ledger = ledger
        self._storage_every = storage_every
        self._storage: StorageFigures | None = None
        self._storage_due = 0.0
        self._troubled: dict[str, tuple[int, datetime]] = {}
        """How many of each tool's calls have gone wrong, and when that last changed."""

    async def read(self, turn: CheckTurn) -> Figures:
        ledger, stats = self._ledger, self._ledger.stats
        if self._storage is None or time.monotonic() >= self._storage_due:
            self._storage = await self._read_storage(turn.now)
            self._storage_due = time.monotonic() + self._storage_every
        queues, workers, builds, models, damaged, growth = await asyncio.gather(
            stats.queues(),
            ledger.catalog.workers(),
            ledger.builds.list(),
            stats.models(),
            stats.damaged(),
            stats.growth(),
        )
        specs = (await ledger.catalog.read()).tools
        rates = {name: spec.alert_failure_rate for name, spec in specs.items()}
        muted = frozenset(name for name, rate in rates.items() if rate is None)
        names = [name for name in await self._troubled_tools(turn.now) if name not in muted]
        tools: list[ToolFigures] = []
        for start in range(0, len(names), _TOOLS_AT_ONCE):
            tools += await asyncio.gather(
                *(
                    self._read_tool(name, rates.get(name) or ALERT_FAILURE_RATE, len(builds) > 1)
                    for name in names[start : start + _TOOLS_AT_ONCE]
                )
            )
        now = turn.now.timestamp()
        seen = {count: at for count, at in turn.replicas_seen.items() if at > now - _DAY}
        if replicas := self._storage.durability.replicas:
            seen[str(replicas)] = now
        return Figures(
            now=turn.now,
            open=turn.open,
            storage=self._storage,
            tools=tools,
            muted=muted,
            queues=queues,
            workers=workers,
            builds=builds,
            models=models,
            in_doubt=turn.in_doubt,
            damaged_at=damaged[0].at if damaged else None,
            archive_lag_seconds=growth.behind_seconds,
            replicas_seen=seen,
        )

    async def _troubled_tools(self, now: datetime) -> list[str]:
        """Among thousands of tools, only these few have their history read."""
        found = await self._ledger.alerts.troubled_tools(_WATCHED, _TROUBLED_SECONDS)
        for name, count in found.items():
            if name not in self._troubled or self._troubled[name][0] != count:
                self._troubled[name] = count, now
        lately = now - timedelta(seconds=_TROUBLED_SECONDS)
        return [name for name in found if self._troubled[name][1] >= lately]

    async def _read_tool(self, name: str, rate: float, several_builds: bool) -> ToolFigures:
        readings = await asyncio.gather(
            *(self._ledger.stats.counts(window=window, points=1, tool=name) for window in WINDOWS)
        )
        by_status = {
            window: counted[name].steps[0].family("status")
            for window, (_, counted) in zip(WINDOWS, readings, strict=True)
        }
        by_build: list[Part] = []
        if several_builds and by_status[300].get(CallStatus.TOOL_ERROR):
            causes = self._ledger.causes
            by_build = await causes.attempts_by("build", name, 300, [CallStatus.TOOL_ERROR])
        return ToolFigures(name, rate, by_status, by_build)

    async def _read_storage(self, now: datetime) -> StorageFigures:
        async def new_errors() -> list[NewError] | None:
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(_STORAGE_SECONDS):
                    since = now - timedelta(seconds=NEW_ERROR_SECONDS)
                    return await self._ledger.error_groups.first_seen_since(since)
            return None

        up, durability, errors = await asyncio.gather(
            self._ledger.outages.read_up(), self._ledger.durability(), new_errors()
        )
        return StorageFigures(up=up, durability=durability, new_errors=errors)
