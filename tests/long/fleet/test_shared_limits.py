"""Tools under one `Limit`, on two real workers, as their vendor sees them."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import pytest

from tests.long.workers.bench import Bench
from tests.waiting import wait_for
from toolrelay.testing import LocalStack

TOOLS = ("find_company", "find_person", "find_place")


class Vendor(BaseHTTPRequestHandler):
    """An HTTP API, and at /mcp an MCP server with one tool."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        match asked.get("method"):
            case None | "tools/call":
                self.work(asked)
            case "initialize":
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "v", "version": "1"}}
                self.answer(asked, result={"protocolVersion": "2025-06-18", **about})
            case "tools/list":
                schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
                place = {"name": "find_place", "description": "Find.", "inputSchema": schema}
                self.answer(asked, result={"tools": [place]})
            case _:
                self.answer(asked, error={"code": -32601, "message": "No such method."})

    def work(self, asked):
        began, vendor = time.time(), self.server
        if vendor.pauses:
            vendor.requests.append((began, time.time()))
            self.send_response_only(429)
            self.send_header("Retry-After", vendor.pauses.pop())
            self.end_headers()
            return
        time.sleep(vendor.seconds)
        vendor.requests.append((began, time.time()))
        self.answer(asked, result={"content": [{"type": "text", "text": "Found."}]})

    def answer(self, asked, **fields):
        self.send_response_only(200 if "id" in asked or "method" not in asked else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": asked.get("id"), **fields}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def served():
    with ThreadingHTTPServer(("127.0.0.1", 0), Vendor) as vendor:
        threading.Thread(target=vendor.serve_forever, args=[0.05], daemon=True).start()
        env = {"VENDOR": f"http://127.0.0.1:{vendor.server_port}"}
        with LocalStack(Path(__file__).with_name("vendor_tools.py"), env=env) as stack:
            stack.start_worker(pool="prefork", concurrency=2)
            yield vendor, stack
        vendor.shutdown()


@pytest.fixture
def scene(served, tmp_path):
    vendor, stack = served
    vendor.requests, vendor.pauses, vendor.seconds = [], [], 0
    return vendor, Bench(stack, tmp_path)


@pytest.mark.parametrize(("seconds", "count"), [(0.5, 15), (0, 48)], ids=["slow", "quick"])
def test_together_they_never_exceed_it(scene, seconds, count):
    vendor, bench = scene
    vendor.seconds = seconds
    calls = bench.start_all(*((TOOLS[n % 3], {"n": n}) for n in range(count)))
    calls = bench.client.wait(calls[0].run_id).calls
    assert {call.status for call in calls} == {"succeeded"}
    assert len(vendor.requests) == count
    at_once = max(sum(a <= at < b for a, b in vendor.requests) for at, _ in vendor.requests)
    assert at_once == 3 if seconds else at_once <= 3
    # By the ledger's clock, since a busy machine may delay a request on its way.
    starts = sorted(call.started_at for call in calls)
    assert all((b - a).total_seconds() >= 1 for a, b in zip(starts, starts[12:], strict=False))


@pytest.mark.parametrize("refused", TOOLS)
def test_after_a_429_the_vendor_hears_nothing_until_its_pause_is_over(scene, refused):
    vendor, bench = scene
    vendor.pauses = [2]
    first = bench.start(refused, n=0)
    bench.until(first, lambda call: call.attempts and call.attempts[0].ended_at)
    others = bench.start_all(*((name, {"n": 1}) for name in TOOLS))
    assert {bench.ended(call).status for call in (first, *others)} == {"succeeded"}
    (_, refused_at), *later = sorted(vendor.requests)
    assert len(later) == 4
    assert later[0][0] - refused_at >= 1.999


def test_an_operator_sees_a_pause_and_can_end_it(scene):
    vendor, bench = scene
    client, vendor.pauses = bench.client, [3000]
    first = bench.start("find_person", n=0)
    wait_for(lambda: all(tool.limit_paused_until for tool in client.tools()), interval=0.1)
    held = bench.until(bench.start("find_company", n=0), lambda call: call.waiting_for == "limit")
    page = httpx2.get(f"{bench.stack.url}/tools/find_company").text
    assert "The limit vendor is paused until" in page
    assert "vendor: 12/s and 3 at once" in page
    assert 'href="/tools/find_place"' in page

    assert client.resume("find_place").limit_paused_until is None
    assert bench.ended(held).status == "succeeded"
    client.cancel_call(first.id)
