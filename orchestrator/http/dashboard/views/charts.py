"""The geometry of charts. Positions are percentages of the plot, from its top left corner."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from toolrelay.display import count
from toolrelay.records import SUCCESSES, Deploy, ToolStats
from toolrelay.text import shorten

from ....service.tools import Point
from . import words

_MAX_TIME_TICKS = 5
_LABEL_CHARS = 12
_LABEL_WIDTH = 18
"""About how much of a plot's width the name of a build takes."""
_DAY = 86400
_TICK_SECONDS = (
    *(1, 5, 15, 30, 60, 180, 300, 900, 1800, 3600, 7200, 10800, 21600),
    *(days * _DAY for days in (1, 2, 7, 21)),
)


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
    dots: str
    """The steps that stand alone, which a line would not show."""


class DeployMark(NamedTuple):
    x: float
    at: datetime
    build: str
    label: str | None
    """None where it would run into that of a later deploy."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Chart:
    title: str
    series: Sequence[Series]
    steps: list[Step]
    lines: list[Line]
    levels: list[tuple[float, str]]
    """The height and label of each grid line."""
    ticks: list[tuple[float, datetime]]
    peak: str | None
    """None where there is nothing to draw."""

    @property
    def step_width(self) -> float:
        return round(100 / len(self.steps), 3)

    @property
    def spans_days(self) -> bool:
        """Its ticks are midnights in UTC, so they are labelled with dates."""
        return self.steps[-1].start - self.steps[0].start > timedelta(hours=30)


_DURATION = [
    Series("p95", "busy", lambda stats: stats.p95_ms),
    Series("p50", "quiet", lambda stats: stats.p50_ms),
]


def for_tool(points: Sequence[Point]) -> list[Chart]:
    rate = [Series("Failure rate", "bad", lambda stats: stats.failure_rate)]
    wait = [
        Series("p95", "busy", lambda stats: stats.queue_p95_ms),
        Series("p50", "quiet", lambda stats: stats.queue_p50_ms),
    ]
    return [
        _chart("Failure rate", points, rate, words.percent, least=0.02),
        outcomes(points),
        _chart("Duration", points, _DURATION, words.millis, least=2),
        _chart("Queue wait", points, wait, words.millis, least=2),
    ]


def outcomes(points: Sequence[Point]) -> Chart:
    def worked(stats: ToolStats) -> int:
        return sum(stats.by_status.get(status, 0) for status in SUCCESSES)

    series = [
        Series("Failed", "bad", lambda stats: stats.failures),
        Series("Worked", "soft", worked),
        Series(
            "Other",
            "faint",
            lambda stats: sum(stats.by_status.values()) - stats.failures - worked(stats),
        ),
    ]
    if any(point.stats.cached for point in points):
        series.append(Series("From the cache", "good", lambda stats: stats.cached))
    return _chart("Calls", points, series, count, least=2, stacked=True)


def trend(points: Sequence[Point]) -> Chart:
    """The p95 of duration as one unbroken line: at a sparkline's size, gaps leave only specks."""
    return _chart("Duration", points, _DURATION[:1], words.millis, least=2, joined=True)


def deploy_marks(points: Sequence[Point], newest_first: Sequence[Deploy]) -> list[DeployMark]:
    """Each label goes to the left of its mark, unless that is near the left edge."""
    start, length = points[0].start, (points[0].end - points[0].start) * len(points)
    marks, free_below = [], math.inf
    for deploy in newest_first:
        if 0 <= (x := round(100 * ((deploy.at - start) / length), 2)) <= 100:
            left = x - _LABEL_WIDTH if x > _LABEL_WIDTH else x
            label = None
            if left + _LABEL_WIDTH <= free_below:
                label, free_below = shorten(deploy.build, _LABEL_CHARS), left
            marks.append(DeployMark(x, deploy.at, deploy.build, label))
    return marks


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
    joined: bool = False,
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
        lines=[]
        if stacked
        else [_line(s.tone, values, top, joined=joined) for s, values in columns],
        levels=[(0, show(top)), (50, show(top / 2)), (100, "0")],
        peak=show(peak) if (peak if stacked else any(known)) else None,
        ticks=_ticks(points),
    )


def _ticks(points: Sequence[Point]) -> list[tuple[float, datetime]]:
    """Round times, and none so near the right edge that its label would be cut."""
    start = points[0].start.timestamp()
    length = (points[0].end - points[0].start).total_seconds() * len(points)
    every = next((s for s in _TICK_SECONDS if length / s <= _MAX_TIME_TICKS), _TICK_SECONDS[-1])
    times = range(math.ceil(start / every) * every, math.ceil(start + 0.96 * length), every)
    return [(round(100 * (t - start) / length, 2), datetime.fromtimestamp(t, UTC)) for t in times]


def _stack(series: Sequence[Series], values: Sequence[float], top: float) -> list[Bar]:
    bars, y = [], 100.0
    for each, value in zip(series, values, strict=True):
        if value:
            # One failure among thousands of calls must still be seen.
            height = max(100 * value / top, 3)
            y -= height
            bars.append(Bar(each.tone, round(y, 2), round(height, 2)))
    return bars


def _line(tone: str, values: Sequence[float | None], top: float, *, joined: bool) -> Line:
    """Unless `joined`, it is broken where a step had no calls."""
    width = 100 / len(values)
    places = [
        None if value is None else f"{(i + 0.5) * width:.2f} {100 - 100 * value / top:.2f}"
        for i, value in enumerate(values)
        if value is not None or not joined
    ]
    stretches = [list(filter(None, group)) for drawn, group in groupby(places, bool) if drawn]
    return Line(
        tone,
        path="".join(f"M{'L'.join(stretch)}" for stretch in stretches if len(stretch) > 1),
        dots="".join(f"M{stretch[0]}h0" for stretch in stretches if len(stretch) == 1),
    )
