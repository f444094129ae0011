"""A run: one request, from input to answer."""

from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from ..errors import ToolrelayError
from .calls import Call, ErrorInfo, needs_person
from .enums import OpenEnum
from .files import FileInfo
from .transcript import Message

_Model = TypeVar("_Model", bound=BaseModel)

_TITLE_CHARS = 120

NOT_MODEL_PARAMS = {
    "model": "use the request's `model`",
    "messages": "use the request's `input`",
    "tools": "use the request's `tools`",
    "functions": "use the request's `tools`",
    "tool_choice": "use the request's `tool_choice`",
    "function_call": "use the request's `tool_choice`",
    "stream": "use the request's `stream`",
    "n": "a run follows one reply, so start a run for each that you want",
}
"""What a run cannot have in its `model_params`, each with the remedy."""


class RunStatus(OpenEnum):
    QUEUED = "queued"
    RUNNING = "running"
    AWAITING_APPROVAL = "awaiting_approval"
    AWAITING_INPUT = "awaiting_input"
    COMPLETED = "completed"
    INCOMPLETE = "incomplete"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cached_tokens: int = Field(default=0, description="Prompt tokens read from the cache.")
    cache_write_tokens: int = Field(default=0, description="Prompt tokens written to the cache.")
    reasoning_tokens: int = Field(default=0, description="Completion tokens spent on reasoning.")
    cost: str | None = Field(
        default=None,
        description="A decimal number, at the prices that held when each turn was made. Null if "
        "no model that answered has a price.",
    )

    def __add__(self, other: "Usage") -> "Usage":
        ours, theirs = vars(self), vars(other)
        tokens = {name: ours[name] + theirs[name] for name in ours if name != "cost"}
        costs = [Decimal(usage.cost) for usage in (self, other) if usage.cost is not None]
        return Usage(**tokens, cost=f"{sum(costs):f}" if costs else None)


class RunSummary(BaseModel):
    """A run without its calls and messages, as lists give it."""

    id: str
    tenant: str
    customer: str | None = Field(default=None, description="Whom the run is for.")
    priority: str = Field(default="normal", description="`normal` or `low`.")
    title: str = Field(description="The start of the last user message, or the tools called.")
    model: str | None = None
    status: RunStatus
    stop_reason: str | None = None
    output: str | None = Field(default=None, description="The answer, or else the latest reply.")
    replied: bool = Field(
        default=False, description="It gave a reply to its latest message without ending."
    )
    output_parsed: Any = Field(default=None, description="The answer, if it fits `output_schema`.")
    refusal: str | None = Field(default=None, description="The output, if it is a refusal.")
    error: ErrorInfo | None = None
    waiting_for: str | None = Field(
        default=None,
        description="`model` or `storage`, while it waits for one. `calls` when it has replied, "
        "and waits for detached calls.",
    )
    waiting_because: ErrorInfo | None = None
    previous_run_id: str | None = None
    forked_from: str | None = None
    parent_run_id: str | None = Field(default=None, description="Set for a sub-agent's run.")
    iterations: int = Field(default=0, description="Model turns so far, the answer included.")
    call_count: int = 0
    usage: Usage = Field(default=Usage(), description="That of its sub-agents included.")
    conversation_id: str
    metadata: dict[str, Any] = {}
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.ended_at is not None

    def output_as(self, model: type[_Model]) -> _Model:
        """`output_parsed` as an instance of this pydantic class."""
        if self.output is None or (self.output_parsed is None and self.output != "null"):
            why = self.error.message if self.error else f"It is {self.status}."
            raise ToolrelayError(f"{self.id} has no answer that fits an output_schema. {why}")
        return model.model_validate_json(self.output)


class Run(RunSummary):
    """One request, from input to answer."""

    calls: list[Call] = []
    awaiting: list[Call] = Field(
        default=[],
        description="Its calls that need a person, and up to 100 of its sub-agents' that do.",
    )
    files: list[FileInfo] = Field(
        default=[], description="Those that it was given or has inherited, then those of its calls."
    )
    messages: list[Message] | None = Field(
        default=None,
        description="Valid as the next `input`. Null until the run ends, detaches a call or is "
        "sent a message.",
    )


def title_of(text: str) -> str:
    return " ".join(text[: 4 * _TITLE_CHARS].split())[:_TITLE_CHARS]


def is_at_rest(run: Run, *, until_person: bool = False, until_reply: bool = False) -> bool:
    """Whether a wait for it is over: it has ended, or one of its calls needs approval.

    With `until_person`, a question ends the wait too, and so does a sub-agent that needs a person.
    With `until_reply`, so does a reply to the latest message, but a detached call does not.
    """
    if until_reply:
        return run.ended or run.replied or _is_held_up_by_a_person(run)
    if run.ended or run.status == RunStatus.AWAITING_APPROVAL:
        return True
    return until_person and any(not call.background for call in run.awaiting)


def _is_held_up_by_a_person(run: Run) -> bool:
    held = [call for call in run.calls if not (call.ended or call.background or call.detached)]
    if any(call.run_id != run.id for call in run.awaiting) and any(c.child_run_id for c in held):
        return True
    return any(map(needs_person, held))


class RunPage(BaseModel):
    runs: list[RunSummary]
    next: str | None = Field(default=None, description="Pass as `cursor` for older runs.")


class ModelRequest(BaseModel):
    """What a model was sent for one turn."""

    api: str = Field(description="`chat`, `responses` or `anthropic`.")
    model: str = Field(description="The model that was asked last, by the name that runs give it.")
    body: dict[str, Any]
