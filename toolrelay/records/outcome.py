"""How an attempt at a call turned out."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from .calls import CallStatus
from .files import FileInfo

SessionState = Literal["unopened", "stateless", "gone"]


MAX_RESULT_CHARS = 20_000
"""The default of a tool's `max_result_chars`."""


class Asking(NamedTuple):
    """A question for a person."""

    text: str
    choices: tuple[str, ...] | None
    timeout: float


class Delegation(BaseModel):
    """A sub-agent to start. Most fields are those of a run."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)

    tool: str
    task: str = ""
    instructions: str
    tools: list[str] = Field(max_length=1024)
    model: str | None = Field(default=None, min_length=1)
    model_params: dict[str, Any] = {}
    output_schema: dict[str, Any] | None = None
    max_iterations: int = Field(default=10, ge=1, le=1000)
    max_tool_calls: int | None = Field(default=None, ge=0, le=10**6)
    max_total_tokens: int | None = Field(default=None, ge=1, le=10**12)
    run_timeout: float | None = Field(default=None, gt=0, le=365 * 86400)
    on_tool_failure: Literal["report", "fail"] = "report"
    max_result_chars: int = MAX_RESULT_CHARS
    note: str = ""
    """Goes before the text that the parent's model is given."""
    trace: str | None = None


@dataclass(slots=True, kw_only=True)
class Outcome:
    """What a worker reports. The ledger decides whether it ends the call, and if it is in doubt.

    `timed_out`, `lost` and `cancelled` mean that the tool was cut off. For those the ledger adds
    to `content` that the effect may have happened, unless the tool is idempotent.
    """

    status: CallStatus
    content: str
    """The text for the model."""
    result: str | None = None
    """The whole return value, as JSON."""
    whole: str | None = None
    """If `content` was cut: the text before the cut, or "" where `result` is that text."""
    files: tuple[FileInfo, ...] = ()
    """Those in the result."""
    error_type: str | None = None
    error_message: str | None = None
    traceback: str | None = None
    harmless: bool = False
    """Nothing happened (`Retry`, or the tool never began), so any tool may be tried again."""
    retry_after: float | None = None
    """Seconds to wait in place of the usual backoff."""
    pause_limit: bool = False
    """No call under the tool's `limit` is to start during that wait."""
    drained: bool = False
    """A routine stop of its worker cut it off, so `max_attempts` does not count it."""
    final: bool = False
    """Another attempt would fail in the same way, so not even an idempotent tool gets one."""
    has_note: bool = False
    """`content` has a note that is only for this conversation, so it must not be cached."""
    deferred: bool = False
    """With this or one of the next two, the call goes on elsewhere, and `content` is not used."""
    question: Asking | None = None
    child: Delegation | None = None
    session: SessionState | None = None
    """The call's session could not be opened, holds nothing that could be lost, or has gone."""
