"""What the user's code has told an attempt, and waiting to hear more."""

import asyncio
import math
import time
from collections.abc import Awaitable
from typing import Protocol

from toolrelay.records import Progress

from ..pools.interface import Answer
from .stops import Stop

TURN_SECONDS = 0.25
"""A limit on the user's code is counted in turns of the control loop, each at least this long.

When many threads compete for the GIL, the user's code and the control loop are slowed alike, and
so the limit grows with the load. Only a tool's own `timeout` goes by the clock.
"""

_YOUNG_SECONDS = 0.05


class YoungWaits:
    """Most waits are over within moments, so a wait gets its timer only once it has lasted."""

    def __init__(self) -> None:
        self.inboxes: set[Inbox] = set()
        self.loop = asyncio.get_running_loop()
        self._due = False

    def add(self, inbox: "Inbox") -> None:
        self.inboxes.add(inbox)
        if not self._due:
            self._due = True
            self.loop.call_later(_YOUNG_SECONDS, self._set_timers)

    def _set_timers(self) -> None:
        self._due = False
        while self.inboxes:
            self.inboxes.pop().set_timer()


class Watcher(Protocol):
    """Whoever must hear at once of what a running tool does."""

    def on_return(self) -> None:
        """Called on the tool's thread. The other two are called on the control loop."""

    def on_first_progress(self) -> None: ...

    def on_first_checkpoint(self) -> None: ...


class Inbox:
    """A job's `Listener`. That protocol's methods may be called from any thread."""

    _turn_seconds: float
    _turn_began: float

    def __init__(self, young: YoungWaits) -> None:
        self.received: Answer | None = None
        """The answer to the job's current step."""
        self.watcher: Watcher | None = None
        """Set before the tool is invoked, and cleared when the attempt is over."""
        self.has_returned = False
        self.last_checkpoint: str | None = None
        self.stop_reason: Stop | None = None
        self._turns = 0
        self._young = young
        self._loop = young.loop
        self._timer: asyncio.TimerHandle | None = None
        self._changed: asyncio.Future[None] | None = None
        self._latest: Progress | None = None
        self._taken: Progress | None = None

    def answer(self, answer: Answer) -> None:
        self.received = answer
        self._loop.call_soon_threadsafe(self._wake)

    def returned(self) -> None:
        self.has_returned = True
        if watcher := self.watcher:
            watcher.on_return()

    def progress(self, progress: Progress) -> None:
        first, self._latest = self._latest is None, progress
        if first and (watcher := self.watcher):
            self._loop.call_soon_threadsafe(watcher.on_first_progress)

    @property
    def has_progress(self) -> bool:
        """Whether the tool has ever reported any."""
        return self._latest is not None

    def checkpoint(self, text: str) -> None:
        first, self.last_checkpoint = self.last_checkpoint is None, text
        if first and (watcher := self.watcher):
            self._loop.call_soon_threadsafe(watcher.on_first_checkpoint)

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

    def wait(self, seconds: float, *, or_stop: bool = False) -> Awaitable[None]:
        """Wait this long by the clock for an answer, or with `or_stop` for a reason to stop."""
        return self._wait(seconds, 1, or_stop)

    def wait_in_turns(self, seconds: float, *, or_stop: bool = False) -> Awaitable[None]:
        """Like `wait`, but for longer when the process is overloaded: see `TURN_SECONDS`."""
        turns = math.ceil(seconds / TURN_SECONDS)
        return self._wait(seconds / turns, turns, or_stop)

    def set_timer(self) -> None:
        left = self._turn_began + self._turn_seconds - time.monotonic()
        self._timer = self._loop.call_later(left, self._count_turn)

    async def _wait(self, seconds: float, turns: int, or_stop: bool) -> None:
        self._turns, self._turn_seconds, self._turn_began = turns, seconds, time.monotonic()
        if seconds > _YOUNG_SECONDS:
            self._young.add(self)
        else:
            self.set_timer()
        try:
            while self._turns and self.received is None and not (or_stop and self.stop_reason):
                self._changed = self._loop.create_future()
                await self._changed
        finally:
            self._young.inboxes.discard(self)
            if self._timer:
                self._timer.cancel()

    def _count_turn(self) -> None:
        self._turns -= 1
        if self._turns:
            self._timer = self._loop.call_later(self._turn_seconds, self._count_turn)
        else:
            self._wake()

    def _wake(self) -> None:
        if self._changed is not None and not self._changed.done():
            self._changed.set_result(None)
