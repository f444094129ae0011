"""Where each tool's sessions live, in each pool."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from toolrelay.tools.loading import Toolbox

from ..pools.async_pool import AsyncPool
from ..pools.interface import Pool
from .forked import ForkedHome
from .job import RuntimeHome
from .keeper import Home

if TYPE_CHECKING:
    from ..mcp_host import McpHost


def find_homes(
    toolbox: Toolbox, pool: Pool, mcp: "McpHost | None", max_result_bytes: int
) -> Callable[[str], Home | None] | None:
    """A function from a tool's name to its home. None if the pool runs every call by itself."""
    homes: dict[str, Home] = {}
    if names := [name for name, tool in toolbox.tools.items() if tool.spec.session]:
        loops = [mcp.runtime.loop] if mcp else []
        home = (
            RuntimeHome(pool.runtime)
            if isinstance(pool, AsyncPool)
            else ForkedHome(toolbox, max_result_bytes=max_result_bytes, other_loops=loops)
        )
        homes = dict.fromkeys(names, home)
    if mcp is None:
        return homes.get if homes else None
    return lambda tool: mcp.home if tool in mcp.tools else homes.get(tool)
