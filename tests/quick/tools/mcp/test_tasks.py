"""What becomes of a call that its server runs as a task."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.quick.tools.mcp.serving import call_that_gave, with_tools
from toolrelay import ToolContext, mcp_tools

pytestmark = pytest.mark.timeout(60)

TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
PAID = {"content": [{"type": "text", "text": "Paid"}]}
DONE = {"status": "completed", "result": PAID}
WORKING = {"status": "working", "statusMessage": "Counting", "pollIntervalMs": 1}
HANG_UP = None


class Bank(BaseHTTPRequestHandler):
    """Answers each poll with the next of `polls`: a task, JSON text, a code or nothing."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, params, bank = asked["method"], asked["params"], self.server
        declared = params["_meta"]["io.modelcontextprotocol/clientCapabilities"]
        takes_tasks = declared.get("extensions") == TASKS["extensions"]
        status, reply = 200, {"result": {"resultType": "complete"}}
        if method == "server/discover":
            hello = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}} | TASKS}
            reply["result"] |= hello | {"ttlMs": 0, "cacheScope": "private"}
        elif method == "tools/list":
            reply["result"]["tools"] = [{"name": "pay", "inputSchema": {"type": "object"}}]
        elif not takes_tasks and not bank.needs_task:
            reply["result"] |= PAID
        elif not takes_tasks:
            data = {"requiredCapabilities": TASKS}
            status, reply = 400, {"error": {"code": -32021, "message": "Needs it", "data": data}}
        else:
            bank.heard.append(method)
            if method == "tools/call":
                reply["result"] = {"resultType": "task", "taskId": "t1", "status": "working"}
            elif method == "tasks/get":
                assert self.headers["Mcp-Name"] == params["taskId"] == "t1"
                match bank.polls.pop(0) if bank.polls else WORKING:
                    case dict(task):
                        reply["result"] |= task
                    case str(text):
                        return self.answer(200, f'{{"jsonrpc":"2.0","result":{text}}}')
                    case int(code) if code < 0:
                        status, reply = 400, {"error": {"code": code, "message": "No such task"}}
                    case int(code):
                        return self.answer(code, "Not now")
                    case _:
                        return None
        return self.answer(status, json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}))

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def bank():
    with ThreadingHTTPServer(("127.0.0.1", 0), Bank) as server:
        server.heard, server.polls, server.needs_task = [], [], True
        server.source = mcp_tools(url=f"http://127.0.0.1:{server.server_port}/mcp", name="bank")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def pay(bank, *polls, context=None):
    async def use(tools):
        return await asyncio.gather(tools["pay"](context or ToolContext()), return_exceptions=True)

    bank.polls = list(polls)
    return call_that_gave(*with_tools(bank.source, use))


def test_a_tool_that_needs_no_task_is_offered_none(bank):
    bank.needs_task = False
    assert (pay(bank).content, bank.heard) == ("Paid", [])


def test_a_task_is_followed_through_an_outage_and_started_once(bank):
    context, said = ToolContext(), []
    context._on_progress = lambda message, _: said.append(message)
    call = pay(bank, WORKING, HANG_UP, 503, 429, -32603, WORKING, DONE, context=context)
    assert (call.content, said) == ("Paid", ["Counting"])
    assert bank.heard == ["tools/call"] + 7 * ["tasks/get"]


@pytest.mark.parametrize("poll", [-32602, 401, {"status": "cancelled"}, {"status": "canceled"}])
def test_a_task_that_has_gone_leaves_its_call_in_doubt(bank, poll):
    call = pay(bank, poll)
    assert (call.status, call.in_doubt) == ("lost", True)
    assert bank.heard == ["tools/call", "tasks/get"]


@pytest.mark.parametrize(
    ("given", "content"),
    [({"result": "Paid"}, "Paid"), ({"result": PAID["content"]}, "Paid"), ({}, "(no output)")],
)
def test_a_task_that_completes_with_an_odd_result_has_succeeded(bank, given, content):
    call = pay(bank, '{"status":"working" 50%}', {"status": "completed"} | given)
    assert (call.status, call.content) == ("succeeded", content)


@pytest.mark.parametrize(
    ("poll", "error_type", "told"),
    [
        ('{"status":"completed","result":"Paid "in full""}', "mcp_unreadable", "in full"),
        (DONE | {"result": PAID | {"isError": True}}, "mcp_tool_error", "Paid"),
        ({"status": "failed", "error": {"code": -32602, "message": "Shut"}}, "mcp_error", "Shut"),
        ({"status": "input_required"}, "mcp_error", "asked for input"),
    ],
)
def test_the_model_is_told_why_a_task_failed(bank, poll, error_type, told):
    call = pay(bank, poll)
    assert (call.error.type, told in call.content) == (error_type, True)
    assert ("tasks/cancel" in bank.heard) == (poll == {"status": "input_required"})


def test_stopping_a_call_cancels_its_task(bank):
    async def use(tools):
        paying = asyncio.ensure_future(tools["pay"](ToolContext()))
        while "tasks/get" not in bank.heard:
            await asyncio.sleep(0.02)
        paying.cancel()
        await asyncio.wait([paying])
        return paying.cancelled()

    assert with_tools(bank.source, use)
    assert "tasks/cancel" in bank.heard
