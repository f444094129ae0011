"""Calling a server's tools, and telling a call that was never sent from one that may have run."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mcp import Client, MCPError, types

from ...context import ToolContext
from ...errors import Retry
from ...execution.results import Presented
from .connection import Connection, Unreachable
from .content import read_result
from .failures import Delivery, current_delivery, meaning_of, session_has_ended
from .source import McpTools

IDLE_SECONDS = 60
_MAX_IDLE_PROGRAMS = 8
_MAX_IDLE_SESSIONS = 100

_Key = frozenset[tuple[str, str]]


class Connections:
    """One for each set of credentials, so that two never share what a server remembers."""

    def __init__(self, source: McpTools, on_doubt: Callable[[], None]) -> None:
        """`on_doubt` is called when the server, or its list of tools, should be looked at again."""
        self._source = source
        self._on_doubt = on_doubt
        self._open: dict[_Key, Connection] = {}
        self._idle: dict[Connection, asyncio.TimerHandle] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @contextmanager
    def using(self, credentials: Mapping[str, str]) -> Iterator[Connection]:
        key = frozenset(credentials.items())
        connection = self._open.get(key)
        if connection is None or connection.closed.is_set():
            connection = self._open[key] = Connection(self._source, credentials, self._on_doubt)
            self._tasks.add(connection.task)
            connection.task.add_done_callback(lambda task: self._forget(key, task))
        if timer := self._idle.pop(connection, None):
            timer.cancel()
        connection.users += 1
        try:
            yield connection
        finally:
            connection.users -= 1
            if not connection.users:
                self._rest(connection)

    async def close(self) -> None:
        for connection in self._open.values():
            connection.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def call(
        self, name: str, arguments: dict[str, Any], context: ToolContext, timeout: float
    ) -> Presented:
        credentials = self._source.address.credentials(context.secrets)
        for _ in range(2):
            with self.using(credentials) as connection:
                client = await self._client(connection, timeout)
                current_delivery.set(delivery := Delivery())
                try:
                    return read_result(await _send(client, name, arguments, context))
                except MCPError as error:
                    if not session_has_ended(error, delivery):
                        self._on_doubt()
                        server, why = self._source.name, connection.describe(error)
                        raise meaning_of(error, delivery, server=server, why=why) from None
                    connection.close()
        raise Retry(f"The MCP server {self._source.name} keeps losing its sessions.")

    async def _client(self, connection: Connection, timeout: float) -> Client:
        """Gives up before the attempt's deadline, past which the call would be in doubt."""
        try:
            async with asyncio.timeout(timeout / 2):
                return await connection.client()
        except Unreachable as error:
            self._on_doubt()
            why = str(error)
        except TimeoutError:
            why = "It is still starting."
        except asyncio.CancelledError:
            why = "The call was stopped before it was sent."
        raise Retry(f"The MCP server {self._source.name} could not be reached. {why}")

    def _rest(self, connection: Connection) -> None:
        self._idle[connection] = asyncio.get_running_loop().call_later(
            IDLE_SECONDS, self._retire, connection
        )
        most = _MAX_IDLE_SESSIONS if self._source.address.url else _MAX_IDLE_PROGRAMS
        if connection.closed.is_set():
            self._retire(connection)
        elif len(self._idle) > most:
            self._retire(next(iter(self._idle)))

    def _retire(self, connection: Connection) -> None:
        self._idle.pop(connection).cancel()
        connection.close()

    def _forget(self, key: _Key, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if key in self._open and self._open[key].task is task:
            del self._open[key]


async def _send(
    client: Client, name: str, arguments: dict[str, Any], context: ToolContext
) -> types.CallToolResult:
    async def report(progress: float, total: float | None, message: str | None) -> None:
        steps = f"{progress:g} of {total:g}" if total else f"{progress:g} done"
        context.progress(message or steps, progress / total if total else None)

    meta: Any = {"toolrelay/idempotency_key": context.idempotency_key}
    return await client.call_tool(name, arguments, progress_callback=report, meta=meta)
