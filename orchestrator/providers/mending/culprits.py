"""Finds the tool that makes a server refuse a request, when the server does not say which.

These requests are not in the run's `usage`.
"""

import re
from collections.abc import Awaitable, Callable, Sequence

from cachetools import LRUCache

from toolrelay.records import ToolSpec

from ..failures import ErrorType, ModelError
from ..refusals import TOO_MANY_TOOLS
from ..schemas import edition
from .complaints import Complaint

_ABOUT_TOOLS = re.compile(r"schema|grammar|\btools\b|function.{0,12}(declaration|parameter)", re.I)
_MAX_KNOWN = 256


def may_be_one_tool(complaint: Complaint, *, thorough: bool) -> bool:
    """A run searches only if the server's words point to a schema, since answers are paid for."""
    if complaint.tool or not complaint.is_bad_request or TOO_MANY_TOOLS.search(complaint.words):
        return False
    tools = complaint.prompt.tools
    if thorough:
        return bool(tools)
    has_schemas = any(tool.parameters.get("properties") for tool in tools)
    return has_schemas and bool(_ABOUT_TOOLS.search(complaint.words))


def naming(tool: ToolSpec, error: ModelError) -> ModelError:
    return ModelError(
        ErrorType.BAD_REQUEST,
        f"The model's server refuses the tool {tool.name} ({error.detail}): "
        "correct that tool, or leave it out of the run's `tools`.",
    )


class Culprits:
    def __init__(self) -> None:
        self._known: LRUCache[str, bool] = LRUCache(_MAX_KNOWN)

    async def find(
        self,
        tools: Sequence[ToolSpec],
        refuses: Callable[[Sequence[ToolSpec]], Awaitable[bool]],
    ) -> ToolSpec | None:
        """`refuses` makes one short request with some of the tools."""
        for tool in tools:
            if edition(tool) in self._known and await refuses([tool]):
                return tool
        if await refuses([]) or not await refuses(tools):
            return None
        while len(tools) > 1:
            first, rest = tools[: len(tools) // 2], tools[len(tools) // 2 :]
            tools = first if await refuses(first) else rest
        if not await refuses(tools):  # It takes several of them together.
            return None
        self._known[edition(tools[0])] = True
        return tools[0]
