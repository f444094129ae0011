"""Why a tool is stopped, and what is then reported of it."""

from enum import Enum, auto

from toolrelay.outcome import Outcome
from toolrelay.records import CallStatus

from .pool import Answer, Halt

_CUT_OFF = "The tool was cut off before it answered."


class Stop(Enum):
    TIMEOUT = auto()
    CANCELLED = auto()
    REVOKED = auto()
    SHUTDOWN = auto()


def cut_off(reason: Stop | None, answer: Answer | None, *, timeout: float) -> Outcome:
    """The outcome of an invocation that gave none in time. With no reason, its process died."""
    harmless = answer is Halt.NEVER_BEGAN
    status, content = CallStatus.LOST, _CUT_OFF
    match reason:
        case Stop.TIMEOUT:
            status, error_type = CallStatus.TIMED_OUT, "timeout"
            content = message = f"The tool did not finish within {timeout:g} s."
        case Stop.CANCELLED:
            status, error_type = CallStatus.CANCELLED, "cancelled"
            content = message = "The call was cancelled."
        case Stop.REVOKED:
            error_type, message = "lease_revoked", "The worker did not renew its lease in time."
        case Stop.SHUTDOWN:
            error_type = "worker_shutdown"
            message = "The worker had to stop before the tool did. See --drain-timeout."
        case None:
            error_type = "process_died"
            message = "The process that ran the tool died. See the worker's log."
    if harmless and reason is not Stop.CANCELLED:
        content = "The tool could not be started. Nothing was done."
    return Outcome(
        status=status,
        content=content,
        error_type=error_type,
        error_message=message,
        harmless=harmless,
    )


def unprepared(answer: Answer | None, *, patience: float) -> Outcome:
    """The outcome of a call whose validators or approval hooks hung, or took their process down."""
    died = answer is Halt.PROCESS_DIED
    problem = "ended its process" if died else f"did not return within {patience:g} s"
    return Outcome(
        status=CallStatus.FAILED,
        content="The tool failed before it started. Nothing was done.",
        error_type="process_died" if died else "hook_timeout",
        error_message=f"A validator or an approval hook {problem}.",
        harmless=True,
    )
