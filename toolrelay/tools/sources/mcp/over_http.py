"""The transport to a server at a URL: the SDK's, on an HTTP client that reads each answer first."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp import types
from mcp.client.streamable_http import streamable_http_client

from ....net.hosts import is_this_machine
from ..credentials import keys_in_path
from ..http import CONNECT_SECONDS, shared_tls
from .failures import current_delivery
from .messages import read_messages, unreadable_reply

_MAX_EVENT_BYTES = 64 * 2**20
_MAX_REFUSAL_BYTES = 2**16
_REFUSAL_SECONDS = 5
_EVENTS = "text/event-stream"


@asynccontextmanager
async def over_http(
    url: str, headers: Mapping[str, str], *, on_state: Callable[[], None]
) -> AsyncIterator[Any]:
    """`on_state` is called whenever the server gives a session or a cookie."""

    async def note_state(response: httpx2.Response) -> None:
        if "mcp-session-id" in response.headers or "set-cookie" in response.headers:
            on_state()

    async with (
        _Client(
            headers=headers,
            verify=shared_tls(),
            event_hooks={"response": [note_state]},
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            # None is kept open: one that the server had just closed would put a call in doubt.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=not is_this_machine(urlsplit(url).hostname or ""),
        ) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


class _Client(httpx2.AsyncClient):
    """Notes each status, which the SDK's errors leave out, and gives it only flawless messages."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        sent = json.loads(await request.aread()) if request.method == "POST" else {}
        request_id = sent.get("id") if "method" in sent else None
        if response.is_error:
            response = await _with_short_body(response)
        # The SDK sends each request in the context of its caller.
        if delivery := current_delivery.get():
            delivery.note(sent.get("method"), response)
        if not response.is_success or response.status_code == httpx2.codes.ACCEPTED:
            return response
        if response.headers.get("content-type", "").lower().startswith(_EVENTS):
            return _copy(response, stream=_Events(response, request_id))
        return response if request_id is None else await _with_reply(response, request_id)


class _Events(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, request_id: int | str | None) -> None:
        self._response = response
        self._request_id = request_id
        self._has_ended = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        source = _copy(self._response, content=self._chunks())
        async for event in httpx2.EventSource(source, max_event_size=_MAX_EVENT_BYTES):
            # An event of another name, such as a log or a heartbeat, may only look like a reply.
            reply_to = self._request_id if event.event in ("message", "error") else None
            messages = read_messages(event.data, reply_to=reply_to)
            if self._has_ended and not messages:
                return  # It broke off in this event.
            if not messages and (error := unreadable_reply(event.data, reply_to)):
                messages = [error]
            retry = "" if event.retry is None else f"retry: {event.retry}\n"
            for data in [*map(_encode, messages)] or [""]:
                yield f"id: {event.id}\n{retry}data: {data}\n\n".encode()

    async def aclose(self) -> None:
        await self._response.aclose()

    async def _chunks(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.aiter_bytes():
            yield chunk
        self._has_ended = True
        yield b"\n\n"  # Some servers leave out the blank line that ends the last event.


async def _with_reply(response: httpx2.Response, request_id: int | str) -> httpx2.Response:
    try:
        body = await response.aread()
    finally:
        await response.aclose()
    text = body.decode(errors="replace")
    replies = [
        message
        for message in read_messages(text, reply_to=request_id)
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError)
    ]
    # With neither header, a body ends when the connection does, even if that broke.
    is_whole = "content-length" in response.headers or "transfer-encoding" in response.headers
    reply = replies[0] if replies else unreadable_reply(text, request_id) if is_whole else None
    if reply is None:
        return _copy(response, content=body)
    response.headers["content-type"] = "application/json"
    return _copy(response, content=_encode(reply))


async def _with_short_body(response: httpx2.Response) -> httpx2.Response:
    """A refusal is still one without the rest of its body."""
    body = bytearray()
    try:
        with suppress(httpx2.RequestError, TimeoutError):
            async with asyncio.timeout(_REFUSAL_SECONDS):
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_REFUSAL_BYTES:
                        break
    finally:
        await response.aclose()
    return _copy(response, content=keys_in_path(str(response.url)).hide_in_bytes(bytes(body)))


def _copy(response: httpx2.Response, **body: Any) -> httpx2.Response:
    """With another body, which is no longer compressed."""
    headers = response.headers.copy()
    for name in ("content-encoding", "content-length", "transfer-encoding"):
        headers.pop(name, None)
    return httpx2.Response(response.status_code, headers=headers, request=response.request, **body)


def _encode(message: types.JSONRPCMessage) -> str:
    # pydantic would write null for NaN.
    return json.dumps(message.model_dump(by_alias=True, exclude_unset=True), ensure_ascii=False)
