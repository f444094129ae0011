"""/mcp, through the MCP SDK's client, with each request going to the next of two orchestrators."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from tests.quick.orchestrator.http.api.wire import connect
from tests.quick.orchestrator.http.integrations.scene import (
    KIOSK,
    OWNER,
    Balancer,
    running_call,
    waiting_call,
)
from tests.waiting import wait_for

pytestmark = pytest.mark.anyio
ACCEPT = {"Accept": "application/json, text/event-stream"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["2026-07-28", "2025-11-25"])
def session(request, stack):
    @asynccontextmanager
    async def open_session(key=OWNER, headers=(), url=None):
        mode = "auto" if request.param == "2026-07-28" else "legacy"
        async with (
            httpx2.AsyncClient(
                headers={"Authorization": f"Bearer {key}", **dict(headers)},
                limits=httpx2.Limits(max_keepalive_connections=0),
                timeout=60,
            ) as http,
            Client(
                streamable_http_client(f"{url or balancer.url}/mcp", http_client=http), mode=mode
            ) as client,
        ):
            assert client.protocol_version == request.param
            yield client

    with Balancer(*(each.url for each in stack.orchestrators[:2])) as balancer:
        yield open_session


def text(result):
    [part] = result.content
    return part.text


def message(method, id=None, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})


async def test_a_key_lists_and_calls_only_its_tools_with_its_context(stack, session):
    context = {"X-Toolrelay-Context": json.dumps({"customer": "someone else", "zone": "UTC"})}
    async with session(KIOSK, context) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        result = await client.call_tool("whoami")
        with pytest.raises(MCPError, match="no tool named 'crash'") as raised:
            await client.call_tool("crash")
    hints = {name: tool.annotations.idempotent_hint for name, tool in tools.items()}
    assert hints == {"add": True, "whoami": False}
    assert tools["add"].input_schema["required"] == ["a", "b"]
    assert result.structured_content == {"customer": "pinned", "zone": "UTC"}
    assert raised.value.code == types.INVALID_PARAMS
    assert stack.client.get_run(result.meta["toolrelay/run_id"]).tenant == "shop"


async def test_a_result_is_what_a_model_would_be_told_and_no_more(session):
    async with session() as client:
        total = await client.call_tool("add", {"a": 2**70, "b": "1"})
        rendered = await client.call_tool("account")
    assert (text(total), total.is_error) == (str(2**70 + 1), False)
    assert (text(rendered), rendered.structured_content) == ("Balance: 5", None)


async def test_errors_and_failures_are_error_results_and_a_doubt_says_so(session, tmp_path):
    async with session(headers={"X-Toolrelay-Customer": tmp_path.name}) as client:
        results = [await client.call_tool(name) for name in ("decline", "add", "crash", "hang")]
    assert all(result.is_error for result in results)
    assert [(r.meta["toolrelay/status"], r.meta["toolrelay/in_doubt"]) for r in results] == [
        ("tool_error", False),
        ("invalid", False),
        ("failed", False),
        ("timed_out", True),
    ]
    declined, _, crashed, doubted = results
    assert text(declined) == "Out of stock."
    assert "out of paper" not in crashed.model_dump_json()
    assert "may or may not have taken effect" in text(doubted)


async def test_progress_arrives_while_the_tool_runs(session, parcel):
    heard = []

    async def hear(*progress):
        heard.append(progress)
        parcel.let_through()

    async with session() as client:
        result = await client.call_tool("send", parcel.arguments, progress_callback=hear)
    assert (text(result), heard[-1]) == ("sent", (0.5, 1, "Sending"))


@pytest.mark.parametrize("decision", ["approve", "deny"])
async def test_a_call_waits_for_the_inbox(stack, session, decision):
    heard = asyncio.Queue()

    async def hear(progress, total, message):
        heard.put_nowait(message)

    async with session() as client:
        asked = asyncio.create_task(client.call_tool("refund", {"cents": 5}, None, hear))
        call = await asyncio.to_thread(waiting_call, stack)
        while call.id not in (await heard.get() or ""):
            pass
        getattr(stack.client, decision)(call.id)
        result = await asked
    assert result.is_error == (decision == "deny")
    assert (text(result) == "refunded 5") == (decision == "approve")


async def test_cancelling_a_call_cancels_its_run(stack, session, parcel):
    async with session() as client:
        asked = asyncio.create_task(client.call_tool("send", parcel.arguments))
        call = await asyncio.to_thread(running_call, stack, parcel)
        asked.cancel()
        run = await asyncio.to_thread(stack.client.wait, call.run_id, max_wait=60)
    assert run.status == "cancelled"


async def test_a_conversation_id_carries_dedupe_across_calls(session, parcel):
    name = parcel.arguments["path"][-100:]
    async with session(headers={"X-Toolrelay-Conversation-Id": name}) as client:
        assert text(await client.call_tool("charge", parcel.arguments)) == "charged"
        for meta in (None, {"toolrelay/conversation_id": name}):
            repeat = await client.call_tool("charge", parcel.arguments, meta=meta)
            note, result = text(repeat).split("\n\n")
            assert "was not run again" in note
            assert (result, repeat.is_error) == ("charged", False)
        assert parcel.marks == 1
        await client.call_tool("charge", parcel.arguments, meta={"toolrelay/conversation_id": "b"})
        assert parcel.marks == 2
        with pytest.raises(MCPError, match="must be text"):
            await client.call_tool("add", meta={"toolrelay/conversation_id": 7})


async def test_a_background_call_is_accepted_at_once(stack, session, parcel):
    async with session() as client:
        result = await client.call_tool("post", parcel.arguments)
    assert not result.is_error
    call_id = result.meta["toolrelay/call_id"]
    assert call_id in text(result)
    parcel.let_through()
    wait_for(lambda: stack.client.get_call(call_id).result == "posted")


async def test_no_argument_or_context_value_is_logged_even_at_debug_level(stack, session):
    async with session(headers={"X-Toolrelay-Context": '{"token": "hush-1"}'}) as client:
        assert "hush-1" in text(await client.call_tool("whoami"))
        await client.call_tool("add", {"a": "hush-2"})
    assert not any("hush-" in each.logs() for each in stack.orchestrators)


def test_an_older_client_cancels_neither_by_hanging_up_nor_from_another_session(stack, parcel):
    asked = message("tools/call", 1, name="send", arguments=parcel.arguments)
    with connect(stack.url, OWNER) as http:
        with http.stream("POST", "/mcp", json=asked, headers=ACCEPT | {"Mcp-Session-Id": "a"}):
            call = running_call(stack, parcel)
        cancel = message("notifications/cancelled", requestId=1)
        response = http.post("/mcp", json=cancel, headers=ACCEPT | {"Mcp-Session-Id": "b"})
    assert response.status_code == 202
    parcel.let_through()
    assert stack.client.wait(call.run_id).status == "completed"


def test_a_cancellation_that_overtakes_its_call_still_cancels_it(stack):
    with connect(stack.url, OWNER) as http:
        http.headers.update(ACCEPT | {"Mcp-Session-Id": "overtaken"})
        http.post("/mcp", json=message("notifications/cancelled", requestId=1))
        asked = message("tools/call", 1, name="refund", arguments={"cents": 1})
        assert '"isError":true' in http.post("/mcp", json=asked).text
    assert stack.client.runs().runs[0].status == "cancelled"


def test_bad_requests_are_refused_without_a_redirect(stack):
    with connect(stack.url, OWNER) as http:
        http.headers.update(ACCEPT | {"Content-Type": "application/json"})
        assert http.post("/mcp", content="{").json()["error"]["code"] == types.PARSE_ERROR
        assert http.post("/mcp", content=" " * 100_001).status_code == 413
        assert http.post("/mcp", headers={"X-Toolrelay-Context": "7"}).status_code == 422
        assert http.get("/mcp").status_code == 405
        assert http.post("/mcp", json=message("ping", 1)).status_code == 200


def test_an_orchestrator_starts_without_importing_the_sdk():
    program = "import sys, toolrelay.orchestrator.main; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
