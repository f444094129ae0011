"""What compatible servers put in a stream, read over real HTTP."""

import asyncio
import json

import pytest

from tests.quick.orchestrator.providers.wire import ask, chunk, completion, piece, question, rows
from toolrelay.testing import RawReply, ToolCall

STREAMED = question(stream=True)
END = [chunk(finish="tool_calls"), "[DONE]"]
ONE, TWO = '{"n":1}', '{"n":2}'


def stream(*chunks):
    return ask(RawReply(chunks=chunks), asked=STREAMED)


def find(arguments, **fields):
    return piece(arguments, name="find", **fields)


TWO_CALLS = {
    "interleaved by index": [
        find("", index=0, id="a"),
        find('{"n"', index=1, id="b"),
        piece(ONE, index=0),
        piece(":2}", index=1),
    ],
    "no index": [find('{"n"', id="a"), piece(":1}"), find('{"n"', id="b"), piece(":2}")],
    "index always 0": [find(ONE, index=0, id="a"), find("", index=0, id="b"), piece(TWO, index=0)],
    "interleaved by id": [find("", id="a"), find(TWO, id="b"), piece(ONE, id="a")],
    "index from 1": [find(ONE, index=1, id="a"), find(TWO, index=2, id="b")],
    "a huge index": [find(ONE, index=10**12, id="a"), find(TWO, index=-1, id="b")],
    "one id for both": [find(ONE, index=0, id="a"), find(TWO, index=1, id="a")],
    "no ids": [find(ONE, index=0), find(TWO, index=1)],
    "arguments as objects": [find({"n": 1}, id="a"), find({"n": 2}, id="b")],
    "the id before the name": [piece(id="a"), find(ONE), piece(id="b"), find(TWO)],
}


@pytest.mark.parametrize("pieces", **rows(TWO_CALLS))
def test_two_streamed_calls_stay_apart(pieces):
    calls = stream(*map(chunk, pieces), *END).reply.calls
    assert [(call.name, call.arguments) for call in calls] == [("find", ONE), ("find", TWO)]
    assert calls[0].id != calls[1].id


def test_whole_calls_with_neither_id_nor_index_stay_apart():
    chunks = chunk(find(ONE, id=""), find(TWO, id="")), chunk(piece("{}", name="other"))
    calls = stream(*chunks, *END).reply.calls
    assert [(c.name, c.arguments) for c in calls] == [("find", ONE), ("find", TWO), ("other", "{}")]


ONE_CALL = {
    "an empty id and the name again": [find('{"n"', index=0, id="a"), find(":1}", index=0, id="")],
    "the id and the name again": [find('{"n"', id="a"), find(":1}", id="a")],
    "nulls": [find(None, index=0, id="a"), piece(ONE, index=0, id=None, name=None, type=None)],
    "a fresh id on each piece": [find('{"n"', index=0, id="a"), piece(":1}", index=0, id="b")],
    "the id comes late": [find(ONE, index=0), piece(index=0, id="a")],
    "the name in pieces": [piece(id="a", name="fi"), piece(name="nd"), piece(ONE)],
    "a placeholder first": [find("{}", index=0, id="a"), piece('{"n"', index=0), piece(":1}")],
    "a placeholder that is an object": [find({}, index=0, id="a"), piece(ONE, index=0)],
    "an index only at first": [find("", index=3, id="a"), piece(ONE)],
    "a trailing blank piece": [find(ONE, index=0, id="a"), piece("", index=1, id="", name="")],
}


@pytest.mark.parametrize("pieces", **rows(ONE_CALL))
def test_the_pieces_of_one_call_are_joined(pieces):
    calls = stream(*map(chunk, pieces), *END).reply.calls
    assert [(call.id, call.name, call.arguments) for call in calls] == [("a", "find", ONE)]


def test_a_call_that_is_sent_twice_over_is_not_run_twice():
    [call] = stream(chunk(find(ONE, id="a")), chunk(find(ONE, id="a")), *END).reply.calls
    assert call.problem


NOISE = {
    "no choices": {"id": "x"},
    "empty choices": {"choices": [], "prompt_filter_results": [{}]},
    "null choices": {"choices": None, "error": None},
    "no delta": {"choices": [{"index": 0}]},
    "a null delta": {"choices": [{"delta": None}]},
    "null fields": chunk(content=None, tool_calls=None, role=None),
    "not an object": "null",
    "a comment": b": keep-alive\n\n",
    "no data": b"data:\n\n",
    "a ping": b"event: ping\ndata: 12:00\n\n",
}


@pytest.mark.parametrize("noise", **rows(NOISE))
def test_chunks_that_say_nothing_are_skipped(noise):
    seen = stream(noise, chunk(content="A"), noise, chunk(content="B", finish="stop"), noise)
    assert (seen.reply.text, seen.deltas, seen.retries) == ("AB", ["A", "B"], [])


WHOLE_CALL = chunk(find(ONE, id="a"))
BROKEN = {
    "closed with no finish reason": ([WHOLE_CALL], "model_cut_off"),
    "closed inside an event": ([WHOLE_CALL, b'data: {"choi'], "model_cut_off"),
    "empty": ([], "model_cut_off"),
    "a chunk that is not JSON": ([WHOLE_CALL, "{oops", *END], "model_bad_reply"),
    "an error in a chunk": ([WHOLE_CALL, {"error": {"code": 429}}, *END], "model_rate_limited"),
    "an error event": ([WHOLE_CALL, b"event: error\ndata: Busy\n\n", *END], "model_server_error"),
    "finished with an error": ([WHOLE_CALL, chunk(finish="error")], "model_server_error"),
}


@pytest.mark.parametrize(("chunks", "error_type"), **rows(BROKEN))
def test_a_broken_stream_is_dropped_whole_and_asked_for_again(chunks, error_type):
    seen = ask(RawReply(chunks=chunks), "Second try.", asked=STREAMED)
    assert (seen.reply.text, seen.reply.calls) == ("Second try.", [])
    assert [retry.error.type for retry in seen.retries] == [error_type]


TEXT = {"type": "message", "content": [{"type": "output_text", "text": "A"}]}
BEGUN = {"type": "response.output_item.added", "item": {"type": "message"}}
STARTED = {"type": "content_block_start", "content_block": {"type": "text", "text": "A"}}
ENDINGS = {
    "chat": ("chat", [chunk(content="A"), "[DONE]"]),
    "chat, usage last": ("chat", [chunk(content="A"), {"choices": [], "usage": {}}, "[DONE]"]),
    "responses": (
        "responses",
        [BEGUN, {"type": "response.output_item.done", "item": TEXT}, "[DONE]"],
    ),
    "responses, text only in pieces": (
        "responses",
        [{"type": "response.output_text.delta", "delta": "A"}, {"type": "response.completed"}],
    ),
    "messages": ("anthropic", [STARTED, {"type": "content_block_stop"}, {"type": "message_stop"}]),
}


@pytest.mark.parametrize(("api", "chunks"), **rows(ENDINGS))
def test_a_stream_that_ends_in_order_needs_no_finish_reason(api, chunks):
    seen = ask(RawReply(chunks=chunks), asked=STREAMED, model_api=api)
    assert (seen.error, seen.retries) == (None, [])
    assert (seen.reply.text, seen.reply.cut_off) == ("A", None)


@pytest.mark.parametrize(("api", "begun"), [("responses", BEGUN), ("anthropic", STARTED)])
def test_done_in_the_middle_of_an_item_ends_no_reply(api, begun):
    seen = ask(RawReply(chunks=[begun, "[DONE]"]), model_api=api, model_attempts=1)
    assert seen.error.type == "model_cut_off"


def test_a_stop_reason_in_the_first_event_does_not_hide_a_break():
    opening = {"type": "message_start", "message": {"stop_reason": "end_turn"}}
    seen = ask(RawReply(chunks=[opening, STARTED]), model_api="anthropic", model_attempts=1)
    assert seen.error.type == "model_cut_off"


@pytest.mark.parametrize(
    ("arguments", "runs"), [(ONE, True), ("{}", True), ("", False), ("{", False)]
)
def test_with_no_finish_reason_a_call_runs_only_if_its_arguments_came_whole(arguments, runs):
    [call] = stream(chunk(find(arguments, id="a")), "[DONE]").reply.calls
    assert (call.problem is None) == runs


def test_with_no_finish_reason_an_answer_at_the_cap_is_cut_off():
    chunks = [chunk(content="A"), {"usage": {"completion_tokens": 9}}, "[DONE]"]
    seen = ask(RawReply(chunks=chunks), asked=question(params={"max_tokens": 9}))
    assert seen.reply.cut_off == "length"


def test_a_connection_that_breaks_mid_stream_is_asked_again():
    async def chunks():
        yield WHOLE_CALL
        raise RuntimeError("Makes the server drop the connection.")

    seen = ask(RawReply(chunks=chunks()), "Second try.", asked=STREAMED)
    assert (seen.reply.text, seen.reply.calls, len(seen.retries)) == ("Second try.", [], 1)


def test_a_stream_cut_by_length_runs_nothing():
    reply = stream(WHOLE_CALL, chunk(finish="length"), chunk(finish="stop")).reply
    assert (reply.cut_off, reply.calls) == ("length", [])


def test_a_stream_is_over_at_done_even_if_it_stays_open():
    async def chunks():
        yield chunk(content="A", finish="stop")
        yield "[DONE]"
        await asyncio.Event().wait()

    assert ask(RawReply(chunks=chunks()), asked=STREAMED).reply.text == "A"


def test_reasoning_and_signatures_are_joined_for_replay_but_are_not_deltas():
    seen = stream(
        chunk(role="assistant", reasoning_content="Let ", reasoning_details=[1], channel="x"),
        chunk(role="assistant", reasoning_content="me", reasoning_details=[2], channel="x"),
        chunk(find(ONE, index=0, id="a", extra_content={"signature": "s"}), content=None),
        *END,
    )
    call = {"id": "a", "type": "function", "function": {"name": "find", "arguments": ONE}}
    assert seen.deltas == []
    assert seen.reply.message == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Let me",
        "reasoning_details": [1, 2],
        "channel": "x",
        "tool_calls": [call | {"extra_content": {"signature": "s"}}],
    }


def test_a_character_split_between_chunks_comes_whole():
    line = b"data: " + json.dumps(chunk(content="é\u2028"), ensure_ascii=False).encode() + b"\n\n"
    cut = line.index("é".encode()) + 1
    halves = chunk(content="\ud83d"), chunk(content="\ude00")
    arguments = chunk(find('{"e":"\ud83d', id="a")), chunk(piece('\ude00"}'))
    seen = stream(line[:cut], line[cut:], *halves, *arguments, *END)
    assert "".join(seen.deltas) == seen.reply.text == "é\u2028😀"
    assert seen.reply.calls[0].arguments == '{"e":"😀"}'


@pytest.mark.parametrize("reply", ["Two  words.\n", ToolCall("find", {"a b": "c d"}, id="a")])
def test_a_streamed_reply_equals_the_plain_one_and_has_usage(reply):
    plain, streamed = ask(reply).reply, ask(reply, asked=STREAMED).reply
    assert (streamed.text, streamed.calls) == (plain.text, plain.calls)
    assert streamed.usage.completion_tokens == plain.usage.completion_tokens > 0


def test_a_server_that_ignores_stream_is_understood():
    assert ask(RawReply(completion(content="A")), asked=STREAMED).reply.text == "A"


def test_an_endless_stream_is_refused_at_the_size_limit():
    seen = ask(RawReply(chunks=[chunk(content="x" * 2**20)] * 9), asked=STREAMED)
    assert (seen.error.type, len(seen.requests)) == ("model_reply_too_large", 1)


def test_a_token_that_comes_as_a_number_is_kept():
    tokens = ["Pay $", 0, ".", 5, " or ", 0.25, ": ", True]
    seen = stream(*[chunk(content=token) for token in tokens], chunk(finish="stop"))
    assert seen.reply.text == "".join(seen.deltas) == "Pay $0.5 or 0.25: true"


def test_an_answer_that_comes_as_a_number_is_kept():
    assert ask(RawReply(completion(content=42, finish="stop"))).reply.text == "42"


@pytest.mark.parametrize("begun", [[], [chunk(content="Half an ans")]], ids=["first", "later"])
@pytest.mark.parametrize("line", [b"error: %s\n\n", b'{"error": %s}\n'], ids=["field", "bare"])
def test_an_error_outside_a_data_line_is_not_passed_over(begun, line):
    error = b'{"code": 400, "message": "the request exceeds the available context size"}'
    seen = stream(*begun, line % error, "[DONE]")
    assert (seen.reply, seen.error.type) == (None, "model_context_length")


@pytest.mark.parametrize("end", [b"", b"\n", b"\r\n"])
@pytest.mark.parametrize(("api", "chunks"), **rows(ENDINGS))
def test_the_last_event_needs_no_blank_line_after_it(api, chunks, end):
    *earlier, last = chunks
    data = last if isinstance(last, str) else json.dumps(last)
    reply = RawReply(chunks=[*earlier, b"data: " + data.encode() + end])
    seen = ask(reply, asked=STREAMED, model_api=api, model_attempts=1)
    assert (seen.error, seen.reply.text) == (None, "A")
