"""Which tool is failing, since when, with what error, and whether a queue needs workers."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from toolrelay.display import FAILING_RATE, count
from toolrelay.records import SUCCESSES, QueueInfo, ToolInfo, ToolStats, WorkerInfo

from ....service.tools import Point
from . import charts, words

_BACKLOG_SECONDS = 5
_EDGE_STEPS = 3
"""A few clean steps at either end of a window may be chance, and prove no start or end."""


class Trouble(NamedTuple):
    since: datetime
    earlier: bool
    """It was failing as the window began, so it may have started before."""
    until: datetime | None
    """The end of the latest step with a failure; None if that is too recent to call it over."""


class Verdict(NamedTuple):
    tone: words.Tone
    label: str
    advice: str = ""


class Sum(NamedTuple):
    calls: int
    failures: int
    failure_rate: float | None


@dataclass(frozen=True, slots=True)
class ToolRow:
    stats: ToolStats
    info: ToolInfo | None
    """None for a tool that is not in the catalog."""
    trouble: Trouble | None
    failure_spark: charts.Chart | None
    latency_spark: charts.Chart | None

    @property
    def failing(self) -> bool:
        return (self.stats.failure_rate or 0) >= FAILING_RATE

    @property
    def top_error(self) -> str | None:
        errors = self.stats.by_error
        return max(errors, key=errors.__getitem__, default=None)


def tool_rows(
    figures: Sequence[ToolStats], tools: Sequence[ToolInfo], series: Mapping[str, Sequence[Point]]
) -> list[ToolRow]:
    """The tools that had calls, in the order given, and then the rest of the catalog."""
    catalog = {tool.name: tool for tool in tools}
    listed = {stats.name: stats for stats in figures if stats.calls}
    listed |= {name: ToolStats(name=name) for name in catalog if name not in listed}
    rows = []
    for name, stats in listed.items():
        points = series.get(name, ())
        sparks = (charts.outcomes(points), charts.trend(points)) if points else (None, None)
        rows.append(ToolRow(stats, catalog.get(name), trouble(points), *sparks))
    return rows


def summed(figures: Sequence[ToolStats]) -> Sum:
    failures = sum(stats.failures for stats in figures)
    judged = failures + sum(stats.by_status.get(s, 0) for stats in figures for s in SUCCESSES)
    calls = sum(stats.calls for stats in figures)
    return Sum(calls, failures, failures / judged if judged else None)


def summed_by(
    figures: Sequence[ToolStats], key: Callable[[ToolStats], str | None]
) -> dict[str | None, Sum]:
    groups = defaultdict(list)
    for stats in figures:
        groups[key(stats)].append(stats)
    return {name: summed(own) for name, own in groups.items()}


def trouble(points: Sequence[Point]) -> Trouble | None:
    """When a tool's failures began and ended.

    They began at the first step with at least half the window's failure rate, so that a few
    earlier failures are not taken for the start.
    """
    failing = [point for point in points if point.stats.failures]
    if not failing:
        return None
    rate = summed([point.stats for point in points]).failure_rate or 0
    onset = next(point for point in failing if (point.stats.failure_rate or 0) >= rate / 2)
    recent = any(point.stats.failures for point in points[-_EDGE_STEPS:])
    earlier = onset in points[:_EDGE_STEPS]
    return Trouble(onset.start, earlier, None if recent else failing[-1].end)


def slots_in_use(queue: QueueInfo, workers: Sequence[WorkerInfo]) -> int:
    """The calls of a batch share a slot, and a worker's slots may hold other queues' calls."""
    return min(queue.running, sum(each.running for each in workers if queue.name in each.queues))


def judge_queue(queue: QueueInfo, workers: Sequence[WorkerInfo]) -> Verdict:
    waiting = f"{count(queue.depth, 'call')} waiting"
    oldest = f"the oldest for {words.seconds(queue.oldest_seconds)}"
    if not queue.workers:
        if queue.depth:
            return Verdict("bad", "No worker", f"{waiting}, {oldest}. Start a worker.")
        return Verdict("quiet", "Scaled to zero")
    if queue.stuck:
        advice = (
            f"Tools that would not stop hold {count(queue.stuck, 'slot')}, which leaves "
            f"{queue.capacity:,}. A slot is freed when its tool returns or its worker exits."
        )
        if queue.depth:
            advice = f"{waiting}, {oldest}. {advice}"
        return Verdict("warn" if queue.capacity else "bad", "Slots stuck", advice)
    if queue.depth and queue.oldest_seconds >= _BACKLOG_SECONDS:
        if queue.demand > queue.capacity:
            slots = count(queue.capacity, "slot")
            advice = f"{waiting}, {oldest}. Demand is {queue.demand:,} for {slots}: add workers."
            return Verdict("warn", "Needs workers", advice)
        why = "Its workers are busy with other queues, or not responding."
        if sessions := sum(each.sessions for each in workers if queue.name in each.queues):
            why = (
                f"Its workers hold {count(sessions, 'session')}, and may have no room for "
                "another: add workers, or raise per_worker."
            )
        return Verdict("warn", "Falling behind", f"{waiting}, {oldest}. {why}")
    return Verdict("good", "Keeping up") if queue.demand else Verdict("quiet", "Idle")
