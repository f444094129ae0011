"""A reply that describes a call several times runs it on its whole arguments, or not at all."""

import json

import pytest

from tests.quick.orchestrator.providers.wire import ask, call, chunk, piece, question, read, rows
from toolrelay.testing import RawReply

ONE, TWO = '{"n":1}', '{"n":2}'
LONG = '{"n":1,"note":"a longer text"}'
REFUSED = "refused"


def heard(api, events):
    """Each call's arguments, or REFUSED for one that will not run."""
    seen = ask(RawReply(chunks=events), asked=question(stream=True), model_api=api)
    assert len(seen.requests) == 1
    return [
        REFUSED if each.problem or each.name != "find" else json.loads(each.arguments).get("n")
        for each in seen.reply.calls
    ]


def item(arguments, id="a", name="find", **more):
    ids = {"id": f"fc_{id}", "call_id": id}
    return {"type": "function_call", **ids, "name": name, "arguments": arguments, **more}


def added(id="a", index=0):
    begun = item("", id, status="in_progress")
    return {"type": "response.output_item.added", "output_index": index, "item": begun}


def delta(text, id="a", index=0):
    where = {"item_id": f"fc_{id}", "output_index": index}
    return {"type": "response.function_call_arguments.delta", **where, "delta": text}


def arguments_done(text):
    where = {"item_id": "fc_a", "output_index": 0}
    return {"type": "response.function_call_arguments.done", **where, "arguments": text}


def done(arguments, id="a", index=0, **more):
    whole = item(arguments, id, **more)
    return {"type": "response.output_item.done", "output_index": index, "item": whole}


def completed(*output):
    return {"type": "response.completed", "response": {"output": list(output)}}


TEXT = {"type": "message", "content": [{"type": "output_text", "text": "Looking."}]}
FIRST = [added(), delta('{"n"'), delta(":1}"), done(ONE)]
SECOND = [added("b", 1), delta(TWO, "b", 1), done(TWO, "b", 1)]
RESPONSES = {
    "blank at the end": ([*FIRST, completed(item(""))], [1]),
    "an empty object at the end": ([*FIRST, completed(item("{}"))], [1]),
    "a number that the end spells in another way": (
        [added(), delta('{"n":1.0}'), done('{"n":1.0}'), completed(item(ONE))],
        [1],
    ),
    "null at the end": ([*FIRST, completed(item(None))], [1]),
    "cut short at the end": ([*FIRST, completed(item('{"n"'))], [1]),
    "no name at the end": ([*FIRST, completed(item(ONE, name=""))], [1]),
    "spelt another way at the end": ([*FIRST, completed(item('{ "n": 1 }'))], [1]),
    "only in the deltas": ([added(), delta(ONE), done(""), completed(item(""))], [1]),
    "only in arguments.done": ([added(), arguments_done(ONE), done(""), completed()], [1]),
    "only at the end": ([added(), done(""), completed(TEXT, TEXT, item(ONE))], [1]),
    "deltas with no start": ([delta(ONE), completed(item(""))], [1]),
    "a lost delta": ([added(), delta(":1}"), done(ONE), completed(item(ONE))], [1]),
    "ids that change": ([added(), delta(ONE, "x"), done("", "y"), completed(item("", "z"))], [1]),
    "never done": ([added(), delta(ONE), completed()], [1]),
    "done twice": ([*FIRST, done(ONE), completed()], [1]),
    "streamed twice": ([*FIRST, done(ONE, index=1), completed(item(ONE))], [1]),
    "no arguments anywhere": ([added(), done(""), completed(item("{}"))], [None]),
    "text in place of the call": ([*FIRST, completed(TEXT, TEXT)], [1]),
    "one of two at the end": ([*FIRST, *SECOND, completed(TEXT, item(TWO, "b"))], [1, 2]),
    "one of two streamed": ([*FIRST, completed(item(""), item(TWO, "b"))], [1, 2]),
    "new ids for two": ([*FIRST, *SECOND, completed(item("", "x"), item(TWO, "y"))], [1, 2]),
    "the same call asked for twice": ([*FIRST, done(ONE, "b", 1), completed(item(ONE))], [1, 1]),
    "index always 0": (
        [added(), added("b"), delta(ONE), delta(TWO, "b"), done(""), done("", "b"), completed()],
        [1, 2],
    ),
    "another value at the end": ([*FIRST, completed(item(TWO))], [REFUSED]),
    "another value under a new id": ([*FIRST, completed(item(TWO, "x"))], [REFUSED]),
    "another tool at the end": ([done(ONE, name="wipe"), completed(item(ONE))], [REFUSED]),
    "broken deltas, then blank": ([added(), delta('{"n"'), done("{}"), completed()], [REFUSED]),
    "more in the deltas": ([added(), delta('{"n":1,"m'), completed(item(ONE))], [REFUSED]),
    "begun and no more": ([added(), completed()], [REFUSED]),
    "deltas of no call": ([added(), delta(ONE, "x", 7), done(""), completed()], [REFUSED] * 2),
    "only one in dispute": ([*FIRST, *SECOND, completed(item(TWO), item("", "b"))], [REFUSED, 2]),
}


@pytest.mark.parametrize(("events", "calls"), **rows(RESPONSES))
def test_responses(events, calls):
    assert heard("responses", events) == calls


def test_the_whole_arguments_are_what_the_model_is_sent_back():
    reply = RawReply(chunks=[*FIRST, completed(item(""))])
    seen = ask(reply, asked=question(stream=True), model_api="responses")
    assert json.dumps(ONE) in seen.reply.native


def use(input, id="a"):
    return {"type": "tool_use", "id": id, "name": "find", "input": input}


def start(input, id="a", index=0):
    return {"type": "content_block_start", "index": index, "content_block": use(input, id)}


def partial(text, index=0):
    piece = {"type": "input_json_delta", "partial_json": text}
    return {"type": "content_block_delta", "index": index, "delta": piece}


def opening(*content):
    return {"type": "message_start", "message": {"content": list(content)}}


STOP = {"type": "content_block_stop", "index": 0}
MESSAGES = {
    "whole at the start, then empty": ([start({"n": 1}), partial("{}")], [1]),
    "whole at the start and in pieces": ([start({"n": 1}), partial(ONE)], [1]),
    "a piece that is an object": ([start({}), partial({"n": 1})], [1]),
    "a placeholder first": ([start({}), partial(""), partial("{}"), partial(ONE)], [1]),
    "pieces before the start": ([partial(ONE), start({})], [1]),
    "started twice": ([start({}), start({}), partial(ONE)], [1]),
    "only at the stop": ([start({}), STOP | {"content_block": use({"n": 1})}], [1]),
    "only in message_start": ([opening(use({"n": 1}))], [1]),
    "in message_start too": ([opening(use({"n": 1})), start({})], [1]),
    "two at one index": ([start({}), partial(ONE), start({}, "b"), partial(TWO)], [1, 2]),
    "another value in the pieces": ([start({"n": 1}), partial(TWO)], [REFUSED]),
    "pieces at another index": ([start({}), partial(ONE, 1)], [REFUSED] * 2),
}


@pytest.mark.parametrize(("events", "calls"), **rows(MESSAGES))
def test_messages(events, calls):
    end = [
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ]
    assert heard("anthropic", [*events, *end]) == calls


def begun(arguments, id="a", index=0):
    return chunk(piece(arguments, index=index, id=id, name="find"))


def message(*calls):
    return {"choices": [{"index": 0, "delta": {}, "message": {"tool_calls": list(calls)}}]}


CHAT = {
    "only in a closing message": ([begun(""), message(call(ONE, id="a"))], [1]),
    "blank in a closing message": ([begun(ONE), message(call("", id="a"))], [1]),
    "a call that was not streamed": ([begun(ONE), message(call(ONE, id="a"), call(TWO))], [1, 2]),
    "the message so far": ([message(call(LONG[:end])) for end in range(len(LONG) + 1)], [1]),
    "another value in the message": ([begun(ONE), message(call(TWO, id="a"))], [REFUSED]),
    "pieces at another index": ([begun(""), chunk(piece(ONE, index=1))], [REFUSED] * 2),
    "a fresh id with the name again": ([begun(""), begun(ONE, "b")], [REFUSED, 1]),
    "and in pieces": ([begun(""), begun('{"n"', "b"), begun(":1}", "c")], [REFUSED] * 3),
    "a call that has no arguments": ([begun(""), begun(ONE, "b", 1)], [None, 1]),
    "indexes as text": (
        [begun("", index="0"), begun(TWO, "b", "1"), chunk(piece(ONE, index="0"))],
        [1, 2],
    ),
}


@pytest.mark.parametrize(("events", "calls"), **rows(CHAT))
def test_chat_completions(events, calls):
    assert heard("chat", [*events, chunk(finish="tool_calls"), "[DONE]"]) == calls


@pytest.mark.parametrize(("first", "runs"), [("", True), (TWO, False)])
def test_one_call_in_two_choices(first, runs):
    choices = [{"message": {"tool_calls": [call(text)]}} for text in (first, ONE)]
    [only] = read({"choices": choices}).calls
    assert (only.arguments, only.problem is None) == (ONE, runs)
