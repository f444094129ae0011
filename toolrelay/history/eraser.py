"""Carries out erasures, a few hundred runs at a time, so that open erasures take turns.

Every step is safe to repeat. What a step deletes is saved in the erasure's row first, so any
orchestrator can take it over. Runs go first, since one that is stopped may still write a file or an
audit entry.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from ..redis.replies import Script
from ..redis.rewrites import Rewrites
from ..redis.scripts import Scripts, ms
from ..store.base import Store
from ..store.names import scope_of
from .erasures import Stage, StoredErasure
from .finder import History
from .journal import Journal

_BATCH = 100
_WORK_PER_TURN = 300
"""In runs and folders. A search counts as `_SEARCH_WORK` of them."""
_SEARCH_WORK = 10
_BUSY_PAUSE_MS = 500


class _Found(NamedTuple):
    rows: list[list[str]]
    cursor: str | None


class _RunState(NamedTuple):
    state: Literal["kept", "busy", "stopped", "gone"]
    folders: str


class _Released(NamedTuple):
    is_used: bool
    files: int


_FIND_TO_ERASE = Script("find_to_erase", _Found)
_FIND_CHILDREN = Script("find_children", list[str])
_FIND_HELD_FOLDERS = Script("find_held_folders", list[str])
_ERASE_SESSIONS = Script("erase_sessions", str | None)
_ERASE_RUN = Script("erase_run", _RunState)
_RELEASE_FOLDER = Script("release_folder", _Released)


class _TakenOver(Exception):
    """This turn took so long that another orchestrator has claimed the erasure."""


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
        """Give one turn to the erasure that has waited longest. False if none is due."""
        archive, now = self._history.archive, await self._history.now()
        hold = ms(3 * self._scripts.settings.lease_seconds) or 0
        if (erasure := await archive.claim_erasure(now, hold)) is None:
            await self._rewrites.catch_up()
            return False
        store = self._store if self._store and self._store.expected else None
        turn = _Turn(erasure, hold, self._scripts, store, self._history, self._journal)
        try:
            await turn.take()
        except _TakenOver:
            return True
        if turn.is_complete:
            await archive.empty_log()
            await self._rewrites.after_erasure()
            await archive.finish_erasure(erasure.id, await self._history.now())
        return True


class _Turn:
    def __init__(
        self,
        erasure: StoredErasure,
        hold: int,
        scripts: Scripts,
        store: Store | None,
        history: History,
        journal: Journal,
    ) -> None:
        self._erasure, self._progress = erasure, erasure.progress
        self._wanted = wanted = erasure.wanted
        before = max(erasure.created_at + 1 - round((wanted.older_than or 0) * 1000), 0)
        self._newest = f"{before * 1000:016}"
        """Where each search starts. Later runs are new work, and are left alone."""
        self._by_age = wanted.older_than is not None
        self._owner = wanted.model_dump(include={"tenant", "customer", "conversation_id"})
        is_narrowed = wanted.conversation_id or wanted.run_id or self._by_age
        self._scope = (
            None
            if wanted.customer is None or is_narrowed
            else scope_of(wanted.tenant, wanted.customer)
        )
        """Set if all that a customer has in the store is to go."""
        self._hold = hold
        self._run = scripts.run
        self._store = store
        self._history = history
        self._archive = history.archive
        self._journal = journal
        self._busy: set[str] = set()
        """The runs that must wait for their calls or their children, as far as this turn knows."""

    @property
    def is_complete(self) -> bool:
        return self._progress.stage == "done"

    async def take(self) -> None:
        progress, work = self._progress, 0
        while work < _WORK_PER_TURN and not self.is_complete:
            if progress.folders:
                await self._clear_folder(*progress.folders.popitem())
                work += 1
            elif batch := [id for id in progress.runs if id not in self._busy][:_BATCH]:
                await self._erase_runs(batch)
                work += max(len(batch), _SEARCH_WORK)
            elif len(progress.runs) < (2 * _BATCH if progress.stage in ("redis", "archive") else 1):
                await self._search()
                work += _SEARCH_WORK
            else:
                break
        if self.is_complete:
            await self._save(self._hold)
        else:
            is_waiting = self._busy and self._busy.issuperset(progress.runs)
            await self._save(_BUSY_PAUSE_MS if is_waiting else 0)

    async def _save(self, due_in: int) -> None:
        if not await self._archive.save_erasure(self._erasure, await self._history.now() + due_in):
            raise _TakenOver

    async def _search(self) -> None:
        """One page. Redis comes first, since a run is in the archive before it leaves Redis."""
        progress, run_id = self._progress, self._wanted.run_id
        cursor = progress.cursor or self._newest
        following: Stage
        if progress.stage == "redis" and run_id:
            self._add_runs([run_id])
            following, progress.cursor = "sessions", None
        elif progress.stage == "redis":
            rows, progress.cursor = await self._run(
                _FIND_TO_ERASE, cursor=cursor, limit=_BATCH, idle=self._by_age, **self._owner
            )
            self._add_runs(id for (id,) in rows)
            following = "archive"
        elif progress.stage == "archive":
            found, progress.cursor = await self._archive.find_to_erase(
                cursor, _BATCH, by_age=self._by_age, **self._owner
            )
            self._add_runs(found)
            following = "uploads" if self._by_age else "sessions"
        elif progress.stage == "sessions":
            progress.cursor = await self._run(
                _ERASE_SESSIONS, before=self._newest, cursor=cursor, run_id=run_id, **self._owner
            )
            following = "uploads"
        elif progress.stage == "uploads":
            progress.cursor = await self._find_uploads() if self._scope else None
            following = "done" if run_id else "audit"
        else:
            if self._scope and progress.cursor is None:
                await self._run("erase_from_alerts", customer=self._wanted.customer)
            await self._journal.catch_up()
            progress.cursor = await self._archive.blank_audit(cursor=cursor, **self._owner)
            following = "done"
        if progress.cursor is None:
            progress.stage = following

    async def _find_uploads(self) -> str | None:
        held = await self._run(
            _FIND_HELD_FOLDERS, scope=self._scope, after=self._progress.cursor, limit=_BATCH
        )
        self._progress.folders |= dict.fromkeys(held, True)
        return held[-1] if len(held) == _BATCH else None

    def _add_runs(self, run_ids: Iterable[str]) -> None:
        """In front, so that one family is finished before the next is looked for."""
        self._progress.runs = list(dict.fromkeys([*run_ids, *self._progress.runs]))

    async def _erase_runs(self, batch: Sequence[str]) -> None:
        if self._by_age and (needed := await self._history.still_needed(batch)):
            self._progress.runs = [id for id in self._progress.runs if id not in needed]
            batch = [id for id in batch if id not in needed]
        states = await self._tell_redis(dict.fromkeys(batch))
        stopped = {id: used for id, (state, used) in states.items() if state in ("stopped", "gone")}
        self._add_folders(" ".join(stopped.values()).split(), stopped)
        self._add_folders(await self._archive.folders_of(list(stopped)), stopped)
        await self._save(self._hold)
        # The archive first: a run that was brought back meanwhile is then found in Redis.
        await self._archive.erase_runs(list(stopped), await self._history.now())
        states |= await self._tell_redis(stopped)

        children = [] if self._by_age else await self._find_children(batch)
        # With more children than one search gives, their parents stay to be asked again.
        finished = ("kept",) if len(children) >= _BATCH else ("kept", "gone")
        done = {id for id, (state, _) in states.items() if state in finished}
        if gone := [id for id in done if states[id].state == "gone"]:
            await self._journal.catch_up()
            await self._archive.blank_audit_of_runs(gone)
            self._progress.erased += len(gone)
            self._busy.clear()  # A run is busy until its sub-agents have gone.
        self._busy.update(id for id, (state, _) in states.items() if state != "stopped")
        self._busy -= done
        self._progress.runs = [id for id in self._progress.runs if id not in done]
        self._add_runs(children)

    async def _tell_redis(self, folders: Mapping[str, str | None]) -> dict[str, _RunState]:
        """See lua/history/commands/erase_run.lua."""
        replies = await asyncio.gather(
            *(
                self._run(_ERASE_RUN, id=id, by_age=self._by_age, folders=used)
                for id, used in folders.items()
            )
        )
        return dict(zip(folders, replies, strict=True))

    async def _find_children(self, run_ids: Sequence[str]) -> list[str]:
        in_redis = await self._run(_FIND_CHILDREN, ids=run_ids, limit=_BATCH)
        return [*in_redis, *await self._archive.find_children(run_ids, _BATCH)]

    def _add_folders(self, folders: Iterable[str], run_ids: Iterable[str]) -> None:
        """What the erased runs wrote always goes. What they were given stays if others use it."""
        noted, writers = self._progress.folders, set() if self._by_age else set(run_ids)
        for folder in folders:
            scope, _, writer = folder.partition("/")
            noted[folder] = noted.get(folder) or scope == self._scope or writer in writers

    async def _clear_folder(self, folder: str, even_if_used: bool) -> None:
        used, files = await self._run(_RELEASE_FOLDER, folder=folder)
        if even_if_used or not (used or await self._archive.folders_in_use([folder])):
            self._progress.files += files + (await self._store.delete(folder) if self._store else 0)
            await self._run("forget_folder", folder=folder)
