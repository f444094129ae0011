"""What a prefork child and its parent say to each other, over a socket pair of their own.

Celery's pipes will not do: nothing reads them while Celery reconnects, and they carry one message
each way.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from toolrelay.ledger.work import Assignment, Grant
from toolrelay.records import Policy, Progress

from .interface import Listener


class Started(NamedTuple):
    """From a child, first of all. Then come `CallReceived`s, each with its answers and news."""

    failure: str | None = None
    traceback: str | None = None


class CallReceived(NamedTuple):
    """From a child: Celery has given it this call."""

    call_id: str


class Checkpoint(NamedTuple):
    """From a child."""

    text: str


class Prepare(NamedTuple):
    """From the parent. A `Grant` from it means invoke."""

    assignment: Assignment
    policy: Policy


class InBatch(NamedTuple):
    """From either: a message about one call of the child's batch."""

    call_id: str
    message: object


class InvokeBatch(NamedTuple):
    """From the parent."""

    grants: Mapping[str, Grant]


class Notice(Enum):
    """From a child."""

    RETURNED = auto()
    """The tool returned before it was asked to stop."""
    RETIRING = auto()
    """It has reached its limit of calls or of memory, and is leaving its lifespans."""


class Order(Enum):
    """From the parent."""

    INTERRUPT = auto()
    DONE = auto()
    EXIT = auto()


def tell(listener: Listener, message: Any) -> bool:
    """Pass on what a child has said about a call. True if that was an answer."""
    if isinstance(message, Progress):
        listener.progress(message)
    elif isinstance(message, Checkpoint):
        listener.checkpoint(message.text)
    elif message is Notice.RETURNED:
        listener.returned()
    else:
        listener.answer(message)
        return True
    return False
