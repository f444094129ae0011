"""A limit on the processor time that validating one call may take.

Time is counted for the current thread, so a busy machine does not make good arguments invalid.
"""

import math
from contextvars import ContextVar
from time import monotonic, thread_time

# Reading a thread's time is a system call, and most checks are over long before this.
_UNCOUNTED_SECONDS = 0.002


class time_limit:
    """A context manager, within which `check_time` counts."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.counts_from = monotonic() + _UNCOUNTED_SECONDS
        self.deadline: float | None = None
        """By the thread's time. It is set once `counts_from` has passed on the ordinary clock."""

    def __enter__(self) -> None:
        self._token = _budget.set(self)

    def __exit__(self, *_: object) -> None:
        _budget.reset(self._token)


_budget: ContextVar[time_limit | None] = ContextVar("validation_budget", default=None)


class TooSlow(Exception):
    """Its text is for the model. Not a `ValueError`, which pydantic would note and go on from."""


class OutOfTime(TooSlow):
    """The call's time is used up. That says nothing about whether its arguments are valid."""

    def __init__(self) -> None:
        super().__init__("they take too long to check; send fewer values, nested less deeply")


def seconds_for(arguments: str) -> float:
    """One second, and another for each 100,000 characters, up to five."""
    return min(5, 1 + len(arguments) / 100_000)


def check_time() -> float:
    """The seconds that are left. Raises `OutOfTime` if there are none."""
    if (budget := _budget.get()) is None:
        return math.inf
    if budget.deadline is None:
        if monotonic() < budget.counts_from:
            return budget.seconds
        budget.deadline = thread_time() + budget.seconds
    if (left := budget.deadline - thread_time()) <= 0:
        raise OutOfTime
    return left
