"""The steps of a run's trace."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from .enums import OpenEnum


class EventType(OpenEnum):
    RUN_CREATED = "run.created"
    RUN_MESSAGE_RECEIVED = "run.message_received"
    RUN_REPLIED = "run.replied"
    RUN_TRIMMED = "run.trimmed"
    RUN_FINISHED = "run.finished"
    MODEL_REQUESTED = "model.requested"
    MODEL_DELTA = "model.delta"
    MODEL_RETRYING = "model.retrying"
    MODEL_WAITING = "model.waiting"
    MODEL_RESPONDED = "model.responded"
    CALL_QUEUED = "call.queued"
    CALL_AWAITING_APPROVAL = "call.awaiting_approval"
    CALL_AWAITING_INPUT = "call.awaiting_input"
    CALL_DETACHED = "call.detached"
    CALL_DEFERRED = "call.deferred"
    CALL_DELEGATED = "call.delegated"
    CALL_CHILD_AWAITING = "call.child_awaiting"
    CALL_DECIDED = "call.decided"
    CALL_STARTED = "call.started"
    CALL_PROGRESS = "call.progress"
    CALL_RETRYING = "call.retrying"
    CALL_FINISHED = "call.finished"
    CALL_REPORT_REFUSED = "call.report_refused"
    CALL_LATE_RESULT = "call.late_result"
    WEBHOOK_RETRYING = "webhook.retrying"
    WEBHOOK_DELIVERED = "webhook.delivered"
    WEBHOOK_FAILED = "webhook.failed"


class Event(BaseModel):
    """One step of a run's trace. Each type adds fields of its own.

    Every `call.*` event has `call_id` and `tool`. Fields marked `?` may be absent.

    - `run.created`: `model?`.
    - `run.message_received`: no fields.
    - `run.replied`: `text`.
    - `run.trimmed`: `model`, and what its request now lacks: `messages_left_out`,
      `results_cleared`, `results_shortened`.
    - `run.finished`: `status`, `stop_reason?`, `error_type?`.
    - `model.requested`: `model`.
    - `model.waiting`: `model`, `error_type`, `message`. The model is down, or is at its limits
      (`model_busy`), or the request needs a stored value (`store_unavailable`).
    - `model.retrying`: `model`, `attempt`, `error_type`, `message`, `delay`.
    - `model.delta`: `text`. A `model.retrying` or another `model.requested` voids the turn's
      earlier deltas.
    - `model.responded`: `model` (the one that answered), `duration_ms`, `calls`, the fields of
      `usage`, `finish_reason?`, `adjustments?` (what was changed after a refusal).
    - `call.queued`: `queue`, `retry_of?`.
    - `call.awaiting_approval`: `preview`, `revision`.
    - `call.awaiting_input`: `preview`, `choices?`.
    - `call.detached`: no more fields.
    - `call.deferred`: `seconds`.
    - `call.report_refused`: `reason`, why a job's report could not be taken. Each reason is traced
      once.
    - `call.delegated`: `child_run_id`.
    - `call.child_awaiting`: `awaiting_call_id`, a call of its sub-agent that needs a person.
    - `call.decided`: `by`. For an approval, `approved`, `revision`, `person?`, `edited?`,
      `reason?`. For a question, `answered`. For a doubt, `happened`.
    - `call.started`: `worker`, `attempt`, `queued_ms`.
    - `call.progress`: `message`, `fraction?`.
    - `call.retrying`: `attempt`, `status`, `error_type`, `delay`.
    - `call.finished`: `status`, `in_doubt?`, `error_type?`, `duration_ms?`, `duplicate_of?`,
      `cached?`.
    - `call.late_result`: `attempt`, `status`, `content`. The result came after its attempt had
      ended, or a failover had undone the record of its start.
    - `webhook.delivered`, `webhook.retrying`, `webhook.failed`: `webhook_id`, `about`, `attempt`,
      `detail`.
    """

    model_config = ConfigDict(extra="allow")

    id: int
    type: str
    at: datetime
    iteration: int | None = None
    tool_call_id: str | None = None

    @property
    def details(self) -> dict[str, Any]:
        return self.model_extra or {}
