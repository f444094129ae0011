"""The moves that a call may make. docs/architecture.md draws them.

A call that is under way is `ready` for a worker, `running`, or parked, and its state is then its
`waiting_for`. An ended call's state is its status, and never changes. The ledger's tests check
every call against this table after every script.
"""

NEW = "new"

_ONWARD = {"ready", "limit"}
"""A call goes towards a worker. Behind a long line for its tool's limit, it joins that at once."""
_AS_A_REPEAT = {"succeeded", "tool_error", "failed", "timed_out"}
"""A repeat takes the first call's outcome, or is refused."""

MOVES: dict[str, set[str]] = {
    # The orchestrator refuses it, the same background call is under way, or its session has gone.
    NEW: {*_ONWARD, "session", "invalid", "tool_error", "failed"},
    "session": {*_ONWARD},
    "ready": {
        *("running", "approval", "limit", "duplicate", "storage", "expired", "invalid"),
        "session",  # It was made before its tool had one.
        *_AS_A_REPEAT,  # A hook or a breaker that refuses it also gives one of these.
    },
    "approval": {*_ONWARD, "denied"},
    "limit": {"ready", "failed", "expired"},  # The last two are in lua/limits/deadlocks.lua.
    "duplicate": {*_ONWARD, *_AS_A_REPEAT},
    "storage": {*_ONWARD, "expired"},
    "running": {
        *("backoff", "thread", *_ONWARD),  # To be tried again.
        *("input", "completion", "agent"),  # Its work goes on elsewhere.
        *("succeeded", "tool_error", "failed", "timed_out"),
    },
    "backoff": {*_ONWARD},
    "thread": {*_ONWARD, "timed_out"},
    "input": {"succeeded", "denied"},
    "completion": {"succeeded", "tool_error", "failed", "timed_out"},
    "agent": {"succeeded", "failed", "timed_out"},
}
"""From each state of a call that is under way, the states that may come next."""

FROM_ANYWHERE = {"cancelled", "lost"}
"""Any call may be cancelled. Any may be lost with its worker, its record or Redis's last writes."""

WITH_ITS_SESSION = {"tool_error", "failed"}
"""A call that is not running ends in one of these when its session has gone."""

ON_A_JOBS_REPORT = {"succeeded", "tool_error", "failed"}
"""A deferred call that has started ends when its job reports, even while it waits to try again."""
