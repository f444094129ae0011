"""What a list is asked for. One of these travels whole from a route to its query, in Lua or SQL.

To add a filter, add a field here, a parameter to its route, and a condition to both queries.
"""

from dataclasses import dataclass
from datetime import datetime

from .ids import call_key

_LAST_POSITION = 10**16 - 1


@dataclass(frozen=True, kw_only=True)
class ListFilter:
    """A field that is None matches everything. Lists are newest first.

    A record's position is when it was made, in microseconds and unique. Cursors are positions.
    """

    customer: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    limit: int = 50
    cursor: str | None = None

    @property
    def first_position(self) -> str | None:
        """The lowest position in the list."""
        return _position_at(self.since) if self.since else None

    @property
    def end_position(self) -> str | None:
        """The list stops short of this position."""
        bounds = [self.cursor, _position_at(self.until) if self.until else None]
        return min(filter(None, bounds), default=None)

    def for_script(self) -> dict[str, object]:
        """As a script's arguments. lua/core/scan.lua reads the bounds."""
        fields = {name: value for name, value in vars(self).items() if name != "until"}
        return fields | {"since": self.first_position, "cursor": self.end_position}


@dataclass(frozen=True, kw_only=True)
class RunFilter(ListFilter):
    status: str | None = None
    conversation_id: str | None = None
    parent_run_id: str | None = None
    """Only this run's sub-agents."""
    children: bool = False
    """List the runs of sub-agents too."""


@dataclass(frozen=True, kw_only=True)
class CallFilter(ListFilter):
    tool: str | None = None
    status: str | None = None
    in_doubt: bool | None = None
    """True lists each doubt once, without its repeats."""
    failed: bool | None = None
    error_type: str | None = None
    tool_call_id: str | None = None
    worker: str | None = None
    """This and the next match a call that had an attempt there. With both, the same attempt."""
    build: str | None = None

    @property
    def key(self) -> str | None:
        """The `tool_call_id` as it is indexed."""
        return None if self.tool_call_id is None else call_key(self.tool_call_id)

    def for_script(self) -> dict[str, object]:
        return super().for_script() | {"tool_call_id": None, "key": self.key}


@dataclass(frozen=True, kw_only=True)
class AuditFilter(ListFilter):
    action: str | None = None


def _position_at(moment: datetime) -> str:
    milliseconds = max(round(moment.timestamp() * 1000), 0)
    return f"{min(milliseconds * 1000, _LAST_POSITION):016}"
