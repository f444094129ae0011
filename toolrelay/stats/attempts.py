"""Attempts by worker and by build, as lua/stats/attempt_counts.lua counts them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..records import ToolStats
from ..redis.replies import Script
from ..redis.scripts import Scripts
from .counters import Counters
from .reader import worst_first

GroupBy = Literal["worker", "build"]


class Tally(NamedTuple):
    """One worker's attempts at one tool, in the period that begins at the second `start`."""

    start: int
    tool: str
    worker: str
    build: str | None
    counts: Counters


class _Minute(NamedTuple):
    name: str
    counts: dict[str, str]


class _Page(NamedTuple):
    minutes: list[_Minute]
    last: str | None


_READ_ATTEMPT_COUNTS = Script("read_attempt_counts", _Page)


async def read_minutes(
    scripts: Scripts, since: int, before: int | None = None, tool: str | None = None
) -> list[Tally]:
    """What Redis has of the minutes that start between these seconds, oldest first."""
    tallies: list[Tally] = []
    start, stop = f"[{since:010}", "+" if before is None else f"({before}"
    while True:
        minutes, last = await scripts.run(_READ_ATTEMPT_COUNTS, start=start, stop=stop, tool=tool)
        for minute in minutes:
            tallies += _tallies(minute)
        if last is None:
            return tallies
        start = f"({last}"


def _tallies(minute: _Minute) -> Iterable[Tally]:
    start, _, tool = minute.name.partition("|")
    found: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for field, count in Counters.parse(minute.counts).values.items():
        if len(parts := field.split("\t", 4)) == 5:
            status, bucket, error_type, build, worker = parts
            counts = found[worker, build]
            counts[f"status:{status}"] += count
            counts[f"duration:{bucket}"] += count
            if error_type:
                counts[f"error:{error_type}"] += count
    for (worker, build), counts in found.items():
        yield Tally(int(start), tool, worker, build or None, Counters(counts))


def group(tallies: Iterable[Tally], by: GroupBy) -> list[ToolStats]:
    """A row for each tool and worker, or each tool and build, worst first.

    A worker's row names the last build that it ran.
    """
    sums: dict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
    builds: dict[tuple[str, str | None], str | None] = {}
    for tally in tallies:
        key = tally.tool, tally.worker if by == "worker" else tally.build
        sums[key].update(tally.counts.values)
        builds[key] = tally.build
    return worst_first(
        Counters(counts).tool_stats(tool).model_copy(update={"build": builds[tool, name], by: name})
        for (tool, name), counts in sorted(sums.items(), key=lambda item: item[0][1] or "")
    )
