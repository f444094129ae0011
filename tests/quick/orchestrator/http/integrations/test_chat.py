"""/v1/chat/completions and /v1/models, through the openai SDK."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai as sdk
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

from tests.quick.orchestrator.http.integrations.scene import APPROVER, KIOSK, OWNER, waiting_call
from toolrelay.testing import RawReply, ToolCall

ADD = ToolCall("add", {"a": 17, "b": 23})


def repeat_results(request):
    return f"It is {request.results[-1]}"


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def saying_then_calling(text, name, arguments="{}"):
    call = {"index": 0, "id": "c1", "function": {"name": name, "arguments": arguments}}
    return RawReply(chunks=[delta(content=text), delta("tool_calls", tool_calls=[call]), "[DONE]"])


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_an_answer_uses_the_tools_and_names_its_run(stack, openai, asking):
    response = openai.chat.completions.with_raw_response.create(**asking(ADD, repeat_results))
    completion = ChatCompletion.model_validate_json(response.content)
    run = stack.client.get_run(response.headers["x-toolrelay-run-id"])
    [choice] = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("It is 40", "stop")
    assert (completion.id, completion.model) == (run.id, "scripted")
    assert completion.usage.total_tokens == run.usage.total_tokens > 0
    assert [(call.tool, call.status) for call in run.calls] == [("add", "succeeded")]


@pytest.mark.parametrize("usage", [True, False])
def test_a_stream_ends_with_its_reason_and_with_usage_if_asked(stack, openai, asking, usage):
    stream = openai.chat.completions.create(
        **asking(ADD, repeat_results), stream=True, stream_options={"include_usage": usage}
    )
    chunks = [ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in stream]
    run = stack.client.get_run(stream.response.headers["x-toolrelay-run-id"])
    assert text_of(chunks) == "It is 40"
    if usage:
        assert chunks.pop().usage.total_tokens == run.usage.total_tokens > 0
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.choices[0].finish_reason for chunk in chunks][-2:] == [None, "stop"]


def test_a_stream_keeps_what_is_said_before_calls_apart_from_a_direct_result(openai, asking):
    request = asking(saying_then_calling("One moment.", "receipt"))
    stream = openai.chat.completions.create(**request, stream=True)
    assert text_of(stream) == "One moment.\n\nReceipt 7"
    assert openai.chat.completions.create(**request).choices[0].message.content == "Receipt 7"


def test_streamed_json_is_not_spoiled_by_what_is_said_before_calls(openai, asking):
    class Sum(BaseModel):
        total: int

    request = asking(saying_then_calling("Adding.", "add", '{"a": 1, "b": 2}'), '{"total": 3}')
    with openai.chat.completions.stream(**request, response_format=Sum) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == Sum(total=3)


@pytest.fixture
def cut_off_then(openai, asking):
    """A stream whose model is cut off once the client has had "It is", and then starts again."""

    def start(second_reply):
        heard = threading.Event()

        async def cut_off():
            yield delta(content="It is")
            await asyncio.to_thread(heard.wait, 60)

        replies = iter([RawReply(chunks=cut_off()), second_reply])
        stream = openai.chat.completions.create(**asking(lambda _: next(replies)), stream=True)
        assert text_of([next(stream), next(stream)]) == "It is"
        heard.set()
        return stream

    return start


def test_a_stream_goes_on_where_the_models_second_try_agrees_with_its_first(cut_off_then):
    assert text_of(cut_off_then("It is forty.")) == " forty."


@pytest.mark.parametrize("second_reply", ["Forty, I think.", "It"])
def test_a_stream_fails_where_the_second_try_differs(stack, cut_off_then, second_reply):
    stream, later = cut_off_then(second_reply), []
    with pytest.raises(sdk.APIError) as raised:
        later.extend(stream)
    run_id = stream.response.headers["x-toolrelay-run-id"]
    assert (raised.value.code, text_of(later)) == ("stream_interrupted", "")
    assert run_id in raised.value.message
    assert stack.client.wait(run_id).output == second_reply


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_cut_by_length_says_so(openai, asking, stream):
    request = asking(RawReply(chunks=[delta("length", content="It i"), "[DONE]"]))
    answer = openai.chat.completions.create(**request, stream=stream)
    assert (list(answer)[-1] if stream else answer).choices[0].finish_reason == "length"


def test_other_parameters_reach_the_model(openai, asking):
    sent = {"temperature": 0.2, "seed": 7, "tool_choice": "none"}
    request = asking(lambda request: json.dumps(request.body))
    answer = openai.chat.completions.create(**request, **sent, n=1, tools=[], extra_body={"k": 4})
    body = json.loads(answer.choices[0].message.content)
    assert body.items() >= (sent | {"k": 4}).items()
    assert "n" not in body


def test_a_runs_limits_can_be_set_and_do_not_reach_the_model(stack, openai, asking):
    limits = {"max_iterations": 1, "max_tool_calls": 9, "max_total_tokens": 9999, "run_timeout": 99}
    request = asking(ADD, lambda request: json.dumps(request.body))
    answer = openai.chat.completions.create(**request, extra_body=limits)
    assert stack.client.get_run(answer.id).stop_reason == "max_iterations"
    assert limits.keys().isdisjoint(json.loads(answer.choices[0].message.content))


def test_the_key_chooses_the_tools_and_its_context_beats_the_headers(openai, asking):
    request = asking(ToolCall("whoami"), lambda r: f"[{json.dumps(r.tools)}, {r.results[0]}]")
    context = json.dumps({"customer": "someone else", "city": "Zürich"})
    answer = openai.with_options(api_key=KIOSK).chat.completions.create(
        **request, extra_headers={"X-Toolrelay-Context": context}
    )
    tools, seen = json.loads(answer.choices[0].message.content)
    assert sorted(tools) == ["add", "whoami"]
    assert seen == {"customer": "pinned", "city": "Zürich"}


def test_a_conversation_id_carries_dedupe_across_requests(openai, asking, parcel):
    for conversation in ("one", "one", "two"):
        openai.chat.completions.create(
            **asking(ToolCall("charge", parcel.arguments), "Done."),
            extra_headers={"X-Toolrelay-Conversation-Id": conversation},
        )
    assert parcel.marks == 2


def test_a_plain_request_waits_for_the_inbox(stack, openai, asking):
    request = asking(ToolCall("refund", {"cents": 5}), repeat_results)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(openai.chat.completions.create, **request)
        stack.client.approve(waiting_call(stack).id)
        assert answer.result().choices[0].message.content == "It is refunded 5"


def test_a_stream_is_kept_alive_while_it_waits_for_the_inbox(stack, openai, asking):
    request = asking(ToolCall("refund", {"cents": 5}), repeat_results)
    with openai.chat.completions.with_streaming_response.create(**request, stream=True) as response:
        lines = response.iter_lines()
        assert ": keep-alive" in lines
        stack.client.approve(waiting_call(stack).id)
        *data, done = [line.removeprefix("data: ") for line in lines if line.startswith("data")]
    assert text_of(map(ChatCompletionChunk.model_validate_json, data)) == "It is refunded 5"
    assert done == "[DONE]"


def test_a_background_call_does_not_hold_up_the_stream(stack, openai, asking, parcel):
    request = asking(ToolCall("post", parcel.arguments), "On its way.")
    chunks = list(openai.chat.completions.create(**request, stream=True))
    assert text_of(chunks) == "On its way."
    assert not stack.client.get_run(chunks[0].id).calls[0].ended


def test_a_cancelled_run_is_an_error_in_its_stream(stack, openai, asking):
    stream = openai.chat.completions.create(**asking(ToolCall("refund", {"cents": 5})), stream=True)
    stack.client.cancel_run(next(stream).id)
    with pytest.raises(sdk.APIError, match="was cancelled"):
        list(stream)


@pytest.mark.parametrize("stream", [False, True])
def test_the_models_refusal_has_the_status_and_code_that_clients_know(openai, asking, stream):
    error = {"message": "Maximum context length exceeded.", "code": "context_length_exceeded"}
    request = asking(RawReply({"error": error}, status=400))
    with pytest.raises(sdk.BadRequestError) as raised:
        openai.chat.completions.create(**request, stream=stream)
    assert raised.value.code == "context_length_exceeded"
    assert raised.value.request_id.startswith("run_")


@pytest.mark.parametrize(
    ("change", "param", "remedy"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools", "/v1/tool-calls"),
        ({"functions": [{"name": "f"}]}, "functions", "/v1/tool-calls"),
        ({"n": 2}, "n", "Must be 1"),
        ({"extra_body": {"run_timeout": 0}}, "run_timeout", "greater than 0"),
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"role": "boss", "content": "Hi"}]}, "messages[0].role", "one of"),
        ({"tool_choice": "always"}, "tool_choice", "auto"),
        ({"extra_headers": {"X-Toolrelay-Context": "[1]"}}, "X-Toolrelay-Context", "JSON object"),
        ({"extra_headers": {"X-Toolrelay-Context": "{"}}, "X-Toolrelay-Context", "not JSON"),
    ],
)
def test_a_bad_request_is_a_400_that_names_the_field(openai, asking, change, param, remedy):
    with pytest.raises(sdk.BadRequestError) as raised:
        openai.chat.completions.create(**asking("Unused.") | change)
    assert (raised.value.param, raised.value.type) == (param, "invalid_request_error")
    assert remedy in raised.value.body["message"]


@pytest.mark.parametrize(
    ("route", "key", "options", "status"),
    [
        ("POST /v1/chat/completions", "unknown", {}, 401),
        ("GET /v1/models", "unknown", {}, 401),
        ("POST /v1/chat/completions", APPROVER, {}, 403),
        ("GET /v1/models/org/other", OWNER, {}, 404),
        ("GET /v1/chat/completions", OWNER, {}, 405),
        ("POST /v1/chat/completions", OWNER, {"json": {"messages": "x" * 100_000}}, 413),
        ("POST /v1/chat/completions", OWNER, {"content": "{}"}, 415),
        ("POST /v1/chat/completions", OWNER, {"json": []}, 400),
    ],
)
def test_every_refusal_has_openais_shape(stack, route, key, options, status):
    method, path = route.split()
    headers = {"Authorization": f"Bearer {key}"}
    response = httpx2.request(method, stack.url + path, headers=headers, timeout=60, **options)
    assert response.status_code == status
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}


def test_the_listed_model_can_be_picked(openai, asking):
    [model] = openai.models.list()
    assert openai.models.retrieve(model.id).id == model.id
    answer = openai.chat.completions.create(**asking("Hello.") | {"model": model.id})
    assert answer.choices[0].message.content == "Hello."
