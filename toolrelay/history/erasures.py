"""Erasures, as callers ask for them and read them. eraser.py carries them out."""

import secrets

from pydantic import BaseModel

from ..records import Customer, Erasure, Viewer
from ..redis.errors import not_found
from ..redis.scripts import Scripts, pairs


class ErasureFilter(BaseModel):
    """A run is erased if it fits all that is set here."""

    tenant: str
    customer: str | None = None
    conversation_id: str | None = None
    run_id: str | None = None
    older_than: float | None = None
    """Seconds. This takes only runs that have ended, and leaves their forks and continuations."""


class Erasures:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    async def create(self, wanted: ErasureFilter, *, by: str) -> Erasure:
        erasure_id = f"erasure_{secrets.token_hex(10)}"
        given = wanted.model_dump(exclude_none=True)
        await self._scripts.run("create_erasure", id=erasure_id, wanted=given, by=by)
        return Erasure(id=erasure_id, status="running")

    async def read(self, erasure_id: str, *, viewer: Viewer) -> Erasure:
        flat, runs = await self._scripts.run("read_erasure", id=erasure_id)
        fields = pairs(flat)
        wanted = ErasureFilter.model_validate_json(fields["wanted"]) if fields else None
        if not wanted or viewer not in (
            wanted.tenant,
            Customer(wanted.tenant, wanted.customer or ""),
        ):
            raise not_found("erasure")
        status = "completed" if "completed_at" in fields else "running"
        return Erasure.model_validate({"runs": runs, **fields, "id": erasure_id, "status": status})
