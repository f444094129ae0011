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
MAX_WINDOW_SECONDS = 86400
UNKNOWN_TOOL = "(unknown)"
"""The one series for every name that a model invents."""


class ToolsSince(NamedTuple):
    since: datetime
    """Rounded down to a second, or to a minute if it is over a quarter of an hour ago."""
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


class Growth(NamedTuple):
    runs: int
    """How many Redis holds."""
    recent_runs: int
    """How many of those began lately."""
    waiting: int
    """How many wait to be archived."""
    behind_seconds: float
    """For how long the oldest of those has waited."""


class _ToolHistory(NamedTuple):
    name: str
    totals: dict[str, str]
    snapshots: list[str | None]


class _History(NamedTuple):
    edges: list[int]
    tools: list[_ToolHistory]


class _Growth(NamedTuple):
    runs: int
    recent_runs: int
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


class _Queues(NamedTuple):
    queues: list[_QueueRow]
    workers: list[str]


_READ_STATS = Script("read_stats", _History)
_READ_GROWTH = Script("read_growth", _Growth)
_READ_TOTALS = Script("read_totals", _Totals)
_READ_TOOL_TOTALS = Script("read_tool_totals", list[dict[str, str]])
_READ_DAMAGE = Script("read_damage", list[str])
_READ_MODELS = Script("read_models", list[_ModelRow])
_READ_QUEUE_USERS = Script("read_queue_users", list[_UserRow])
_READ_QUEUES = Script("read_queues", _Queues)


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
        edges, steps = await self.counts(window=window, points=points, tool=tool)
        series = {name: [step.tool_stats(name) for step in own] for name, own in steps.items()}
        return [datetime.fromtimestamp(edge, UTC) for edge in edges], series

    async def counts(self, **wanted: object) -> tuple[list[int], dict[str, list[Counters]]]:
        """The edges of some steps, the last being now, and what each tool counted in each step."""
        edges, rows = await self._scripts.run(_READ_STATS, **wanted)
        steps = {}
        for name, totals, snapshots in rows:
            now = Counters.parse(totals)
            # With no snapshot since an edge, nothing has been counted since.
            levels = [Counters.parse(pairs(from_json(s) or [])) if s else now for s in snapshots]
            steps[name] = [b - a for a, b in pairwise([*levels, now])]
        return edges, steps

    async def growth(self, *, recent_seconds: int = 0) -> Growth:
        runs, recent, waiting, behind = await self._scripts.run(
            _READ_GROWTH, seconds=recent_seconds
        )
        return Growth(runs, recent, waiting, behind / 1000)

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
        rows, listed = await self._scripts.run(_READ_QUEUES)
        workers = decode_readable(WorkerInfo, listed)
        return [
            QueueInfo(
                name=name,
                depth=depth,
                running=running,
                demand=depth + running,
                oldest_seconds=oldest_ms / 1000,
                workers=sum(name in worker.queues for worker in workers),
                capacity=sum(w.concurrency - w.stuck for w in workers if name in w.queues),
                stuck=sum(w.stuck for w in workers if name in w.queues),
            )
            for name, depth, running, oldest_ms in sorted(rows)
        ]
