"""Why a tool is stopped, and what is then reported of it."""

from dataclasses import replace
from enum import Enum, auto

from toolrelay.records import CallStatus
from toolrelay.records.outcome import Outcome
from toolrelay.tools.execution.outcomes import CUT_OFF, timed_out

from ..pools.interface import Answer, Halt

_NOT_STARTED = "The tool could not be started. Nothing was done."
_CANCELLED = Outcome(
    status=CallStatus.CANCELLED,
    content="The call was cancelled.",
    error_type="cancelled",
    error_message="The call was cancelled.",
)


class Stop(Enum):
    TIMEOUT = auto()
    CANCELLED = auto()
    REVOKED = auto()
    SHUTDOWN = auto()
    """The worker is broken, perhaps by this call."""
    DRAINED = auto()
    """A routine stop has run out of time."""
    MOVED = auto()
    """The worker is draining, and another can go on from the call's checkpoint."""


def cut_off(reason: Stop | None, answer: Answer | None, *, timeout: float) -> Outcome:
    """The outcome of an invocation that gave none in time. With no reason, its process died."""
    match reason:
        case Stop.TIMEOUT:
            outcome = timed_out(timeout)
        case Stop.CANCELLED:
            outcome = _CANCELLED
        case Stop.REVOKED:
            outcome = _lost("lease_revoked", "The worker did not renew its lease in time.")
        case Stop.SHUTDOWN | Stop.DRAINED | Stop.MOVED:
            message = "The worker had to stop before the tool did. See --drain-timeout."
            lost = _lost("worker_shutdown", message)
            outcome = replace(lost, drained=reason is not Stop.SHUTDOWN)
        case None:
            message = "The process that ran the tool died. See the worker's log."
            outcome = _lost("process_died", message)
    if answer is not Halt.NEVER_BEGAN:
        return outcome
    content = outcome.content if reason is Stop.CANCELLED else _NOT_STARTED
    return replace(outcome, content=content, harmless=True)


def _lost(error_type: str, message: str) -> Outcome:
    return Outcome(
        status=CallStatus.LOST, content=CUT_OFF, error_type=error_type, error_message=message
    )


def unprepared(*, died: bool, hook_timeout: float) -> Outcome:
    """The outcome of a call whose validators or approval hooks hung, or took their process down."""
    problem = "ended its process" if died else f"did not return within {hook_timeout:g} s"
    return Outcome(
        status=CallStatus.FAILED,
        content="The tool failed before it started. Nothing was done.",
        error_type="process_died" if died else "hook_timeout",
        error_message=f"A validator or an approval hook {problem}.",
        harmless=True,
    )
