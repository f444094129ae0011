"""One HTTP exchange with the model's server, through the openai SDK."""

import asyncio
import json
import re
import ssl
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from functools import cache
from typing import TypeVar

import aiohttp
import anyio
import httpx2
import openai
from pydantic_core import from_json

from toolrelay.config.models import Server
from toolrelay.errors import ToolrelayError
from toolrelay.net.certificates import certificate_error
from toolrelay.net.hosts import unproxied

from .failures import MAX_REPLY_BYTES, ErrorType, ModelError, Refused, too_large, unreadable
from .keep_alive import KeepAliveClient
from .records import Reply
from .refusals import explain, quote
from .server_events import EventSplitter
from .streams import Joiner, TextDeltas

_Answer = TypeVar("_Answer")

_MAX_ERROR_BYTES = 2**16
_CONNECT_SECONDS = 10
# Many servers close an idle connection after 5 seconds, and a request sent just then would fail.
_IDLE_SECONDS = 4
_STREAM_END_SECONDS = 0.05
# A placeholder such as "x" is no secret, and hiding it would garble every message.
_MIN_SECRET_CHARS = 4
_ANTHROPIC_VERSION = "2023-06-01"


class Endpoint:
    """Raises ToolrelayError if the URL or the key is malformed."""

    def __init__(self, server: Server, *, anthropic: bool, connections: int) -> None:
        url, key = _read_url(server), _read_key(server)
        self.host = url.host
        self.port = url.port or (443 if url.scheme == "https" else 80)
        self._server = server
        self._address = str(url.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        if anthropic:  # Its URL is usually given without the version.
            self._address = self._address.removesuffix("/v1") + "/v1"
        secrets = (key, url.password or url.username, *url.params.values())
        self._secrets = [secret for secret in secrets if len(secret) >= _MIN_SECRET_CHARS]
        # A redirect to another host drops `Authorization`, but would take `x-api-key` along.
        self._follows_redirects = not anthropic
        # The default transport takes more CPU a request, and more still as its pool grows.
        self._http = KeepAliveClient(
            auth=(url.username, url.password) if url.userinfo else None,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=connections, keepalive_expiry=_IDLE_SECONDS),
            mounts=unproxied([url.host]),
            event_hooks={"response": [self._raise_if_refused]},
        )
        sdk = openai.AsyncOpenAI(
            base_url=self._address, api_key=key or "unsent", http_client=self._http
        )
        self._headers = httpx2.Headers(self._http.headers)
        self._headers.update(_headers(sdk, key, anthropic))
        self._extensions = {"timeout": self._http.timeout.as_dict()}
        self._url_of = cache(lambda path: httpx2.URL(self._address + path, params=url.params))

    async def complete(
        self,
        path: str,
        content: bytes,
        seconds: float,
        *,
        joiner: Callable[[], Joiner],
        read: Callable[[object], Reply],
        on_delta: Callable[[str], None] | None,
    ) -> Reply:
        """Post this body, and read the answer whether it comes whole or as a stream."""

        async def exchange() -> Reply:
            response = await self._send("POST", path, content)
            try:
                if "text/event-stream" in response.headers.get("content-type", "").lower():
                    return read(await _read_stream(response, joiner(), on_delta))
                return read(await _read_json(response))
            except Refused as refused:  # An error that came as an HTTP 200.
                refused.headers = response.headers
                raise
            finally:
                await response.aclose()

        return await self._within(seconds, exchange())

    async def list_models(self, seconds: float) -> object:
        async def exchange() -> object:
            response = await self._send("GET", "/models")
            try:
                return await _read_json(response)
            finally:
                await response.aclose()

        return await self._within(seconds, exchange())

    async def close(self) -> None:
        await self._http.aclose()

    async def _send(self, method: str, path: str, content: bytes = b"") -> httpx2.Response:
        """Through the SDK's HTTP client, leaving the body for us to read and bound.

        `chat.completions.create` would walk every message, build typed objects, and fail on
        replies that we can mend. Even the SDK's `post` builds the URL and headers anew each time.
        """
        url = self._url_of(path)
        # Given `content`, a request would work out again several headers, which is slow.
        request = httpx2.Request(
            method,
            url,
            headers=self._headers,
            stream=httpx2.ByteStream(content),
            extensions=self._extensions,
        )
        request.headers.encoding = self._headers.encoding
        if content:  # Or the request that follows a redirect would be sent in chunks.
            request.headers["Content-Length"] = str(len(content))
        request.read()
        try:
            return await self._http.send(request, stream=True)
        except (httpx2.RequestError, ssl.SSLError, anyio.EndOfStream) as error:
            raise openai.APIConnectionError(request=request) from error

    async def _within(self, seconds: float, exchange: Awaitable[_Answer]) -> _Answer:
        """Bounds the whole exchange, so a trickle can't hold it open, and names its failures."""
        try:
            async with asyncio.timeout(seconds):
                return await exchange
        except Refused as refused:
            raise explain(refused, self._server, self._secrets, datetime.now(UTC)) from None
        except (openai.APIConnectionError, aiohttp.ClientError) as error:
            if why := certificate_error(error):
                message = f"Could not connect to the model at {self._address}. {why}"
                raise ModelError(ErrorType.UNREACHABLE, message) from None
            # aiohttp may quote the URL, whose query can hold a key in an escaped form.
            reason = quote(re.sub(r"\?\S+", "", str(error.__cause__ or error)), self._secrets)
            raise ModelError(
                ErrorType.UNREACHABLE,
                f"No model answers at {self._address} ({reason}): "
                f"start its server, or correct {self._server.url_source}.",
            ) from None
        except httpx2.RequestError:
            raise ModelError(
                ErrorType.CUT_OFF,
                "The connection to the model broke mid-reply: "
                "check the server, and the timeouts of any proxy in front of it.",
            ) from None
        except TimeoutError:
            raise ModelError(
                ErrorType.TIMEOUT,
                f"The model did not finish its reply within {seconds:g} s: "
                "check its server, or raise TOOLRELAY_MODEL_TIMEOUT_SECONDS.",
            ) from None

    async def _raise_if_refused(self, response: httpx2.Response) -> None:
        """Runs for each response, also before a redirect is followed."""
        if response.is_success or (response.has_redirect_location and self._follows_redirects):
            return
        content = await _read_bytes(response, _MAX_ERROR_BYTES) or b""
        try:
            body = _parse(content)
        except ModelError:
            body = _decode(content)
        raise Refused(body, response.status_code, response.headers)


def _read_url(server: Server) -> httpx2.URL:
    try:
        url = httpx2.URL(server.url.strip())
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return url
    except (httpx2.InvalidURL, ValueError):
        pass
    raise ToolrelayError(f"{server.url_source} must be a URL such as http://127.0.0.1:11434/v1.")


def _read_key(server: Server) -> str:
    key = server.key.strip()
    if not (key.isascii() and key.isprintable()):
        raise ToolrelayError(
            f"{server.key_source} holds a character that no key has: copy it again."
        )
    return key


def _headers(sdk: openai.AsyncOpenAI, key: str, anthropic: bool) -> httpx2.Headers:
    """What the SDK would send, less its telemetry, and with the key where this API wants it."""
    usual = {**sdk.auth_headers, **sdk.default_headers}
    headers = httpx2.Headers(
        {
            name: text
            for name, text in usual.items()
            if isinstance(text, str) and not name.startswith("X-Stainless-")
        }
    )
    if anthropic or not key:
        headers.pop("Authorization", None)
    if anthropic:
        for name in ("OpenAI-Organization", "OpenAI-Project"):
            headers.pop(name, None)
        headers["anthropic-version"] = _ANTHROPIC_VERSION
        if key:
            headers["x-api-key"] = key
    return headers


async def _read_bytes(response: httpx2.Response, limit: int) -> bytes | None:
    content = bytearray()
    async for piece in response.aiter_bytes():
        content += piece
        if len(content) > limit:
            return None
    return bytes(content).removeprefix(BOM_UTF8)


async def _read_json(response: httpx2.Response) -> object:
    content = await _read_bytes(response, MAX_REPLY_BYTES)
    if content is None:
        raise too_large()
    return _parse(content)


async def _read_stream(
    response: httpx2.Response, joiner: Joiner, on_delta: Callable[[str], None] | None
) -> object:
    async with aclosing(response.aiter_bytes()) as pieces:
        await _join_events(pieces, joiner, on_delta)
        # A connection can be used again only once its response has ended, which may take one more
        # packet. A new one would cost the next turn a TLS handshake.
        with suppress(TimeoutError, httpx2.RequestError, aiohttp.ClientError):
            async with asyncio.timeout(_STREAM_END_SECONDS):
                await anext(pieces, None)
    return joiner.whole()


async def _join_events(
    pieces: AsyncIterator[bytes], joiner: Joiner, on_delta: Callable[[str], None] | None
) -> None:
    splitter, deltas = EventSplitter(), TextDeltas()
    ended = False
    while not ended:
        piece = await anext(pieces, None)
        ended = piece is None
        for name, data in splitter.end() if piece is None else splitter.feed(piece):
            if data == b"[DONE]":
                joiner.finished = True
            elif name == b"error":
                raise Refused(_parse(data) if data.startswith(b"{") else _decode(data))
            elif data and name != b"ping":
                added = joiner.add(_parse(data))
                if added and on_delta and (text := deltas.whole(added)):
                    on_delta(text)
            if joiner.finished:
                return


def _parse(content: bytes) -> object:
    with suppress(ValueError):
        return from_json(content)
    try:  # Only this slower parser takes half a character, which a stream may split.
        return json.loads(_decode(content))
    except (ValueError, RecursionError):
        raise unreadable("is not readable JSON") from None


def _decode(content: bytes) -> str:
    """A broken byte becomes a lone surrogate, so arguments that hold one are refused."""
    return content.decode(errors="surrogateescape")
