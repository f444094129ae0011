"""Calling a server's tools, each on the connection of whoever the call is for."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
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
from .connections import Connections
from .content import read_result
from .failures import Delivery, current_delivery, meaning_of, session_has_ended
from .source import McpTools

RESTARTED = (
    "[The MCP server {server} has restarted since it was last used in this conversation. Whatever "
    "it held in memory, such as an open page or a sign-in, is gone.]\n"
)
_MAX_CONVERSATIONS = 20_000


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
        owner = self._owner(context, conversation)
        credentials = self._source.address.credentials(context.secrets)
        for _ in range(2):
            async with self._connected(owner, credentials, timeout) as (connection, client):
                note = self._note_for(conversation, connection)
                try:
                    result = await self._call_once(connection, client, name, arguments, context)
                except Failure as failure:
                    failure.for_model = note + failure.for_model
                    self._remember(conversation, connection)
                    raise
                if result is not None:
                    # A result that goes straight to the user leaves the note for the next call.
                    if not (note and options.get("return_direct")):
                        self._remember(conversation, connection)
                    return result._replace(note=note)
        raise Retry(f"The MCP server {self._source.name} keeps losing its sessions.")

    def _owner(self, context: ToolContext, conversation: Hashable) -> Hashable:
        match self._source.session:
            case "shared":
                return None
            case "customer" if context.customer is not None:
                return context.tenant, context.customer
            case "conversation" if context._scope:
                said = (
                    "This tool keeps state for each conversation, and the request names none. Send "
                    "conversation_id, or the header X-Toolrelay-Conversation-Id. Nothing was done."
                )
                raise Failure("missing_conversation", said, for_model=said, harmless=True)
        return conversation

    @asynccontextmanager
    async def _connected(
        self, owner: Hashable, credentials: dict[str, str], timeout: float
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
                self._on_doubt()
                why = str(error)
            except TimeoutError:
                pass
            except asyncio.CancelledError:
                why = "The call was stopped before it was sent."
            if client is None:
                raise Retry(f"The MCP server {source.name} could not be reached. {why}")
            yield connection, client

    async def _call_once(
        self,
        connection: Connection,
        client: Client,
        name: str,
        arguments: dict[str, Any],
        context: ToolContext,
    ) -> Presented | None:
        """None if the server refused it unread, because it has ended the connection's session."""
        current_delivery.set(delivery := Delivery())
        try:
            return read_result(await _send(client, name, arguments, context))
        except asyncio.CancelledError:
            connection.close_if_stuck()
            raise
        except MCPError as error:
            if session_has_ended(error, delivery):
                connection.close()
                return None
            self._on_doubt()
            why = connection.describe(error)
            raise meaning_of(error, delivery, server=self._source.name, why=why) from None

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
