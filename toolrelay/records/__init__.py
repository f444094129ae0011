"""The records that the ledger keeps, the API sends and the client returns."""

from .builds import BuildInfo, BuildState, Deploy, Ejection
from .calls import (
    CUT_OFF,
    FAILURES,
    SUCCESSES,
    Attempt,
    Call,
    CallPage,
    CallStatus,
    ErrorInfo,
    Progress,
    Resolution,
    Retried,
    WaitReason,
    needs_person,
)
from .customers import AuditEntry, AuditPage, Customer, Erasure, UsagePage, UsageRow, Viewer
from .events import Event, EventType
from .files import FileInfo
from .fleet import Check, QueueInfo, ToolInfo, ToolStats, WorkerInfo
from .monitoring import Alert, ErrorGroup
from .policy import BreakerPolicy, LimitPolicy, Policy, ToolSpec, read_rate, tool_definition
from .runs import ModelRequest, Run, RunPage, RunStatus, RunSummary, Usage, is_at_rest
from .sessions import SessionInfo, SessionPage
from .transcript import Format, Message

__all__ = [
    "CUT_OFF",
    "FAILURES",
    "SUCCESSES",
    "Alert",
    "Attempt",
    "AuditEntry",
    "AuditPage",
    "BreakerPolicy",
    "BuildInfo",
    "BuildState",
    "Call",
    "CallPage",
    "CallStatus",
    "Check",
    "Customer",
    "Deploy",
    "Ejection",
    "Erasure",
    "ErrorGroup",
    "ErrorInfo",
    "Event",
    "EventType",
    "FileInfo",
    "Format",
    "LimitPolicy",
    "Message",
    "ModelRequest",
    "Policy",
    "Progress",
    "QueueInfo",
    "Resolution",
    "Retried",
    "Run",
    "RunPage",
    "RunStatus",
    "RunSummary",
    "SessionInfo",
    "SessionPage",
    "ToolInfo",
    "ToolSpec",
    "ToolStats",
    "Usage",
    "UsagePage",
    "UsageRow",
    "Viewer",
    "WaitReason",
    "WorkerInfo",
    "is_at_rest",
    "needs_person",
    "read_rate",
    "tool_definition",
]
