"""Moving bytes to and from Redis, with a timeout that means no progress and not a slow link."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from redis.asyncio import Connection as TcpConnection
from redis.asyncio.connection import AbstractConnection, DefaultParser, parse_url

from ..errors import ToolrelayError

TIMEOUT_SECONDS = 5.0

_TICKS = 10
_CHUNK_BYTES = 256 * 1024
# Sent bytes can sit unseen in the buffers of kernels and proxies. They get time at this speed.
_SLOWEST_BYTES_PER_SECOND = 100_000
_MAX_BUFFERED_BYTES = 8 * 2**20


class _Watch:
    """Counts ticks and not seconds, so that a stalled event loop is not blamed on Redis."""

    def __init__(self, timeout: asyncio.Timeout, is_futile: Callable[[], bool]) -> None:
        self._timeout = timeout
        self._is_futile = is_futile
        self._loop = asyncio.get_running_loop()
        self._tick_seconds = TIMEOUT_SECONDS / _TICKS
        self._ticks_left: float = _TICKS
        self.unanswered_bytes = 0
        self.timer = self._loop.call_later(self._tick_seconds, self._tick)

    def progressed(self, unanswered_bytes: int = 0) -> None:
        seconds = min(unanswered_bytes, _MAX_BUFFERED_BYTES) / _SLOWEST_BYTES_PER_SECOND
        self._ticks_left = _TICKS + seconds / self._tick_seconds
        self.unanswered_bytes = unanswered_bytes

    def _tick(self) -> None:
        self._ticks_left -= 1
        if self._ticks_left > 0 and not self._is_futile():
            self.timer = self._loop.call_later(self._tick_seconds, self._tick)
        else:
            self._timeout.reschedule(0)


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)


class _ReportingParser(DefaultParser):  # type: ignore[misc, valid-type]
    async def read_from_socket(self) -> None:
        await super().read_from_socket()
        if watch := _watch.get():
            watch.progressed(watch.unanswered_bytes)


@asynccontextmanager
async def while_progressing(is_futile: Callable[[], bool]) -> AsyncIterator[None]:
    """Raises `TimeoutError` when this task's connection has moved no byte for a while.

    `is_futile` is asked twice a second, and ends the wait sooner.
    """
    async with asyncio.timeout(None) as timeout:
        reset = _watch.set(watch := _Watch(timeout, is_futile))
        try:
            yield
        finally:
            watch.timer.cancel()
            _watch.reset(reset)


async def send(redis: AbstractConnection, packed: Iterable[bytes]) -> None:
    """Write in chunks, each of which counts as progress."""
    data, watch = b"".join(packed), _watch.get()
    for start in range(0, len(data), _CHUNK_BYTES):
        chunk = data[start : start + _CHUNK_BYTES]
        await redis.send_packed_command(chunk, check_health=False)
        if watch:
            watch.progressed(start + len(chunk))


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
            "parser_class": _ReportingParser,
        }
        return kind(**{"socket_connect_timeout": TIMEOUT_SECONDS, **options, **fixed})
    except (TypeError, ValueError):
        # The library's own message may quote a piece of the password.
        raise ToolrelayError(
            "TOOLRELAY_REDIS_URL is not usable: write it as redis://:PASSWORD@HOST:6379/0, or "
            "rediss://... for TLS, with special characters in the password percent-encoded."
        ) from None
