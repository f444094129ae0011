"""The builds that workers run: reading them, judging them, and a person's say."""

from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple

import structlog
from pydantic import BaseModel, field_validator

from ...records import BuildInfo, BuildState, Deploy
from ...redis.replies import Script
from ...redis.rows import decode_readable
from ...redis.scripts import Scripts
from .judgement import Comparison, Counts, describe, judge

log = structlog.get_logger()


class _Build(BaseModel):
    """See lua/builds/builds.lua."""

    name: str
    state: BuildState
    since: int
    order: float
    reason: str | None = None
    tool: str | None = None


class _Comparison(BaseModel):
    """See lua/builds/comparisons.lua."""

    name: str
    all: Counts
    users: dict[str, Counts]
    periods: list[Counts]
    tried: int
    after: tuple[int, int] = (0, 0)


class _Deploy(Deploy):
    @field_validator("queues", mode="before")
    @classmethod
    def _from_set(cls, queues: dict[str, bool]) -> list[str]:
        return sorted(queues)


class _Row(NamedTuple):
    record: str
    workers: int
    comparisons: list[str]
    all_ejected: list[str]


class _Builds(NamedTuple):
    now: int
    rows: list[_Row]


class _BuildCounts(NamedTuple):
    name: str
    counts: dict[str, str]


_READ_BUILDS = Script("read_builds", _Builds)
_READ_BUILD_COUNTS = Script("read_build_counts", list[_BuildCounts])
_READ_DEPLOYS = Script("read_deploys", list[str])
_SET_BUILD_STATE = Script("set_build_state", bool)


class Builds:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    async def deploys(self) -> list[Deploy]:
        """The last few hundred, newest first."""
        return [*decode_readable(_Deploy, await self._scripts.run(_READ_DEPLOYS))]

    async def totals(self, most: int) -> dict[str, Counter[tuple[str, str]]]:
        """Attempts by tool and status, for the newest builds. Those with workers come first."""
        totals: dict[str, Counter[tuple[str, str]]] = {}
        for name, counts in await self._scripts.run(_READ_BUILD_COUNTS, most=most):
            totals[name] = Counter()
            for field, count in counts.items():
                tool, _, status = field.partition(" ")
                totals[name][tool, status] = int(count) if count.isdecimal() else 0
        return totals

    async def judge(self) -> None:
        """Give each build that runs beside an older one the state that its counts call for."""
        now, rows = await self._scripts.run(_READ_BUILDS, judging=True)
        for row in rows:
            for build in decode_readable(_Build, [row.record]):
                comparisons, attempts = _comparisons(row)
                verdict = judge(
                    build.state,
                    comparisons,
                    attempts=attempts,
                    seconds=(now - build.since) / 1000,
                    all_ejected=row.all_ejected,
                )
                if verdict is None:
                    continue
                changed = await self._scripts.run(
                    _SET_BUILD_STATE, name=build.name, since=build.since, **verdict._asdict()
                )
                if changed:
                    say = log.warning if verdict.state == BuildState.WITHDRAWN else log.info
                    say(f"build.{verdict.state}", build=build.name, reason=verdict.reason)

    async def overrule(self, name: str, state: BuildState, *, by: str, tenant: str) -> bool:
        """False if nothing changed. It is not judged again until its last worker has gone."""
        reason = f"{'Promoted' if state == BuildState.ACTIVE else 'Withdrawn'} by {by}."
        return await self._scripts.run(
            _SET_BUILD_STATE, name=name, state=state, reason=reason, by=by, tenant=tenant
        )

    async def list(self) -> list[BuildInfo]:
        """Those that have a worker, newest first."""
        _, rows = await self._scripts.run(_READ_BUILDS)
        found = [(build, row) for row in rows for build in decode_readable(_Build, [row.record])]
        found.sort(key=lambda pair: -pair[0].order)
        return [
            BuildInfo(
                name=build.name,
                state=build.state,
                workers=row.workers,
                reason=_progress(build, row) if build.state == BuildState.TRIAL else build.reason,
                since=datetime.fromtimestamp(build.since / 1000, UTC),
                tool=build.tool,
            )
            for build, row in found
        ]


def _comparisons(row: _Row) -> tuple[list[Comparison], int]:
    """And how many attempts the build has made."""
    records = decode_readable(_Comparison, row.comparisons)
    comparisons = [
        Comparison(each.name, each.all, [*each.users.values()], each.periods, each.after)
        for each in records
    ]
    return comparisons, sum(each.tried for each in records)


def _progress(build: _Build, row: _Row) -> str:
    why = build.reason or "An older build serves its tools."
    return f"{why} {describe(_comparisons(row)[0])}"
