"""What becomes of a call when a server, or the gateway before it, answers with no result."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest

from tests.quick.tools.mcp.serving import with_tools
from toolrelay import ToolContext, mcp_tools
from toolrelay.tools.execution.outcomes import from_exception

JSON, EVENTS = {"Content-Type": "application/json"}, {"Content-Type": "text/event-stream"}


class Gateway(BaseHTTPRequestHandler):
    """A server with sessions, which answers a call as its arguments say."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session, sessions = self.headers["Mcp-Session-Id"], self.server.sessions
        reply = {"jsonrpc": "2.0", "id": asked.get("id")}
        if asked["method"] == "initialize":
            sessions.add(session := uuid4().hex)
            info = {"name": "bank", "version": "1"}
            hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            reply["result"] = {**hello, "serverInfo": info}
            return self.answer(200, {**JSON, "Mcp-Session-Id": session}, json.dumps(reply))
        if session not in sessions:
            return self.answer(self.server.status_without_session, {}, "No valid session")
        if asked["method"] == "tools/list":
            reply["result"] = {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}
        elif asked["method"] == "tools/call":
            self.server.calls += 1
            how = asked["params"]["arguments"]
            if how.get("then_stop"):
                self.server.shutdown()
                self.server.socket.close()
            if "status" in how:
                return self.answer(how["status"], how.get("headers", {}), how.get("body", ""))
            reply |= how or {"result": {"content": [{"type": "text", "text": session}]}}
        else:
            return self.answer(202, {}, "")
        return self.answer(200, JSON, json.dumps(reply))

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.sessions, server.calls, server.status_without_session = set(), 0, 400
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def with_tool(gateway, use):
    source = mcp_tools(url=f"http://127.0.0.1:{gateway.server_port}/mcp")
    return with_tools(source, lambda tools: use(tools["pay"]))


async def outcome_of(pay, how):
    [error] = await asyncio.gather(pay(ToolContext(), **how), return_exceptions=True)
    return from_exception(pay, error, context={})


def error(code, message):
    return {"error": {"code": code, "message": message}}


@pytest.mark.parametrize(
    ("how", "status", "harmless"),
    [
        ({"status": 502}, "lost", False),
        ({"status": 504}, "timed_out", False),
        ({"status": 524}, "timed_out", False),
        ({"status": 408}, "timed_out", False),
        ({"status": 200, "headers": JSON, "body": '{"jsonrpc": "2.0", "res'}, "lost", False),
        ({"status": 200, "headers": EVENTS, "body": "data: {"}, "lost", False),
        (
            {
                "status": 200,
                "headers": EVENTS,
                "body": "id: 1\nretry: 1\ndata:\n\n",
                "then_stop": 1,
            },
            "lost",
            False,
        ),
        (error(-32000, "Connection closed"), "lost", False),
        ({"status": 500}, "failed", False),
        ({"status": 503}, "failed", False),
        ({"status": 202}, "failed", False),
        ({"status": 303, "headers": {"Location": "/receipt"}}, "failed", False),
        (error(-32603, "The bank hung up"), "failed", False),
        (error(-32602, "Invalid structured content for tool pay"), "failed", False),
        ({"status": 301, "headers": {"Location": "/new"}}, "failed", True),
        ({"status": 401}, "failed", True),
        ({"status": 429}, "failed", True),
        (error(-32602, "cents must be a number"), "failed", True),
    ],
    ids=str,
)
def test_a_failure_says_whether_the_call_may_have_run(gateway, how, status, harmless):
    outcome = with_tool(gateway, lambda pay: outcome_of(pay, how))
    assert (outcome.status, outcome.harmless, gateway.calls) == (status, harmless, 1)


def test_calls_at_the_same_time_each_get_their_own_status(gateway):
    answers = [{"status": 401}, {"status": 504}, {"status": 429, "headers": {"Retry-After": "7"}}]
    refused, late, limited = with_tool(
        gateway, lambda pay: asyncio.gather(*(outcome_of(pay, how) for how in answers))
    )
    assert (refused.error_type, late.error_type) == ("mcp_refused", "timeout")
    assert "HTTP 401" in refused.content
    assert (limited.error_type, limited.retry_after) == ("Retry", 7)


@pytest.mark.parametrize("status", [400, 404])
def test_a_session_that_the_server_has_ended_is_opened_again(gateway, status):
    async def twice(pay):
        first = await pay(ToolContext())
        gateway.sessions.clear()
        return first, await pay(ToolContext())

    gateway.status_without_session = status
    first, second = with_tool(gateway, twice)
    assert first.value != second.value
    assert ("has restarted" in second.note, gateway.calls) == (True, 2)


def test_each_customer_has_a_session_of_their_own(gateway):
    async def sessions(pay):
        callers = [("acme", "ana"), ("acme", "ana"), ("acme", "ben"), ("bolt", "ana")]
        return [(await pay(ToolContext(tenant=of, customer=name))).text for of, name in callers]

    ana, again, *others = with_tool(gateway, sessions)
    assert (ana == again, len({ana, *others})) == (True, 3)
