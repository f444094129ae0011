"""The ways in which the ledger says no."""

from ..errors import Outdated as Outdated
from ..errors import ToolrelayError
from ..errors import Unavailable as Unavailable


class Unfit(Unavailable):
    """Redis answers, but will not do until a person changes something, such as a password."""


class NotUpgraded(Outdated):
    """The ledger is in an earlier format, or only partly in this one."""


class ScriptFailed(Exception):
    """A fault in toolrelay itself. The message names the Lua file and line."""


class Full(Unavailable):
    """Redis is too near its memory limit to take on another run."""


class TooFewReplicas(Unavailable):
    """The primary may have made the change, but a failover could still undo it."""

    def __init__(self, why: str, reply: object = None, replicated_until: int = 0) -> None:
        super().__init__(why)
        self.reply = reply
        """What the primary answered."""
        self.replicated_until = replicated_until
        """The replicas have every change before this millisecond on that primary's clock."""


class Backlogged(ToolrelayError):
    """Too many runs and calls are under way to take on another run."""


class NotFound(ToolrelayError):
    """There is no such record, or it is another tenant's."""


class Conflict(ToolrelayError):
    """The record's state does not allow this."""


class KeyReused(ToolrelayError):
    """The idempotency key was first used with another request."""


def not_found(what: str) -> NotFound:
    return NotFound(f"There is no such {what}. It may be past its retention.")


def key_reused() -> KeyReused:
    return KeyReused("This Idempotency-Key was used for another request: give each its own key.")
