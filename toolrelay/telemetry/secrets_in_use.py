"""The secrets of the calls that this process is running, to keep out of its logs and spans."""

from collections.abc import Collection, Iterator
from contextvars import ContextVar
from weakref import WeakValueDictionary

from ..redaction import Secrets

_SHORTEST_IN_OWN_LINES = 6

_NONE = Secrets()
_own: ContextVar[Secrets] = ContextVar("own_secrets", default=_NONE)
_running: WeakValueDictionary[int, Secrets] = WeakValueDictionary()


class SecretsInUse:
    """One call's secrets. They are hidden for as long as this object lives."""

    def __init__(self, values: Collection[str]) -> None:
        self._in_own_lines = Secrets(values, shortest=_SHORTEST_IN_OWN_LINES)
        self._in_any_line = _running[id(self)] = Secrets(values)

    def enter(self) -> None:
        """Say that the current context, and each task started from it, is this call's."""
        _own.set(self._in_own_lines)


def own_secrets() -> Secrets:
    return _own.get()


def all_secrets() -> Iterator[Secrets]:
    """Those of every call too, since a thread that a tool starts does not inherit its context."""
    yield _own.get()
    # A copy of the references, because other threads start calls meanwhile.
    yield from filter(None, (reference() for reference in _running.valuerefs()))
