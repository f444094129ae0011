"""Telling a store that is down from a read that is only large.

A store that has stopped answering would keep each read for a minute, and with it a worker's slot
or a model's permit. So while any read is slow, the store is also asked for a few bytes. If those do
not come, the slow reads are given up, and new ones fail at once until the store answers again.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from ..errors import StorageUnavailable

_SLOW_SECONDS = 0.5
_MIN_PATIENCE_SECONDS = 2.5
_PAUSE_SECONDS = 0.25


class Watch:
    def __init__(self, ask: Callable[[], Awaitable[object]], fail: Callable[[], Exception]) -> None:
        """`ask` reads a few bytes. `fail` makes the error for a read that is given up."""
        self.is_down = False
        self._ask = ask
        self._fail = fail
        self._patience = _MIN_PATIENCE_SECONDS
        self._slow: set[asyncio.Timeout] = set()
        self._asking: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def over_read(self) -> AsyncIterator[None]:
        if self.is_down:
            raise self._fail()
        limit = asyncio.timeout(None)
        timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._note_slow, limit)
        try:
            async with limit:
                yield
        except TimeoutError:
            raise self._fail() from None
        finally:
            timer.cancel()
            self._slow.discard(limit)

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    def _note_slow(self, limit: asyncio.Timeout) -> None:
        self._slow.add(limit)
        if self.is_down:
            self._give_up()
        elif self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._keep_asking())

    def _give_up(self) -> None:
        self.is_down = True
        while self._slow:
            self._slow.pop().reschedule(0)

    async def _keep_asking(self) -> None:
        while self._slow or self.is_down:
            started = time.monotonic()
            alarm = asyncio.get_running_loop().call_later(self._patience, self._give_up)
            try:
                await self._ask()
            except StorageUnavailable:
                self._give_up()
            else:
                self.is_down = False
                # A store that always takes this long must still be usable.
                self._patience = max(_MIN_PATIENCE_SECONDS, 3 * (time.monotonic() - started))
            finally:
                alarm.cancel()
            await asyncio.sleep(_PAUSE_SECONDS)
