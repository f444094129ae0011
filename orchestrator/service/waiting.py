"""Long polls: waiting until a run has ended, needs a person or has replied."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal

from toolrelay.ledger import Ledger
from toolrelay.records import Run, Viewer, is_at_rest
from toolrelay.redis.errors import TooFewReplicas
from toolrelay.redis.signals import Signals

from .shutdown import Shutdown

Until = Literal["person", "reply"] | None
Poll = Callable[[float], Awaitable[Run]]
"""Gives the run once it is at rest, or as it stands after so many seconds."""


def is_over(run: Run, until: Until) -> bool:
    """Whether a wait for the run is over."""
    return is_at_rest(run, until_person=until == "person", until_reply=until == "reply")


class LongPolls:
    def __init__(self, ledger: Ledger, signals: Signals, shutdown: Shutdown) -> None:
        self._ledger = ledger
        self._signals = signals
        self._shutdown = shutdown

    async def read(
        self, run_id: str, tenant: Viewer, seconds: float, *, until: Until = None
    ) -> Run:
        """Wait for a run that already exists."""
        with self._signals.attention(run_id) as flag:
            flag.set()
            return await self._poll(run_id, tenant, flag, until, seconds)

    @contextmanager
    def before_creating(self, run_id: str, tenant: str, *, until: Until = None) -> Iterator[Poll]:
        """Create the run inside this block. No signal is then missed, so one read is enough."""
        with self._signals.attention(run_id) as flag:
            yield partial(self._poll, run_id, tenant, flag, until)

    async def _poll(
        self, run_id: str, tenant: Viewer, flag: asyncio.Event, until: Until, seconds: float
    ) -> Run:
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        while True:
            may_wait = seconds > 0 and not self._shutdown.begun
            woken = may_wait and await wait_for_flag(flag, deadline - clock())
            flag.clear()
            try:
                run = await self._ledger.runs.read(run_id, tenant=tenant)
            except TooFewReplicas:  # Its ending is held back. Each try waits a while for a replica.
                if not may_wait or clock() >= deadline:
                    raise
                flag.set()
                continue
            if not woken or is_over(run, until):
                return run
            del run  # It may be large, and the wait long.


async def wait_for_flag(flag: asyncio.Event, seconds: float) -> bool:
    """False if the time passes first."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await flag.wait()
    return flag.is_set()
