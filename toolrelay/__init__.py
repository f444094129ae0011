"""Run a language model's tool calls on a fleet of workers.

The public API is what this module and `toolrelay.testing` export. The example tools may be
imported from `toolrelay.demo.tools`. Every other module is private.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .client import APIError, AsyncClient, Client
    from .errors import ToolrelayError
    from .records import (
        Alert,
        Attempt,
        AuditEntry,
        AuditPage,
        BreakerPolicy,
        BuildInfo,
        Call,
        CallPage,
        CallStatus,
        Check,
        Ejection,
        Erasure,
        ErrorGroup,
        ErrorInfo,
        Event,
        FileInfo,
        LimitPolicy,
        ModelRequest,
        Progress,
        QueueInfo,
        Resolution,
        Retried,
        Run,
        RunPage,
        RunStatus,
        RunSummary,
        SessionInfo,
        SessionPage,
        ToolInfo,
        ToolSpec,
        ToolStats,
        Usage,
        UsagePage,
        UsageRow,
        WorkerInfo,
    )
    from .tools import (
        Approval,
        Batch,
        Breaker,
        Cache,
        Dedupe,
        File,
        Image,
        Limit,
        Question,
        Retry,
        Tool,
        ToolContext,
        ToolDefinitionError,
        ToolError,
        agent_tool,
        http_tool,
        mcp_tools,
        session,
        tool,
    )

__all__ = [
    "APIError",
    "Alert",
    "Approval",
    "AsyncClient",
    "Attempt",
    "AuditEntry",
    "AuditPage",
    "Batch",
    "Breaker",
    "BreakerPolicy",
    "BuildInfo",
    "Cache",
    "Call",
    "CallPage",
    "CallStatus",
    "Check",
    "Client",
    "Dedupe",
    "Ejection",
    "Erasure",
    "ErrorGroup",
    "ErrorInfo",
    "Event",
    "File",
    "FileInfo",
    "Image",
    "Limit",
    "LimitPolicy",
    "ModelRequest",
    "Progress",
    "Question",
    "QueueInfo",
    "Resolution",
    "Retried",
    "Retry",
    "Run",
    "RunPage",
    "RunStatus",
    "RunSummary",
    "SessionInfo",
    "SessionPage",
    "Tool",
    "ToolContext",
    "ToolDefinitionError",
    "ToolError",
    "ToolInfo",
    "ToolSpec",
    "ToolStats",
    "ToolrelayError",
    "Usage",
    "UsagePage",
    "UsageRow",
    "WorkerInfo",
    "agent_tool",
    "http_tool",
    "mcp_tools",
    "session",
    "tool",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Imported on first use, so that `toolrelay --help` pays for none of it.
        if name in __all__:
            for home in (".errors", ".records", ".tools", ".client"):
                if home == ".tools" and not find_spec(home, __name__):
                    continue
                if found := getattr(import_module(home, __name__), name, None):
                    globals()[name] = found
                    return found
            raise ImportError(
                f"toolrelay-client has only the client, and no {name}. To write tools, "
                "uninstall it and install toolrelay."
            )
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
