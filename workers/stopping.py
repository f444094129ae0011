"""How far a worker is on its way out, and how long its calls may go on."""

import asyncio
from typing import Protocol

FAULTY_DRAIN_SECONDS = 30.0
"""Without `--drain-timeout`, for a worker whose calls may never end because it is broken."""


class Resident(Protocol):
    """Something that lives in a worker between calls, and that a stop should wait for."""

    @property
    def is_idle(self) -> bool: ...

    async def wind_down(self) -> None:
        """Returns when it needs no more calls. It is cancelled if the drain's time is up first."""


class Drain:
    def __init__(self, timeout: float | None) -> None:
        self.begun = asyncio.Event()
        self.time_up = asyncio.Event()
        """The calls that are left must be cut off."""
        self.exit_code = 0
        self._timeout = timeout
        self._asked = False
        self._faulty = False
        self._signalled = False

    @property
    def is_routine(self) -> bool:
        """It was asked to stop, and none of its calls can be to blame for that."""
        return self._asked and not self._faulty

    def start_clock(self, *, faulty: bool) -> None:
        self._asked = True
        self._faulty |= faulty
        seconds = FAULTY_DRAIN_SECONDS if faulty and self._timeout is None else self._timeout
        if seconds is not None:
            asyncio.get_running_loop().call_later(seconds, self.time_up.set)

    def note_signal(self) -> None:
        """Only a second signal hurries it. The first may well follow a drain from the API."""
        if self._signalled:
            self.time_up.set()
        self._signalled = True
