"""What an orchestrator answers while it cannot serve yet."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from starlette.responses import JSONResponse, Response
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from toolrelay.config.settings import Settings

from ..service.shutdown import Shutdown
from .problems import unavailable
from .server import Server


class _WaitingServer(Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The code that waits for the orchestrator to start handles the signals itself."""
        yield


@asynccontextmanager
async def answering_unavailable(
    listener: socket.socket, settings: Settings, shutdown: Shutdown, why: Callable[[], str]
) -> AsyncIterator[None]:
    """/healthz passes, so that no supervisor restarts the process. All else gets 503."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        response: Response = JSONResponse({"status": "ok"})
        if scope["path"] != "/healthz":
            response = unavailable(why()).response(scope["path"])
        response.headers["Connection"] = "close"  # The next request may be for the real server.
        await response(scope, receive, send)

    server = _WaitingServer(Router(default=answer), settings, shutdown)
    # A server closes its socket. The listener stays open, so no connection is refused afterwards.
    serving = asyncio.create_task(server.serve([listener.dup()]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
