"""Whatever a server writes, what can be read of it is kept, and its tool runs once."""

import asyncio
import base64
import json

import pytest
from structlog.testing import capture_logs

from tests.quick.tools.mcp.serving import call_that_gave, listing_of, scripted, with_tools
from toolrelay import ToolContext
from toolrelay.tools.execution.outcomes import from_exception
from toolrelay.tools.sources.mcp import over_stdio
from toolrelay.tools.sources.mcp.messages import UNREADABLE
from toolrelay.tools.sources.mcp.over_stdio import _Output

pytestmark = pytest.mark.timeout(60)

PAID = '{"content":[{"type":"text","text":"Paid"}]}'
PNG = b"\x89PNG\r\n\x1a\n" + b"\xfb\xff\xfe" * 9


def reply(result):
    text = result if isinstance(result, str) else json.dumps(result)
    return f'{{"jsonrpc":"2.0","id":ID,"result":{text}}}'


def text(said):
    return {"type": "text", "text": said}


def answers(folder, *outputs, **habits):
    """What each call returns or raises, when the server writes this for it."""

    async def use(tools):
        calls = [asyncio.wait_for(tools["say"](ToolContext(), say=say), 20) for say in outputs]
        return [(await asyncio.gather(call, return_exceptions=True))[0] for call in calls], tools

    given, tools = with_tools(scripted(folder, **habits), use)
    assert (folder / "requests").read_text().count("tools/call") == len(outputs)
    return given, tools["say"]


def call_with(folder, output):
    [answer], _ = answers(folder, output)
    return call_that_gave(answer)


@pytest.mark.parametrize(
    ("output", "content"),
    [
        ("Loading... " + reply(PAID), "Paid"),
        ('\x1b[32m{"level": "info"}\x1b[0m 50%\r' + reply(PAID) + " done", "Paid"),
        ("\xef\xbb\xbf" + reply(PAID), "Paid"),
        ('{"jsonrpc":"2.0","method":"notifications/x"}' + reply(PAID), "Paid"),
        ('{"id":ID,"error":"only a log"}\n' + reply(PAID), "Paid"),
        (f"sending {reply(PAID)[:45]}\n{reply(PAID)}", "Paid"),
        (reply(json.dumps(json.loads(PAID), indent=2)), "Paid"),
        (f"[{reply(PAID)}]", "Paid"),
        (reply(PAID + ',"error":null'), "Paid"),
        (reply(PAID + ',"error":{}'), "Paid"),
        (reply(PAID + ',"error":{"code":0,"message":""}'), "Paid"),
        (reply({"content": [text("Paid \ud83d")]}), "Paid \ufffd"),
        (reply({"content": [text("\ude00 \U0001f600")]}), "\ufffd \U0001f600"),
        (reply(PAID.replace("Paid", "Pay\xe9")), "Pay\ufffd"),
        (reply(PAID.replace("Paid", "Paid\tin\nfull")), "Paid\tin\nfull"),
        (reply({}), "(no output)"),
        (reply("null"), "(no output)"),
        ('{"jsonrpc":"2.0","id":ID}', "(no output)"),
        (reply('"Paid"'), "Paid"),
        (reply({"content": "Paid"}), "Paid"),
        (reply({"content": text("Paid"), "isError": None, "_meta": []}), "Paid"),
        (reply({"structuredContent": {"paid": True}}), '{"paid":true}'),
        (reply({"receipt": 7}), '{"receipt":7}'),
        (reply({"content": [{"type": "video"}, text("Paid")]}), '{"type":"video"}\nPaid'),
        (reply({"content": [], "structuredContent": {"a": float("nan")}}), '{"a":"NaN"}'),
        (reply(f'{{"structuredContent":[{"9" * 5000}]}}'), f'["{"9" * 5000}"]'),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_an_odd_reply_is_read(tmp_path, output, content):
    call = call_with(tmp_path, output)
    assert (call.status, call.content) == ("succeeded", content)


@pytest.mark.parametrize(
    "output",
    [
        reply(PAID),
        reply(PAID) + "\r",
        "Loading... " + reply(PAID),
        "Content-Length: 79\r\n\r\n" + reply(PAID),
        '{"jsonrpc":"2.0","method":"notifications/x"}' + reply(PAID),
        reply(json.dumps(json.loads(PAID), indent=2)),
    ],
    ids=range(6),
)
def test_a_reply_with_no_line_end_is_read(tmp_path, output):
    given, _ = answers(tmp_path, output, output, end="")
    assert [each.text for each in given] == ["Paid", "Paid"]


def test_a_reply_that_pauses_after_an_inner_message_is_not_taken_for_that():
    start = b'{"jsonrpc":"2.0","id":2,"result":{"node":{"jsonrpc":"2.0","id":1,"result":"0x1"}'
    output = _Output(print)
    assert output.feed(start) + output.release() == []
    assert output.seconds_to_wait() is None
    assert [each.id for each in output.feed(b"}}\n")] == [2]


@pytest.mark.parametrize(
    ("start", "end", "ids"),
    [
        (b'{"jsonrpc":"2.0","id":1,"result":{"text":"', b'"}}', [1, 2]),
        (b'{"jsonrpc":"2.0","result":{"text":"', b'"},"id":1}', [1, 2]),
        (b"Downloading", b"", [2]),
    ],
)
def test_an_endless_line_takes_bounded_memory_and_costs_only_its_own_call(
    monkeypatch, start, end, ids
):
    monkeypatch.setattr(over_stdio, "_MAX_LINE_BYTES", 10_000)
    output = _Output(lambda *_: None)
    for chunk in [start, *[b"x" * 4000] * 100]:
        assert output.feed(chunk) == []
        assert len(output._partial) < 20_000

    *cut, following = output.feed(end + b'\n{"jsonrpc":"2.0","id":2,"result":{}}\n')

    assert [each.id for each in (*cut, following)] == ids
    assert all(each.error.code == UNREADABLE for each in cut)
    assert following.result == {}


@pytest.mark.parametrize("fields", ['"error":{}', '"error":""', '"result":null,"error":{}'])
def test_an_empty_error_is_no_success(tmp_path, fields):
    call = call_with(tmp_path, f'{{"jsonrpc":"2.0","id":ID,{fields}}}')
    assert (call.status, call.error.type) == ("failed", "mcp_error")


@pytest.mark.parametrize(
    "output",
    [
        reply(PAID.replace("Paid", 'Paid "in full"')),
        reply(PAID)[:-4],
        '{"result":{"content":[{"text":"Paid" 50% }]},"jsonrpc":"2.0","id":ID}',
    ],
)
def test_a_reply_that_is_not_json_ends_the_call_and_is_not_tried_again(tmp_path, output):
    (error, following), say = answers(tmp_path, output, reply(PAID))
    outcome = from_exception(say, error, context={})
    assert (outcome.error_type, outcome.final, outcome.harmless) == ("mcp_unreadable", True, False)
    assert "Paid" in outcome.content
    assert following.text == "Paid"


@pytest.mark.parametrize(
    ("texts", "data", "content"),
    [
        (["Found 2 orders."], {"ids": [7, 8]}, 'Found 2 orders.\n{"ids":[7,8]}'),
        (["7"], {"result": [7, 8]}, '7\n{"result":[7,8]}'),
        (['{"ids": [7, 8]}'], {"ids": [7, 8]}, '{"ids": [7, 8]}'),
        (["Paid"], {"result": "Paid"}, "Paid"),
        (["7", "8"], {"result": [7, 8]}, "7\n8"),
    ],
)
def test_the_model_gets_the_text_and_any_data_that_it_leaves_out(tmp_path, texts, data, content):
    call = call_with(tmp_path, reply({"content": [*map(text, texts)], "structuredContent": data}))
    assert (call.content, call.result) == (content, data)


@pytest.mark.parametrize(
    "fields",
    [
        {"error": {"code": -32603, "message": "Order 7 is closed"}},
        {"error": {"code": -32603, "message": "Internal error", "data": "Order 7 is closed"}},
        {"error": {"code": "CLOSED", "message": "Order 7 is closed"}},
        {"error": "Order 7 is closed"},
        {"result": {"content": [text("No")], "structuredContent": ["Order 7"], "isError": True}},
        {"result": {"content": [text("Order 7 is closed")], "is_error": True}},
    ],
    ids=str,
)
def test_the_model_gets_the_servers_error(tmp_path, fields):
    call = call_with(tmp_path, '{"jsonrpc":"2.0","id":ID,' + json.dumps(fields)[1:])
    assert (call.status, "Order 7" in call.content) == ("failed", True)
    assert "Nothing was done" not in call.content


@pytest.mark.parametrize(
    "block",
    [
        {"data": base64.urlsafe_b64encode(PNG).decode(), "mimeType": "image/png"},
        {"data": base64.b64encode(PNG).decode().rstrip("="), "mimeType": "png"},
        {"data": f"data:image/png;base64,{base64.b64encode(PNG).decode()}"},
        {"source": {"data": base64.encodebytes(PNG).decode(), "media_type": "image/jpeg"}},
    ],
    ids=["URL-safe", "unpadded", "data URL", "source"],
)
def test_an_image_keeps_its_bytes(tmp_path, block):
    [answer], _ = answers(tmp_path, reply({"content": [{"type": "image", **block}]}))
    [image] = answer.value["files"]
    assert (image.read(), image.media_type) == (PNG, "image/png")


def test_files_beyond_the_limit_cost_only_themselves(tmp_path):
    sound = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
    call = call_with(tmp_path, reply({"content": [text("Paid"), *[sound] * 103]}))
    assert (call.status, len(call.files)) == ("succeeded", 100)
    assert call.content.startswith("Paid\n[3 of this result's files could not be kept.]")


def test_an_error_that_names_no_request_is_logged(tmp_path):
    stray = '{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Too long"}}'
    with capture_logs() as logs:
        assert call_with(tmp_path, f"{stray}\n{reply(PAID)}").content == "Paid"
    assert any("Too long" in each["line"] for each in logs if each["event"] == "mcp.stdout")


def test_a_server_that_crashes_while_its_child_holds_its_pipes_is_started_again(tmp_path):
    (error, following), say = answers(tmp_path, "crash", reply(PAID))
    assert from_exception(say, error, context={}).status == "lost"
    assert (following.text, "has restarted" in following.note) == ("Paid", True)


@pytest.mark.parametrize("how", ["exits", "answers and exits", "refuses everything"])
def test_a_server_that_needs_initialize_first_is_started_again_and_that_is_remembered(
    tmp_path, how
):
    async def use(tools):
        return await tools["say"](ToolContext(), say=reply(PAID))

    assert with_tools(scripted(tmp_path, unless_initialized=how), use).text == "Paid"
    assert (tmp_path / "requests").read_text().count("server/discover") == 1


@pytest.mark.parametrize(
    "hello",
    [{"serverInfo": {"name": "a"}}, {"capabilities": {"tools": True}}, {"capabilities": {}}],
    ids=str,
)
def test_an_odd_greeting_costs_no_tool(tmp_path, hello):
    listing = listing_of(scripted(tmp_path, hello=hello))
    assert (list(listing.tools), listing.down) == (["say"], None)
