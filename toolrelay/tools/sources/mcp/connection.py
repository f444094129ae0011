"""One connection to an MCP server, with one set of credentials."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import Context
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
import structlog
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from ....net.certificates import certificate_error
from ....net.hosts import is_this_machine
from ....text import redact, shorten
from ..http import CONNECT_SECONDS, shared_tls
from .failures import note_response
from .source import McpTools

log = structlog.get_logger()

START_SECONDS = 60
"""Long, because `npx` and `uvx` download a server when they first run it."""
_CLOSE_SECONDS = 10
_MAX_EVENT_BYTES = 64 * 2**20
_MAX_LINE_CHARS = 1_000
_numbers = count()


class Unreachable(Exception):
    """Its text says why, and holds no credential."""


class Connection:
    """Opens in the background. The SDK's client must be entered and left by one task."""

    def __init__(
        self, source: McpTools, credentials: Mapping[str, str], on_change: Callable[[], None]
    ) -> None:
        self.closed = asyncio.Event()
        """Set as soon as nothing more can be sent."""
        self.users = 0
        self.number = next(_numbers)
        self.keeps_state = source.session != "shared" and not source.address.url
        """Whether closing it may lose something. Over HTTP, that takes a session or a cookie."""
        self._check: asyncio.Task[None] | None = None
        self._source = source
        self._credentials = dict(credentials)
        self._on_change = on_change
        self._client: Client | None = None
        self._settled = asyncio.Event()
        self._failure = "The connection was closed."
        self._last_words = ""
        # In a context of its own, or it would be stopped with the call that happened to open it.
        self.task = asyncio.create_task(self._own(), context=Context())

    async def client(self) -> Client:
        """Raises `Unreachable` if it did not open, or has closed since."""
        await self._settled.wait()
        if self._client is None or self.closed.is_set():
            raise Unreachable(self.why_closed)
        return self._client

    @property
    def why_closed(self) -> str:
        return self._failure + (f" It last said: {self._last_words}" if self._last_words else "")

    def close(self) -> None:
        if not (self._settled.is_set() or self.closed.is_set()):
            self.task.cancel()
        self.closed.set()

    def close_if_stuck(self) -> None:
        """For after a call that was cut off, since a program may never answer again."""
        if not self._source.address.url and (self._check is None or self._check.done()):
            self._check = asyncio.create_task(self._close_unless_it_answers(), context=Context())

    def describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = error.__cause__ if isinstance(error.__cause__, httpx2.HTTPError) else error
        text = certificate_error(cause) or str(cause) or type(cause).__name__
        return self._without_credentials(text).rstrip(".") + "."

    async def _own(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                transport = self._over_http() if self._source.address.url else self._over_stdio()
                # A result that misses its schema is still that of a tool that has run.
                client = Client(
                    transport, validate_tool_results=False, cache=None, message_handler=self._hear
                )
                async with asyncio.timeout(START_SECONDS):
                    self._client = await stack.enter_async_context(client)
                self._settled.set()
                await self.closed.wait()
                # The SDK would wait for ever for a server over HTTP to end the session.
                asyncio.get_running_loop().call_later(_CLOSE_SECONDS, self.task.cancel)
        except TimeoutError:
            self._failure = f"It did not answer within {START_SECONDS} s."
        except Exception as error:
            if not self.closed.is_set():
                self._failure = self.describe(error)
        finally:
            self.closed.set()
            self._settled.set()

    async def _close_unless_it_answers(self) -> None:
        while not self.closed.is_set():
            try:
                async with asyncio.timeout(START_SECONDS):
                    with suppress(MCPError, Unreachable, ValueError):
                        await (await self.client()).list_tools()
                return
            except TimeoutError:
                if not self.users:  # Or it may only be busy with another call.
                    self.close()

    async def _note_state(self, response: httpx2.Response) -> None:
        if "mcp-session-id" in response.headers or "set-cookie" in response.headers:
            self.keeps_state = self._source.session != "shared"

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_change()

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        url = self._source.address.url or ""
        async with (
            httpx2.AsyncClient(
                headers=self._credentials,
                verify=shared_tls(),
                event_hooks={"response": [note_response, self._note_state]},
                timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
                # None is kept open: one that the server had just closed would put a call in doubt.
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
                trust_env=not is_this_machine(urlsplit(url).hostname or ""),
            ) as http,
            streamable_http_client(
                url,
                http_client=http,
                max_sse_event_size=_MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _over_stdio(self) -> AsyncIterator[Any]:
        """The SDK does not say when the program has ended, so its output is passed through here."""
        address = self._source.address
        program, *arguments = address.command
        server = StdioServerParameters(
            command=program, args=arguments, env=self._credentials, cwd=address.cwd
        )
        sender, receiver = anyio.create_memory_object_stream[Any]()

        async def pass_on(output: Any) -> None:
            with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in output:
                    await sender.send(message)
                self._failure = "Its process has ended."
                self.closed.set()

        async with (
            self._logged_stderr() as errors,
            stdio_client(server, errors) as (output, requests),
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(pass_on, output)
            with receiver:
                yield receiver, requests
            tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def _logged_stderr(self) -> AsyncIterator[Any]:
        """Each line becomes one of ours, so that a server cannot forge or break a log line."""
        reading, writing = os.pipe()
        lines = asyncio.StreamReader()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(lines), os.fdopen(reading, "rb")
        )
        logging = asyncio.create_task(self._log(lines))
        try:
            with os.fdopen(writing, "w") as file:
                yield file
        finally:
            await asyncio.wait([logging], timeout=0.5)  # For its last words.
            logging.cancel()
            pipe.close()

    async def _log(self, lines: asyncio.StreamReader) -> None:
        while not lines.at_eof():
            with suppress(ValueError):  # The reader has dropped a line of over 64 KiB.
                if line := (await lines.readline()).decode(errors="replace").strip():
                    self._last_words = self._without_credentials(line)
                    log.info("mcp.stderr", server=self._source.name, line=self._last_words)

    def _without_credentials(self, text: str) -> str:
        # The last word too, which is the token in "Bearer TOKEN". Short values are settings.
        values = [*self._credentials.values(), self._source.address.url or ""]
        values += [value.rpartition(" ")[2] for value in values]
        private = {"values": [value for value in values if len(value) >= 8]}
        return shorten(redact(text, private), _MAX_LINE_CHARS)
