"""Finding a run, whether it is in Redis or in the archive.

A run is in the archive before it leaves Redis. So a reader who asks Redis first never misses it.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, cast

from ..records import Customer, Viewer
from ..records.filters import CallFilter, ListFilter, RunFilter
from ..records.ids import new_token
from ..redis.clock import read_time
from ..redis.errors import NotFound, Unavailable
from ..redis.replies import Reply, Script
from ..redis.scripts import Scripts
from ..store.values import size_of
from .rows import READ_CALL, READ_RUN, UNDER_WAY, CallRow, RunRow
from .whole_runs import read_first_part

if TYPE_CHECKING:
    from .archive import Archive

_Answer = TypeVar("_Answer")
_Row = TypeVar("_Row", bound=RunRow | CallRow)

_MAX_SCANS = 20
_MAX_PAGE_BYTES = 8 * 2**20
_MAX_RESTORES = 3
_IN_RUN_HASH = ("arguments", "result", "traceback", "preview")
"""The fields of a call's row that its run's hash has. The others are in the transcript."""


class _Token(NamedTuple):
    token: str


class _Link(NamedTuple):
    earlier: str
    later: str


class _Head(NamedTuple):
    row: RunRow
    expires_at: int


_BEGIN_RESTORE = Script("begin_restore", _Token)
_READ_HEAD = Script("read_head", _Head)
_FIND_LINKS = Script("find_links", list[_Link])


class Ask(Protocol):
    """Runs one of the ledger's queries, or its twin in history/archive/queries.py."""

    async def __call__(self, script: Script[Reply], /, **arguments: object) -> Reply: ...


class History:
    def __init__(self, scripts: Scripts, archive: "Archive | None") -> None:
        self._scripts = scripts
        self._archive = archive

    @property
    def archive(self) -> "Archive":
        assert self._archive is not None, "Only an orchestrator's ledger has the archive."
        return self._archive

    async def now(self) -> int:
        """Redis's clock, in milliseconds."""
        return await read_time(self._scripts)

    async def read(self, reading: Callable[[Ask], Awaitable[_Answer]]) -> _Answer:
        """A reading of several pages starts again if the run moves in the middle of it."""
        try:
            return await reading(self._ask_redis)
        except NotFound:
            return await reading(self.archive.ask)

    async def _ask_redis(self, script: Script[Reply], /, **arguments: Any) -> Reply:
        if script == READ_RUN and "start" not in arguments:
            return cast(Reply, await read_first_part(self._scripts, **arguments))
        return await self._scripts.show(script, **arguments)

    async def ask(self, query: Script[Reply], /, **arguments: object) -> Reply:
        return await self.read(lambda ask: ask(query, **arguments))

    async def page(
        self,
        query: Script[tuple[list[_Row], str | None]],
        wanted: RunFilter | CallFilter,
        viewer: Viewer,
    ) -> tuple[list[_Row], str | None]:
        """Rows, newest first, and the cursor to go on from. A page of large rows ends early."""
        if isinstance(viewer, Customer):
            if wanted.customer not in (None, viewer.id):
                return [], None
            wanted, viewer = replace(wanted, customer=viewer.id), viewer.tenant
        rows, following = await self._scan(query, wanted, viewer)
        if not _is_only_in_redis(wanted):
            older, beyond = await self.archive.ask(query, wanted=wanted, tenant=viewer)
            # Each list is complete only down to its own cursor.
            following = max(following or "", beyond or "") or None
            merged = {_place(row): row for row in (*older, *rows)}
            rows = [merged[at] for at in sorted(merged, reverse=True) if at[0] >= (following or "")]
        size = 0
        for count, row in enumerate(rows[:-1], 1):
            size += sum(map(size_of, row))
            if count == wanted.limit or size > _MAX_PAGE_BYTES:
                return rows[:count], _place(row)[0]
        return rows, following

    async def _scan(
        self, query: Script[tuple[list[_Row], str | None]], wanted: ListFilter, tenant: str | None
    ) -> tuple[list[_Row], str | None]:
        """Each scan is bounded, so that Redis is never held for long."""
        rows: list[_Row] = []
        size, cursor = 0, wanted.cursor
        for _ in range(_MAX_SCANS):
            rest = replace(wanted, limit=wanted.limit - len(rows), cursor=cursor)
            found, cursor = await self._scripts.show(query, tenant=tenant, **rest.for_script())
            rows += found
            size += sum(len(text) for row in found for text in row if text)
            if cursor is None or len(rows) == wanted.limit or size > _MAX_PAGE_BYTES:
                break
        return rows, cursor

    async def still_needed(self, run_ids: Sequence[str]) -> set[str]:
        """Those of these runs that must be kept, since a later run links to their messages."""
        links = [*await self._scripts.run(_FIND_LINKS, ids=run_ids)]
        links += map(_Link._make, await self.archive.find_links(run_ids))
        before, needed = {later: earlier for earlier, later in links}, set[str]()
        for run_id in before.keys() - set(run_ids):
            while run_id in before and before[run_id] not in needed:
                needed.add(run_id := before[run_id])
        return needed

    async def change_call(self, command: str, id: str, tenant: Viewer, **more: object) -> CallRow:
        """Run a command on a call. If its run is archived, bring that back first."""
        for _ in range(_MAX_RESTORES):
            with suppress(NotFound):
                return await self._scripts.run(_on_call(command), id=id, tenant=tenant, **more)
            await self.archive.ask(READ_CALL, id=id, tenant=tenant)
            await self.restore(id.partition(".")[0])
        raise Unavailable("This call's run is on its way to the archive: try again.")

    async def restore_if_kept(self, run_id: str) -> bool:
        """False if the run has expired or been erased."""
        try:
            await self.restore(run_id)
        except NotFound:
            return False
        return True

    async def restore(self, run_id: str) -> None:
        """See lua/history/restoring.lua. Raises `NotFound` if the archive does not have the run."""
        begun = await self._scripts.run(_BEGIN_RESTORE, id=run_id, token=new_token())
        nonce, events = new_token(), 0
        row, expires_at = await self.archive.ask(_READ_HEAD, id=run_id)
        fields = [text for field in row._asdict().items() if field[1] is not None for text in field]
        await self._scripts.run("stage_run", nonce=nonce, kind="run", values=fields)
        async for piece in self.archive.pieces(run_id):
            kind = "run" if piece.kind in ("calls", "fields") else piece.kind
            values = _call_fields(piece.values) if piece.kind == "calls" else piece.values
            await self._scripts.run("stage_run", nonce=nonce, kind=kind, values=values, at=events)
            events += len(values) * (kind == "events")
        await self._scripts.run(
            "finish_restore", id=run_id, token=begun.token, nonce=nonce, expires_at=expires_at
        )


def _is_only_in_redis(wanted: RunFilter | CallFilter) -> bool:
    return wanted.status in UNDER_WAY or (isinstance(wanted, CallFilter) and bool(wanted.in_doubt))


@cache
def _on_call(command: str) -> Script[CallRow]:
    return Script(command, CallRow)


def _place(row: RunRow | CallRow) -> tuple[str, str]:
    state = row.parse_state()
    return state["position"], state["id"]


def _call_fields(rows: list[CallRow]) -> list[str]:
    fields = []
    for row in rows:
        key = _place(row)[1].partition(".")[2]
        values = {"call": row.state} | {name: getattr(row, name) for name in _IN_RUN_HASH}
        for name, value in values.items():
            if value is not None:
                fields += [f"{name}:{key}", value]
    return fields
