"""Calling a server's tools, each on the connection of whoever the call is for."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from cachetools import FIFOCache
from mcp import Client, MCPError, types

from ....records import Policy
from ...context import ToolContext
from ...errors import Failure, Retry
from ...execution.results import Presented
from ...options import Options
from .connection import Connection, Unreachable
from .connections import Connections, Owner
from .content import read_result
from .failures import (
    Delivery,
    current_delivery,
    is_about_the_session,
    meaning_of,
    session_has_ended,
)
from .results import as_sent
from .source import McpTools
from .tasks import Task, asks_for_tasks

RESTARTED = (
    "[The MCP server {server} has restarted since it was last used in this conversation. Whatever "
    "it held in memory, such as an open page or a sign-in, is gone.]\n"
)
_MAX_CONVERSATIONS = 20_000
_ELSEWHERE = -1
"""In place of the number of a connection that another worker had."""


class Caller:
    def __init__(
        self, source: McpTools, connections: Connections, on_doubt: Callable[[], None]
    ) -> None:
        """`on_doubt` is called when the server, or its list of tools, should be looked at again."""
        self._source = source
        self._connections = connections
        self._on_doubt = on_doubt
        self._known: FIFOCache[Hashable, int] = FIFOCache(_MAX_CONVERSATIONS)
        """For each recent conversation, the number of the connection that its model relies on."""

    async def call(
        self, name: str, arguments: dict[str, Any], context: ToolContext, options: Options
    ) -> Presented:
        timeout = options.get("timeout", Policy().timeout)
        conversation = (context.tenant, context.customer, context._scope or context.conversation_id)
        owner: Owner | None = None if self._source.session == "shared" else context.session
        if context._restarted and conversation not in self._known:
            self._known[conversation] = _ELSEWHERE
        credentials = self._source.address.credentials(context.secrets)
        for may_reopen in (True, False):
            async with self._connected(owner, credentials, timeout) as (connection, client):
                note = self._note_for(conversation, connection) if owner and owner.parallel else ""
                try:
                    sending = _send(client, name, arguments, context)
                    sent = await self._call_once(connection, sending, may_reopen)
                    if sent is None:
                        continue
                    if sent.get("resultType") == "task":
                        sent = await Task(
                            client,
                            sent,
                            server=self._source.name,
                            closed=connection.closed,
                            describe=connection.describe,
                        ).result(context)
                    result = read_result(sent, for_user=bool(options.get("return_direct")))
                except Failure as failure:
                    failure.for_model = note + failure.for_model
                    self._remember(conversation, connection)
                    raise
                # A result that goes straight to the user leaves the note for the next call.
                if not (note and options.get("return_direct")):
                    self._remember(conversation, connection)
                return result._replace(note=note)
        raise AssertionError("The second try gives a result or raises.")

    @asynccontextmanager
    async def _connected(
        self, owner: Owner | None, credentials: dict[str, str], timeout: float
    ) -> AsyncIterator[tuple[Connection, Client]]:
        """Gives up before the attempt's deadline, past which the call would be in doubt."""
        source, client = self._source, None
        why = f'All its {source.per_worker} connections are in use. Raise "per_worker".'
        with ExitStack() as stack:
            try:
                async with asyncio.timeout(timeout / 2):
                    await self._connections.wait_for_room(owner, credentials)
                    connection = stack.enter_context(self._connections.using(owner, credentials))
                    why = "It is still starting."
                    client = await connection.client()
            except Unreachable as error:
                if error.refusal:
                    raise error.refusal from None
                self._on_doubt()
                why = str(error)
            except TimeoutError:
                pass
            except asyncio.CancelledError:
                why = "The call was stopped before it was sent."
            if client is None:
                raise Retry(f"The MCP server {source.name} could not be reached. {why}")
            if owner:
                owner.adopt(connection)
            yield connection, client

    async def _call_once(
        self,
        connection: Connection,
        sending: Awaitable[types.CallToolResult],
        may_reopen: bool,
    ) -> dict[str, Any] | None:
        """None if the server refused it unread, and a new connection would do."""
        current_delivery.set(delivery := Delivery())
        try:
            return as_sent(await sending)
        except asyncio.CancelledError:
            connection.close_if_stuck()
            raise
        except MCPError as error:
            if may_reopen and asks_for_tasks(error) and connection.leave_old_protocol():
                return None
            why = connection.describe(error, delivery)
            meaning = meaning_of(error, delivery, self._source, why)
            self._on_doubt()
            if session_has_ended(error, delivery):
                connection.is_retired = True  # Closing it would put its other calls in doubt.
                if may_reopen:
                    return None
                if is_about_the_session(error, delivery):
                    meaning = Retry(f"The MCP server {self._source.name} keeps losing sessions.")
            raise meaning from None

    def _note_for(self, conversation: Hashable, connection: Connection) -> str:
        if conversation not in self._known:
            self._remember(conversation, connection)
        if self._known.get(conversation, connection.number) == connection.number:
            return ""
        return RESTARTED.format(server=self._source.name)

    def _remember(self, conversation: Hashable, connection: Connection) -> None:
        self._known.pop(conversation, None)
        if connection.keeps_state:
            self._known[conversation] = connection.number


async def _send(
    client: Client, name: str, arguments: dict[str, Any], context: ToolContext
) -> types.CallToolResult:
    async def report(progress: float, total: float | None, message: str | None) -> None:
        steps = f"{progress:g} of {total:g}" if total else f"{progress:g} done"
        context.progress(message or steps, progress / total if total else None)

    meta: Any = {"toolrelay/idempotency_key": context.idempotency_key}
    return await client.call_tool(name, arguments, progress_callback=report, meta=meta)
