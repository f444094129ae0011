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
