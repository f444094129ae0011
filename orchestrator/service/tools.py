"""The tools in the catalog, their statistics, and pausing them."""

import asyncio
from collections.abc import Mapping, Sequence

import structlog

from toolrelay.display import FAILING_RATE
from toolrelay.history.long_stats import MAX_LONG_WINDOW_SECONDS, LongStats
from toolrelay.ledger import Ledger
from toolrelay.ledger.snapshot import Snapshot
from toolrelay.records import Format, ToolInfo, ToolSpec, ToolStats
from toolrelay.stats.attempts import GroupBy
from toolrelay.stats.causes import describe, is_worth_telling
from toolrelay.stats.reader import MAX_WINDOW_SECONDS, UNKNOWN_TOOL, Point, Stats, ToolsSince

from ..engine.toolset import definition, select
from .caller import READERS, WATCHERS, Caller, requires
from .errors import NotFound

__all__ = ["MAX_LONG_WINDOW_SECONDS", "UNKNOWN_TOOL", "GroupBy", "Point", "Tools"]

log = structlog.get_logger()

_TOOLS_EXPLAINED = 10


class Tools:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @requires(*READERS)
    async def specs(self, caller: Caller, wanted: Sequence[str] = ("*",)) -> Mapping[str, ToolSpec]:
        """The tools that the caller may use, by name. This is cheaper than `describe`."""
        return await select(await self._ledger.catalog.read(), list(wanted), caller.tools)

    @requires(*READERS)
    async def describe(self, caller: Caller, *, format: Format = "chat") -> list[ToolInfo]:
        """The tools that the caller may use, each with its state and its definition."""
        catalog = await self._ledger.catalog.read()
        usable = await select(catalog, ["*"], caller.tools)
        return await self._describe(catalog, list(usable), format)

    @requires(*READERS)
    async def find(self, caller: Caller, name: str) -> ToolInfo | None:
        catalog = await self._ledger.catalog.read()
        if name not in await select(catalog, ["*"], caller.tools):
            return None
        return (await self._describe(catalog, [name], "chat"))[0]

    @requires("operate")
    async def set_paused(self, caller: Caller, name: str, *, paused: bool) -> ToolInfo:
        if (tool := await self.find(caller, name)) is None:
            raise NotFound("There is no such tool: `toolrelay tools` lists them.")
        await self._ledger.catalog.set_paused(
            name,
            paused=paused,
            limit=tool.limit.name if tool.limit else None,
            by=caller.name,
            tenant=caller.tenant,
        )
        log.info("tool.paused" if paused else "tool.resumed", tool=name, by=caller.name)
        return await self.find(caller, name) or tool

    @requires(*WATCHERS)
    async def stats(
        self,
        caller: Caller,
        window: int,
        *,
        group_by: GroupBy | None = None,
        tool: str | None = None,
    ) -> ToolsSince:
        """Every tool's figures for the last `window` seconds, worst first.

        With `group_by` they count attempts, and may be those of one `tool`.
        """
        if group_by:
            return await self._ledger.attempt_stats.grouped(window, group_by, tool)
        return await self._figures(window).tools(window)

    @requires(*WATCHERS)
    async def series(self, caller: Caller, name: str, window: int, points: int) -> list[Point]:
        """One tool's figures in up to `points` steps, oldest first."""
        return await self._figures(window).series(name, window, points)

    @requires(*WATCHERS)
    async def with_causes(
        self, caller: Caller, tools: Sequence[ToolStats], window: int
    ) -> list[ToolStats]:
        """The same figures, with a `cause` for the first few tools that are in trouble."""

        async def explain(stats: ToolStats) -> tuple[str, ToolStats]:
            evidence = await self._ledger.causes.gather(stats.name, window)
            if evidence and (
                (stats.failure_rate or 0) >= FAILING_RATE or is_worth_telling(evidence)
            ):
                cause = describe(evidence, anonymous=caller.viewer is not None)
                stats = stats.model_copy(update={"cause": cause})
            return stats.name, stats

        troubled = [stats for stats in tools if stats.failures or stats.retries]
        explained = dict(await asyncio.gather(*map(explain, troubled[:_TOOLS_EXPLAINED])))
        return [explained.get(stats.name, stats) for stats in tools]

    def _figures(self, window: int) -> Stats | LongStats:
        return self._ledger.stats if window <= MAX_WINDOW_SECONDS else self._ledger.long_stats

    async def _describe(
        self, catalog: Snapshot, names: list[str], format: Format
    ) -> list[ToolInfo]:
        states = await self._ledger.catalog.states(names)
        limits = {name: limit.name for name in names if (limit := catalog.tools[name].limit)}
        pauses = await self._ledger.catalog.limit_pauses(list(set(limits.values())))
        return [
            ToolInfo(
                **dict(catalog.tools[name]),
                **states[name]._asdict(),
                limit_paused_until=pauses[limits[name]] if name in limits else None,
                workers=catalog.workers[name],
                definition=definition(catalog.tools[name], format),
            )
            for name in names
        ]
