"""Finds what a reader could act on in a query's reply: an ending, or a prompt for a person.

Were a failover to undo one, the model would be asked again, and might answer differently.
"""

import re

READS = frozenset(
    {"read_run", "read_summary", "read_origin", "read_call", "read_awaiting", "read_trace"}
    | {"list_runs", "list_calls"}
)
"""The queries whose replies hold the states of runs and calls, or their events."""

# A user's own JSON can match too, which only makes that read wait.
_SIGNS = ('"ended_at":', '.finished"', 'awaiting_approval"', 'awaiting_input"', 'child_awaiting"')
_TIME = re.compile(r'"(?:ended_at|created_at|at)":(\d{1,18})')


def latest_shown(reply: object) -> int:
    """The time of the newest such thing, in milliseconds on Redis's clock. 0 if there is none."""
    if isinstance(reply, list):
        return max(map(latest_shown, reply), default=0)
    if isinstance(reply, str) and any(sign in reply for sign in _SIGNS):
        return max(map(int, _TIME.findall(reply)), default=0)
    return 0
