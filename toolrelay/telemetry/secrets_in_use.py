"""The secrets of the calls that this process is running, to keep out of its logs and spans."""

from collections.abc import Collection
from contextvars import ContextVar
from weakref import WeakValueDictionary

from ..redaction import Secrets

_SHORTEST_IN_OWN_LINES = 6
_NONE = Secrets()


class SecretsInUse:
    """One call's secrets. They are hidden for as long as this object lives."""

    def __init__(self, values: Collection[str]) -> None:
        self.in_own_lines = Secrets(values, shortest=_SHORTEST_IN_OWN_LINES)
        self.in_any_line = Secrets(values)
        _running[id(self)] = self

    def enter(self) -> None:
        """Say that the current context, and each task started from it, is this call's.

        Such a task keeps this object alive, so the secrets stay hidden if it outlasts the call.
        """
        _own.set(self)


_own: ContextVar[SecretsInUse | None] = ContextVar("own_secrets", default=None)
_running: WeakValueDictionary[int, SecretsInUse] = WeakValueDictionary()


def own_secrets() -> Secrets:
    return own.in_own_lines if (own := _own.get()) else _NONE


def all_secrets() -> Secrets:
    """Those of every call too, since a thread that a tool starts does not inherit its context."""
    # A copy of the references, because other threads start calls meanwhile.
    calls = filter(None, (reference() for reference in _running.valuerefs()))
    return own_secrets().joined(call.in_any_line for call in calls)
