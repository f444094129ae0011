"""A worker's time limits, in seconds. Most follow from TOOLRELAY_LEASE_SECONDS.

A worker that gives up because its event loop is blocked, or because its prefork children cannot be
replaced, gives its calls 30 seconds, or `--drain-timeout`. The companion kills a worker in which no
thread has run for 60 seconds, unless a tool is still within its timeout.
"""

from dataclasses import dataclass

LIFESPAN_EXIT_SECONDS = 5.0
SESSION_CLOSE_SECONDS = 10.0
SESSION_DRAIN_SECONDS = 600.0
"""How long a draining worker goes on serving sessions that stay in use."""

TAKE_UP_SECONDS = 1.5
"""For a worker to claim a call that is placed on it, or to report it with its next renewal."""


@dataclass(frozen=True, slots=True)
class Timing:
    lease: float

    @property
    def renewal(self) -> float:
        """Between two renewals of a lease."""
        return min(1.0, self.lease / 4)

    @property
    def grace(self) -> float:
        """For a tool to stop when asked. The ledger waits only one lease past a timeout."""
        return min(1.0, self.lease / 2)

    @property
    def hook_timeout(self) -> float:
        """For a call's validators and approval hooks, and for a blocked event loop to recover."""
        return 3 * self.lease

    @property
    def give_up(self) -> float:
        """For code that would not stop to end by itself, before its process is ended."""
        return 6 * self.lease
