"""A stand-in for an orchestrator and its network, for faults that a real one won't make on cue."""

import asyncio
import inspect
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest

from toolrelay import AsyncClient, Client


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        self.server.requests.append(
            SimpleNamespace(
                path=path,
                query=dict(parse_qsl(query)),
                headers=self.headers,
                body=json.loads(body) if body else None,
            )
        )
        reply = self.server.replies.pop(0)
        self.wfile.write(reply(self.server.requests[-1]) if callable(reply) else reply)

    do_POST = do_GET


@pytest.fixture
def server():
    """Sends each of `.replies` as raw bytes and hangs up. What it got is in `.requests`.

    A reply may also be a function of the request.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.replies, server.requests = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


class _Blocking:
    """Lets one test drive an AsyncClient as it does a Client."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            result = getattr(self._client, name)(*args, **kwargs)
            return [item async for item in result] if inspect.isasyncgen(result) else await result

        return lambda *args, **kwargs: self._runner.run(call(*args, **kwargs))


@pytest.fixture(params=["Client", "AsyncClient"])
def connect(request):
    """Makes a client of each kind in turn."""
    made = []
    with asyncio.Runner() as runner:

        def connect(url, **options):
            if request.param == "Client":
                made.append(Client(url, **options))
            else:
                made.append(_Blocking(AsyncClient(url, **options), runner))
            return made[-1]

        yield connect
        for client in made:
            client.close()
