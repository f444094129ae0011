"""Open sessions, as workers and operators ask about them. lua/sessions/ has the rules."""

from typing import NamedTuple

from pydantic_core import from_json

from ..records import SessionInfo, SessionPage, Viewer
from ..redis.replies import Script
from ..redis.scripts import Scripts


class _Row(NamedTuple):
    record: str
    calls: int


class _Page(NamedTuple):
    rows: list[_Row]
    cursor: str | None


_READ_WORKER_SESSIONS = Script("read_worker_sessions", list[str])
_LIST_SESSIONS = Script("list_sessions", _Page)


class Sessions:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    async def on_worker(self, worker: str) -> list[str]:
        """The ids of the sessions that it should have. It closes any other."""
        return await self._scripts.run_until_available(_READ_WORKER_SESSIONS, worker=worker)

    async def close_quiet(self, worker: str) -> None:
        await self._scripts.run_until_available("close_sessions", worker=worker, only_quiet=True)

    async def close_all(self, worker: str) -> None:
        await self._scripts.run("close_sessions", worker=worker)

    async def page(
        self, *, viewer: Viewer, limit: int, worker: str | None = None, cursor: str | None = None
    ) -> SessionPage:
        """Newest first."""
        rows, cursor = await self._scripts.run(
            _LIST_SESSIONS, tenant=viewer, limit=limit, worker=worker, cursor=cursor
        )
        sessions = [SessionInfo(**from_json(row.record), calls=row.calls) for row in rows]
        return SessionPage(sessions=sessions, next=cursor)
