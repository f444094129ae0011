"""Limits on connections: how many there are, how slowly they may send, and how large headers are.

These apply before a request reaches the application, so they extend uvicorn's protocol class.
"""

import asyncio
import math
import time
from typing import Any

import structlog
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from ..service.requests.inputs import MAX_CONTEXT_BYTES
from .problems import Refusal, unavailable

log = structlog.get_logger()

MAX_HEADER_BYTES = 2 * MAX_CONTEXT_BYTES
"""For the URL and all the headers. One of them may hold a whole context."""
MAX_HEADERS = 256
MIN_BODY_BYTES_PER_SECOND = 1024
KEEP_ALIVE_SECONDS = 75
"""Longer than a load balancer keeps an idle connection, so it never reuses one as we close it."""

_MAX_PIPELINED_REQUESTS = 32
_WARNING_SECONDS = 60


class Connections:
    """The open connections of one server."""

    def __init__(self, *, limit: int, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self._limit = limit
        self._open: set[Connection] = set()
        self._idle: dict[Connection, None] = {}
        """Those that have no request to answer, oldest first."""
        self._warned_at = -math.inf

    def add(self, connection: "Connection") -> None:
        """At the limit, the longest idle connection makes room. That may be the new one."""
        self._open.add(connection)
        self.set_idle(connection, True)
        if len(self._open) > self._limit:
            detail = (
                f"This orchestrator is at its limit of {self._limit} connections: "
                "raise TOOLRELAY_MAX_CONNECTIONS, or add orchestrators."
            )
            next(iter(self._idle)).refuse(unavailable(detail))
            if time.monotonic() - self._warned_at > _WARNING_SECONDS:
                self._warned_at = time.monotonic()
                log.warning("server.full", detail=detail)

    def remove(self, connection: "Connection") -> None:
        self._open.discard(connection)
        self._idle.pop(connection, None)

    def set_idle(self, connection: "Connection", idle: bool) -> None:
        self._idle.pop(connection, None)
        if idle and connection in self._open:
            self._idle[connection] = None

    def count_down(self, seconds: float) -> None:
        """Time is counted in these calls, so a pause of this process is not blamed on a client."""
        for connection in list(self._open):
            connection.count_down(seconds)


class Connection(HttpToolsProtocol):
    def __init__(self, connections: Connections, **for_uvicorn: Any) -> None:
        super().__init__(**for_uvicorn)
        self._all = connections
        self._seconds_left = connections.timeout_seconds
        self._reading = False
        """A request has begun to arrive, and has not ended."""
        self._in_body = False
        self._buffered_bytes = 0
        """What the parser has been given since it last passed on a whole part of a request."""

    def count_down(self, seconds: float) -> None:
        waits_for_us = self.flow.read_paused or (self._answering() and not self._in_body)
        if waits_for_us:
            return
        self._seconds_left -= seconds
        if self._seconds_left >= 0:
            return
        if self._reading:
            detail = (
                "The request arrived too slowly. Send its headers within "
                f"{self._all.timeout_seconds:g} seconds (TOOLRELAY_HEADER_TIMEOUT_SECONDS), and "
                f"its body at {MIN_BODY_BYTES_PER_SECOND} bytes a second or more."
            )
            self.refuse(Refusal(408, "too_slow", detail))
        else:
            self._close()

    def refuse(self, refusal: Refusal) -> None:
        """Close, and first say why, unless that could be mistaken for part of another answer."""
        is_next_answer = not self.cycle.response_started if self._in_body else not self._answering()
        if is_next_answer and not self.pipeline and not self.transport.is_closing():
            response = refusal.response(self.scope.get("path", "") if self._in_body else "")
            headers = [*response.raw_headers, (b"connection", b"close")]
            head = b"".join(b"%s: %s\r\n" % header for header in headers)
            self.transport.write(STATUS_LINE[refusal.status_code] + head + b"\r\n" + response.body)
        self._close()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._all.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._buffered_bytes += len(data)
        super().data_received(data)
        if self._buffered_bytes > MAX_HEADER_BYTES:
            self.refuse(_headers_too_large())

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._reading = True
        self._seconds_left = self._all.timeout_seconds

    def on_headers_complete(self) -> None:
        size = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
        if size > MAX_HEADER_BYTES or len(self.headers) > MAX_HEADERS:
            self.refuse(_headers_too_large())
        elif len(self.pipeline) >= _MAX_PIPELINED_REQUESTS:
            self._close()
        elif not self.transport.is_closing():
            super().on_headers_complete()
            self._all.set_idle(self, False)
            self._in_body, self._buffered_bytes = True, 0
            self._seconds_left = self._all.timeout_seconds

    def on_body(self, body: bytes) -> None:
        if self._in_body:
            super().on_body(body)
            self._buffered_bytes = 0
            earned = len(body) / MIN_BODY_BYTES_PER_SECOND
            self._seconds_left = min(self._seconds_left + earned, self._all.timeout_seconds)

    def on_message_complete(self) -> None:
        if self._in_body:
            super().on_message_complete()
            self._reading = self._in_body = False
            self._buffered_bytes, self._seconds_left = 0, KEEP_ALIVE_SECONDS

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._all.set_idle(self, not self._answering())

    def _answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _close(self) -> None:
        self._all.remove(self)
        if self._answering():
            self.cycle.disconnected = True  # uvicorn would note it only on the loop's next turn.
        self.transport.close()


def _headers_too_large() -> Refusal:
    detail = f"Send at most {MAX_HEADERS} headers, and {MAX_HEADER_BYTES} bytes of URL and headers."
    return Refusal(431, "headers_too_large", detail)
