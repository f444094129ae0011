"""The sessions that live in one runtime. Everything here runs on that runtime's loop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from contextvars import Context
from typing import Any

import structlog
from structlog.contextvars import bind_contextvars

from toolrelay.ledger.work import SessionGrant
from toolrelay.telemetry.secrets_in_use import SecretsInUse
from toolrelay.text import redact
from toolrelay.tools import ToolContext
from toolrelay.tools.context import Private, to_redact
from toolrelay.tools.execution.open_session import OpenSession
from toolrelay.tools.sessions import Session, SessionGone

from ..pools.guard import Guard
from ..pools.leftovers import Leftovers
from ..timing import SESSION_CLOSE_SECONDS

log = structlog.get_logger()

_MAX_SECRETS = 64


class HeldSessions:
    def __init__(self) -> None:
        self._held: dict[str, Held] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._guard = Guard(ends_groups=False)
        self._watching: asyncio.Task[None] | None = None

    def find(self, grant: SessionGrant, definition: Session) -> "Held":
        if grant.id not in self._held:
            if not (grant.is_new or definition.policy.parallel):
                raise SessionGone
            self._held[grant.id] = Held(self)
        return self._held[grant.id]

    async def close(self, session_id: str) -> None:
        """Once no call is using it."""
        if held := self._held.get(session_id):
            await held.unused.wait()
            self._held.pop(session_id, None)
            await held.close()

    async def close_all(self) -> None:
        await asyncio.gather(*self._closing, *(held.close() for held in self._held.values()))
        self._guard.forget_ended()  # A lifespan may yet close the others.

    def close_later(self, opened: "_Opened") -> asyncio.Task[None]:
        task = asyncio.create_task(opened.close(), context=opened.variables.copy())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return task

    def guard(self, pid: int, exit_code: Callable[[], int | None]) -> None:
        self._guard.add(pid, exit_code)
        self._watching = self._watching or asyncio.create_task(self._guard.watch())


class Held:
    """What this worker has under one of the ledger's ids."""

    def __init__(self, home: HeldSessions) -> None:
        self.unused = asyncio.Event()
        self.unused.set()
        self._home = home
        self._users = 0
        # The ledger sends one call at a time, but one that it has given up on may still be running.
        self._turn = asyncio.Lock()
        self._opened: dict[Session, _Opened] = {}
        self._secrets: list[str] = []
        self._in_use: SecretsInUse | None = None

    def with_earlier_secrets(self, private: Private) -> Private:
        """A session may keep a token that its later calls are not given, and they may quote it."""
        own = list(private.get("secrets", {}).values())
        if new := [value for value in own if value not in self._secrets]:
            self._secrets += new
            # The first are those that it was opened with.
            del self._secrets[_MAX_SECRETS // 2 : -_MAX_SECRETS // 2]
            self._in_use = SecretsInUse({*self._secrets, *own})
        if self._in_use is None:
            return private
        secrets = {str(number): value for number, value in enumerate({*self._secrets, *own})}
        return {**private, "secrets": secrets, "hidden": self._in_use.in_any_line}

    @asynccontextmanager
    async def turn(self, definition: Session) -> AsyncIterator[None]:
        self._users += 1
        self.unused.clear()
        try:
            async with nullcontext() if definition.policy.parallel else self._turn:
                yield
        finally:
            self._users -= 1
            if not self._users:
                self.unused.set()

    async def open(self, definition: Session, context: ToolContext) -> tuple[OpenSession, Any]:
        """The session and its value. If this fails or is cancelled, the next call begins afresh."""
        if definition not in self._opened:
            self._opened[definition] = _Opened(definition, context, self._home)
        opened = self._opened[definition]
        try:
            return opened.session, await opened.session.value()
        except BaseException:
            if not definition.policy.parallel and definition in self._opened:
                self._home.close_later(self._opened.pop(definition))
            raise

    async def close(self) -> None:
        opened, self._opened = self._opened, {}
        await asyncio.gather(*map(self._home.close_later, opened.values()))


class _Opened:
    def __init__(self, definition: Session, context: ToolContext, home: HeldSessions) -> None:
        self._private = to_redact(context.values, context.secrets)
        self._programs = _Programs(home)
        # Not the call's variables, or the session's programs would be stopped with that call.
        self.variables = Context()
        self.variables.run(bind_contextvars, session=definition.policy.name)
        if context.secrets:
            self.variables.run(SecretsInUse(context.secrets.values()).enter)
        own = self.variables.copy()
        own.run(self._programs.collect)
        self.session = OpenSession(definition, context, own)

    async def close(self) -> None:
        try:
            async with asyncio.timeout(SESSION_CLOSE_SECONDS):
                error = await self.session.close()
        except TimeoutError:
            log.warning("session.close_timed_out", seconds=SESSION_CLOSE_SECONDS)
            self._programs.kill()
        else:
            if error:
                said = redact(str(error), self._private)
                log.error("session.close_failed", error_type=type(error).__name__, error=said)


class _Programs(Leftovers):
    """Those that a session's generator starts. They end with the worker, however it ends."""

    def __init__(self, home: HeldSessions) -> None:
        super().__init__()
        self._home = home
        self._loop = asyncio.get_running_loop()

    def add_program(self, pid: int, exit_code: Callable[[], int | None]) -> None:
        super().add_program(pid, exit_code)
        self._loop.call_soon_threadsafe(self._home.guard, pid, exit_code, context=Context())
