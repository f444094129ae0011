"""Keeping a worker's sessions in step with the ledger, on the control loop."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

import structlog

from toolrelay.ledger.sessions import Sessions
from toolrelay.ledger.work import Assignment, Grant
from toolrelay.records import Policy
from toolrelay.records.policy import SessionPolicy
from toolrelay.redis.errors import Outdated, Unavailable

from ..pools.interface import Halt, Job, Listener
from ..timing import LIFESPAN_EXIT_SECONDS, SESSION_CLOSE_SECONDS, SESSION_DRAIN_SECONDS, Timing

log = structlog.get_logger()

_CLOSE_ALL_SECONDS = 2.0
_SHARE_OF_DRAIN = 0.8
"""Of `--drain-timeout`. The rest is for the sessions' last calls."""


class Home(Protocol):
    """Where some tools' sessions live."""

    def job(self, pools_job: Job, /) -> Job:
        """The job for a call to one of those tools. The pool's job keeps the slot."""

    async def close(self, session_id: str) -> None: ...


class _Open(NamedTuple):
    name: str
    home: Home


class SessionKeeper:
    """It asks the ledger nothing while the worker has no session."""

    def __init__(
        self,
        worker: str,
        ledger: Sessions,
        home_of: Callable[[str], Home | None],
        *,
        timing: Timing,
        drain_timeout: float | None,
    ) -> None:
        self.home_of = home_of
        self._worker = worker
        self._ledger = ledger
        self._pause = timing.renewal
        self._drain_seconds = (
            SESSION_DRAIN_SECONDS if drain_timeout is None else drain_timeout * _SHARE_OF_DRAIN
        )
        self._open: dict[str, _Open] = {}
        self._closing: dict[asyncio.Task[None], str] = {}
        self._following: asyncio.Task[None] | None = None

    @property
    def is_idle(self) -> bool:
        return not self._open

    def beside(self, job: Job) -> Job:
        return _EitherJob(self, job)

    def admit(self, session_id: str, kind: SessionPolicy, home: Home) -> Awaitable[None] | None:
        """Note a call's session. If another must close first, gives what to wait for."""
        if session_id in self._open:
            return None
        names = [*(each.name for each in self._open.values()), *self._closing.values()]
        self._open[session_id] = _Open(kind.name, home)
        log.info("session.opened", session=kind.name, session_id=session_id)
        if self._following is None or self._following.done():
            self._following = asyncio.create_task(self._follow())
        return self._make_room(kind.name) if names.count(kind.name) >= kind.per_worker else None

    async def wind_down(self) -> None:
        """The worker drains. Go on serving each session until it is quiet, for a limited time."""
        if self._open:
            log.info("worker.waiting_for_sessions", sessions=len(self._open))
        with suppress(TimeoutError, Outdated):
            async with asyncio.timeout(self._drain_seconds):
                while self._open:
                    await self._ledger.close_quiet(self._worker)
                    await self._catch_up()
                    await asyncio.sleep(self._pause if self._open else 0)
        with suppress(
            TimeoutError, Unavailable, Outdated
        ):  # They also end with the worker's listing.
            async with asyncio.timeout(_CLOSE_ALL_SECONDS):
                await self._ledger.close_all(self._worker)

    async def stop(self) -> None:
        if self._following:
            self._following.cancel()
        for session_id in list(self._open):
            self._close(session_id)
        if closing := list(self._closing):
            await asyncio.wait(closing, timeout=SESSION_CLOSE_SECONDS + LIFESPAN_EXIT_SECONDS)
            for task in closing:
                task.cancel()
            await asyncio.wait(closing)

    async def _follow(self) -> None:
        while self._open:
            await asyncio.sleep(self._pause)
            try:
                await self._catch_up()
            except Outdated:
                return
            except Exception:  # The next try may work, and without it no session would close.
                log.exception("session.check_failed")

    async def _catch_up(self) -> None:
        known = set(self._open)  # One that opens meanwhile may be missing from the answer.
        for session_id in known.difference(await self._ledger.on_worker(self._worker)):
            self._close(session_id)

    async def _make_room(self, name: str) -> None:
        """The ledger has closed a session to make room. Wait until it is closed here too."""
        with suppress(Outdated):
            await self._catch_up()
        if closing := [task for task, its_name in self._closing.items() if its_name == name]:
            await asyncio.wait(closing, timeout=SESSION_CLOSE_SECONDS)

    def _close(self, session_id: str) -> None:
        if session := self._open.pop(session_id, None):
            log.info("session.closing", session=session.name, session_id=session_id)
            task = asyncio.create_task(session.home.close(session_id))
            self._closing[task] = session.name
            task.add_done_callback(self._closing.pop)


class _EitherJob:
    """The pool's job, until the call turns out to be for a tool that has another home."""

    def __init__(self, keeper: SessionKeeper, job: Job) -> None:
        self._keeper = keeper
        self._job = job
        self._waiting: asyncio.Task[None] | None = None

    def prepare(self, assignment: Assignment, policy: Policy, listener: Listener) -> None:
        self._kind, self._listener = policy.session, listener
        self._home = self._keeper.home_of(assignment.tool)
        if self._home:
            self._job = self._home.job(self._job)
        self._job.prepare(assignment, policy, listener)

    def invoke(self, grant: Grant) -> None:
        room = None
        if grant.session and self._kind and self._home:
            room = self._keeper.admit(grant.session.id, self._kind, self._home)
        if room is None:
            self._job.invoke(grant)
        else:
            self._waiting = asyncio.create_task(self._invoke_after(room, grant))

    def interrupt(self) -> None:
        if self._waiting and self._waiting.cancel():
            self._listener.answer(Halt.NEVER_BEGAN)
        else:
            self._job.interrupt()

    def kill(self) -> bool:
        return self._job.kill()

    async def _invoke_after(self, room: Awaitable[None], grant: Grant) -> None:
        with suppress(Exception):  # One session too many for a moment is better than no call.
            await room
        self._job.invoke(grant)
