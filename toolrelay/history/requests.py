"""Does for workers what needs the archive. See lua/history/archive_requests.lua."""

import asyncio
from contextlib import suppress
from typing import Literal, NamedTuple

from ..redis.errors import NotFound
from ..redis.replies import Script
from ..redis.scripts import Scripts
from .finder import History
from .rows import READ_CALL


class _Request(NamedTuple):
    name: str
    kind: Literal["late_result", "repeat"]
    call_id: str


_CLAIM_ARCHIVE_REQUESTS = Script("claim_archive_requests", list[_Request])


class ArchiveRequests:
    def __init__(self, scripts: Scripts, history: History) -> None:
        self._scripts = scripts
        self._history = history

    async def serve_some(self) -> bool:
        """One batch. False if there was nothing to do."""
        requests = await self._scripts.run(_CLAIM_ARCHIVE_REQUESTS)
        serve = {"late_result": self._add_late_result, "repeat": self._answer_repeat}
        served = (serve[kind](name, call_id) for name, kind, call_id in requests)
        for failure in filter(None, await asyncio.gather(*served, return_exceptions=True)):
            raise failure
        return bool(requests)

    async def _add_late_result(self, name: str, call_id: str) -> None:
        found = await self._history.restore_if_kept(call_id.partition(".")[0])
        await self._scripts.run("add_late_result", name=name, gone=not found)

    async def _answer_repeat(self, name: str, call_id: str) -> None:
        row = None
        with suppress(NotFound):  # The first call has expired, or been erased.
            found = await self._history.archive.ask(READ_CALL, id=call_id, tenant=None)
            row = [False if text is None else text for text in found]  # As Redis gives it to Lua.
        await self._scripts.run("answer_repeat", name=name, row=row)
