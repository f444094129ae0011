"""Moves ended runs from Redis to the archive. The loop never waits for this."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import structlog

from toolrelay.history.copies import Copy, Piece, size_of_piece
from toolrelay.history.outbox import Head
from toolrelay.ledger import Ledger
from toolrelay.redis.errors import NotFound, Outdated, Unavailable

if TYPE_CHECKING:
    from toolrelay.history.archive import Archive

log = structlog.get_logger()

_BATCH = 64
_SMALL_RUN_BYTES = 256 * 1024
"""A larger run is copied alone, and never held whole."""


class _Reading(NamedTuple):
    id: str
    head: Head | None
    """None for a run that is gone, or is not to be copied now."""
    version: int = 0
    pieces: list[Piece] | None = None
    """None for a large run."""


class Archiver:
    def __init__(self, ledger: Ledger, archive: "Archive") -> None:
        self._ledger = ledger
        self._outbox = ledger.outbox
        self._archive = archive

    async def copy_some(self) -> bool:
        """Copy one batch, and drop from Redis what it can do without. True if more may wait."""
        ids = await self._outbox.claim(_BATCH) or []
        readings = await asyncio.gather(*map(self._read, ids))
        small = [reading for reading in readings if reading.head and reading.pieces is not None]
        large = [reading for reading in readings if reading.head and reading.pieces is None]
        await self._outbox.drop([(r.id, r.version, False) for r in readings if not r.head])
        for group in filter(None, [small, *([reading] for reading in large)]):
            await self._move(group)
        return len(ids) == _BATCH

    async def expire_some(self) -> bool:
        """Delete one batch of the archived runs whose retention has ended."""
        now = await self._ledger.now()
        run_ids, folders = await self._archive.find_expired(now)
        if run_ids:
            if needed := await self._ledger.history.still_needed(run_ids):
                await self._archive.postpone_expiry(list(needed), now)
            # Redis is told first. Should this process die, the folders are then not forgotten.
            await self._ledger.folders.reconsider(folders)
            await self._archive.delete_expired(run_ids, now)
            await self._ledger.folders.reconsider(folders)
        return bool(run_ids)

    async def _read(self, run_id: str) -> _Reading:
        version, size = 0, 0
        try:
            head = await self._outbox.head(run_id)
            version = head.version
            if head.expires_at is None:
                return _Reading(run_id, None, version)
            pieces = []
            async for piece in self._outbox.pieces(head):
                pieces.append(piece)
                if (size := size + size_of_piece(piece)) > _SMALL_RUN_BYTES:
                    return _Reading(run_id, head, version)
            return _Reading(run_id, head, version, pieces)
        except NotFound:
            return _Reading(run_id, None, version)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            _log_unfit(run_id, error)
            return _Reading(run_id, None, version)

    async def _move(self, readings: Sequence[_Reading]) -> None:
        copied = False
        try:
            await self._archive.save([await self._copy(reading) for reading in readings])
            copied = True
        except NotFound:
            pass
        except (Unavailable, Outdated):
            raise
        except Exception as error:  # One run that cannot be stored must not hold up the others.
            if len(readings) > 1:
                for reading in readings:
                    await self._move([reading])
                return
            _log_unfit(readings[0].id, error)
        await self._outbox.drop([(reading.id, reading.version, copied) for reading in readings])

    async def _copy(self, reading: _Reading) -> Copy:
        head = reading.head
        assert head is not None
        assert head.expires_at is not None
        digest = head.state.get("toolset")
        toolset = await self._ledger.toolsets.read(digest) if digest else None
        pieces = reading.pieces or _blocking(self._outbox.pieces(head), asyncio.get_running_loop())
        return Copy(head.row, head.expires_at, toolset.text if toolset else None, pieces)


def _blocking(pieces: AsyncIterator[Piece], loop: asyncio.AbstractEventLoop) -> Iterator[Piece]:
    """For the archive's thread, which has each piece read on the loop when it needs it."""

    async def following() -> Piece | None:
        return await anext(pieces, None)

    while piece := asyncio.run_coroutine_threadsafe(following(), loop).result():
        yield piece


def _log_unfit(run_id: str, error: Exception) -> None:
    detail = "It stays in Redis until its retention ends."
    log.error("run.not_archived", run_id=run_id, error_type=type(error).__name__, detail=detail)
