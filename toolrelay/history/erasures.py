"""Erasures, as callers ask for them and read them. eraser.py carries them out."""

import secrets
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from ..records import Customer, Erasure, Viewer
from ..redis.errors import not_found
from .finder import History
from .journal import Journal


class ErasureFilter(BaseModel):
    """A run is erased if it fits all that is set here."""

    tenant: str
    customer: str | None = None
    conversation_id: str | None = None
    run_id: str | None = None
    older_than: float | None = None
    """Seconds. This takes only runs that have ended, and leaves their forks and continuations."""


Stage = Literal["redis", "archive", "sessions", "uploads", "audit", "done"]


class Progress(BaseModel):
    stage: Stage = "redis"
    """Where it is searching."""
    cursor: str | None = None
    """How far it has come there."""
    runs: list[str] = []
    """Found, and not yet erased."""
    folders: dict[str, bool] = {}
    """The store's folders that it has yet to delete. True means even if other runs use that one."""
    erased: int = 0
    files: int = 0


class StoredErasure(BaseModel):
    """A row of the archive. Times are milliseconds on Redis's clock."""

    id: str
    wanted: ErasureFilter
    created_at: int
    completed_at: int | None = None
    progress: Progress = Progress()
    claims: int = 0
    """How often an orchestrator has taken it. Only the latest may save its progress."""


class Erasures:
    def __init__(self, history: History, journal: Journal) -> None:
        self._history = history
        self._journal = journal

    async def create(self, wanted: ErasureFilter, *, by: str) -> Erasure:
        erasure_id, now = f"erasure_{secrets.token_hex(10)}", await self._history.now()
        await self._journal.catch_up(most=2)  # So that the audit log stays in order.
        erasure = StoredErasure(id=erasure_id, wanted=wanted, created_at=now)
        await self._history.archive.add_erasure(erasure, by)
        return Erasure(id=erasure_id, status="running")

    async def read(self, erasure_id: str, *, viewer: Viewer) -> Erasure:
        found = await self._history.archive.read_erasure(erasure_id)
        if not found or viewer not in (
            found.wanted.tenant,
            Customer(found.wanted.tenant, found.wanted.customer or ""),
        ):
            raise not_found("erasure")
        ended = found.completed_at
        return Erasure(
            id=erasure_id,
            status="running" if ended is None else "completed",
            runs=found.progress.erased,
            files=found.progress.files,
            completed_at=None if ended is None else datetime.fromtimestamp(ended / 1000, UTC),
        )
