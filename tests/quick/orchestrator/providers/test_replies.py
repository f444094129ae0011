"""What compatible servers put in a completion, and what is made of it."""

import json
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.quick.orchestrator.providers.wire import (
    ABSENT,
    call,
    completion,
    config,
    question,
    read,
    rows,
)
from toolrelay import jsontext
from toolrelay.orchestrator.providers import ModelError, read_calls
from toolrelay.orchestrator.providers.apis import APIS
from toolrelay.orchestrator.providers.chat.reply import read_reply
from toolrelay.orchestrator.providers.chat.stream import CompletionJoiner
from toolrelay.orchestrator.providers.failures import Refused
from toolrelay.orchestrator.providers.request import build_request
from toolrelay.orchestrator.providers.streams import TextDeltas

MINTED = re.compile(r"[A-Za-z0-9]{9}")


def replayed_ids(reply):
    return [replayed["id"] for replayed in reply.message["tool_calls"]]


UNUSABLE_IDS = {
    "empty": "",
    "null": None,
    "absent": ABSENT,
    "blank": "  ",
    "a number": 7,
    "an object": {"id": 1},
    "with a line break": "a\nb",
    "with a lone surrogate": "a\ud83d",
    "huge": "a" * 100_000,
}


@pytest.mark.parametrize("sent", **rows(UNUSABLE_IDS))
def test_an_unusable_id_is_minted_and_replayed(sent):
    reply = read(completion(call(id=sent)))
    assert MINTED.fullmatch(reply.calls[0].id)
    assert replayed_ids(reply) == [reply.calls[0].id]


@pytest.mark.parametrize(
    "sent", ["functions.find:0", "0", " a/b?c ", "呼び出し", "call_1__thought__" + "Zz+/" * 1000]
)
def test_a_usable_id_is_echoed_byte_for_byte(sent):
    reply = read(completion(call(id=sent)))
    assert [reply.calls[0].id] == replayed_ids(reply) == [sent]


def test_the_later_of_two_calls_with_one_id_gets_a_minted_one():
    reply = read(completion(call('{"n":1}', id="same"), call('{"n":2}', id="same")))
    first, second = reply.calls
    assert (first.id, first.arguments, second.arguments) == ("same", '{"n":1}', '{"n":2}')
    assert MINTED.fullmatch(second.id)
    assert replayed_ids(reply) == [first.id, second.id]


def test_an_id_from_an_earlier_turn_is_replaced():
    reply = read(completion(call(id="find:0")), taken_ids={"find:0"})
    assert MINTED.fullmatch(reply.calls[0].id)


MENDED_ARGUMENTS = {
    "empty": ("", "{}"),
    "blank": (" \n", "{}"),
    "the text null": ("null", "{}"),
    "null": (None, "{}"),
    "absent": (ABSENT, "{}"),
    "an object": ({"city": "Zürich"}, '{"city":"Zürich"}'),
    "encoded twice": (json.dumps('{"d": 1}'), '{"d": 1}'),
    "empty, encoded twice": ('""', "{}"),
    "numbers keep their digits": ('{ "n": 12345678901234567890.10 }',) * 2,
    "strings are left for the tool's schema to convert": ('{"items": "[1,2]"}',) * 2,
    "a key repeated with one value": ('{"d":1,"d":1}',) * 2,
    "a surrogate pair": (r'{"e":"\ud83d\ude00"}',) * 2,
}


@pytest.mark.parametrize(("sent", "expected"), **rows(MENDED_ARGUMENTS))
def test_arguments_are_mended_where_that_loses_nothing(sent, expected):
    reply = read(completion(call(sent)))
    assert (reply.calls[0].arguments, reply.calls[0].problem) == (expected, None)
    assert reply.message["tool_calls"][0]["function"]["arguments"] == expected


BROKEN_ARGUMENTS = {
    "two objects": ('{"d":1}{"d":2}', "not one valid JSON value"),
    "cut off": ('{"d": "ab', "not one valid JSON value"),
    "Python's syntax": ("{'d': True}", "not one valid JSON value"),
    "in a code fence": ('```json\n{"d":1}\n```', "not one valid JSON value"),
    "cut off, encoded twice": (json.dumps('{"d": 1'), "not one valid JSON value"),
    "a list": ('[{"d":1}]', "not a JSON object"),
    "a bare string": ('"Paris"', "not a JSON object"),
    "a key with two values": ('{"d":1,"d":2}', "'d' two different values"),
    "NaN": ('{"d":NaN}', "not finite"),
    "too large for a float": ('{"d":1e999}', "not finite"),
    "too many digits": ('{"d":' + "9" * 10_000 + "}", "too many digits"),
    "an escaped lone surrogate": (r'{"d":"\ud83d"}', "not valid Unicode"),
    "deep": ('{"d":' * 40 + "1" + "}" * 40, "levels of nesting"),
    "very deep": ("[" * 100_000, "nested too deeply"),
}


@pytest.mark.parametrize(("sent", "fault"), **rows(BROKEN_ARGUMENTS))
def test_broken_arguments_are_kept_and_quoted_but_never_replayed(sent, fault):
    reply = read(completion(call(sent)))
    [requested] = reply.calls
    assert requested.arguments == sent
    assert fault in requested.problem
    assert sent[:100] in requested.problem
    assert len(requested.problem) < 500
    assert reply.message["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize("sent", [7, True, [1], {"d": float("nan")}, '{"d":"\ud83d"}'])
def test_arguments_that_are_no_sound_object_have_a_problem(sent):
    assert read(completion(call(sent))).calls[0].problem


NAMES = {
    "a pseudo-tool": ("multi_tool_use.parallel", "multi_tool_use.parallel"),
    "with a namespace": ("functions.find", "functions.find"),
    "with a line break": ("find\n", "find\n"),
    "null": (None, ""),
    "absent": (ABSENT, ""),
    "a number": (3, ""),
    "huge": ("f" * 5000, "f" * 200 + "…"),
}


@pytest.mark.parametrize(("sent", "kept"), **rows(NAMES))
def test_an_illegal_name_is_not_guessed_at_and_is_replayed_as_a_legal_one(sent, kept):
    reply = read(completion(call(name=sent)))
    assert reply.calls[0].name == kept
    assert reply.message["tool_calls"][0]["function"]["name"] == "unknown_tool"


def test_a_call_that_is_no_object_becomes_one_without_a_name():
    assert [requested.name for requested, _ in read_calls([None, "find", 3], ())] == [""] * 3


@pytest.mark.parametrize("finish", ["stop", "STOP", "eos", "", None, ABSENT, 3])
def test_calls_are_run_whatever_the_finish_reason(finish):
    assert [c.name for c in read(completion(call(), finish=finish)).calls] == ["find"]


def test_a_single_call_outside_a_list_is_run():
    assert [c.name for c in read(completion(tool_calls=call())).calls] == ["find"]


AT_50 = {"completion_tokens": 50}
CUT = {
    "length": ({"finish": "length"}, {}),
    "length by another name": ({"finish": "MAX_TOKENS"}, {}),
    "at max_tokens": ({"usage": AT_50}, {"max_tokens": 50}),
    "at max_completion_tokens": ({"usage": AT_50}, {"max_completion_tokens": 50}),
}


@pytest.mark.parametrize(("sent", "params"), **rows(CUT))
def test_nothing_of_a_cut_turn_is_run_or_replayed(sent, params):
    body = completion(call(id="whole"), call('{"d": "ab', id="cut"), content="Let me", **sent)
    reply = read(body, params=params)
    assert (reply.cut_off, reply.calls, reply.note) == ("length", [], None)
    assert reply.message == {"role": "assistant", "content": "Let me"}


def test_a_turn_below_the_cap_or_an_answer_that_just_fits_is_not_cut():
    assert read(completion(call(), usage=AT_50), params={"max_tokens": 51}).calls
    answer = completion(content="Yes", finish="stop", usage=AT_50)
    assert not read(answer, params={"max_tokens": 50}).cut_off


PROSE = '<tool_call>{"name": "find", "arguments": {}}</tool_call>'
PARTS = [{"type": "thinking", "text": "Hm"}, {"type": "text", "text": "A"}]
ANSWERS = {
    "tool_calls without calls": ({"content": "A"}, "A", "A"),
    "an empty list of calls": ({"content": "A", "tool_calls": []}, "A", "A"),
    "calls of the wrong type": ({"content": "A", "tool_calls": "find"}, "A", "A"),
    "a call as prose": ({"content": PROSE}, PROSE, PROSE),
    "a blank function_call": ({"content": "A", "function_call": {"name": ""}}, "A", "A"),
    "a list of parts": ({"content": PARTS}, "A", PARTS),
    "a list with junk in it": ({"content": [*PARTS, 7]}, "A", "A"),
    "a refusal": ({"refusal": "I can't."}, "I can't.", "I can't."),
    "a lone surrogate": ({"content": "A\ud83d"}, "A\ufffd", "A\ufffd"),
    "blank": ({"content": "\n"}, None, "\n"),
    "content of the wrong type": ({"content": {"a": 1}}, None, ""),
}


@pytest.mark.parametrize(("sent", "text", "content"), **rows(ANSWERS))
def test_without_calls_the_text_is_the_answer(sent, text, content):
    reply = read(completion(**sent))
    assert (reply.text, reply.calls) == (text, [])
    assert reply.message == {"role": "assistant", "content": content}


def test_calls_past_the_cap_are_dropped_everywhere_and_the_model_is_told():
    reply = read(completion(*(call(id=f"c{n}") for n in range(200))))
    assert [c.id for c in reply.calls] == replayed_ids(reply) == [f"c{n}" for n in range(128)]
    assert re.search("200 tool calls.*first 128.*other 72", reply.note)
    assert read(completion(call()), max_calls=1).note is None


def test_calls_sent_against_tool_choice_none_are_dropped():
    reply = read(completion(call(), content="A"), tool_choice="none")
    assert (reply.calls, reply.message) == ([], {"role": "assistant", "content": "A"})


@pytest.mark.parametrize("reasoning", ["Think.", ""])
@pytest.mark.parametrize("content", [None, "", "Looking.", ABSENT])
def test_a_sound_message_is_replayed_as_it_came(content, reasoning):
    signed = call(extra_content={"google": {"thought_signature": "c2ln"}})
    body = completion(signed, content=content, reasoning_content=reasoning)
    assert read(body).message == body["choices"][0]["message"]


def test_fields_that_say_nothing_or_cannot_be_sent_are_not_replayed():
    deep = json.loads("[" * 100 + "]" * 100)
    junk = {"refusal": None, "annotations": [], "score": float("inf"), "deep": deep}
    assert read(completion(call(index=0), **junk)).message == {
        "role": "assistant",
        "content": None,
        "tool_calls": [call()],
    }


USAGE = {
    "absent": (ABSENT, (0, 0, 0)),
    "no total": ({"prompt_tokens": 3, "completion_tokens": 4.0}, (3, 4, 7)),
    "a total that counts reasoning": ({"prompt_tokens": 3, "total_tokens": 9}, (3, 0, 9)),
    "nonsense": ({"prompt_tokens": -1, "completion_tokens": True, "total_tokens": "x"}, (0, 0, 0)),
    "absurd": ({"prompt_tokens": float("nan"), "completion_tokens": 10**400}, (0, 0, 0)),
}


@pytest.mark.parametrize(("sent", "counts"), **rows(USAGE))
def test_usage_is_counted_as_far_as_it_makes_sense(sent, counts):
    usage = read(completion(content="A", usage=sent)).usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == counts


CACHE_COUNTS = {
    "OpenAI": ({"prompt_tokens_details": {"cached_tokens": 5, "cache_write_tokens": 2}}, (5, 2)),
    "DeepSeek": ({"prompt_cache_hit_tokens": 5, "prompt_tokens_details": None}, (5, 0)),
    "beside the other counts": ({"cached_tokens": 5}, (5, 0)),
    "Anthropic's names": ({"cache_read_input_tokens": 5, "cache_creation_input_tokens": 2}, (5, 2)),
    "LiteLLM": (
        {"prompt_tokens_details": {"cached_tokens": 5, "cache_creation_tokens": 2}},
        (5, 2),
    ),
}


@pytest.mark.parametrize(("sent", "counts"), **rows(CACHE_COUNTS))
def test_the_cache_is_counted_under_each_of_its_names(sent, counts):
    usage = read(completion(content="A", usage={"prompt_tokens": 9, **sent})).usage
    assert (usage.prompt_tokens, usage.cached_tokens, usage.cache_write_tokens) == (9, *counts)


TEXT = st.text(st.sampled_from('a{}":1 \ud83d\ude00\x00'), max_size=6)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


def roughly(**fields):
    return st.fixed_dictionaries({}, optional={name: sort | JUNK for name, sort in fields.items()})


CALL = roughly(
    id=TEXT, index=st.integers(0, 1), function=roughly(name=TEXT, arguments=TEXT), x=TEXT
)
MESSAGE = roughly(
    function_call=roughly(name=TEXT, arguments=TEXT),
    content=TEXT,
    refusal=TEXT,
    reasoning=TEXT,
    tool_calls=st.lists(CALL, max_size=3),
)


@given(st.lists(MESSAGE, min_size=1, max_size=3), JUNK)
def test_whatever_is_sent_the_reply_can_be_stored_and_replayed(messages, junk):
    joiner, deltas = CompletionJoiner(), TextDeltas()
    for delta in messages:
        event = {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": junk}
        deltas.whole(joiner.add(event)).encode()
    plain = {"choices": [{"message": messages[0], "finish_reason": junk}], "usage": junk}
    request = build_request(question(), config())
    for api in APIS.values():
        with suppress(ModelError, Refused):
            api.read_reply(junk, question(), request)
    for body in (plain, joiner.whole()):
        reply = read_reply(body, question(), request)
        texts = [[c.id, c.name, c.arguments, c.problem] for c in reply.calls]
        jsontext.dumps([reply.message, reply.text, reply.finish_reason, texts]).encode()
        replayed = reply.message.get("tool_calls", [])
        assert len({c["id"] for c in replayed}) == len(reply.calls)
        assert all(isinstance(json.loads(c["function"]["arguments"]), dict) for c in replayed)
