"""ScriptedModel's Responses and Messages APIs, as the providers' own SDKs see them."""

import anthropic
import httpx2
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.quick.orchestrator.providers.wire import rows
from toolrelay.testing import RawReply, ScriptedModel, ToolCall

USER = {"role": "user", "content": "Hello"}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
PATHS = {"chat": "chat/completions", "responses": "responses", "anthropic": "messages"}


def script(request):
    if request.question == "Busy?":
        return RawReply({"error": {"message": "Slow down."}}, status=429)
    if request.turn == 0:
        return ToolCall("find", {"n": 1}, id="call_1")
    return repr((request.api, request.question, request.results, request.tools))


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(script, strict=True, tools_on_chat=False) as model:
        yield model


@pytest.fixture(scope="module")
def post(model):
    with httpx2.Client(base_url=model.url, timeout=60) as http:
        yield lambda api, body: http.post(PATHS[api], json=body)


def opening(api, schema=SCHEMA, **tool):
    if api == "responses":
        tools = [{"type": "function", "name": "find", "parameters": schema, "strict": False} | tool]
        return {"model": "m", "instructions": "Be brief", "tools": tools, "input": [dict(USER)]}
    tools = [{"name": "find", "input_schema": schema} | tool]
    return {
        "model": "m",
        "max_tokens": 99,
        "system": "Be brief",
        "tools": tools,
        "messages": [dict(USER)],
    }


def with_turn(api, items):
    body = opening(api)
    if api == "responses":
        result = {"type": "function_call_output", "call_id": "call_1", "output": "A"}
        body["input"] += [*items, result]
    else:
        result = {"type": "tool_result", "tool_use_id": "call_1", "content": "A"}
        body["messages"] += [
            {"role": "assistant", "content": items},
            {"role": "user", "content": [result]},
        ]
    return body


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_sdk_holds_a_conversation_over_responses(model, stream):
    def ask(body):
        if not stream:
            return Response.model_validate(client.responses.create(**body).to_dict())
        for event in (events := list(client.responses.create(**body, stream=True))):
            TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
        with client.responses.stream(**body) as joined:
            assert joined.get_final_response().output_text == events[-1].response.output_text
        return events[-1].response

    with openai.OpenAI(base_url=model.url, api_key="none", max_retries=0) as client:
        first = ask(opening("responses"))
        assert [item.type for item in first.output] == ["reasoning", "function_call"]
        second = ask(with_turn("responses", [item.to_dict() for item in first.output]))
    assert second.output_text == "('responses', 'Hello', ['A'], ['find'])"
    assert second.usage.total_tokens > 0


@pytest.mark.parametrize("stream", [False, True])
def test_the_anthropic_sdk_holds_a_conversation(model, stream):
    def ask(body):
        if not stream:
            return anthropic.types.Message.model_validate(client.messages.create(**body).to_dict())
        with client.messages.stream(**body) as events:
            return events.get_final_message()

    with anthropic.Anthropic(base_url=model.url, api_key="none", max_retries=0) as client:
        first = ask(opening("anthropic"))
        thinking, call = first.content
        assert (thinking.type, call.input, first.stop_reason) == ("thinking", {"n": 1}, "tool_use")
        second = ask(with_turn("anthropic", first.content))
        with pytest.raises(anthropic.RateLimitError):
            ask(opening("anthropic") | {"messages": [USER | {"content": "Busy?"}]})
    assert second.content[-1].text == "('anthropic', 'Hello', ['A'], ['find'])"
    assert second.usage.output_tokens > 1


def thought(body):
    return body["messages"][1]["content"][0]


CHANGES = {
    "no output": ("responses", lambda b: b["input"].pop(), "answers the call"),
    "encrypted": ("responses", lambda b: b["input"][1].update(encrypted_content="x"), "verified"),
    "a summary": ("responses", lambda b: b["input"][1].update(summary=[]), "verified"),
    "only an id": ("responses", lambda b: b["input"][1].pop("encrypted_content"), "not found"),
    "no reasoning": ("responses", lambda b: b["input"].pop(1), "required 'reasoning'"),
    "half the ids": ("responses", lambda b: b["input"][2].pop("id"), "required following"),
    "a null": ("responses", lambda b: b["input"][1].update(status=None), "Unknown parameter"),
    "instructions": ("responses", lambda b: b.update(instructions="Chat"), "verified"),
    "no result": ("anthropic", lambda b: b["messages"].pop(), "answers the call"),
    "a signature": ("anthropic", lambda b: thought(b).update(signature="x"), "`signature`"),
    "thinking": ("anthropic", lambda b: thought(b).update(thinking="x"), "`signature`"),
    "the system": ("anthropic", lambda b: b.update(system="Chat"), "`signature`"),
    "a tool": ("anthropic", lambda b: b["tools"][0].update(description="New"), "`signature`"),
    "the question": ("anthropic", lambda b: b["messages"][0].update(content="Hi"), "`signature`"),
    "the model": ("anthropic", lambda b: b.update(model="other"), "`signature`"),
    "no max_tokens": ("anthropic", lambda b: b.pop("max_tokens"), "max_tokens"),
}


@pytest.mark.parametrize(("api", "change", "words"), **rows(CHANGES))
def test_a_strict_model_refuses_a_history_that_was_changed(post, api, change, words):
    first = post(api, opening(api)).json()
    body = with_turn(api, first.get("output") or first["content"])
    assert post(api, body).status_code == 200
    change(body)
    assert words in post(api, body).json()["error"]["message"]


CLOSED = SCHEMA | {"additionalProperties": False}
SCHEMAS = {
    "a union at the top": ("anthropic", {"type": "object", "anyOf": [SCHEMA]}, {}),
    "no object at the top": ("responses", {"type": "string"}, {}),
    "no items": ("responses", {"type": "object", "properties": {"a": {"type": "array"}}}, {}),
    "strict but open": ("anthropic", SCHEMA, {"strict": True}),
    "strict but optional": ("responses", CLOSED, {"strict": True}),
    "a dot in the name": ("responses", SCHEMA, {"name": "a.b"}),
}


@pytest.mark.parametrize(("api", "schema", "tool"), **rows(SCHEMAS))
def test_a_strict_model_refuses_a_tool_that_the_provider_would(post, api, schema, tool):
    assert post(api, opening(api, schema, **tool)).status_code == 400


def test_it_can_refuse_tools_on_chat_completions_and_shows_what_it_accepted(model, post):
    tools = [{"type": "function", "function": {"name": "find"}}]
    refused = post("chat", {"messages": [USER], "tools": tools})
    assert "use /v1/responses" in refused.json()["error"]["message"]

    sent = opening("anthropic") | {"tool_choice": {"type": "any"}}
    post("anthropic", sent)
    seen = model.accepted[-1]
    assert (seen.api, seen.raw, seen.body["tool_choice"]) == ("anthropic", sent, "required")
    assert seen.messages == [{"role": "system", "content": "Be brief"}, USER]
