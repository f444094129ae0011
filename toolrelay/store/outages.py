"""What the fleet knows of outages of the store and the database, and the work that waits them out.

See lua/store/storage_waits.lua.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from ..errors import Outdated, Unavailable
from ..redis.replies import Script
from ..redis.scripts import Scripts
from .backing import Backing

_NOTE_SECONDS = 1


class _Woken(NamedTuple):
    more: bool


_READ_FAILED_WRITES = Script("read_failed_writes", list[str])
_FIND_STORAGE_WAITS = Script("find_storage_waits", list[str])
_END_STORAGE_WAITS = Script("end_storage_waits", _Woken)


class Outages:
    def __init__(self, scripts: Scripts, backings: Mapping[str, Backing | None]) -> None:
        self._scripts = scripts
        self._backings = {kind: backing for kind, backing in backings.items() if backing}
        self._note_again_at = dict.fromkeys(self._backings, 0.0)
        for backing in self._backings.values():
            backing.on_failed_write = self._note_failed_write

    async def read_up(self) -> dict[str, bool]:
        """For each one in use: whether it answers, and has refused no process's write lately."""
        used = {kind: it for kind, it in self._backings.items() if it.expected}
        answers = await asyncio.gather(*(backing.is_up() for backing in used.values()))
        refusing = await self._scripts.run(_READ_FAILED_WRITES, kinds=list(used))
        return {kind: up and kind not in refusing for kind, up in zip(used, answers, strict=True)}

    async def wake_some(self) -> bool:
        """Make ready some of the runs and calls that wait for one that is back."""
        more = False
        for kind in await self._scripts.run(_FIND_STORAGE_WAITS, kinds=list(self._backings)):
            if await self._backings[kind].is_up():
                more |= (await self._scripts.run(_END_STORAGE_WAITS, kind=kind)).more
        return more

    async def _note_failed_write(self, kind: str) -> None:
        """A full disk still answers reads, and whoever found out may not be an orchestrator."""
        if (now := time.monotonic()) >= self._note_again_at[kind]:
            self._note_again_at[kind] = now + self._scripts.settings.lease_seconds / 4
            with suppress(Unavailable, Outdated, TimeoutError):
                async with asyncio.timeout(_NOTE_SECONDS):
                    await self._scripts.run("note_failed_write", kind=kind)
