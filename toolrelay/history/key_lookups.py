"""Looks callers' idempotency keys up in the archive, many in one query.

A request with its own key asks Redis, then the archive, and only then creates its run. A key stays
in Redis for an hour after the archive has it, so none can slip between the two.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

_MAX_KEYS = 500

Found = dict[str, tuple[str, str]]
"""The run that each key started, and the digest of its request."""


class KeyLookups:
    """Requests that ask in the same turn of the event loop share a query.

    None joins a query that has begun, whose answer may be older than the request.
    """

    def __init__(self, query: Callable[[Sequence[str]], Awaitable[Found]]) -> None:
        self._query = query
        self._next: tuple[list[str], asyncio.Task[Found]] | None = None

    async def first_under(self, keys: Sequence[str]) -> tuple[str, str] | tuple[None, None]:
        if self._next is None or len(self._next[0]) >= _MAX_KEYS:
            wanted: list[str] = []
            self._next = wanted, asyncio.create_task(self._look_up(wanted))
        wanted, lookup = self._next
        wanted += keys
        found = await asyncio.shield(lookup)
        return next((found[key] for key in keys if key in found), (None, None))

    async def _look_up(self, wanted: list[str]) -> Found:
        if self._next and self._next[0] is wanted:
            self._next = None
        return await self._query(wanted)
