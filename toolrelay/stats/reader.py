"""Fleet-wide figures for tools, models and queues."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from pydantic import BaseModel
from pydantic_core import from_json

from ..records import QueueInfo, ToolStats, WorkerInfo
from ..redis.library import library
from ..redis.replies import Script, pairs
from ..redis.rows import decode_readable, decode_rows
from ..redis.scripts import Scripts
from .counters import Counters
from .models import ModelState

_TOOLS_AT_ONCE = 50
MAX_WINDOW_SECONDS = 900
"""What Redis can answer alone. history/long_stats.py has longer windows."""
UNKNOWN_TOOL = "(unknown)"
"""The one series for every name that a model invents."""


class ToolsSince(NamedTuple):
    since: datetime
    """Rounded down to a second; beyond 15 minutes to a minute, and beyond a day to an hour."""
    tools: list[ToolStats]


class Point(NamedTuple):
    start: datetime
    end: datetime
    stats: ToolStats


@dataclass(frozen=True, slots=True, kw_only=True)
class Totals:
    """Counts since the ledger was made, and the gauges of this moment."""

    tools: dict[str, Counters]
    """Families `status`, `error`; histograms `duration`, `wait`; `retries`; `deduplicated`."""
    models: dict[str, Counters]
    """Families `error` and `tokens` (`prompt`, `completion`), and the histogram `duration`."""
    runs: dict[str, int]
    """Ended runs, by status."""
    open_runs: int
    open_calls: int
    awaiting_approval: int
    awaiting_input: int
    in_doubt: int
    damaged_records: int
    """How often a record was found damaged, or a script failed on one."""


class Damage(BaseModel):
    at: datetime
    record: str
    """A Redis key, or the id of a run or a call."""
    error: str


def worst_first(tools: Iterable[ToolStats]) -> list[ToolStats]:
    return sorted(tools, key=lambda t: (-(t.failure_rate or 0), -t.failures, -t.calls, t.name))


class QueueUser(NamedTuple):
    tenant: str
    customer: str | None
    running: int
    ready: int


class Counted(NamedTuple):
    steps: list[Counters]
    open_since: int
    """Steps of whole minutes hold nothing from before this second. The archive has that."""
    last_at: int
    """The second of the tool's latest count."""


class Growth(NamedTuple):
    runs: int
    """How many Redis holds."""
    waiting: int
    """How many wait to be archived."""
    behind_seconds: float
    """For how long the oldest of those has waited."""


class _ToolHistory(NamedTuple):
    name: str
    totals: dict[str, str]
    snapshots: list[str | None]
    open_since: int


class _History(NamedTuple):
    edges: list[int]
    tools: list[_ToolHistory]


class _EndedMinutes(NamedTuple):
    starts: list[int]
    levels: list[str]


class _Growth(NamedTuple):
    runs: int
    waiting: int
    behind_ms: int


class _ModelTotals(NamedTuple):
    name: str
    totals: dict[str, str]


class _Gauges(NamedTuple):
    open_runs: int
    open_calls: int
    awaiting_approval: int
    awaiting_input: int
    in_doubt: int
    damaged_records: int


class _Totals(NamedTuple):
    tools: list[str]
    models: list[_ModelTotals]
    runs: dict[str, str]
    gauges: _Gauges


class _ModelRow(NamedTuple):
    name: str
    breaker: str
    waiting: int


class _UserRow(NamedTuple):
    name: str
    running: int
    ready: int


class _QueueRow(NamedTuple):
    name: str
    depth: int
    running: int
    oldest_ms: int
    saved_by_batches: int


class _Queues(NamedTuple):
    queues: list[_QueueRow]
    workers: list[str]
    withdrawn: list[str]


_READ_STATS = Script("read_stats", _History)
_READ_GROWTH = Script("read_growth", _Growth)
_READ_TOTALS = Script("read_totals", _Totals)
_READ_TOOL_TOTALS = Script("read_tool_totals", list[dict[str, str]])
_READ_DAMAGE = Script("read_damage", list[str])
_READ_MODELS = Script("read_models", list[_ModelRow])
_READ_QUEUE_USERS = Script("read_queue_users", list[_UserRow])
_READ_QUEUES = Script("read_queues", _Queues)
_FIND_ENDED_MINUTES = Script("find_ended_minutes", list[str])
_READ_ENDED_MINUTES = Script("read_ended_minutes", _EndedMinutes)


def _level(snapshot: str) -> Counters:
    return Counters.parse(pairs(from_json(snapshot) or []))


class Stats:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    async def tools(self, window: int) -> ToolsSince:
        """Every tool that has ever ended a call, over the last `window` seconds, worst first."""
        edges, series = await self._read(window, points=1, tool=None)
        return ToolsSince(edges[0], worst_first(steps[0] for steps in series.values()))

    async def series(self, tool: str, window: int, points: int) -> list[Point]:
        """One tool's window in up to `points` steps, oldest first."""
        edges, series = await self._read(window, points=points, tool=tool)
        return [
            Point(*span, stats) for span, stats in zip(pairwise(edges), series[tool], strict=True)
        ]

    async def _read(
        self, window: int, *, points: int, tool: str | None
    ) -> tuple[list[datetime], dict[str, list[ToolStats]]]:
        edges, counted = await self.counts(window=window, points=points, tool=tool)
        series = {name: [s.tool_stats(name) for s in own.steps] for name, own in counted.items()}
        return [datetime.fromtimestamp(edge, UTC) for edge in edges], series

    async def counts(self, **wanted: object) -> tuple[list[int], dict[str, Counted]]:
        """The edges of some steps, the last being now, and what each tool counted in each step."""
        edges, rows = await self._scripts.run(_READ_STATS, **wanted)
        counted = {}
        for name, totals, snapshots, open_since in rows:
            now = Counters.parse(totals)
            # With no snapshot since an edge, nothing has been counted since.
            levels = [_level(snapshot) if snapshot else now for snapshot in snapshots]
            steps = [later - earlier for earlier, later in pairwise([*levels, now])]
            last_at = totals.get("at", "")
            counted[name] = Counted(steps, open_since, int(last_at) if last_at.isdecimal() else 0)
        return edges, counted

    async def tools_with_ended_minutes(self) -> list[str]:
        return await self._scripts.run(_FIND_ENDED_MINUTES)

    async def ended_minutes(self, tool: str) -> dict[int, Counters]:
        """Some of the oldest that Redis still has, by their first second."""
        starts, levels = await self._scripts.run(_READ_ENDED_MINUTES, tool=tool)
        steps = (later - earlier for earlier, later in pairwise(map(_level, levels)))
        return dict(zip(starts, steps, strict=True))

    async def drop_minutes(self, tool: str, last: int) -> None:
        await self._scripts.run("drop_minutes", tool=tool, last=last)

    async def growth(self) -> Growth:
        runs, waiting, behind = await self._scripts.run(_READ_GROWTH)
        return Growth(runs, waiting, behind / 1000)

    async def totals(self) -> Totals:
        tools, models, runs, gauges = await self._scripts.run(_READ_TOTALS)
        return Totals(
            tools=await self._tool_totals(sorted(tools)),
            models={name: Counters.parse(fields) for name, fields in models},
            runs=dict(Counters.parse(runs).values),
            **gauges._asdict(),
        )

    async def _tool_totals(self, tools: list[str]) -> dict[str, Counters]:
        """A few at a time, so that thousands hold up neither Redis nor this process."""
        totals: dict[str, Counters] = {}
        for start in range(0, len(tools), _TOOLS_AT_ONCE):
            some = tools[start : start + _TOOLS_AT_ONCE]
            rows = await self._scripts.run(_READ_TOOL_TOTALS, tools=some)
            totals.update(zip(some, map(Counters.parse, rows), strict=True))
        return totals

    async def damaged(self) -> list[Damage]:
        """The last few damaged records that were found within a day, newest first."""
        return [
            report.model_copy(update={"error": library().locate(report.error)})
            for report in decode_readable(Damage, await self._scripts.run(_READ_DAMAGE))
        ]

    async def models(self) -> list[ModelState]:
        """The models that are failing, or that runs wait for."""

        def decode(row: _ModelRow) -> ModelState:
            return ModelState.model_validate(
                {**from_json(row.breaker), "name": row.name, "waiting": row.waiting}
            )

        return decode_rows(decode, sorted(await self._scripts.run(_READ_MODELS)))

    async def queue_users(self, queue: str) -> list[QueueUser]:
        """Whose calls it is running, and whose are next. Up to a few hundred, largest first."""
        users: dict[str, QueueUser] = {}
        for name, running, ready in await self._scripts.run(_READ_QUEUE_USERS, queue=queue):
            tenant, _, customer = name.partition("|")
            _, _, ran, waited = users.get(name) or ("", "", 0, 0)
            users[name] = QueueUser(tenant, customer or None, running + ran, ready + waited)
        return sorted(users.values(), key=lambda user: -user.running - user.ready)

    async def queues(self) -> list[QueueInfo]:
        rows, listed, withdrawn = await self._scripts.run(_READ_QUEUES)
        workers = [w for w in decode_readable(WorkerInfo, listed) if w.state != "draining"]

        def capacity(queue: str) -> int:
            serving = [worker for worker in workers if queue in worker.queues]
            usable = [worker for worker in serving if worker.build not in withdrawn] or serving
            return sum(worker.concurrency - worker.stuck for worker in usable)

        return [
            QueueInfo(
                name=name,
                depth=depth,
                running=running,
                demand=max(depth + running - saved, min(depth + running, 1)),
                oldest_seconds=oldest_ms / 1000,
                workers=sum(name in worker.queues for worker in workers),
                capacity=capacity(name),
                stuck=sum(w.stuck for w in workers if name in w.queues),
            )
            for name, depth, running, oldest_ms, saved in sorted(rows)
        ]
