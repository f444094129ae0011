"""Keeping an MCP server running, and its list of tools up to date."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import structlog
from mcp import Client

from ....errors import ToolDefinitionError, ToolrelayError
from ....schemas.mending import as_object, mend
from ....text import shorten
from ...context import ToolContext
from ...definition import Tool, tool
from ...sessions import Session
from .calling import Caller
from .connection import START_SECONDS, Connection, Unreachable
from .connections import Connections, Owner
from .failures import Delivery, current_delivery
from .listing import Entries, Entry, list_tools
from .naming import combine
from .source import McpTools

log = structlog.get_logger()

_MAX_DESCRIPTION_CHARS = 20_000
_MAX_PROBLEMS = 20
_RELIST_SECONDS = 30
"""For a server that announces no changes, and to notice that one over HTTP has gone."""
_LEAST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30


class Listing(NamedTuple):
    tools: dict[str, Tool[..., Any]]
    problems: list[str]
    """Why some of its tools are left out."""
    down: str | None = None
    """Why it cannot be used. `tools` are then the last that it was known to have."""


class Server:
    """Belongs to one event loop, on which its tools must be called too."""

    def __init__(self, source: McpTools, *, only_lists: bool = False) -> None:
        self._source = source
        self._only_lists = only_lists
        self._stale = asyncio.Event()
        self._connections = Connections(source, self._stale.set)
        self._caller = Caller(source, self._connections, self._stale.set)
        self._session = Session(self._own_connections, source.session_on("default"), [])
        self._listed: Entries | None = None
        self._listing = Listing({}, [])

    async def serve(self, tell: Callable[[Listing], object]) -> None:
        """Until cancelled. `tell` gets the first listing or failure, and then every change."""
        pause, told = _LEAST_PAUSE_SECONDS, None

        def update(listing: Listing) -> None:
            nonlocal told
            if listing != told:
                self._log(listing, told)
                tell(told := listing)

        try:
            while True:
                began = time.monotonic()
                with self._connections.using(None, self._source.address.for_listing) as connection:
                    why = await self._follow(connection, update)
                down = f"The MCP server {self._source.name} is down. {why}"
                update(self._listing._replace(down=down))
                if time.monotonic() - began > _LONGEST_PAUSE_SECONDS:
                    pause = _LEAST_PAUSE_SECONDS
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        finally:
            await self._connections.close()

    async def _follow(self, connection: Connection, update: Callable[[Listing], None]) -> str:
        """List its tools whenever they may have changed. Gives the reason why that has ended."""
        helpers: list[asyncio.Task[None]] = []
        current_delivery.set(delivery := Delivery(("tools/list",)))
        try:
            client = await connection.client()
            helpers = [
                asyncio.create_task(self._listen(client)),
                asyncio.create_task(self._wake_when_closed(connection)),
            ]
            while not connection.closed.is_set():
                self._stale.clear()
                async with asyncio.timeout(START_SECONDS):
                    listed = await list_tools(client)
                if listed != self._listed:
                    self._listed, self._listing = listed, await self._define_all(listed)
                if not self._only_lists:
                    self._connections.keep_spare()
                update(self._listing)
                with suppress(TimeoutError):
                    # Not `wait_for`, which before Python 3.12 can swallow a cancellation.
                    async with asyncio.timeout(_RELIST_SECONDS):
                        await self._stale.wait()
                if not connection.closed.is_set():
                    await asyncio.sleep(_LEAST_PAUSE_SECONDS)
        except Unreachable as error:
            return str(error)
        except Exception as error:
            if not connection.closed.is_set():
                # A server that is busy with a call may be slow to list, and must not be ended.
                if connection.users == 1:
                    connection.close()
                return f"Listing its tools failed: {connection.describe_briefly(error, delivery)}"
        finally:
            for helper in helpers:
                helper.cancel()
        return connection.why_closed

    async def _listen(self, client: Client) -> None:
        """Servers before 2026-07-28 refuse this, and tell the connection instead."""
        with suppress(Exception):
            async with client.listen(tools_list_changed=True) as changes:
                self._stale.set()  # For a change since the first listing.
                async for _ in changes:
                    self._stale.set()

    async def _wake_when_closed(self, connection: Connection) -> None:
        await connection.closed.wait()
        self._stale.set()

    async def _define_all(self, entries: Entries) -> Listing:
        source, listed, tools = self._source, entries.by_name, {}
        reasons = [f"It has no name: {start}" for start in entries.nameless]
        if unmatched := source.unmatched(listed):
            remedy = "Patterns go by the server's own names, without the prefix."
            log.warning("mcp.no_match", server=source.name, patterns=unmatched, remedy=remedy)
        for theirs, ours in source.names_for(listed).items():
            try:
                tools[ours] = self._in_session(self._define(listed[theirs], ours))
            except ToolDefinitionError as error:
                reasons.append(str(error))
            except Exception as error:  # A schema can be any JSON at all.
                reasons.append(f"Tool {ours!r}: its schema cannot be read: {error!r}")
            await asyncio.sleep(0)  # Checking many schemas must not hold up the calls.
        left_out = f"A tool of the MCP server {source.name} is left out."
        problems = [f"{left_out} {shorten(why, 500)}" for why in reasons[:_MAX_PROBLEMS]]
        if more := len(reasons[_MAX_PROBLEMS:]):
            problems.append(f"{more} more tools of the MCP server {source.name} are left out.")
        return Listing(tools, problems)

    def _define(self, listed: Entry, name: str) -> Tool[..., Any]:
        if listed.flaw:
            raise ToolDefinitionError(f"Tool {name!r}: {listed.flaw}")
        options = self._source.options_for(listed.name)

        async def call(toolrelay_context: ToolContext, **arguments: Any) -> Any:
            return await self._caller.call(listed.name, arguments, toolrelay_context, options)

        description = shorten(listed.description or name, _MAX_DESCRIPTION_CHARS)
        define = partial(tool, call, name=name, description=description, **options)
        schema = as_object(listed.schema)
        try:
            return define(parameters=schema)
        except ToolDefinitionError:
            if not isinstance(schema, dict):
                raise
        return define(parameters=mend(schema))

    def _in_session(self, made: Tool[..., Any]) -> Tool[..., Any]:
        """Only after it is defined, since the session is no part of its version."""
        if self._source.session != "shared":
            kind = self._source.session_on(made.spec.queue)
            made.spec = made.spec.model_copy(update={"session": kind})
            made._behaviour = replace(made._behaviour, session=self._session)
        return made

    async def _own_connections(self) -> AsyncIterator[Owner]:
        yield (owner := Owner(parallel=self._session.policy.parallel))
        await self._connections.close_those_of(owner)

    def _log(self, listing: Listing, before: Listing | None) -> None:
        if listing.down:
            log.error("mcp.down", server=self._source.name, detail=listing.down)
            return
        log.info("mcp.listed", server=self._source.name, tools=len(listing.tools))
        for problem in listing.problems:
            if not (before and problem in before.problems):
                log.error("mcp.tool_left_out", detail=problem)


async def list_once(sources: Sequence[McpTools], own: Collection[str]) -> dict[str, Tool[..., Any]]:
    """Start each server only to ask for its tools. Raises `ToolrelayError` if one fails."""
    listings = await asyncio.gather(*map(_first_listing, sources))
    listed = {source: listing.tools for source, listing in zip(sources, listings, strict=True)}
    tools, clashes = combine(listed, own, {})
    for problem in filter(None, [*(listing.down for listing in listings), *clashes]):
        raise ToolrelayError(problem)
    return tools


async def _first_listing(source: McpTools) -> Listing:
    told: asyncio.Queue[Listing] = asyncio.Queue()
    serving = asyncio.create_task(Server(source, only_lists=True).serve(told.put_nowait))
    try:
        return await told.get()
    finally:
        serving.cancel()
        await asyncio.wait([serving])
