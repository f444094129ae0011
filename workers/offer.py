"""The tools that a worker offers: those of its modules, and whatever its MCP servers list."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from toolrelay.ledger.work import PROBE
from toolrelay.records import ToolSpec
from toolrelay.tools.loading import Toolbox

if TYPE_CHECKING:
    from .mcp_host import McpHost


class Offer:
    def __init__(self, toolbox: Toolbox, queues: Sequence[str], *, max_result_bytes: int) -> None:
        self.published: list[ToolSpec] = []
        self.specs: dict[str, ToolSpec] = {}
        """This and the next have the probe too. They are changed in place, for attempts to read."""
        self.versions: dict[str, str] = {}
        self.changed = asyncio.Event()
        self.mcp: McpHost | None = None
        self._toolbox = toolbox
        self._queues = queues
        if servers := [server for server in toolbox.servers if server.queues & set(queues)]:
            from . import mcp_host  # Only now, since the SDK is slow to import.

            self.mcp = mcp_host.McpHost(
                replace(toolbox, servers=servers),
                max_result_bytes=max_result_bytes,
                on_change=self._update,
            )
        self._update()

    @property
    def problems(self) -> list[str]:
        return self._toolbox.problems + (self.mcp.problems if self.mcp else [])

    def _update(self) -> None:
        tools = self._toolbox.tools | (self.mcp.tools if self.mcp else {})
        self.published = [tool.spec for tool in tools.values() if tool.spec.queue in self._queues]
        self.specs.clear()
        self.specs.update({spec.name: spec for spec in [*self.published, PROBE]})
        self.versions.clear()
        self.versions.update({name: spec.version for name, spec in self.specs.items()})
        self.changed.set()
