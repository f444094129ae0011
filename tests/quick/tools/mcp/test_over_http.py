"""What becomes of a call when a server, or the gateway before it, answers with no result."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest

from tests.quick.tools.mcp.serving import listing_of, with_tools
from toolrelay import ToolContext, mcp_tools
from toolrelay.tools.execution.outcomes import from_exception

JSON, EVENTS = {"Content-Type": "application/json"}, {"Content-Type": "text/event-stream"}


class Gateway(BaseHTTPRequestHandler):
    """A server with sessions, which answers a call as its arguments say."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session, sessions = self.headers["Mcp-Session-Id"], self.server.sessions
        reply = {"jsonrpc": "2.0", "id": asked.get("id")}
        if refusal := self.server.refusals.get(self.headers["Authorization"]):
            return self.answer(*refusal)
        if asked["method"] == "server/discover" and self.server.hangs_up:
            return None
        if asked["method"] == "initialize":
            sessions.add(session := uuid4().hex)
            info = {"name": "bank", "version": "1"}
            hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            reply["result"] = {**hello, "serverInfo": info}
            return self.answer(200, {**JSON, "Mcp-Session-Id": session}, json.dumps(reply))
        if session not in sessions:
            return self.answer(*self.server.without_session)
        if asked["method"] == "tools/list":
            reply["result"] = {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}
        elif asked["method"] == "tools/call":
            self.server.calls += 1
            how = asked["params"]["arguments"]
            if how.get("hold"):
                self.server.holding.set()
                self.server.release.wait(20)
                how = {}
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
        server.sessions, server.calls, server.refusals, server.hangs_up = set(), 0, {}, False
        server.without_session = (400, {}, "No valid session")
        server.holding, server.release = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def source_of(gateway, **options):
    return mcp_tools(url=f"http://127.0.0.1:{gateway.server_port}/mcp", **options)


def with_tool(gateway, use, **options):
    return with_tools(source_of(gateway, **options), lambda tools: use(tools["pay"]))


async def outcome_of(pay, how, **context):
    [error] = await asyncio.gather(pay(ToolContext(**context), **how), return_exceptions=True)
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
    assert (refused.error_type, late.error_type) == ("unauthorized", "timeout")
    assert "HTTP 401" in refused.content
    assert (limited.error_type, limited.retry_after) == ("Retry", 7)


@pytest.mark.parametrize(
    ("status", "error_type"),
    [(401, "unauthorized"), (403, "forbidden"), (407, "unauthorized"), (400, "mcp_refused")],
)
def test_a_refusal_names_its_status_and_the_model_gets_its_body(gateway, status, error_type):
    outcome = with_tool(gateway, lambda pay: outcome_of(pay, {"status": status, "body": "No way"}))
    assert (outcome.status, outcome.error_type, outcome.harmless) == ("failed", error_type, True)
    assert f"HTTP {status}: No way" in outcome.content


@pytest.mark.parametrize(
    ("status", "error_type", "retry_after"),
    [
        (401, "invalid_secret", None),
        (403, "forbidden", None),
        (429, "Retry", 7),
        (502, "Retry", None),
    ],
)
def test_a_refusal_of_a_new_connection_names_its_status_and_a_fresh_token_works(
    gateway, status, error_type, retry_after
):
    async def use(pay):
        refused = await outcome_of(pay, {}, secrets={"token": "expired-token"})
        return refused, await pay(ToolContext(secrets={"token": "fresh-token"}))

    gateway.refusals["expired-token"] = (status, {"Retry-After": "7"}, "Bad: expired-token")
    refused, _ = with_tool(gateway, use, headers={"Authorization": "${secrets.token}"})
    assert (refused.error_type, refused.retry_after) == (error_type, retry_after)
    assert (refused.harmless, gateway.calls, str(status) in refused.error_message) == (
        True,
        1,
        True,
    )
    assert "expired-token" not in refused.content + refused.error_message


def test_a_server_that_refuses_to_list_is_down_with_its_status(gateway):
    gateway.refusals[None] = (401, {}, "Sign in")
    assert "It answered 401: Sign in." in listing_of(source_of(gateway)).down


def test_a_key_in_the_urls_path_is_redacted_from_a_refusal(gateway):
    path = "/s/Xq3vT8bLw2ZkR7mNc5YhJ1dA/mcp"
    url, how = f"http://127.0.0.1:{gateway.server_port}{path}", {"status": 403, "body": path}
    outcome = with_tools(mcp_tools(url=url), lambda tools: outcome_of(tools["pay"], how))
    assert "/s/[redacted]/mcp" in outcome.content
    gateway.refusals[None] = (404, {}, f"Cannot POST {path}")
    assert "Cannot POST /s/[redacted]/mcp" in listing_of(mcp_tools(url=url)).down


def test_a_server_that_hangs_up_unless_it_is_sent_initialize_first_is_used(gateway):
    gateway.hangs_up = True
    assert list(listing_of(source_of(gateway)).tools) == ["pay"]


PAID = '{"jsonrpc": "2.0", "id": 0, "result": {"content": [{"type": "text", "text": "Paid"}]}}'


@pytest.mark.parametrize(
    ("headers", "body", "text"),
    [
        (JSON, PAID.replace("Paid", r"Paid \ud83d"), "Paid \ufffd"),
        (EVENTS, "data: " + PAID.replace("Paid", r"Paid \ud83d") + "\n\n", "Paid \ufffd"),
        (JSON, f"Warning: something is deprecated\n{PAID}", "Paid"),
        (JSON, PAID.replace('"jsonrpc": "2.0", ', ""), "Paid"),
        ({"Content-Type": "text/plain"}, PAID, "Paid"),
        (EVENTS, f"data: ping\n\nevent: reply\ndata: {PAID}\n\n", "Paid"),
        (EVENTS, f"data: {PAID}", "Paid"),
        *[
            (EVENTS, f"event: log\ndata: {other}\n\ndata: {PAID}\n\n", "Paid")
            for other in ('{"jsonrpc": "2.0"}', '{"error": "slow"}', '{"result": 1}', '"error": 1')
        ],
    ],
    ids=range(11),
)
def test_an_odd_reply_is_read(gateway, headers, body, text):
    def call(pay):
        return asyncio.wait_for(pay(ToolContext(), status=200, headers=headers, body=body), 20)

    assert (with_tool(gateway, call).text, gateway.calls) == (text, 1)


@pytest.mark.parametrize(
    "how",
    [
        {"status": 200, "headers": {**JSON, "Content-Length": len(PAID) - 2}, "body": PAID[:-2]},
        {"status": 200, "headers": EVENTS, "body": f"data: {PAID[:-2]}\n\n"},
        error(-32602, "Output validation error: Paid is not a number"),
    ],
    ids=range(3),
)
def test_a_reply_that_came_whole_and_cannot_be_read_is_not_tried_again(gateway, how):
    outcome = with_tool(gateway, lambda pay: outcome_of(pay, how))
    assert (outcome.error_type, outcome.final, outcome.harmless) == ("mcp_unreadable", True, False)
    assert "Paid" in outcome.content


@pytest.mark.parametrize(
    "answer",
    [
        (400, {}, "Bad request"),
        (404, {}, ""),
        (400, JSON, json.dumps({"jsonrpc": "2.0", "id": None, **error(-32000, "Not initialized")})),
        (401, {}, "Unauthorized: Session not found"),
        (410, {}, ""),
    ],
    ids=str,
)
def test_a_session_that_the_server_has_ended_is_opened_again(gateway, answer):
    async def twice(pay):
        first = await pay(ToolContext())
        gateway.sessions.clear()
        return first, await pay(ToolContext())

    gateway.without_session = answer
    first, second = with_tool(gateway, twice)
    assert first.value != second.value
    assert ("has restarted" in second.note, gateway.calls) == (True, 2)


@pytest.mark.parametrize("session", ["customer", "shared"])
def test_a_call_that_finds_the_session_ended_does_not_cut_off_the_others(gateway, session):
    async def use(pay):
        slow = asyncio.create_task(pay(ToolContext(), hold=True))
        await asyncio.to_thread(gateway.holding.wait, 20)
        gateway.sessions.clear()
        quick = await asyncio.gather(*(pay(ToolContext()) for _ in range(3)))
        gateway.release.set()
        return await slow, quick

    slow, quick = with_tool(gateway, use, session=session)
    [new_session] = {each.text for each in quick}
    assert (slow.text != new_session, gateway.calls) == (True, 4)


@pytest.mark.parametrize(
    ("status", "fields"),
    [
        (404, {"id": 1, **error(-32002, "No order 7")}),
        (404, {"id": 1, "error": "No order 7"}),
        (500, {"id": 1, **error("E_ORDER", "No order 7")}),
        (403, error(-32000, "No order 7")),
        (422, {"id": 1, "result": {"content": "No order 7", "isError": True}}),
    ],
    ids=str,
)
def test_the_model_gets_the_servers_words_under_an_error_status(gateway, status, fields):
    how = {"status": status, "headers": JSON, "body": json.dumps({"jsonrpc": "2.0", **fields})}
    assert "No order 7" in with_tool(gateway, lambda pay: outcome_of(pay, how)).content


@pytest.mark.parametrize("body", ["", '{"jsonrpc": "2.0", "error": "Unknown session"}'])
def test_a_server_that_loses_a_new_session_too_is_tried_again(gateway, body):
    outcome = with_tool(gateway, lambda pay: outcome_of(pay, {"status": 404, "body": body}))
    assert (outcome.error_type, outcome.harmless) == ("Retry", True)


def test_each_customer_has_a_session_of_their_own(gateway):
    async def sessions(pay):
        callers = [("acme", "ana"), ("acme", "ana"), ("acme", "ben"), ("bolt", "ana")]
        return [(await pay(ToolContext(tenant=of, customer=name))).text for of, name in callers]

    ana, again, *others = with_tool(gateway, sessions)
    assert (ana == again, len({ana, *others})) == (True, 3)
