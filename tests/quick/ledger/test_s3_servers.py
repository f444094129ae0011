"""A store on an S3 server that lacks something: the real one, behind a proxy that takes it away."""

import asyncio
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from toolrelay.errors import ToolrelayError
from toolrelay.store.base import open_store

FEATURES = {
    "conditional put": lambda asked: "If-None-Match" in asked.headers,
    "bulk delete": lambda asked: asked.command == "POST" and "delete" in asked.path,
    "a multipart upload": lambda asked: "uploads" in asked.path,
    "GetObject with Range": lambda asked: "Range" in asked.headers,
    "ListObjectsV2": lambda asked: "list-type" in asked.path,
    "DeleteObject": lambda asked: asked.command == "DELETE",
}


class Lesser(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, content = self.server.status, [], b""
        if not FEATURES[self.server.lacks](self):
            with closing(HTTPConnection("127.0.0.1", self.server.upstream)) as real:
                real.request(self.command, self.path, body, dict(self.headers))
                response = real.getresponse()
                status, headers, content = response.status, response.getheaders(), response.read()
        elif self.server.together:
            self.server.together.wait(20)
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = answer


@pytest.fixture
def lesser(s3):
    with ThreadingHTTPServer(("127.0.0.1", 0), Lesser) as server:
        server.upstream, server.together = s3.port, None
        server.url = s3.new_store(port=server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


async def claimed(url):
    store = open_store(url)
    store.expected = await store.claim("ledger", take_over=False)
    return store


@pytest.mark.parametrize("status", [400, 501])
@pytest.mark.parametrize("lacks", ["conditional put", "bulk delete"])
def test_a_store_works_without(lesser, lacks, status):
    async def use():
        store = await claimed(lesser.url)
        for name in ("a", "a.json"):
            await store.write(f"run/{name}", b"abc")
        return await store.read("run/a"), await store.delete("run"), await store.read("run/a")

    lesser.lacks, lesser.status = lacks, status
    assert asyncio.run(use()) == (b"abc", 1, None)


def test_processes_that_start_together_agree_without_a_conditional_put(lesser):
    async def start():
        stores = await asyncio.gather(*(claimed(lesser.url) for _ in range(4)))
        return {store.expected for store in stores}, await stores[0].identify(create=False)

    lesser.lacks, lesser.status, lesser.together = "conditional put", 400, threading.Barrier(4)
    believed, stored = asyncio.run(start())
    assert believed == {stored}


@pytest.mark.parametrize(
    ("lacks", "status"),
    [
        ("a multipart upload", 501),
        ("GetObject with Range", 200),
        ("ListObjectsV2", 400),
        ("DeleteObject", 403),
        ("DeleteObject", 204),
    ],
)
def test_the_first_start_says_what_else_is_missing(lesser, lacks, status):
    lesser.lacks, lesser.status = lacks, status
    for _ in range(2):
        with pytest.raises(ToolrelayError, match=f"toolrelay needs {lacks}, which the server"):
            asyncio.run(claimed(lesser.url))
