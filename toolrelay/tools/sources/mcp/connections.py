"""A worker's connections to one MCP server: one for each session, up to a limit."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from ....records.outcome import SessionState
from ...sessions import IDLE_SECONDS, SessionGone, Watched
from .connection import Connection
from .source import McpTools

GRACE_SECONDS = 10
"""How long a connection that no session relies on is kept from a newcomer."""


class Owner(Watched):
    """The value of a server's session. Unless it is `parallel`, it never gets a second state."""

    def __init__(self, *, parallel: bool) -> None:
        self.parallel = parallel
        self.connection: Connection | None = None
        """The latest that it has opened."""
        self.opening: Connection | None = None
        self._kept_state = False

    @property
    def state(self) -> SessionState | None:
        if self.connection is None:
            return None if self.opening and not self.opening.closed.is_set() else "unopened"
        if not (self._kept_state or self.connection.keeps_state):
            return "stateless"
        return "gone" if self.connection.closed.is_set() and not self.parallel else None

    def check(self, connection: Connection | None) -> None:
        """Raises `SessionGone` if using this connection would swap the session's state."""
        latest = self.connection
        if latest and latest.keeps_state and latest is not connection and not self.parallel:
            raise SessionGone

    def adopt(self, connection: Connection) -> None:
        self._kept_state |= bool(self.connection and self.connection.keeps_state)
        self.connection = connection


_Key = tuple[Owner | None, frozenset[tuple[str, str]]]


class Connections:
    """Two owners, or two sets of credentials, never share what a server remembers.

    The owner None lists the tools, and makes the calls to a shared server. Its connection with the
    credentials for listing is outside the limit, and so is the spare.

    The ledger decides when a session ends. So only those connections are closed here that no
    session relies on: a shared server's, and those whose owner now has other credentials.
    """

    def __init__(self, source: McpTools, on_change: Callable[[], None]) -> None:
        self._source = source
        self._on_change = on_change
        self._listing_key: _Key = (None, frozenset(source.address.for_listing.items()))
        self._open: dict[_Key, Connection] = {}
        self._spare: Connection | None = None
        self._live: set[Connection] = set()
        self._counted: set[Connection] = set()
        """Those within the limit. One that is closing counts until its process has gone."""
        self._idle: dict[Connection, tuple[float, asyncio.TimerHandle]] = {}
        """Since when each is idle, oldest first."""
        self._newcomers = asyncio.Lock()
        self._freed = asyncio.Event()

    async def wait_for_room(self, owner: Owner | None, credentials: Mapping[str, str]) -> None:
        """`using` must follow, with no `await` between the two."""
        key = (owner, frozenset(credentials.items()))
        if owner:
            owner.check(self._find(key))
        if key == self._listing_key or self._find(key):
            return
        async with self._newcomers:
            while not self._find(key) and len(self._counted) >= self._source.per_worker:
                self._freed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._make_room(owner)):
                        await self._freed.wait()

    @contextmanager
    def using(self, owner: Owner | None, credentials: Mapping[str, str]) -> Iterator[Connection]:
        key = (owner, frozenset(credentials.items()))
        if (connection := self._find(key)) is None:
            spare = self._take_spare() if owner is not None else None
            connection = self._open[key] = spare or self._start(credentials)
            if owner:
                owner.opening = connection
            if key != self._listing_key:
                self._counted.add(connection)
        self._wake(connection)
        connection.users += 1
        try:
            yield connection
        finally:
            connection.users -= 1
            if not connection.users and connection.is_retired:
                connection.close()
            elif not connection.users and connection in self._counted:
                timer = asyncio.get_running_loop().call_later(
                    IDLE_SECONDS, self._expire, connection
                )
                self._idle[connection] = time.monotonic(), timer
                self._freed.set()

    def keep_spare(self) -> None:
        """Start a process for the next newcomer, unless it would need the newcomer's secrets."""
        address = self._source.address
        needs_secrets = address.for_calls.keys() != address.for_listing.keys()
        if address.url or needs_secrets or self._source.session == "shared":
            return
        if self._spare is None or self._spare.closed.is_set():
            self._spare = self._start(address.for_listing)

    async def close_those_of(self, owner: Owner) -> None:
        own = [connection for (whose, _), connection in self._open.items() if whose is owner]
        for connection in own:
            connection.close()
        if own:
            await asyncio.wait([connection.task for connection in own])

    async def close(self) -> None:
        for connection in self._live:
            connection.close()
        await asyncio.gather(*(each.task for each in self._live), return_exceptions=True)

    def _find(self, key: _Key) -> Connection | None:
        connection = self._open.get(key)
        if connection is None or connection.closed.is_set() or connection.is_retired:
            return None
        return connection

    def _start(self, credentials: Mapping[str, str]) -> Connection:
        connection = Connection(self._source, credentials, self._on_change)
        self._live.add(connection)
        connection.task.add_done_callback(lambda _: self._forget(connection))
        return connection

    def _take_spare(self) -> Connection | None:
        spare, self._spare = self._spare, None
        if spare is None or spare.closed.is_set():
            return None
        self.keep_spare()
        return spare

    def _relied_on(self, but: Owner | None = None) -> set[Connection | None]:
        return {owner.connection for owner, _ in self._open if owner and owner is not but}

    def _expire(self, connection: Connection) -> None:
        if connection not in self._relied_on():
            connection.close()

    def _make_room(self, newcomer: Owner | None) -> float | None:
        """Close the connection that has been idle longest, or say in how many seconds to."""
        needed = self._relied_on(but=newcomer)
        oldest = next((each for each in self._idle if each not in needed), None)
        if oldest is None or any(each.closed.is_set() for each in self._counted):
            return None
        since, _ = self._idle[oldest]
        if oldest.keeps_state and (left := since + GRACE_SECONDS - time.monotonic()) > 0:
            return left
        oldest.close()
        return None

    def _wake(self, connection: Connection) -> None:
        if rest := self._idle.pop(connection, None):
            rest[1].cancel()

    def _forget(self, connection: Connection) -> None:
        self._wake(connection)
        self._live.discard(connection)
        self._counted.discard(connection)
        self._open = {key: each for key, each in self._open.items() if each is not connection}
        self._freed.set()
