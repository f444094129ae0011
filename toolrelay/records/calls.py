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
"""A started call that ends with one of these is in doubt, unless its tool is idempotent."""


class ErrorInfo(BaseModel):
    """Why a call or a run did not succeed.

    A call's `type` is the class name of what its tool raised, or else one of these.

    It was not run:

    - `invalid_arguments`, `unknown_tool`: the model's call was not fit to run.
    - `limit`: the run had used up `max_tool_calls`.
    - `denied`, `approval_timeout`: a person said no, or nobody decided.
    - `queue_timeout`, `never_claimed`: no worker started it in time, or each one that took it
      vanished first.
    - `already_done`: it repeats an earlier call.
    - `history_unavailable`: the database or the store was down, so a `dedupe` call could not be
      checked against its conversation.
    - `breaker_open`: the tool's breaker refused it.
    - `missing_context`: the context lacks a value that `Dedupe` names.
    - `hook_timeout`: a validator or an approval hook hung.
    - `session_lost`: its session had gone. That is a failure only if the worker was lost.
    - `session_not_started`: under `prefork`, its session's process could not start, or
      `lifespan()` raised there.
    - `missing_conversation`: the tool has a session, and the request named no conversation.
    - `deadlock`: sub-agents were waiting for each other.
    - `limit_stalled`: its tool's `max_concurrency` let no call start for a week.
    - `store_unavailable`: the store stopped answering while its files were fetched. Up to 10 such
      attempts do not count towards `max_attempts`.
    - `file_gone`, `file_not_fetched`: a file is no longer in the store, or did not fit on the
      worker's disk.

    Its HTTP service or MCP server did nothing:

    - `unauthorized`, `forbidden`: it answered 401 or 407; or 403.
    - `missing_secret`, `invalid_secret`: the run has no secret for the MCP server, or one that was
      not accepted.
    - `mcp_invalid_params`, `mcp_refused`: the MCP server refused the arguments, or the request.

    It may have run:

    - `cancelled`: the call or its run was cancelled.
    - `timeout`: it ran past its `timeout`.
    - `worker_lost`, `lease_revoked`: its worker died, or stalled for a whole lease.
    - `worker_shutdown`: its worker's drain time ran out, or it moved with a checkpoint.
    - `process_died`: its prefork child died.
    - `redis_restored`: Redis had lost writes, and the call may have been made in that time.
    - `damaged_record`: its record was damaged, or that of an earlier call that it may repeat.
    - `connection_lost`: its service or MCP server hung up after the request was sent, or a gateway
      answered 502.
    - `mcp_tool_error`, `mcp_error`, `mcp_unreadable`: an MCP server reported an error, or its
      answer could not be read.
    - `job_failed`, `completion_timeout`: its job failed, or did not report in time.
    - `too_many_agents`, `run_timeout`, or a run's own error type: its sub-agent could not start,
      or did not answer.

    It ran:

    - `answer_timeout`: nobody answered its question.
    - `result_too_large`, `result_not_serializable`, `render_failed`, `file_not_kept`: its result
      could not be kept.
    """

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
        "`limit`, `duplicate`, `thread`, `input`, `completion`, `agent`, `storage` "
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
    files: list[FileInfo] = Field(default_factory=list, description="Those in its result.")
    error: ErrorInfo | None = None
    traceback: str | None = Field(default=None, description="For keys with the `operate` scope.")
    idempotency_key: str
    attempts: list[Attempt] = Field(default_factory=list)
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
