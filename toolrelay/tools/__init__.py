"""Defining tools, and the parts of calling one that need no Redis."""

from ..errors import ToolDefinitionError
from .batches import Batch
from .caching import Cache
from .context import ToolContext
from .definition import Tool, tool
from .errors import Retry, ToolError
from .files import File, Image
from .options import Approval, Breaker, Dedupe, Limit
from .questions import Question
from .sessions import session
from .sources.agents import agent_tool
from .sources.http import http_tool
from .sources.mcp import mcp_tools

__all__ = [
    "Approval",
    "Batch",
    "Breaker",
    "Cache",
    "Dedupe",
    "File",
    "Image",
    "Limit",
    "Question",
    "Retry",
    "Tool",
    "ToolContext",
    "ToolDefinitionError",
    "ToolError",
    "agent_tool",
    "http_tool",
    "mcp_tools",
    "session",
    "tool",
]
