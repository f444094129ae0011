"""What a chaos run leaves for the checker. Times are Unix seconds, on this machine's one clock."""

from dataclasses import dataclass, field
from typing import NamedTuple

from toolrelay.records import Event, Message, Run, ToolSpec, UsageRow

from .tools import ERRAND_KINDS, result_for


class Effect(NamedTuple):
    """What a tool did to the world, by its own account."""

    tool: str
    conversation: str
    label: str
    call_id: str
    idempotency_key: str
    receipt: str
    """Unique to this effect. The tool's result starts with it."""
    at: float
    until: float | None = None
    """When the tool returned, if it did."""
    size: int = 0
    ending: str | None = None
    """How the tool meant to fail after this effect."""
    worker: str | None = None
    attempt: int | None = None
    resumed: dict | None = None
    """For a tool with checkpoints: the one that this attempt started from."""
    session: str | None = None
    """Unique to one opening of a session."""

    @property
    def result(self):
        return result_for(self.receipt, self.size)


class Ask(NamedTuple):
    """A request that the model received."""

    key: str
    orchestrator: str
    at: float
    messages: list[Message]
    reply: str | None
    """A mark that its answer, or the id of each of its calls, starts with. None for an error."""

    @property
    def turn(self):
        return sum(message["role"] == "assistant" for message in since_question(self.messages))


def since_question(messages):
    last = max(n for n, message in enumerate(messages) if message["role"] == "user")
    return messages[last + 1 :]


class Request(NamedTuple):
    """One step of an errand, by its caller's own account."""

    errand: int
    way: str
    customer: str | None
    talk: int
    """Which of the errand's conversations it belongs to. toolrelay is not told."""
    step: int
    run_id: str | None = None
    """That of its answer."""

    @property
    def key(self):
        return f"errand{self.errand}/{self.talk}/{self.step}"


def question_of(run):
    """What the model was asked. A sub-agent has its top run's metadata, and its task as title."""
    if not run.model:
        return run.id
    return run.title if run.parent_run_id else run.metadata.get("key", run.title)


class Span(NamedTuple):
    start: float
    end: float

    def overlap(self, start, end):
        return min(self.end, end) - max(self.start, start)


@dataclass
class Evidence:
    lease: float
    tools: dict[str, ToolSpec]
    accepted: dict[str, set[str]]
    """For each idempotency key, the run ids that callers were given."""
    runs: list[Run]
    """Every run of this round that the API lists. Outside errands, `metadata` has its key."""
    traces: dict[str, list[Event]]
    effects: list[Effect]
    asks: list[Ask]
    told: list[Run] = field(default_factory=list)
    """Some runs as callers read them just after they had ended."""
    in_redis: set[str] | None = None
    """With an archive, the runs that it had not taken when everything was read."""
    usage: list[UsageRow] | None = None
    """By customer and tool, where there is a database."""
    earlier_usage: list[UsageRow] = field(default_factory=list)
    """The part of `usage` that earlier rounds account for."""
    vanished: set[str] = field(default_factory=set)
    """The runs of earlier rounds that the API no longer lists."""
    approvals: dict[str, float] = field(default_factory=dict)
    """When a person first sent an approval of each call."""
    silences: dict[str, list[Span]] = field(default_factory=dict)
    """For each process, when no script of its own got through to Redis."""
    hits: dict[str, list[Span]] = field(default_factory=dict)
    """For each process, when a fault had it killed, frozen, cut off or draining."""
    throttles: dict[str, list[Span]] = field(default_factory=dict)
    """For each process, when its link to Redis was slow. That is load, and excuses no loss."""
    reports: dict[str, str] = field(default_factory=dict)
    """For each deferred call, the result that its job was told had arrived."""
    cancelled: set[str] = field(default_factory=set)
    """The keys of the runs that their callers cancelled."""
    outages: list[Span] = field(default_factory=list)
    storage_outages: list[Span] = field(default_factory=list)
    messages: dict[str, list[str]] = field(default_factory=dict)
    """For each chat, the messages after its first that were accepted."""
    requests: list[Request] = field(default_factory=list)
    leaked_keys: list[str] = field(default_factory=list)
    crashes: list[str] = field(default_factory=list)
    """Exits, internal errors and refusals that no fault explains."""

    @property
    def calls(self):
        return [call for run in self.runs for call in run.calls]

    def requests_by_run(self):
        """For each run of an errand. One whose answer was lost gets its customer's last request."""
        answered = {request.run_id: request for request in self.requests}
        last = {(f"errand{r.errand}", r.customer): r for r in self.requests}
        return {
            call.run_id: answered.get(call.run_id) or last[call.arguments["label"], call.customer]
            for call in self.calls
            if call.tool in ERRAND_KINDS
        }
