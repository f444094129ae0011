"""Storing an outcome's files and large values, before anything in the ledger refers to them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ..errors import StorageUnavailable
from ..records import FileInfo
from ..records.outcome import Outcome
from ..redis.scripts import Scripts
from ..store.files import Files
from ..store.values import Values
from ..store.workspace import Workspace
from .children import prepare_child
from .codec import encode_outcome

OnWait = Callable[[], Awaitable[None]]
"""Called again and again for as long as the store keeps an outcome waiting."""

_Result = TypeVar("_Result")

_PROMPT_SECONDS = 0.25
_RETRY_SECONDS = 0.5
_RETRIES_AT_ONCE = 4


class Outcomes:
    def __init__(self, scripts: Scripts, values: Values, files: Files) -> None:
        self._scripts = scripts
        self._values = values
        self._files = files
        self._retrying = asyncio.Semaphore(_RETRIES_AT_ONCE)

    async def store(
        self, outcome: Outcome, workspace: Workspace | None, on_wait: OnWait | None
    ) -> dict[str, object] | None:
        """The outcome as the scripts take it. This waits out any outage."""
        if outcome.child and workspace:
            prepare = partial(prepare_child, self._scripts, self._values, outcome.child, workspace)
            if not isinstance(child := await self._wait_for(prepare, on_wait), Outcome):
                return {"status": outcome.status, "content": "", "child": child}
            outcome = child
        writes = self._values.writes(workspace.owner if workspace else None)
        encoded = encode_outcome(outcome, writes)
        if writes.pending:
            await self._wait_for(partial(self._values.write, writes), on_wait)
        if workspace and (new := [f for f in outcome.files if f.id not in workspace.given]):
            await self._wait_for(partial(self._write_files, workspace, new), on_wait)
        return encoded

    async def _wait_for(
        self, work: Callable[[], Awaitable[_Result]], on_wait: OnWait | None
    ) -> _Result:
        working = asyncio.create_task(self._retry(work))
        try:
            while on_wait and not (await asyncio.wait([working], timeout=_PROMPT_SECONDS))[0]:
                await on_wait()
            return await working
        finally:
            working.cancel()

    async def _retry(self, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """Outcomes that have failed take turns, so that many cost no more tries than a few."""
        try_once = partial(self._scripts.retry_until_available, work, unless=StorageUnavailable)
        with suppress(StorageUnavailable):
            return await try_once()
        while True:
            async with self._retrying:
                with suppress(StorageUnavailable):
                    return await try_once()
                await asyncio.sleep(_RETRY_SECONDS)

    async def _write_files(self, workspace: Workspace, files: list[FileInfo]) -> None:
        """Each is taken off the list once it is stored, so that a new try goes on from there."""
        if await self._values.announce(workspace.owner):
            while files:
                await self._files.write(workspace.owner, files[-1], workspace.place(files[-1]))
                files.pop()
            await self._values.announce(workspace.owner)
