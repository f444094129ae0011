"""The records that the ledger keeps, the API sends and the client returns."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

Message = dict[str, Any]
"""One OpenAI Chat Completions message."""

Format = Literal["chat", "responses"]
"""OpenAI's Chat Completions or Responses API."""


class _OpenEnum(StrEnum):
    """Accepts values that a later release adds, so that an older client keeps working."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        member = str.__new__(cls, value)
        member._name_, member._value_ = value.upper(), value
        return member


class RunStatus(_OpenEnum):
    QUEUED = "queued"
    RUNNING = "running"
    AWAITING_APPROVAL = "awaiting_approval"
    COMPLETED = "completed"
    INCOMPLETE = "incomplete"
    FAILED = "failed"
    CANCELLED = "cancelled"


class CallStatus(_OpenEnum):
    AWAITING_APPROVAL = "awaiting_approval"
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


SUCCESSES = frozenset({CallStatus.SUCCEEDED, CallStatus.TOOL_ERROR})
FAILURES = frozenset({CallStatus.FAILED, CallStatus.TIMED_OUT, CallStatus.LOST, CallStatus.EXPIRED})


class ErrorInfo(BaseModel):
    type: str
    message: str


class Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0


class Attempt(BaseModel):
    """One try at a call."""

    worker: str
    queued_at: datetime
    started_at: datetime
    ended_at: datetime | None = None
    outcome: CallStatus | None = None
    error_type: str | None = None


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
    queue: str | None = None
    iteration: int
    status: CallStatus
    waiting_for: str | None = Field(
        default=None,
        description="Why a call that is under way is not on its queue: `approval`, `backoff`, "
        "`limit`, `duplicate`, `thread` or `worker`.",
    )
    in_doubt: bool = False
    background: bool = False
    arguments: Any = Field(
        default=None, description="As sent, or as edited on approval; text where it is not JSON."
    )
    result: Any = None
    content: str | None = Field(default=None, description="The text for the model.")
    error: ErrorInfo | None = None
    traceback: str | None = Field(default=None, description="For keys with the `operate` scope.")
    idempotency_key: str
    attempts: list[Attempt] = []
    progress: Progress | None = None
    preview: str | None = None
    decided_by: str | None = None
    duplicate_of: str | None = Field(default=None, description="The call whose outcome this has.")
    retry_of: str | None = None
    retried_by: str | None = None
    resolution: Resolution | None = None
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.ended_at is not None


class RunSummary(BaseModel):
    """A run without its calls and messages, as lists give it."""

    id: str
    tenant: str
    title: str = Field(description="The start of the last user message, or the tools called.")
    model: str | None = None
    status: RunStatus
    stop_reason: str | None = None
    output: str | None = None
    error: ErrorInfo | None = None
    iterations: int = Field(default=0, description="Model turns so far, the answer included.")
    call_count: int = 0
    usage: Usage = Usage()
    conversation_id: str
    metadata: dict[str, Any] = {}
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.ended_at is not None


class Run(RunSummary):
    """One request, from input to answer."""

    calls: list[Call] = []
    messages: list[Message] | None = Field(
        default=None, description="Null until the run ends; then valid as the next `input`."
    )


def is_at_rest(run: RunSummary) -> bool:
    """Whether a wait for it is over: it has ended, or needs a person."""
    return run.ended or run.status == RunStatus.AWAITING_APPROVAL


class Event(BaseModel):
    """One step of a run's trace. Each type adds fields of its own."""

    model_config = ConfigDict(extra="allow")

    id: int
    type: str
    at: datetime
    iteration: int | None = None
    tool_call_id: str | None = None

    @property
    def details(self) -> dict[str, Any]:
        return self.model_extra or {}


class RunPage(BaseModel):
    runs: list[RunSummary]
    next: str | None = Field(default=None, description="Pass as `cursor` for older runs.")


class CallPage(BaseModel):
    calls: list[Call]
    next: str | None = Field(default=None, description="Pass as `cursor` for older calls.")


class BreakerPolicy(BaseModel):
    failure_rate: float
    min_calls: int
    cooldown: float


class Policy(BaseModel):
    """A tool's options, as far as the fleet must know them. Times are in seconds."""

    queue: str = "default"
    timeout: float = 300
    queue_timeout: float = 3600
    idempotent: bool = False
    max_attempts: int = 3
    dedupe: bool = False
    approval: bool = False
    approval_timeout: float = 86400
    return_direct: bool = False
    background: bool = False
    max_concurrency: int | None = None
    rate_limit: str | None = None
    breaker: BreakerPolicy | None = None


def read_rate(rate_limit: str) -> tuple[int, int]:
    """So many calls, in so many seconds."""
    count, _, unit = rate_limit.partition("/")
    return int(count), {"s": 1, "m": 60, "h": 3600}[unit]


class ToolSpec(Policy):
    """What a worker publishes of a tool."""

    name: str
    description: str
    parameters: dict[str, Any]
    version: str = Field(description="A digest of the schema and the options.")


def tool_definition(spec: ToolSpec) -> dict[str, Any]:
    """What the model sees, in the form of Chat Completions' `tools`."""
    function = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", "function": function}


class ToolInfo(ToolSpec):
    """A tool in the catalog."""

    workers: int = 0
    paused: bool = False
    breaker_open: bool = False
    held: int = Field(default=0, description="Calls waiting for a limit or for `resume`.")
    definition: dict[str, Any] = Field(default={}, description="Ready for a model's `tools`.")


class WorkerInfo(BaseModel):
    name: str
    queues: list[str]
    pool: str
    concurrency: int
    tools: list[str]
    started_at: datetime


class QueueInfo(BaseModel):
    name: str
    depth: int = Field(description="Calls ready for a worker.")
    running: int
    demand: int = Field(description="Ready plus running: the figure to scale on.")
    oldest_seconds: float
    workers: int
    capacity: int


class ToolStats(BaseModel):
    """The calls of one tool that ended within a window."""

    name: str
    calls: int = 0
    by_status: dict[str, int] = {}
    by_error: dict[str, int] = Field(default={}, description="Failures, by error type.")
    failures: int = 0
    failure_rate: float | None = Field(
        default=None, description="Failures over failures plus successes; null with neither."
    )
    retries: int = 0
    deduplicated: int = 0
    p50_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    queue_p50_ms: float | None = None
    queue_p95_ms: float | None = None
    queue_p99_ms: float | None = None


class Check(BaseModel):
    """One finding of `doctor`."""

    name: str
    status: str = Field(description="`ok`, `warning` or `failed`.")
    detail: str
