"""Carries out erasures. Every step is safe to repeat, so any orchestrator can take one over.

Runs go first, since one that is stopped may still write a dedupe entry, a file or an audit entry.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..redis.clock import read_time
from ..redis.rewrites import Rewrites
from ..redis.scripts import Scripts, pairs
from ..store.base import Store
from ..store.names import scope_of
from .erasures import ErasureFilter
from .finder import History
from .journal import Journal

if TYPE_CHECKING:
    from .archive import Archive

_BUSY_PAUSE_MS = 500


class Eraser:
    def __init__(
        self,
        scripts: Scripts,
        store: Store | None,
        history: History,
        journal: Journal,
        rewrites: Rewrites,
    ) -> None:
        self._scripts = scripts
        self._store = store
        self._history = history
        self._journal = journal
        self._rewrites = rewrites

    async def erase_some(self) -> bool:
        """Work on one erasure, until it is complete or must wait for a running call."""
        if not (claimed := await self._scripts.run("claim_erasure")):
            await self._rewrites.catch_up()
            return False
        fields = pairs((await self._scripts.run("read_erasure", id=claimed[0]))[0])
        store = self._store if self._store and self._store.expected else None
        job = _Job(claimed[0], fields, self._scripts, store, await self._history.archive())
        await job.find_runs()
        if await job.erase_runs(self._journal):
            await job.blank_entries()
            await job.delete_folders()
            await job.blank_audit(self._journal)
            await self._rewrites.after_erasure()
            await self._scripts.run("finish_erasure", id=claimed[0])
        else:
            await self._scripts.run("claim_erasure", id=claimed[0], due_in=_BUSY_PAUSE_MS)
        return True


class _Job:
    def __init__(
        self,
        id: str,
        fields: dict[str, str],
        scripts: Scripts,
        store: Store | None,
        archive: "Archive | None",
    ) -> None:
        self._id = id
        self._wanted = wanted = ErasureFilter.model_validate_json(fields["wanted"])
        self._before = max(int(fields["at"]) + 1 - round((wanted.older_than or 0) * 1000), 0)
        """In milliseconds. Later runs are new work, and are left alone."""
        self._cursor = f"{self._before * 1000:016}"
        self._by_age = wanted.older_than is not None
        self._owner = wanted.model_dump(include={"tenant", "customer", "conversation_id"})
        self._whole_customer = wanted.customer is not None and not (
            wanted.conversation_id or wanted.run_id or self._by_age
        )
        self._now = partial(read_time, scripts)
        self._run = scripts.run
        self._store = store
        self._archive = archive

    async def _note(self, **progress: object) -> tuple[list[str], list[str]]:
        await self._run("claim_erasure", id=self._id)
        runs, folders = await self._run("note_erasure", id=self._id, **progress)
        return runs, folders

    async def find_runs(self) -> None:
        """Redis is searched first, since a run is in the archive before it leaves Redis."""
        if self._wanted.run_id:
            await self._note(found=[self._wanted.run_id])
            return
        await self._find_in_redis(self._cursor, **self._owner, ended=self._by_age)
        cursor: str | None = self._cursor
        while self._archive and cursor:
            found, cursor = await self._archive.find_to_erase(cursor, **self._owner)
            await self._note(found=found)

    async def _find_in_redis(self, cursor: str | None, **wanted: Any) -> None:
        while True:
            rows, cursor = await self._run("find_to_erase", cursor=cursor, **wanted)
            if rows:
                await self._note(found=[run_id for (run_id,) in rows])
            if not cursor:
                return

    async def erase_runs(self, journal: Journal) -> bool:
        """False if some are left, whose calls are still stopping."""
        archive = self._archive
        run_ids, _ = await self._note()
        while run_ids:
            # The archive first: a run that was brought back meanwhile is then found in Redis.
            if archive:
                await self._note(folders=await archive.folders_of(run_ids))
                await archive.erase_runs(run_ids, await self._now())
            gone = [id for id in run_ids if await self._erase_in_redis(id)]
            if not self._by_age:
                await self._find_children(run_ids)  # A run stays until its sub-agents have gone.
            if archive and gone:
                await journal.catch_up()
                await archive.blank_audit_of_runs(gone)
            tried, (run_ids, _) = run_ids, await self._note(done=gone)
            if not gone and set(run_ids) <= set(tried):
                return False
        return True

    async def _erase_in_redis(self, run_id: str) -> bool:
        return bool(
            await self._run("erase_run", id=run_id, erasure=self._id, tombstone=not self._by_age)
        )

    async def _find_children(self, run_ids: Sequence[str]) -> None:
        tenant = self._wanted.tenant
        await asyncio.gather(
            *(self._find_in_redis(None, tenant=tenant, parent=id) for id in run_ids)
        )
        if self._archive:
            await self._note(found=await self._archive.find_children(run_ids))

    async def blank_entries(self) -> None:
        wanted = {**self._owner, "run_id": self._wanted.run_id, "before": self._before}
        cursor = "0"
        while cursor:
            [cursor] = await self._run("erase_entries", id=self._id, cursor=cursor, **wanted)
            await self._run("claim_erasure", id=self._id)

    async def delete_folders(self) -> None:
        scope, cursor = scope_of(self._wanted.tenant, self._wanted.customer), "0"
        while self._whole_customer and cursor:
            held, cursor = await self._run("find_held_folders", scope=scope, cursor=cursor)
            await self._note(folders=held)
        _, folders = await self._note()
        while folders:
            for folder in folders:
                is_theirs = self._whole_customer and folder.startswith(f"{scope}/")
                files = await self._delete_folder(folder, is_theirs=is_theirs)
                _, left = await self._note(cleared=folder, files=files)
            folders = left

    async def _delete_folder(self, folder: str, *, is_theirs: bool) -> int:
        """What the erased runs wrote always goes. What they were given stays if others use it."""
        written, used, files = await self._run("release_folder", folder=folder, erasure=self._id)
        always = is_theirs or (written and not self._by_age)
        if not always and (
            used or (self._archive and await self._archive.folders_in_use([folder]))
        ):
            return 0
        files += await self._store.delete(folder) if self._store else 0
        await self._run("forget_folder", folder=folder)
        return int(files)

    async def blank_audit(self, journal: Journal) -> None:
        if self._archive:
            await journal.catch_up()
            if not self._wanted.run_id:
                await self._archive.blank_audit(**self._owner, cursor=self._cursor)
            await self._archive.empty_log()
