"""What the user's code has told an attempt, and waiting to hear more."""

import asyncio
import math
from collections.abc import Callable

from toolrelay.records import Progress

from ..pools.interface import Answer
from .stops import Stop

TURN_SECONDS = 0.25
"""A limit on the user's code is counted in turns of the control loop, each at least this long.

When many threads compete for the GIL, the user's code and the control loop are slowed alike, and
so the limit grows with the load. Only a tool's own `timeout` goes by the clock.
"""


class Inbox:
    """A job's `Listener`. That protocol's methods may be called from any thread."""

    on_return: Callable[[], None]
    on_first_progress: Callable[[], None]
    """Both must be set before the tool is invoked."""
    _timer: asyncio.TimerHandle

    def __init__(self) -> None:
        self.received: Answer | None = None
        """The answer to the job's current step."""
        self.has_returned = False
        self.stop_reason: Stop | None = None
        self._turns = 0
        self._loop = asyncio.get_running_loop()
        self._changed: asyncio.Future[None] | None = None
        self._latest: Progress | None = None
        self._taken: Progress | None = None

    def answer(self, answer: Answer) -> None:
        self.received = answer
        self._loop.call_soon_threadsafe(self._wake)

    def returned(self) -> None:
        self.has_returned = True
        self.on_return()

    def progress(self, progress: Progress) -> None:
        first, self._latest = self._latest is None, progress
        if first:
            self._loop.call_soon_threadsafe(self.on_first_progress)

    def take_progress(self) -> Progress | None:
        """The latest report, if it has not been taken yet."""
        latest, taken = self._latest, self._taken
        self._taken = latest
        return None if latest is taken else latest

    def stop(self, reason: Stop) -> None:
        self.stop_reason = self.stop_reason or reason
        self._wake()

    def on_cancelled(self) -> None:
        self.stop(Stop.CANCELLED)

    def on_revoked(self) -> None:
        self.stop(Stop.REVOKED)

    async def wait(self, seconds: float, *, or_stop: bool = False) -> None:
        """Wait this long by the clock for an answer, or with `or_stop` for a reason to stop."""
        await self._wait(seconds, 1, or_stop)

    async def wait_in_turns(self, seconds: float, *, or_stop: bool = False) -> None:
        """Like `wait`, but for longer when the process is overloaded: see `TURN_SECONDS`."""
        turns = math.ceil(seconds / TURN_SECONDS)
        await self._wait(seconds / turns, turns, or_stop)

    async def _wait(self, seconds: float, turns: int, or_stop: bool) -> None:
        self._turns = turns
        self._timer = self._loop.call_later(seconds, self._count_turn, seconds)
        try:
            while self._turns and self.received is None and not (or_stop and self.stop_reason):
                self._changed = self._loop.create_future()
                await self._changed
        finally:
            self._timer.cancel()

    def _count_turn(self, seconds: float) -> None:
        self._turns -= 1
        if self._turns:
            self._timer = self._loop.call_later(seconds, self._count_turn, seconds)
        else:
            self._wake()

    def _wake(self) -> None:
        if self._changed is not None and not self._changed.done():
            self._changed.set_result(None)
