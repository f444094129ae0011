"""A call, and what became of it."""

from collections import Counter
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from .enums import OpenEnum
from .files import FileInfo


class CallStatus(OpenEnum):
    AWAITING_APPROVAL = "awaiting_approval"
    AWAITING_INPUT = "awaiting_input"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    TOOL_ERROR = "tool_error"
    INVALID = "invalid"
    DENIED = "denied"
    CANCELLED = "cancelled"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    LOST = "lost"
    EXPIRED = "expired"


class WaitReason(OpenEnum):
    """Why a call that is under way is not on its queue."""

    APPROVAL = "approval"
    BACKOFF = "backoff"
    LIMIT = "limit"
    DUPLICATE = "duplicate"
    THREAD = "thread"
    INPUT = "input"
    COMPLETION = "completion"
    AGENT = "agent"
    STORAGE = "storage"
    SESSION = "session"


SUCCESSES = frozenset({CallStatus.SUCCEEDED, CallStatus.TOOL_ERROR})


FAILURES = frozenset({CallStatus.FAILED, CallStatus.TIMED_OUT, CallStatus.LOST, CallStatus.EXPIRED})


CUT_OFF = frozenset({CallStatus.TIMED_OUT, CallStatus.LOST, CallStatus.CANCELLED})
"""A call that ends so after its tool has started is in doubt, unless the tool is idempotent."""


class ErrorInfo(BaseModel):
    type: str
    message: str


class Attempt(BaseModel):
    """One try at a call."""

    worker: str
    build: str | None = Field(default=None, description="The code that the worker ran.")
    queued_at: datetime
    started_at: datetime
    ended_at: datetime | None = None
    outcome: CallStatus | None = None
    error_type: str | None = None
    batch_size: int | None = Field(default=None, description="How many calls it ran with, in all.")


class Progress(BaseModel):
    message: str
    fraction: float | None = None


class Resolution(BaseModel):
    """How a doubt was settled."""

    happened: bool
    note: str | None = None
    by: str
    at: datetime


class Call(BaseModel):
    """One tool call."""

    id: str
    run_id: str
    tool_call_id: str
    tool: str
    customer: str | None = Field(default=None, description="Whom its run is for.")
    queue: str | None = None
    iteration: int
    status: CallStatus
    waiting_for: str | None = Field(
        default=None,
        description="Why a call that is under way is not on its queue: `approval`, `backoff`, "
        "`limit`, `duplicate`, `thread`, `worker`, `input`, `completion`, `agent`, `storage` "
        "or `session`.",
    )
    in_doubt: bool = False
    background: bool = False
    detached: bool = Field(
        default=False, description="The model went on without it, and gets its result later."
    )
    arguments: Any = Field(
        default=None, description="As sent, or as edited on approval; text where it is not JSON."
    )
    result: Any = None
    content: str | None = Field(default=None, description="The text for the model.")
    files: list[FileInfo] = Field(default=[], description="Those in its result.")
    error: ErrorInfo | None = None
    traceback: str | None = Field(default=None, description="For keys with the `operate` scope.")
    idempotency_key: str
    attempts: list[Attempt] = []
    progress: Progress | None = None
    preview: str | None = Field(default=None, description="What to approve, or a question.")
    choices: list[str] | None = Field(default=None, description="The answers that are allowed.")
    child_run_id: str | None = Field(default=None, description="The run of its sub-agent.")
    revision: int = Field(
        default=0,
        description="Changes whenever a person is asked about the call, or decides. Send it with "
        "a decision, so that the decision applies only to what was shown.",
    )
    decided_by: str | None = None
    decided_by_person: str | None = Field(
        default=None, description="The `person` that the deciding key named."
    )
    duplicate_of: str | None = Field(default=None, description="The call that this repeats.")
    cached: bool = Field(
        default=False, description="It got an equal call's result, and did not run."
    )
    retry_of: str | None = None
    retried_by: str | None = None
    resolution: Resolution | None = None
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.ended_at is not None


def needs_person(call: Call) -> bool:
    return call.status in (CallStatus.AWAITING_APPROVAL, CallStatus.AWAITING_INPUT)


class CallPage(BaseModel):
    calls: list[Call]
    next: str | None = Field(default=None, description="Pass as `cursor` for older calls.")


class Retried(BaseModel):
    """What became of some of a tool's failed calls."""

    retried: int = 0
    skipped: dict[str, int] = Field(
        default={},
        description="By reason: `in_doubt`, `uncertain`, `happened`, `asked_again`, "
        "`already_retried`, `repeat`, `without_secrets` or `refused`.",
    )
    next: str | None = Field(
        default=None, description="Pass as `cursor` to go on with older calls."
    )

    def __add__(self, older: "Retried") -> "Retried":
        skipped = Counter(self.skipped) + Counter(older.skipped)
        return Retried(retried=self.retried + older.retried, skipped=skipped, next=older.next)
