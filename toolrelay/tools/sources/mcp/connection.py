"""One connection to an MCP server, with one set of credentials."""

import asyncio
import json
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from itertools import count
from weakref import WeakKeyDictionary

import httpx2
import structlog
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from ....net.certificates import certificate_error
from ....text import redact, shorten
from .failures import Delivery, current_delivery, meaning_of_status, never_connected
from .over_http import over_http
from .over_stdio import over_stdio
from .results import keep_as_sent
from .source import McpTools
from .tasks import accept_required_tasks

log = structlog.get_logger()

START_SECONDS = 60
"""Long, because `npx` and `uvx` download a server when they first run it."""
_CLOSE_SECONDS = 10
_MAX_LINE_CHARS = 1_000
_MAX_ERROR_CHARS = 20_000
_ENDED = "Its process has ended."
_STAND_INS = ("Server returned an error response", "Session terminated", "Not Found")
"""What the SDK says in place of an error's body that has any flaw."""
_numbers = count()
_is_legacy: WeakKeyDictionary[McpTools, bool] = WeakKeyDictionary()
"""Whether a server is sent `initialize` first, and not the newer protocol's `server/discover`."""


class Unreachable(Exception):
    """Its text says why, and holds no credential."""

    def __init__(self, why: str, refusal: Exception | None = None) -> None:
        super().__init__(why)
        self.refusal = refusal
        """What a call raises, if the server turned the connection away with a status."""


class Connection:
    """Opens in the background. The SDK's client must be entered and left by one task."""

    def __init__(
        self, source: McpTools, credentials: Mapping[str, str], on_change: Callable[[], None]
    ) -> None:
        self.closed = asyncio.Event()
        """Set as soon as nothing more can be sent."""
        self.users = 0
        self.is_retired = False
        """It gets no more calls, and closes once those under way have ended."""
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
        self._has_ended = False
        self._opening = Delivery(("server/discover", "initialize"))
        # In a context of its own, or it would be stopped with the call that happened to open it.
        self.task = asyncio.create_task(self._own(), context=Context())

    async def client(self) -> Client:
        """Raises `Unreachable` if it did not open, or has closed since."""
        await self._settled.wait()
        if self._client is not None and not self.closed.is_set():
            return self._client
        refusal, opening = None, self._opening
        if opening.response and opening.turned_away:
            body = self._without_credentials(opening.body, _MAX_LINE_CHARS)
            refusal = meaning_of_status(self._source, opening.response, body)
        raise Unreachable(self.why_closed, refusal)

    @property
    def why_closed(self) -> str:
        return self._failure + (f" It last said: {self._last_words}" if self._last_words else "")

    def close(self) -> None:
        if not (self._settled.is_set() or self.closed.is_set()):
            self.task.cancel()
        self.closed.set()

    def leave_old_protocol(self) -> bool:
        """For a server that has shown that it knows the newer one. False if that is in use.

        An outage during the greeting makes any server look as if it knew only the old one.
        """
        if self._client is None or self._client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return False
        _is_legacy[self._source], self.is_retired = False, True
        return True

    def close_if_stuck(self) -> None:
        """For after a call that was cut off, since a program may never answer again."""
        if not self._source.address.url and (self._check is None or self._check.done()):
            self._check = asyncio.create_task(self._close_unless_it_answers(), context=Context())

    def describe(self, error: BaseException, delivery: Delivery) -> str:
        """What went wrong, in the server's own words if it gave any."""
        error = _first_of(error)
        cause = error.__cause__ if isinstance(error.__cause__, httpx2.HTTPError) else error
        text = certificate_error(cause) or str(cause) or type(cause).__name__
        if isinstance(cause, MCPError) and cause.error.data:
            text += f" {json.dumps(cause.error.data, ensure_ascii=False)}"
        if delivery.is_from_server:
            text = delivery.body if delivery.body and text in _STAND_INS else text
            return self._without_credentials(text, _MAX_ERROR_CHARS)
        return self._without_credentials(delivery.body or text, _MAX_LINE_CHARS)

    def describe_briefly(self, error: BaseException, delivery: Delivery) -> str:
        """One sentence for an operator, with the status."""
        status = f"It answered {delivery.response.status_code}: " if delivery.response else ""
        return status + shorten(self.describe(error, delivery), _MAX_LINE_CHARS).rstrip(".") + "."

    async def _own(self) -> None:
        current_delivery.set(self._opening)
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(START_SECONDS):
                    self._client = await self._open(stack)
                self._settled.set()
                if self._has_ended:
                    self._note_end()
                await self.closed.wait()
                # The SDK would wait for ever for a server over HTTP to end the session.
                asyncio.get_running_loop().call_later(_CLOSE_SECONDS, self.task.cancel)
        except TimeoutError:
            self._failure = f"It did not answer within {START_SECONDS} s."
        except Exception as error:
            if isinstance(_first_of(error), ConnectionClosedError) and self._has_ended:
                self._failure = _ENDED
            elif not self.closed.is_set():
                self._failure = self.describe_briefly(error, self._opening)
        finally:
            self.closed.set()
            self._settled.set()

    async def _open(self, stack: AsyncExitStack) -> Client:
        """Some servers exit, or hang up, unless their first request is `initialize`."""
        is_legacy = _is_legacy.get(self._source, False)
        try:
            client = await stack.enter_async_context(self._new_client(is_legacy))
        except Exception as error:
            if self._opening.turned_away or never_connected(_first_of(error)):
                raise
            # Remembered at once, for a server that takes a while to come back.
            _is_legacy[self._source] = not is_legacy
            client = await stack.enter_async_context(self._new_client(not is_legacy))
        _is_legacy[self._source] = client.protocol_version not in MODERN_PROTOCOL_VERSIONS
        return client

    def _new_client(self, is_legacy: bool) -> Client:
        address, credentials = self._source.address, self._credentials
        self._has_ended, self._opening.response = False, None
        return Client(
            over_http(address.url, credentials, on_state=self._note_state)
            if address.url
            else over_stdio(address, credentials, on_text=self._log, on_end=self._note_end),
            mode="legacy" if is_legacy else "auto",
            middleware=[keep_as_sent, accept_required_tasks],
            # A result that misses its schema is still that of a tool that has run.
            validate_tool_results=False,
            cache=None,
            message_handler=self._hear,
        )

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

    def _note_state(self) -> None:
        self.keeps_state = self._source.session != "shared"

    def _note_end(self) -> None:
        self._has_ended = True
        if self._settled.is_set() and not self.closed.is_set():
            self._failure = _ENDED
            self.closed.set()

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_change()

    def _log(self, stream: str, line: str) -> None:
        """Each line becomes one of ours, so that a server cannot forge or break a log line."""
        if line := line.strip():
            self._last_words = self._without_credentials(line, _MAX_LINE_CHARS)
            log.info(f"mcp.{stream}", server=self._source.name, line=self._last_words)

    def _without_credentials(self, text: str, limit: int) -> str:
        # The last word too, which is the token in "Bearer TOKEN". Short values are settings.
        values = [*self._credentials.values(), self._source.address.url or ""]
        values += [value.rpartition(" ")[2] for value in values]
        private = {"values": [value for value in values if len(value) >= 8]}
        return shorten(redact(text, private), limit)


def _first_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
