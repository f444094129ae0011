"""Storing one attempt's checkpoints, and moving its call off a worker that is draining."""

import asyncio

import structlog

from toolrelay.redis.errors import Outdated

from .inbox import Inbox
from .stops import Stop
from .worker_state import WorkerState

log = structlog.get_logger()

_EVERY_SECONDS = 0.4
"""So a tool that saves all the time costs Redis little, and the latest is there within a second."""


class Checkpoints:
    """Made when the attempt first has a checkpoint."""

    def __init__(self, call_id: str, token: str, inbox: Inbox, worker: WorkerState) -> None:
        self._call_id, self._token, self._inbox, self._worker = call_id, token, inbox, worker
        self._stored: str | None = None
        self._in_order = asyncio.Lock()
        self._task = asyncio.create_task(self._follow())

    async def store(self) -> None:
        async with self._in_order:
            latest = self._inbox.last_checkpoint
            new = None if latest == self._stored else latest
            leaving = self._worker.stops_routinely and self._inbox.stop_reason is None
            if new is None and not leaving:
                return
            if await self._worker.ledger.checkpoint(
                self._call_id, self._token, new, leaving=leaving
            ):
                self._inbox.stop(Stop.MOVED)
            self._stored = latest

    def close(self) -> None:
        self._task.cancel()

    async def _follow(self) -> None:
        while True:
            try:
                await self.store()
            except Outdated:
                return  # The attempt meets this too, when it reports.
            except Exception:
                log.exception("call.checkpoint_failed", call_id=self._call_id)
            await asyncio.sleep(_EVERY_SECONDS)
