"""The metrics of builds and of ejected workers."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from toolrelay.ledger import Ledger
from toolrelay.records import BuildInfo, BuildState, CallStatus

from .exposition import Lines, counter, gauge

MAX_BUILDS = 10
"""Every deploy brings a new label, and Prometheus keeps a series for each."""

# rate() cannot see the count with which a series appears, so these start at zero.
_USUAL_ENDS = (CallStatus.SUCCEEDED, CallStatus.FAILED, CallStatus.TIMED_OUT, CallStatus.LOST)


@dataclass(frozen=True, slots=True)
class BuildMetrics:
    attempts: dict[str, Counter[tuple[str, str]]]
    builds: list[BuildInfo]
    ejected: Counter[str]

    def lines(self, tools: Iterable[str]) -> Lines:
        yield from counter(
            "attempts",
            f"Attempts that have ended, for the latest {MAX_BUILDS} builds.",
            (
                ({"build": build, "tool": tool, "status": status}, counts[tool, status])
                for build, counts in self.attempts.items()
                for tool, status in sorted({*counts, *_usual(tool for tool, _ in counts)})
            ),
        )
        yield from gauge(
            "build_workers",
            "A build's live workers, under its state.",
            (
                ({"build": build.name, "state": state}, build.workers * (build.state == state))
                for build in self.builds[:MAX_BUILDS]
                for state in BuildState
            ),
        )
        yield from gauge(
            "ejected_workers",
            "Workers that are ejected for the tool.",
            (({"tool": tool}, self.ejected[tool]) for tool in tools),
        )


async def read_build_metrics(ledger: Ledger) -> BuildMetrics:
    attempts, builds, ejections = await asyncio.gather(
        ledger.builds.totals(MAX_BUILDS), ledger.builds.list(), ledger.catalog.ejections()
    )
    ejected = Counter(each.tool for own in ejections.values() for each in own)
    return BuildMetrics(attempts, builds, ejected)


def _usual(tools: Iterable[str]) -> list[tuple[str, str]]:
    return [(tool, status.value) for tool in tools for status in _USUAL_ENDS]
