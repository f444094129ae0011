"""What passes between the ledger and a worker.

Each call makes one of most of these, so they are not frozen, which would triple that cost.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

from ..records import CallStatus, Policy, Progress, ToolSpec
from ..records.outcome import MAX_RESULT_CHARS, Outcome
from ..records.repeat_keys import RepeatKeys
from ..store.workspace import Workspace

TASK_NAME = "toolrelay.call"
"""The one Celery task. Its id, and its only argument, is the id of a call."""

BROKER_PREFIX = "tr:celery:"
"""Celery's `global_keyprefix`: a queue's messages are in the list of this name plus its own."""


def worker_queue(worker: str) -> str:
    """The Celery queue of one worker, named as Celery's `worker_direct` names them."""
    return f"{worker}.dq2"


ASSIGNMENT_HEADER = "assignment"
"""The first message of a small call has an `InlineAssignment` under this header."""


class InlineAssignment(TypedDict):
    """An `Assignment` as lua/placement/envelope.lua writes it, in a message or in a reply."""

    tool: str
    version: str
    tool_call_id: str
    iteration: int
    stamp: str
    tenant: str
    conversation_id: str
    arguments: str
    context: str
    customer: NotRequired[str]
    scope: NotRequired[str]
    secrets: NotRequired[str]
    trace: NotRequired[str]
    revision: NotRequired[int]
    approved: NotRequired[bool]
    approved_by: NotRequired[str]
    asked_version: NotRequired[str]
    validated: NotRequired[str]
    edited: NotRequired[str]
    edited_earlier: NotRequired[bool]
    in_session: NotRequired[bool]


@dataclass(slots=True, kw_only=True)
class Assignment:
    """A call that is ready for a worker, as read before the claim."""

    call_id: str
    run_id: str
    tool_call_id: str
    iteration: int
    tenant: str
    customer: str | None = None
    conversation_id: str
    scope: str | None = None
    """Shared by the runs of given calls that name no conversation: see lua/core/fields.lua."""
    tool: str
    arguments: str
    """JSON text, unchecked: the model's, or a person's where `edited`."""
    context: dict[str, Any]
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    approved_by: str | None = None
    revision: int
    """Changes with each decision, so that a claim made from an older reading is refused."""
    stamp: str | None = None
    """The same across a failover: see lua/core/records.lua."""
    approved: bool
    edited: bool
    approved_arguments: str | None
    """The validated arguments that the person saw; None if unapproved or `edited`."""
    trace: str | None
    """The run's trace context, as the orchestrator stored it."""
    other_policy: Policy | None
    """The call's policy, where it was made for another version of the tool than this worker's."""
    workspace: Workspace
    in_session: bool = False
    """Its session is open here, so no other worker could run it."""


@dataclass(slots=True, kw_only=True)
class Claim:
    """A worker's bid for a call whose arguments it has validated."""

    call_id: str
    revision: int
    stamp: str | None = None
    token: str
    """Fresh for each claim, of letters and digits."""
    worker: str
    policy: Policy
    keys: RepeatKeys
    refusal: Outcome | None = None
    """An approval hook raised: the call ends so, unless it is a repeat."""
    preview: str | None = None
    """Set to ask a person first."""
    validated_arguments: str | None = None
    """With `preview`: the JSON that the approval binds to."""
    max_result_chars: int = MAX_RESULT_CHARS
    """This and the next are for the result of a deferred call, which no worker will see."""
    note: str = ""
    batch: str | None = None
    """The token of the batch that it is to run in."""


class SessionGrant(NamedTuple):
    id: str
    is_new: bool = False
    """The worker may not have heard of it yet. If not, a worker that lacks it has lost it."""
    restarted: bool = False
    """It is parallel, and this conversation's model relies on an earlier one."""


@dataclass(slots=True, kw_only=True)
class Grant:
    """The right to run the tool once."""

    attempt: int
    idempotency_key: str
    queued_ms: int
    completion_token: str | None = field(default=None, repr=False)
    completion_url: str | None = field(default=None, repr=False)
    checkpoint: str | None = field(default=None, repr=False)
    """JSON that an earlier attempt saved."""
    session: SessionGrant | None = None


@dataclass(slots=True, kw_only=True)
class CallState:
    """Where a call stands after a claim that was not granted, or after a finish."""

    status: CallStatus | None
    """None where the record is gone."""
    waiting_for: str | None = None
    in_doubt: bool = False
    stale: bool = False
    """Nothing was changed: another worker has the call, or it had ended."""
    unclaimed: bool = False
    """The ledger has no record of the claim under which this attempt ran."""


class Lease(NamedTuple):
    call_id: str
    token: str
    progress: Progress | None = None
    """The latest, where it has changed since the last renewal."""
    returned: bool = False
    """The tool has returned and its result is on the way, so its timeout no longer applies."""
    worker: str | None = None
    """Until the call is claimed: the worker that has taken it up."""


class Load(NamedTuple):
    """What a worker reports with each heartbeat."""

    capacity: int
    """Its slots that are in working order, busy or not. Those that are stuck are not."""
    busy: int = 0
    stuck: int = 0


class Renewal(NamedTuple):
    """The tokens whose tools should stop."""

    cancelled: frozenset[str]
    revoked: frozenset[str]


PROBE = ToolSpec(
    name="toolrelay.probe",
    description="Answers with the worker's name, so that `doctor` can try a queue.",
    parameters={"type": "object", "properties": {}},
    version="1",
    idempotent=True,
    max_attempts=1,
    timeout=5,
    queue_timeout=5,
)
"""A tool that every worker has. It is in no catalog, and no user's tool can have its name."""
