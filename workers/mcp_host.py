"""Where a worker's MCP servers live: in its main process, on a loop of their own.

So a customer has the same connection in either pool, and it outlives any prefork child.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any

from toolrelay.errors import ToolrelayError
from toolrelay.tools import Tool, ToolContext
from toolrelay.tools.loading import Toolbox
from toolrelay.tools.sources.mcp import McpTools
from toolrelay.tools.sources.mcp.naming import combine
from toolrelay.tools.sources.mcp.server import Listing, Server

from .pools.guard import Guard
from .pools.runtime import Runtime
from .sessions.job import RuntimeHome, SessionJob


class McpHost:
    """Made and used on the control loop."""

    def __init__(
        self, toolbox: Toolbox, *, max_result_bytes: int, on_change: Callable[[], None]
    ) -> None:
        self.tools: dict[str, Tool[..., Any]] = {}
        self.problems: list[str] = []
        self.runtime = Runtime(
            Toolbox(self.tools, {self._serve: []}), max_result_bytes=max_result_bytes
        )
        self.home = RuntimeHome(self.runtime, _McpJob)
        self._toolbox = toolbox
        self._on_change = on_change
        self._control = asyncio.get_running_loop()
        self._listings: dict[McpTools, Listing] = {}
        self._owners: dict[str, McpTools] = {}
        self._clashes: list[str] = []
        self._all_heard = asyncio.Event()

    async def listed(self) -> None:
        """Returns once every server has listed its tools, or has failed to."""
        await self._all_heard.wait()
        if self._clashes:
            raise ToolrelayError(self._clashes[0])

    async def stop(self, timeout: float) -> None:
        await asyncio.wait([asyncio.wrap_future(self.runtime.stop())], timeout=timeout)

    @asynccontextmanager
    async def _serve(self) -> AsyncIterator[None]:
        def tell(source: McpTools, listing: Listing) -> None:
            self._control.call_soon_threadsafe(self._hear, source, listing)

        with closing(Guard()) as guard:
            self.runtime.loop.on_program = guard.add
            async with asyncio.TaskGroup() as tasks:
                servers = [Server(s).serve(partial(tell, s)) for s in self._toolbox.servers]
                running = [tasks.create_task(work) for work in (*servers, guard.watch())]
                yield
                for task in running:
                    task.cancel()

    def _hear(self, source: McpTools, listing: Listing) -> None:
        self._listings[source] = listing
        if len(self._listings) < len(self._toolbox.servers):
            return
        listed = {each: self._listings[each].tools for each in self._toolbox.servers}
        tools, self._clashes = combine(listed, self._toolbox.tools, self._owners)
        self.tools.clear()
        self.tools.update(tools)
        self.problems = list(self._clashes)
        for each in self._listings.values():
            self.problems += filter(None, [each.down, *each.problems])
        self._all_heard.set()
        self._on_change()


class _McpJob(SessionJob):
    def _context(self, **more: Any) -> ToolContext:
        context = super()._context(**more)
        context._scope = self._assignment.scope
        if self._invoked and self._grant.session:
            context._restarted = self._grant.session.restarted
        return context
