"""What the three APIs are sent, and how their replies are read."""

import asyncio
import base64
import json
from dataclasses import replace

import pytest

from tests.quick.orchestrator.providers.sdk_types import check_against_sdk
from tests.quick.orchestrator.providers.wire import (
    FIND,
    Picky,
    ask,
    ask_with,
    call,
    chunk,
    completion,
    config,
    question,
    read,
    rows,
    settings,
)
from toolrelay.config.models import ANTHROPIC_URL, OPENAI_URL, Server
from toolrelay.orchestrator.providers import ModelError
from toolrelay.orchestrator.providers.records import Adjustment
from toolrelay.orchestrator.providers.request import build_request
from toolrelay.testing import RawReply, ScriptedModel, ToolCall

every_api = pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
signing_apis = pytest.mark.parametrize("api", ["responses", "anthropic"])
USER = {"role": "user", "content": "Hello"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}}


def providers_own(api):
    return Server(ANTHROPIC_URL if api == "anthropic" else OPENAI_URL, "", "", "")


def after(reply, content="found", **changes):
    """The prompt of the turn that follows this reply."""
    results = [{"role": "tool", "tool_call_id": c.id, "content": content} for c in reply.calls]
    natives = {1: reply.native} if reply.native else {}
    return question(messages=[USER, reply.message, *results], natives=natives, **changes)


@every_api
@pytest.mark.parametrize(
    "choice", ["required", "none", {"type": "function", "function": {"name": "find"}}]
)
def test_a_request_with_everything_in_it_fits_the_sdks_types(api, choice):
    first = ask([ToolCall("find"), ToolCall("find")], model_api=api).reply
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}}
    prompt = after(
        first,
        content=[{"type": "text", "text": "A chart."}, IMAGE],
        tools=[FIND, FIND.model_copy(update={"name": "exact", "strict": True})],
        tool_choice=choice,
        params={"max_tokens": 99, "reasoning_effort": "low", "stop": "END", "seed": 1},
        stream=True,
        failed_calls={first.calls[0].id},
        answer_schema=schema,
    )
    prompt = replace(
        prompt, messages=[{"role": "system", "content": "Be brief."}, *prompt.messages], natives={}
    )
    body = build_request(prompt, config(api, server=providers_own(api))).body
    check_against_sdk(api, body)
    assert "iVBORw==" in json.dumps(body)
    assert "iVBORw==" not in json.dumps(build_request(prompt, config(api, images=False)).body)


def test_the_check_against_the_types_can_fail():
    body = build_request(question(), config("anthropic")).body
    for wrong in ({"max_output_tokens": 1}, {"messages": [{"role": "tool", "content": "x"}]}):
        with pytest.raises(AssertionError):
            check_against_sdk("anthropic", body | wrong)


def test_responses_are_not_stored_and_both_new_apis_ask_for_caching():
    body = build_request(question(), config("responses")).body
    assert (body["store"], body["tools"][0]["strict"]) == (False, False)
    assert build_request(question(), config("anthropic")).body["cache_control"] == {
        "type": "ephemeral"
    }


def test_plain_text_is_sent_as_a_string():
    assert build_request(question(), config("responses")).body["input"] == "Hello"
    talk = [USER, {"role": "assistant", "content": "Hi"}, USER]
    assert build_request(question(messages=talk), config("anthropic")).body["messages"] == talk


@signing_apis
def test_text_beside_an_image_stays_a_part(api):
    parts = [{"type": "text", "text": "Hello"}, IMAGE]
    body = build_request(question(messages=[USER | {"content": parts}]), config(api)).body
    [message] = body.get("input") or body["messages"]
    assert len(message["content"]) == 2


@pytest.mark.parametrize(("calls", "is_marked"), [(1, False), (10, True)])
def test_the_cache_is_also_marked_before_a_turn_too_wide_to_look_back_over(calls, is_marked):
    reply = read(completion(*(call(id=f"c{n}") for n in range(calls))))
    first = build_request(after(reply), config("anthropic")).body["messages"][0]
    assert ("cache_control" in json.dumps(first)) is is_marked


@signing_apis
def test_a_last_turns_schema_reaches_a_server_that_ignores_this_apis_field_for_it(api):
    prompt = after(read(completion(call())), tool_choice="none", answer_schema={"type": "object"})
    seen = []
    with ScriptedModel(lambda request: seen.append(request) or "{}") as server:
        asyncio.run(ask_with(settings(server.url, model_api=api), prompt))
    [request] = seen
    assert (request.question, request.turn, request.results) == ("Hello", 1, ["found"])
    if api == "responses":
        assert request.raw["response_format"]["json_schema"]["schema"] == {"type": "object"}
    else:
        assert "JSON" in request.raw["messages"][-1]["content"]
    own = build_request(prompt, config(api, server=providers_own(api))).body
    assert "response_format" not in own
    assert "Answer now" not in json.dumps(own)


def cache_key(model="m", **changes):
    prompt = question(**{"conversation": "shop:ana"} | changes)
    return build_request(prompt, config("responses", model=model)).body["prompt_cache_key"]


CACHE_KEYS = {
    "a later turn": ({"messages": [USER, {"role": "assistant", "content": "Hi"}, USER]}, True),
    "other tools and parameters": ({"tools": [], "params": {"temperature": 0}}, True),
    "another conversation": ({"conversation": "shop:bo"}, False),
    "another tenant's of the same name": ({"conversation": "bank:ana"}, False),
    "another model": ({"model": "other"}, False),
}


@pytest.mark.parametrize(("changes", "is_same"), **rows(CACHE_KEYS))
def test_each_conversation_has_its_own_cache_key(changes, is_same):
    assert (cache_key(**changes) == cache_key()) is is_same


def test_a_cache_key_is_short_and_names_nobody_unless_the_caller_gives_it():
    key = cache_key(conversation="shop:" + "Zoë@example.com" * 20)
    assert len(key) <= 64
    assert key.isalnum()
    assert cache_key(params={"prompt_cache_key": "mine"}) == "mine"


def encoded(content, head="data:text/plain;base64,"):
    return head + base64.b64encode(content).decode()


def as_text(text):
    return "document", {"type": "text", "media_type": "text/plain", "data": text}


def in_base64(kind, media_type, content):
    return kind, {"type": "base64", "media_type": media_type, "data": encoded(content, "")}


FILES = {
    "text": (encoded("Zoë".encode()), as_text("Zoë")),
    "CSV from Excel": (encoded(b"\xef\xbb\xbfa,b", "data:text/csv;base64,"), as_text("a,b")),
    "JSON": (encoded(b"{}", "data:application/json;base64,"), as_text("{}")),
    "Latin-1": (encoded(b"Zo\xeb", "data:text/plain;charset=latin-1;base64,"), as_text("Zoë")),
    "a bare PDF": (encoded(b"%PDF-1.7", ""), in_base64("document", "application/pdf", b"%PDF-1.7")),
    "an image": (
        encoded(b"\x89PNG", "data:image/png;base64,"),
        in_base64("image", "image/png", b"\x89PNG"),
    ),
}


@pytest.mark.parametrize(("data", "expected"), **rows(FILES))
def test_a_file_goes_to_anthropic_in_the_form_for_its_kind(data, expected):
    part = {"type": "file", "file": {"filename": "a", "file_data": data}}
    body = build_request(question(messages=[USER | {"content": [part]}]), config("anthropic")).body
    [block] = body["messages"][0]["content"]
    assert (block["type"], block["source"]) == expected
    check_against_sdk("anthropic", body)


@pytest.mark.parametrize(
    ("url", "provider", "names"),
    [
        ("https://api.openai.com/v1", "openai", ["max_completion_tokens"]),
        ("https://a.openai.azure.com/openai/v1", "azure.ai.openai", ["max_completion_tokens"]),
        ("https://api.deepseek.com", "deepseek", ["max_completion_tokens", "max_tokens"]),
        ("http://box.ai:11434/v1", "openai", ["max_completion_tokens", "max_tokens"]),
    ],
)
def test_a_cap_goes_under_both_names_unless_the_provider_is_known_to_read_it(url, provider, names):
    model = config(server=Server(url, "", "", ""))
    body = build_request(question(params={"max_completion_tokens": 9}), model).body
    assert [name for name, value in body.items() if value == 9] == names
    assert model.provider == provider


REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
THINKING = {"type": "thinking", "thinking": "Hm", "signature": "sealed"}


def native_reply(api, *ids, **more):
    if api == "responses":
        calls = [
            {"type": "function_call", "call_id": i, "name": "find", "arguments": "{}"} for i in ids
        ]
        return {"status": "completed", "output": [REASONING, {"type": "novel"}, *calls], **more}
    uses = [{"type": "tool_use", "id": id, "name": "find", "input": {}} for id in ids]
    return {"stop_reason": "tool_use", "content": [THINKING, {"type": "novel"}, *uses], **more}


@signing_apis
def test_reasoning_goes_back_whole_only_to_the_same_model_after_the_same_prefix(api):
    prompt = after(read(native_reply(api, "a"), api))

    def replayed(prompt=prompt, adjustments=(), **changes):
        sent = json.dumps(build_request(prompt, config(api, **changes), adjustments).body)
        assert '"found"' in sent
        return "sealed" in sent and "novel" in sent

    assert replayed()
    assert not replayed(model="another")
    assert not replayed(replace(prompt, tools=[]))
    assert not replayed(replace(prompt, messages=[USER | {"content": "Hi"}, *prompt.messages[1:]]))
    assert not replayed(adjustments=[Adjustment.NO_NATIVES])


@signing_apis
def test_calls_past_the_limit_stay_in_the_replayed_turn_and_are_answered(api):
    reply = read(native_reply(api, "a", "b", "c"), api, max_calls=1)
    sent = json.dumps(build_request(after(reply), config(api)).body)
    assert (len(reply.calls), sent.count("too many calls at once"), "sealed" in sent) == (
        1,
        2,
        True,
    )


@signing_apis
def test_reasoning_that_the_server_refuses_is_left_out_of_the_same_try(api):
    words = {"responses": "invalid_encrypted_content", "anthropic": "Invalid signature in thinking"}
    server = Picky(lambda body: "sealed" in json.dumps(body) and words[api], api)
    [(reply, refusals)] = server.ask(lambda model: after(read(native_reply(api, "a"), api, model)))
    assert (reply.text, refusals) == ("Done.", 1)


@pytest.mark.parametrize(
    ("api", "ending", "cut_off"),
    [
        (
            "responses",
            {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
            "length",
        ),
        ("responses", {"status": "incomplete"}, "unknown_finish_reason"),
        ("responses", {"status": "in_progress"}, "unknown_finish_reason"),
        ("anthropic", {"stop_reason": "max_tokens"}, "length"),
        ("anthropic", {"stop_reason": "model_context_window_exceeded"}, "length"),
        ("anthropic", {"stop_reason": "pause_turn"}, "unknown_finish_reason"),
    ],
)
def test_a_turn_that_did_not_end_by_itself_runs_no_call(api, ending, cut_off):
    reply = read(native_reply(api, "a", **ending), api)
    assert (reply.cut_off, reply.calls) == (cut_off, [])


@pytest.mark.parametrize(
    ("api", "ending", "kind"),
    [
        (
            "responses",
            {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
            "content_filter",
        ),
        (
            "responses",
            {"status": "failed", "error": {"code": "rate_limit_exceeded"}},
            "rate_limited",
        ),
        ("anthropic", {"stop_reason": "refusal"}, "content_filter"),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error"}}, "server_error"),
    ],
)
def test_errors_have_the_same_types_on_every_api(api, ending, kind):
    seen = ask(RawReply(native_reply(api, **ending)), model_api=api, model_attempts=1)
    assert seen.error.type == f"model_{kind}"


@every_api
def test_a_stream_that_stops_short_is_no_reply(api):
    seen = ask(RawReply(chunks=[{"type": "ping"}]), model_api=api, model_attempts=1)
    assert seen.error.type == "model_cut_off"


def test_usage_counts_the_cache_and_reasoning_alike():
    details = {"input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}
    usages = {
        "responses": {"input_tokens": 100, "output_tokens": 5, **details},
        "anthropic": {
            "input_tokens": 10,
            "output_tokens": 5,
            "cache_read_input_tokens": 60,
            "cache_creation_input_tokens": 30,
        },
    }
    for api, usage in usages.items():
        found = read(native_reply(api, "a", usage=usage), api).usage
        assert (found.total_tokens, found.cached_tokens, found.cache_write_tokens) == (105, 60, 30)


def test_commentary_is_not_the_answer():
    def said(text, phase):
        return {
            "type": "message",
            "phase": phase,
            "content": [{"type": "output_text", "text": text}],
        }

    output = [said("Let me see.", "commentary"), said("42", "final_answer")]
    assert read({"status": "completed", "output": output}, "responses").text == "42"


def test_a_model_that_cannot_be_forced_is_asked_in_words():
    refusal = RawReply({"error": {"message": "tool_choice: any is not supported"}}, status=400)
    forced = question(tool_choice="required")
    seen = ask(refusal, ToolCall("find"), asked=forced, model_api="anthropic")
    assert (len(seen.reply.calls), seen.requests[1]["tool_choice"]) == (1, {"type": "auto"})


def test_calls_in_a_second_choice_run():
    body = completion(content="Looking.", finish="stop")
    body["choices"] += completion(call())["choices"]
    assert [(c.name, read(body).text) for c in read(body).calls] == [("find", "Looking.")]


def test_streamed_fragments_of_reasoning_become_one_signed_block():
    block = {"type": "reasoning.text", "index": 0}
    pieces = [{"text": "One "}, {"text": "two"}, {"signature": "sealed"}]
    chunks = [chunk(reasoning_details=[block | piece]) for piece in pieces]
    chunks += [chunk(content=[{"type": "thinking", "thinking": word}]) for word in ("H", "m")]
    message = ask(RawReply(chunks=[*chunks, chunk(content="A", finish="stop")])).reply.message
    assert message["reasoning_details"] == [block | {"text": "One two", "signature": "sealed"}]
    assert message["content"] == [
        {"type": "thinking", "thinking": "Hm"},
        {"type": "text", "text": "A"},
    ]


def test_a_fallback_gets_neither_the_first_servers_fields_nor_its_parameters():
    first = read(completion(call(id="functions.find:0"), reasoning_content="Hm"))
    prompt = after(first, params={"temperature": 0, "service_tier": "flex"})
    body = build_request(prompt, config(model="other"), [Adjustment.FALLBACK]).body
    assert body.keys() == {"model", "messages", "tools", "temperature"}
    assert body["messages"][1].keys() == {"role", "content", "tool_calls"}
    assert body["messages"][2]["tool_call_id"] == body["messages"][1]["tool_calls"][0]["id"]


@every_api
def test_a_reply_of_another_api_is_named_as_such(api):
    with pytest.raises(ModelError, match="which API that server speaks"):
        read({"result": "ok"}, api)
