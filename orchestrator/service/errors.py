"""Every way in which the service says no. The ledger's own errors pass through unchanged."""

from toolrelay.errors import ToolrelayError
from toolrelay.redis.errors import (
    Backlogged,
    Conflict,
    Full,
    KeyReused,
    NotFound,
    Outdated,
    Unavailable,
)

__all__ = [
    "Backlogged",
    "Conflict",
    "Forbidden",
    "Full",
    "InvalidRequest",
    "KeyReused",
    "NotFound",
    "Outdated",
    "Stopping",
    "TooLarge",
    "Unavailable",
]


class Forbidden(ToolrelayError):
    """The caller's key does not allow this."""


class InvalidRequest(ToolrelayError):
    """A request that is well formed, but cannot be granted because of this field."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}")
        self.field = field
        self.message = message


class TooLarge(ToolrelayError):
    """A file, or a job's report, is over its limit."""


class Stopping(ToolrelayError):
    """This orchestrator was told to stop, and the run has outlasted its grace period."""
