"""What is sent to the server."""

import asyncio
import copy
import json
import socket

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.quick.orchestrator.providers.wire import (
    FIND,
    ask,
    ask_with,
    call,
    chunk,
    completion,
    question,
    rows,
    settings,
)
from toolrelay.errors import ToolrelayError
from toolrelay.orchestrator.providers import ModelError, Models, endpoint
from toolrelay.testing.scripted import RawReply, ScriptedModel

IDLE = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE
BETWEEN = socket.TCP_KEEPINTVL

BARE = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
FUNCTION = {
    "name": "find",
    "description": "Find.",
    "parameters": {"type": "object", "properties": {}},
}
TOOLS = {"tools": [{"type": "function", "function": FUNCTION}]}
BODIES = {
    "nothing optional": ({}, TOOLS),
    "no tools": ({"tools": [], "tool_choice": "none", "params": {"parallel_tool_calls": True}}, {}),
    "a tool choice": ({"tool_choice": "required"}, TOOLS | {"tool_choice": "required"}),
    "parameters": ({"params": {"temperature": 0, "seed": None}}, TOOLS | {"temperature": 0}),
    "parameters that are ours": ({"params": {"model": "x", "stream_options": {}}}, TOOLS),
    "a stream": (
        {"stream": True},
        TOOLS | {"stream": True, "stream_options": {"include_usage": True}},
    ),
}


@pytest.mark.parametrize(("changes", "added"), **rows(BODIES))
def test_only_what_was_set_is_sent(changes, added):
    assert ask("A", asked=question(**changes)).requests == [BARE | added]


def test_listed_fields_are_stripped_from_the_body_the_messages_and_the_calls():
    turn = {"role": "assistant", "reasoning": "Hm", "tool_calls": [call(extra_content={"a": 1})]}
    messages = [*BARE["messages"], turn, {"role": "tool", "tool_call_id": "call_1", "content": "x"}]
    history = copy.deepcopy(messages)
    asked = question(messages=messages, stream=True)
    [sent] = ask("A", asked=asked, strip_fields="reasoning,extra_content,stream_options").requests
    assert sent["messages"][1] == {"role": "assistant", "tool_calls": [call()]}
    assert "stream_options" not in sent
    assert messages == history


@pytest.mark.parametrize("ending", [[], [{"role": "assistant", "content": ""}]])
def test_a_history_that_ended_without_an_answer_gets_one_in_the_request_only(ending):
    [user] = BARE["messages"]
    turn = [
        {"role": "assistant", "content": None, "tool_calls": [call()]},
        {"role": "tool", "tool_call_id": "call_1", "content": "x"},
    ]
    messages = [user, *turn, *ending, user]
    history = copy.deepcopy(messages)
    [sent] = ask("A", asked=question(messages=messages)).requests
    bridge = {"role": "assistant", "content": "(No reply was given.)"}
    assert sent["messages"] == [user, *turn, bridge, user]
    assert messages == history


def test_a_request_that_cannot_be_encoded_fails_clearly():
    seen = ask("A", asked=question(messages=[{"role": "user", "content": "\ud83d"}]))
    assert (seen.error.type, seen.requests) == ("model_bad_request", [])


CREDENTIALS = {
    "no key": ("http://{}/v1", None, None, ""),
    "a key": ("http://{}/v1/", " sk-1234\n", "Bearer sk-1234", ""),
    "a password in the URL": ("http://me:p%40ss@{}/v1", None, "Basic bWU6cEBzcw==", ""),
    "a query in the URL": ("http://{}/v1?api-version=1", "k", "Bearer k", "?api-version=1"),
}


@pytest.mark.parametrize(("url", "key", "authorization", "query"), **rows(CREDENTIALS))
def test_the_server_gets_the_credentials_that_were_set(url, key, authorization, query):
    async def echo(request):
        seen = f"{request.headers.get('Authorization')} {request.path_qs} {request.content_type}"
        return web.json_response(completion(content=seen))

    async def exchange():
        async with RawTestServer(echo) as server:
            return await ask_with(settings(url.format(f"127.0.0.1:{server.port}"), key))

    expected = f"{authorization} /v1/chat/completions{query} application/json"
    assert asyncio.run(exchange()).reply.text == expected


def test_with_neither_url_nor_key_nothing_is_contacted(monkeypatch):
    monkeypatch.delattr("openai.AsyncOpenAI")
    assert not Models(settings(None)).configured
    error = asyncio.run(ask_with(settings(None))).error
    assert error.type == "model_not_configured"
    assert "OPENAI_BASE_URL" in error.message


@pytest.mark.parametrize(
    "url", ["127.0.0.1:9/v1", "ftp://127.0.0.1", "http://", "http://me:secret@127.0.0.1:port"]
)
def test_a_malformed_url_fails_at_start_without_being_quoted(url):
    with pytest.raises(ToolrelayError, match="OPENAI_BASE_URL must be") as raised:
        Models(settings(url))
    assert "secret" not in str(raised.value)


def test_a_malformed_key_fails_at_start():
    with pytest.raises(ToolrelayError, match="OPENAI_API_KEY holds"):
        Models(settings("http://127.0.0.1:9/v1", "“sk-1234”"))


def test_256_requests_are_in_flight_at_once():
    everyone = asyncio.Barrier(256)

    async def script(request):
        await everyone.wait()
        return request.question

    async def ask_all(url):
        model = Models(settings(url))
        asked = [question(messages=[{"role": "user", "content": str(n)}]) for n in range(256)]
        replies = await asyncio.gather(*map(model.get("m").try_once, asked))
        await model.close()
        return [reply.text for reply, _ in replies]

    with ScriptedModel(script) as server:
        assert asyncio.run(ask_all(server.url)) == [str(n) for n in range(256)]


@pytest.mark.parametrize(
    "route", ["direct", "through a proxy", "past a proxy", "after a redirect", "to Messages"]
)
def test_a_connection_is_kept_alive_while_the_model_is_silent(monkeypatch, route):
    options = []

    async def note_options(request):
        port = request.transport.get_extra_info("peername")[1]
        [found] = (c for c in psutil.Process().net_connections() if c.laddr.port == port)
        with socket.fromfd(found.fd, socket.AF_INET, socket.SOCK_STREAM) as client:
            options.append(bool(client.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)))
            options.extend(client.getsockopt(socket.IPPROTO_TCP, each) for each in (IDLE, BETWEEN))
        return web.Response(status=401)

    async def exchange():
        async def redirect(request):
            return web.Response(status=307, headers={"Location": str(server.make_url("/v1"))})

        async with RawTestServer(note_options) as server, RawTestServer(redirect) as other:
            url = f"http://127.0.0.1:{(other if route == 'after a redirect' else server).port}"
            if "proxy" in route:
                monkeypatch.setenv("http_proxy", url)
            url = "http://model.invalid" if route == "through a proxy" else url
            await ask_with(settings(url, model_api="anthropic" if "Messages" in route else "chat"))

    asyncio.run(exchange())
    assert options == [True, 60, 60]


@pytest.mark.parametrize("after", ["its end", "silence", "more events", "a hang-up"])
def test_a_stream_counts_whatever_follows_its_last_event(monkeypatch, after):
    """And if that is the response's end, in a packet of its own, the connection is used again."""
    ports = []
    if after == "its end":
        monkeypatch.setattr(endpoint, "_STREAM_END_SECONDS", 60)

    async def answer(request):
        ports.append(request.transport.get_extra_info("peername")[1])
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        event = json.dumps(chunk(content="Hello", finish="stop"))
        await stream.write(f"data: {event}\n\ndata: [DONE]\n\n".encode())
        await asyncio.sleep(3600 if after == "silence" else 0.01)
        if after == "more events":
            await stream.write(b"event: error\ndata: late\n\n")
        elif after == "a hang-up":
            request.transport.abort()
        return stream

    async def ask_twice():
        async with RawTestServer(answer) as server:
            models = Models(settings(f"http://127.0.0.1:{server.port}"))
            replies = [await models.get("m").try_once(question(stream=True)) for _ in range(2)]
            await models.close()
        return [reply.text for reply, _ in replies]

    assert asyncio.run(ask_twice()) == ["Hello", "Hello"]
    assert after != "its end" or ports[0] == ports[1]


def test_a_request_has_its_length_and_host_also_after_a_redirect():
    seen = []

    async def answer(request):
        seen.append((request.content_length == len(await request.read()), request.host))
        if request.path != "/moved":
            return web.Response(status=307, headers={"Location": "/moved"})
        return web.json_response(completion(content="Hello", finish="stop"))

    async def exchange():
        async with RawTestServer(answer) as server:
            await ask_with(settings(f"http://127.0.0.1:{server.port}"))
            return f"127.0.0.1:{server.port}"

    host = asyncio.run(exchange())
    assert seen == [(True, host)] * 2


def check(url, **changes):
    async def run():
        model = Models(settings(url, **changes))
        try:
            await model.check(model.default)
        finally:
            await model.close()

    asyncio.run(run())


@pytest.mark.parametrize("choice", [None, "none"])
@pytest.mark.parametrize("finish", ["stop", "MALFORMED_FUNCTION_CALL", "content_filter"])
def test_a_reply_is_priced_though_it_is_of_no_use(tmp_path, finish, choice):
    async def ask_once(url):
        (file := tmp_path / "models.toml").write_text("[models.m]\nprice = {input=2, output=8}")
        models = Models(settings(url, models_file=file))
        error, _ = await models.get("m").try_once(question(tool_choice=choice))
        await models.close()
        return (error.reply or error).usage

    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    with ScriptedModel(lambda _: RawReply(completion(finish=finish, usage=usage))) as server:
        assert asyncio.run(ask_once(server.url)).cost == "0.00208"


def test_the_check_asks_the_default_model_once():
    with ScriptedModel(["OK"]) as server:
        check(server.url, model="m")
    assert [request["model"] for request in server.requests] == ["m"]

    with ScriptedModel([RawReply(status=503)]) as server, pytest.raises(ModelError, match="503"):
        check(server.url, model="m")
    assert len(server.requests) == 1


def test_without_a_default_model_the_check_finds_a_wrong_url():
    with ScriptedModel([]) as server:
        check(server.url)
        with pytest.raises(ModelError, match="ends in /v1"):
            check(server.url.removesuffix("/v1"))


def test_a_keyword_that_a_server_refuses_is_stripped_from_the_schemas():
    closed = {"type": "object", "properties": {"additionalProperties": {}}}
    schema = {**closed, "properties": {"inner": {**closed, "additionalProperties": False}}}
    asked = question(tools=[FIND.model_copy(update={"parameters": schema})])
    [sent] = ask("A", asked=asked, strip_fields="additionalProperties").requests
    assert sent["tools"][0]["function"]["parameters"]["properties"] == {"inner": closed}


@pytest.mark.parametrize("loose", ["^file_", "a$", "a"])
def test_a_server_that_takes_only_anchored_patterns_gets_the_others_in_words(loose):
    def text(pattern):
        return {"type": "string", "pattern": pattern}

    properties = {"many": {"type": "array", "items": text(loose)}, "pattern": text("^a+$")}
    tool = FIND.model_copy(update={"parameters": {"type": "object", "properties": properties}})
    said = "JSON schema conversion failed:\nPattern must start with '^' and end with '$'"
    refusal = RawReply({"error": {"code": 400, "message": said}}, status=400)

    async def ask_twice(url):
        models = Models(settings(url))
        for _ in range(2):
            await models.get("m").try_once(question(tools=[tool]))
        await models.close()

    with ScriptedModel(lambda _: "A" if len(server.requests) > 1 else refusal) as server:
        asyncio.run(ask_twice(server.url))
    first, *later = (r["tools"][0]["function"]["parameters"]["properties"] for r in server.requests)
    in_words = {"type": "string", "description": f'Also, in JSON Schema: {{"pattern":"{loose}"}}'}
    assert first == properties
    assert later == [properties | {"many": {"type": "array", "items": in_words}}] * 2
