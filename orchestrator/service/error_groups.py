"""Failures grouped by cause. They have exceptions' messages, so they are for operators only."""

import asyncio
from contextlib import suppress
from datetime import datetime

from toolrelay.ledger import Ledger
from toolrelay.records import Call, ErrorGroup

from .caller import Caller, requires
from .errors import NotFound

_LATEST_CALLS = 20


class ErrorGroups:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @requires("operate")
    async def page(
        self,
        caller: Caller,
        *,
        tool: str | None = None,
        since: datetime | None = None,
        limit: int = 100,
    ) -> list[ErrorGroup]:
        groups = self._ledger.error_groups
        return await groups.page(caller.viewer, tool=tool, since=since, limit=limit)

    @requires("operate")
    async def read(self, caller: Caller, group_id: str) -> ErrorGroup:
        return await self._ledger.error_groups.read(group_id, caller.viewer)

    @requires("operate")
    async def latest_calls(self, caller: Caller, group_id: str) -> list[Call]:
        async def read(call_id: str) -> Call | None:
            with suppress(NotFound):  # Its run has just expired, or is being erased.
                return await self._ledger.calls.read(call_id, tenant=caller.viewer)
            return None

        ids = await self._ledger.error_groups.latest_calls(group_id, caller.viewer, _LATEST_CALLS)
        return [call for call in await asyncio.gather(*map(read, ids)) if call]
