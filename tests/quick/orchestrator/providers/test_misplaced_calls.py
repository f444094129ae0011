"""A call, or its arguments, in another field than the API's own is not passed over."""

import json

import pytest

from tests.quick.orchestrator.providers.test_damaged_streams import read_stream
from tests.quick.orchestrator.providers.wire import (
    ABSENT,
    call,
    chunk,
    completion,
    config,
    piece,
    question,
    read,
    rows,
)
from toolrelay.orchestrator.providers.request import build_request

ONE, TWO = '{"n":1}', '{"n":2}'
REFUSED = "refused"


def heard(reply):
    return [
        REFUSED if each.problem or not each.name else (each.name, json.loads(each.arguments))
        for each in reply.calls
    ]


def find(n):
    return "find", {"n": n}


def old(arguments, name="find"):
    return {"name": name, "arguments": arguments}


OLD_FIELD = {
    "alone": ([], old(ONE), [find(1)]),
    "arguments as an object": ([], old({"n": 1}), [find(1)]),
    "no arguments": ([], {"name": "find"}, [("find", {})]),
    "broken arguments": ([], old('{"n"'), [REFUSED]),
    "no name": ([], {"arguments": ONE}, [REFUSED]),
    "a blank one beside a call": ([call(ONE)], old("", ""), [find(1)]),
    "a copy of the first call": ([call(ONE), call(TWO, id="b")], old(ONE), [find(1), find(2)]),
    "a copy of the last call": ([call(ONE), call(TWO, id="b")], old(TWO), [find(1), find(2)]),
    "the arguments that a call lacks": ([call("")], old(ONE), [find(1)]),
    "other arguments than the call's": ([call(ONE)], old(TWO), [REFUSED]),
    "another tool": ([call(ONE)], old("{}", "wipe"), [find(1), ("wipe", {})]),
}


@pytest.mark.parametrize("how", ["plain", "in deltas", "in a closing message", "in two choices"])
@pytest.mark.parametrize(("calls", "function", "expected"), **rows(OLD_FIELD))
def test_a_call_in_the_old_function_call_field_runs_once(how, calls, function, expected):
    body = completion(*calls, content="A", function_call=function, finish="function_call")
    if how == "in deltas":
        events = [*map(chunk, calls), chunk(function_call=function), chunk(finish="function_call")]
        reply = read_stream("chat", events)
    elif how == "in a closing message":
        reply = read_stream("chat", [body])
    elif how == "in two choices":
        reply = read({"choices": [*completion(content="A")["choices"], *body["choices"]]})
    else:
        reply = read(body)
    assert heard(reply) == expected
    assert "function_call" not in reply.message
    assert [each["id"] for each in reply.message["tool_calls"]] == [c.id for c in reply.calls]


def in_both_fields(*pieces):
    return [chunk(each, function_call=each["function"]) for each in pieces]


OLD_STREAMS = {
    "in pieces": (
        [chunk(function_call=part) for part in (old(""), old('{"n"', None), {"arguments": ":1}"})],
        [find(1)],
    ),
    "each piece of two calls is copied": (
        in_both_fields(piece(ONE, id="a", name="find"), piece("", id="b", name="find"), piece(TWO)),
        [find(1), find(2)],
    ),
    "it ends before its arguments": ([chunk(function_call=old(""))], [REFUSED]),
}


@pytest.mark.parametrize(("events", "expected"), **rows(OLD_STREAMS))
def test_the_old_field_is_joined_from_a_stream(events, expected):
    assert heard(read_stream("chat", [*events, "[DONE]"])) == expected


def both_ways(api, sent):
    """The reply with this one call, as it is read plain and as it is read from a stream."""
    if api == "chat":
        return read(completion(sent)), read_stream(api, [chunk(sent, finish="tool_calls")])
    if api == "responses":
        events = [
            {"type": "response.output_item.done", "item": sent},
            {"type": "response.completed"},
        ]
        return read({"output": [sent]}, api), read_stream(api, events)
    events = [
        {"type": "content_block_start", "content_block": sent},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]
    return read({"content": [sent]}, api), read_stream(api, events)


ITEM = {"type": "function_call", "call_id": "a", "name": "find"}
ELSEWHERE = {
    "parameters": ("chat", {"id": "a", "function": {"name": "find", "parameters": {"n": 1}}}),
    "args": ("chat", {"id": "a", "function": old(None) | {"args": ONE}}),
    "beside the function": ("chat", call(ABSENT) | {"arguments": ONE}),
    "a schema beside them": ("chat", {"function": old(ONE) | {"parameters": {"type": "object"}}}),
    "input, on Responses": ("responses", ITEM | {"input": {"n": 1}}),
    "a custom tool's call": ("responses", ITEM | {"type": "custom_tool_call", "input": ONE}),
    "arguments, on Messages": (
        "anthropic",
        {"type": "tool_use", "id": "a", "name": "find", "arguments": ONE},
    ),
}


@pytest.mark.parametrize(("api", "sent"), **rows(ELSEWHERE))
def test_arguments_under_another_name_are_not_taken_for_none(api, sent):
    assert [heard(reply) for reply in both_ways(api, sent)] == [[find(1)]] * 2


@pytest.mark.parametrize(
    "sent",
    [
        ITEM | {"type": "custom_tool_call", "input": "*** Begin Patch"},
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}},
        {"type": "computer_call", "call_id": "a", "action": {"type": "screenshot"}},
    ],
    ids=lambda sent: sent["type"],
)
def test_a_call_of_a_kind_that_cannot_run_is_answered(sent):
    for reply in both_ways("responses", sent):
        assert heard(reply) == [REFUSED]
        result = {"role": "tool", "tool_call_id": "a", "content": "It was not run."}
        natives = {1: reply.native} if reply.native else {}
        later = question(messages=[*question().messages, reply.message, result], natives=natives)
        kinds = [item["type"] for item in build_request(later, config("responses")).body["input"]]
        assert kinds == ["message", "function_call", "function_call_output"]


def test_a_call_that_the_server_made_itself_is_not_ours():
    text = {"type": "message", "content": [{"type": "output_text", "text": "A"}]}
    reply = read({"output": [{"type": "web_search_call", "id": "ws_1"}, text]}, "responses")
    assert (reply.text, reply.calls) == ("A", [])


@pytest.mark.parametrize("deltas", [[], [chunk(content="")], [chunk(content="Looking.")]])
def test_text_that_a_stream_has_only_in_a_closing_message_is_kept(deltas):
    reply = read_stream("chat", [*deltas, completion(call(ONE), content="Looking.")])
    assert (reply.text, heard(reply)) == ("Looking.", [find(1)])
