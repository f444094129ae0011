"""The geometry of charts. Positions are percentages of the plot, from its top left corner."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from toolrelay.ledger.stats import Point
from toolrelay.records import SUCCESSES, ToolStats

from . import words

_TIME_TICKS = 4


class Series(NamedTuple):
    name: str
    tone: str
    read: Callable[[ToolStats], float | None]


class Bar(NamedTuple):
    tone: str
    y: float
    height: float


class Step(NamedTuple):
    x: float
    start: datetime
    bars: list[Bar]
    readings: str
    """For whoever points at it."""


class Line(NamedTuple):
    tone: str
    path: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Chart:
    title: str
    series: Sequence[Series]
    steps: list[Step]
    lines: list[Line]
    levels: list[tuple[float, str]]
    """The height and label of each grid line."""
    peak: str | None
    """None where there is nothing to draw."""
    by_second: bool

    @property
    def step_width(self) -> float:
        return round(100 / len(self.steps), 3)

    @property
    def time_ticks(self) -> list[Step]:
        every = math.ceil(len(self.steps) / _TIME_TICKS)
        return self.steps[every // 2 :: every]


def for_tool(points: Sequence[Point]) -> list[Chart]:
    rate = [Series("Failure rate", "bad", lambda stats: stats.failure_rate)]
    wait = [
        Series("p95", "busy", lambda stats: stats.queue_p95_ms),
        Series("p50", "quiet", lambda stats: stats.queue_p50_ms),
    ]
    return [
        _chart("Failure rate", points, rate, words.percent, least=0.02),
        outcomes(points),
        duration(points),
        _chart("Queue wait", points, wait, words.millis, least=2),
    ]


def outcomes(points: Sequence[Point]) -> Chart:
    def worked(stats: ToolStats) -> int:
        return sum(stats.by_status.get(status, 0) for status in SUCCESSES)

    series = [
        Series("Failed", "bad", lambda stats: stats.failures),
        Series("Worked", "soft", worked),
        Series("Other", "faint", lambda stats: stats.calls - stats.failures - worked(stats)),
    ]
    return _chart("Calls", points, series, words.count, least=2, stacked=True)


def duration(points: Sequence[Point]) -> Chart:
    series = [
        Series("p95", "busy", lambda stats: stats.p95_ms),
        Series("p50", "quiet", lambda stats: stats.p50_ms),
    ]
    return _chart("Duration", points, series, words.millis, least=2)


def ceiling(value: float) -> float:
    """The least round number that is at least `value`, and whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(top for step in (1, 2, 4, 6, 8, 10) if (top := step * power) >= value)


def _chart(
    title: str,
    points: Sequence[Point],
    series: Sequence[Series],
    show: Callable[[float], str],
    *,
    least: float,
    stacked: bool = False,
) -> Chart:
    table = [[each.read(point.stats) for each in series] for point in points]
    known = [[value for value in row if value is not None] for row in table]
    peak = max(sum(row) if stacked else max(row, default=0) for row in known)
    top, width = ceiling(max(peak, least)), 100 / len(points)

    steps = []
    for index, (point, row) in enumerate(zip(points, table, strict=True)):
        readings = [
            f"{each.name}: {show(value)}"
            for each, value in zip(series, row, strict=True)
            if value is not None
        ]
        bars = _stack(series, known[index], top) if stacked else []
        text = "\n".join(readings) or "No calls"
        steps.append(Step(round(index * width, 3), point.start, bars, text))
    columns = zip(series, zip(*table, strict=True), strict=True)
    return Chart(
        title=title,
        series=series,
        steps=steps,
        lines=[] if stacked else [Line(s.tone, _path(values, top)) for s, values in columns],
        levels=[(0, show(top)), (50, show(top / 2)), (100, "0")],
        peak=show(peak) if (peak if stacked else any(known)) else None,
        by_second=points[0].start.second > 0 or points[0].end.second > 0,
    )


def _stack(series: Sequence[Series], values: Sequence[float], top: float) -> list[Bar]:
    bars, y = [], 100.0
    for each, value in zip(series, values, strict=True):
        if value:
            # One failure among thousands of calls must still be seen.
            height = max(100 * value / top, 3)
            y -= height
            bars.append(Bar(each.tone, round(y, 2), round(height, 2)))
    return bars


def _path(values: Sequence[float | None], top: float) -> str:
    """Broken where a step had no calls. `h0` leaves a dot for a step that stands alone."""
    places = [
        None
        if value is None
        else f"{(i + 0.5) * 100 / len(values):.2f} {100 - 100 * value / top:.2f}"
        for i, value in enumerate(values)
    ]
    stretches = (filter(None, group) for drawn, group in groupby(places, bool) if drawn)
    return "".join(f"M{'L'.join(stretch)}h0" for stretch in stretches)
