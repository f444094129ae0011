"""Moving bytes to and from Redis, with a timeout that means no progress and not a slow link."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, cast

import hiredis
from redis import exceptions
from redis.asyncio import Connection as TcpConnection
from redis.asyncio.connection import AbstractConnection, DefaultParser, parse_url

from ..errors import ToolrelayError

Word = str | bytes | int

TIMEOUT_SECONDS = 5.0

# Its stub allows only one word.
_pack: Callable[[Any], bytes] = hiredis.pack_command

_TICKS = 10
_CHUNK_BYTES = 256 * 1024
# Sent bytes can sit unseen in the buffers of kernels and proxies. They get time at this speed.
_SLOWEST_BYTES_PER_SECOND = 100_000
_MAX_BUFFERED_BYTES = 8 * 2**20


class Wire(asyncio.Protocol):
    """One connection, which carries one batch of commands at a time.

    redis-py opens it, with TLS and the password. Its streams cost too much to use after that.

    A wait ends in `TimeoutError` when no byte has moved for a while, or sooner if `is_futile` says
    so. That is counted in ticks and not seconds, so that a stalled loop is not blamed on Redis.
    """

    _transport: asyncio.Transport
    _on_reply: Callable[[Any], None]

    def __init__(self, url: str, is_futile: Callable[[], bool]) -> None:
        self.is_open = False
        self._redis = new_connection(url)
        self._is_futile = is_futile
        self._loop = asyncio.get_running_loop()
        self._parser = hiredis.Reader(
            protocolError=exceptions.InvalidResponse,
            replyError=DefaultParser.parse_error,
            encoding="utf-8",
            errors="replace",
        )
        self._answered: asyncio.Future[None] | None = None
        self._replies_due = 0
        self._unsent = memoryview(b"")
        self._sent_bytes = 0
        self._paused = False
        self._tick_seconds = TIMEOUT_SECONDS / _TICKS
        self._ticks_left: float = 0
        self._ticking = False

    async def open(self) -> None:
        connecting = asyncio.create_task(self._redis.connect())
        try:
            for _ in range(_TICKS):
                await asyncio.wait([connecting], timeout=self._tick_seconds)
                if connecting.done() or self._is_futile():
                    break
            if not connecting.done():
                raise TimeoutError
            connecting.result()
        finally:
            connecting.cancel()
        assert self._redis._writer is not None
        self._transport = cast(asyncio.Transport, self._redis._writer.transport)
        self._transport.set_protocol(self)
        self.is_open = True

    async def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._transport.abort()
        await self._redis.disconnect(nowait=True)

    def exchange(
        self, commands: Sequence[Sequence[Word]], on_reply: Callable[[Any], None]
    ) -> asyncio.Future[None]:
        """`on_reply` gets each reply as it comes, errors too. If it raises, so does the exchange.

        After an exchange that fails or is cancelled, the wire must be closed.
        """
        self._answered = answered = self._loop.create_future()
        self._replies_due, self._on_reply = len(commands), on_reply
        self._unsent = memoryview(b"".join([_pack(tuple(words)) for words in commands]))
        self._sent_bytes = 0
        self._progressed()
        if not self._ticking:
            self._ticking = True
            self._loop.call_later(self._tick_seconds, self._tick)
        self._write()
        return answered

    def data_received(self, data: bytes) -> None:
        self._progressed()
        try:
            self._parser.feed(data)
            while self._answered and (reply := self._parser.gets()) is not False:
                self._on_reply(reply)
                self._replies_due -= 1
                if not self._replies_due:
                    self._end(None)
        except Exception as error:
            self._end(error)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self._end(exceptions.ConnectionError(str(exc or "") or "Connection closed by server."))

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._loop.call_soon(self._write)

    def _write(self) -> None:
        """In chunks, each of which counts as progress."""
        while self._unsent and not self._paused:
            if self._transport.is_closing():
                self._end(exceptions.ConnectionError("Connection closed by server."))
                return
            chunk, self._unsent = self._unsent[:_CHUNK_BYTES], self._unsent[_CHUNK_BYTES:]
            self._transport.write(chunk)
            self._sent_bytes += len(chunk)
            self._progressed()

    def _progressed(self) -> None:
        seconds = min(self._sent_bytes, _MAX_BUFFERED_BYTES) / _SLOWEST_BYTES_PER_SECOND
        self._ticks_left = _TICKS + seconds / self._tick_seconds

    def _tick(self) -> None:
        """One timer serves many exchanges, and stops when it finds none."""
        self._ticks_left -= 1
        if self._answered and (self._ticks_left <= 0 or self._is_futile()):
            self._end(TimeoutError())
        if self._answered:
            self._loop.call_later(self._tick_seconds, self._tick)
        else:
            self._ticking = False

    def _end(self, error: Exception | None) -> None:
        answered, self._answered, self._unsent = self._answered, None, memoryview(b"")
        if answered is None or answered.done():
            return
        if error is None:
            answered.set_result(None)
        else:
            answered.set_exception(error)


def new_connection(url: str) -> AbstractConnection:
    """A connection with no timeout and no retries of its own: its users decide both."""
    try:
        options: dict[str, Any] = dict(parse_url(url))
        kind: type[AbstractConnection] = options.pop("connection_class", TcpConnection)
        fixed = {
            "socket_timeout": None,
            "protocol": 2,
            "decode_responses": True,
            "encoding_errors": "replace",
        }
        return kind(**{"socket_connect_timeout": TIMEOUT_SECONDS, **options, **fixed})
    except (TypeError, ValueError):
        # The library's own message may quote a piece of the password.
        raise ToolrelayError(
            "TOOLRELAY_REDIS_URL is not usable: write it as redis://:PASSWORD@HOST:6379/0, or "
            "rediss://... for TLS, with special characters in the password percent-encoded."
        ) from None
