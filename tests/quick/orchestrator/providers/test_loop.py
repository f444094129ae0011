"""Servers' habits that reach past the adapter, through a real orchestrator and worker.

The scripted server refuses any history without one tool message for each call, in order, so each
run that completes here also proves that.
"""

import asyncio
import itertools
import json
import threading

import pytest

from tests.quick.orchestrator.providers.wire import call, chunk, completion, piece, rows
from tests.waiting import wait_for
from toolrelay.testing import LocalStack, RawReply, ScriptedModel, ToolCall


class Loop:
    """One stack for the module. Each run's question picks its script."""

    def __init__(self):
        self._scripts = {}
        self._questions = map(str, itertools.count())
        self.model = ScriptedModel(self._reply)

    async def _reply(self, request):
        replies, requests = self._scripts[request.question]
        requests.append(request)
        return replies[len(requests) - 1]

    def start(self, *replies, after=(), **options):
        """Each request of the run gets the next reply, and is added to the list returned."""
        question, requests = next(self._questions), []
        self._scripts[question] = replies, requests
        messages = [*after, {"role": "user", "content": question}]
        return self.client.start(messages, **{"tools": ["find"]} | options), requests

    def run(self, *replies, **options):
        run, requests = self.start(*replies, **options)
        return self.client.wait(run.id), requests

    def events(self, run, kind):
        return [event for event in self.client.trace(run.id) if event.type == kind]


@pytest.fixture(scope="module")
def loop():
    loop = Loop()
    with LocalStack("tests.quick.orchestrator.providers.loop_tools", model=loop.model) as stack:
        loop.client = stack.client
        yield loop


def found(d=0, items=None, label=""):
    return repr((d, items, label))


def test_calls_without_ids_or_with_one_id_all_run(loop):
    calls = [ToolCall("find", {"d": n}, id=id) for n, id in enumerate(["", "", "x", "x"])]
    run, requests = loop.run(calls, "Done.")
    assert run.output == "Done."
    assert requests[-1].results == [found(n) for n in range(4)]
    assert len({call.tool_call_id for call in run.calls}) == 4


def test_an_id_used_again_next_turn_never_gets_the_earlier_result(loop):
    first, second = (ToolCall("find", {"d": n}, id="find:0") for n in (1, 2))
    run, requests = loop.run(first, second, "Done.")
    assert (run.output, requests[-1].results) == ("Done.", [found(1), found(2)])


@pytest.mark.parametrize("id", ["functions.find:0", "a/b?c #d", "call_1__thought__" + "Z+/" * 2000])
def test_the_servers_own_style_of_id_is_echoed(loop, id):
    run, requests = loop.run(ToolCall("find", id=id), "Done.")
    assert (run.output, requests[-1].messages[-1]["tool_call_id"]) == ("Done.", id)
    assert loop.client.get_call(run.calls[0].id).tool_call_id == id


def test_strings_are_converted_only_where_the_schema_allows_no_string(loop):
    _, requests = loop.run(ToolCall("find", {"d": "15", "items": "[1,2]", "label": "[3]"}), "Done.")
    assert requests[-1].results == [found(15, [1, 2], "[3]")]


def test_empty_arguments_are_validated_as_an_empty_object(loop):
    run, _ = loop.run([ToolCall("find", ""), ToolCall("visit", "null")], "Done.", tools=["*"])
    assert [call.status for call in run.calls] == ["succeeded", "invalid"]
    assert "start" in run.calls[1].content


def test_broken_arguments_are_kept_on_the_call_and_out_of_the_history(loop):
    broken = '{"d":1}{"d":2}'
    run, requests = loop.run([ToolCall("find", broken), ToolCall("find", {"d": 3})], "Done.")
    invalid, sibling = run.calls
    assert (invalid.status, invalid.arguments, invalid.attempts) == ("invalid", broken, [])
    assert (sibling.status, run.output) == ("succeeded", "Done.")
    assert requests[-1].messages[1]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert broken in requests[-1].results[0]


@pytest.mark.parametrize("name", ["multi_tool_use.parallel", "functions.find", "Find", None])
def test_an_unknown_name_is_invalid_and_the_model_is_given_the_real_ones(loop, name):
    run, requests = loop.run(
        RawReply(completion(call(name=name))), "Done.", tools=["find", "visit"]
    )
    assert (run.calls[0].status, run.calls[0].attempts, run.output) == ("invalid", [], "Done.")
    assert "find" in requests[-1].results[0]
    assert "visit" in requests[-1].results[0]


def test_of_200_calls_128_run_and_the_model_is_told_inside_a_tool_message(loop):
    run, requests = loop.run([ToolCall("find", {"d": n}) for n in range(200)], "Done.")
    assert (run.output, len(run.calls)) == ("Done.", 128)
    *results, last = requests[-1].results
    assert results == [found(n) for n in range(127)]
    assert last.startswith(found(127))
    assert "other 72 were not run" in last
    assert requests[-1].messages[-1]["role"] == "tool"


CUT = {
    "length": ({"finish": "length"}, {}),
    "at the cap": ({"usage": {"completion_tokens": 9}}, {"max_tokens": 9}),
}


@pytest.mark.parametrize(("sent", "params"), **rows(CUT))
def test_a_cut_turn_runs_nothing_and_leaves_the_run_incomplete(loop, sent, params):
    cut = completion(call(id="whole"), call('{"d": 1', id="cut"), **sent)
    run, _ = loop.run(RawReply(cut), model_params=params)
    assert (run.status, run.stop_reason, run.calls) == ("incomplete", "length", [])
    assert not any("tool_calls" in message for message in run.messages)


def test_reasoning_and_signatures_go_back_as_they_came(loop):
    body = completion(call(extra_content={"signature": "s", "n": 2**70}), reasoning_content="Hm")
    _, requests = loop.run(RawReply(body), "Done.")
    assert requests[-1].messages[1] == body["choices"][0]["message"]


def test_the_request_holds_no_ref_and_nothing_optional(loop):
    _, [request] = loop.run("Done.", tools=["visit"])
    assert request.body.keys() == {"model", "messages", "tools"}
    assert "$ref" not in json.dumps(request.body)
    assert "city" in json.dumps(request.body)


def test_calls_in_the_closing_reply_are_not_run(loop):
    run, requests = loop.run(*[ToolCall("find")] * 4, max_iterations=1)
    assert (run.status, run.stop_reason, run.output) == ("incomplete", "max_iterations", None)
    assert [request.body.get("tool_choice") for request in requests] == [None, *["none"] * 3]
    assert len(run.calls) == 1


def test_a_cancelled_run_can_be_continued_on_a_strict_server(loop):
    run, _ = loop.start([ToolCall("find"), ToolCall("buy")], tools=["find", "buy"])
    assert loop.client.wait(run.id).status == "awaiting_approval"
    history = loop.client.cancel_run(run.id).messages
    run, [request] = loop.run("Done.", after=history)
    roles = [message["role"] for message in request.messages]
    assert roles == ["user", "assistant", "tool", "tool", "assistant", "user"]
    assert (run.output, run.messages[:4]) == ("Done.", history)


def test_a_rate_limit_is_waited_out_and_traced(loop):
    run, _ = loop.run(RawReply(status=429, headers={"Retry-After": "0.1"}), "Done.")
    [retry] = loop.events(run, "model.retrying")
    assert (run.output, retry.error_type, retry.delay) == ("Done.", "model_rate_limited", 0.1)


def test_a_wait_longer_than_the_run_may_take_ends_with_the_run(loop):
    run, _ = loop.run(RawReply(status=429, headers={"Retry-After": "900"}), run_timeout=1)
    assert (run.status, run.stop_reason) == ("incomplete", "run_timeout")


def test_a_wrong_key_fails_the_run_with_the_remedy(loop):
    run, requests = loop.run(RawReply(status=401))
    assert (run.status, run.error.type, len(requests)) == ("failed", "model_unauthorized", 1)
    assert "OPENAI_API_KEY" in run.error.message


def test_a_streamed_run_shows_its_answer_before_the_model_has_finished(loop):
    seen = threading.Event()

    async def chunks():
        yield chunk(content="First ")
        await asyncio.to_thread(seen.wait, 60)
        for _ in range(500):
            yield chunk(content="x")
        yield chunk(finish="stop")

    run, requests = loop.start(ToolCall("find", {"d": 1}), RawReply(chunks=chunks()), stream=True)
    assert [e.text for e in wait_for(lambda: loop.events(run, "model.delta"))] == ["First "]
    seen.set()
    run = loop.client.wait(run.id)
    deltas = [event.text for event in loop.events(run, "model.delta")]
    assert "".join(deltas) == run.output == "First " + "x" * 500
    assert len(deltas) < 500
    assert (requests[-1].results, run.usage.total_tokens > 0) == ([found(1)], True)


def test_a_stream_that_breaks_dispatches_nothing_and_its_deltas_are_voided(loop):
    broken = [chunk(content="Wrong"), chunk(piece("{}", id="a", name="find"))]
    run, _ = loop.run(RawReply(chunks=broken), "Right answer.", stream=True)
    assert (run.output, run.calls) == ("Right answer.", [])
    [retry] = loop.events(run, "model.retrying")
    assert "".join(e.text for e in loop.events(run, "model.delta") if e.id > retry.id) == run.output


def test_the_tokens_of_empty_replies_are_counted(loop):
    usage = {"prompt_tokens": 10, "completion_tokens": 1}
    empty, answer = completion(usage=usage), completion(content="A", usage=usage)
    run, _ = loop.run(RawReply(empty), RawReply(answer))
    assert (run.output, run.usage.total_tokens) == ("A", 22)


@pytest.mark.parametrize(
    ("finish", "tokens"), [("MALFORMED_FUNCTION_CALL", 22), ("error", 22), ("content_filter", 11)]
)
def test_the_tokens_of_a_reply_that_the_server_spoilt_are_counted(loop, finish, tokens):
    usage = {"prompt_tokens": 10, "completion_tokens": 1}
    spoilt, answer = completion(finish=finish, usage=usage), completion(content="A", usage=usage)
    run, _ = loop.run(RawReply(spoilt), RawReply(answer))
    assert run.usage.total_tokens == tokens


def test_a_server_that_refuses_its_own_call_in_the_closing_turn_leaves_the_run_incomplete(loop):
    error = {"error": {"message": "Tool choice is none, but model called a tool"}}
    run, _ = loop.run(ToolCall("find"), *[RawReply(error, status=400)] * 3, max_iterations=1)
    assert (run.status, run.stop_reason) == ("incomplete", "max_iterations")


@pytest.mark.parametrize(
    ("finish", "stop_reason"),
    [("model_context_window_exceeded", "length"), ("sunspots", "unknown_finish_reason")],
)
def test_a_reply_that_may_be_cut_off_is_no_answer_and_its_calls_do_not_run(
    loop, finish, stop_reason
):
    run, _ = loop.run(RawReply(completion(call(), content="Half a", finish=finish)))
    assert (run.status, run.stop_reason, run.calls) == ("incomplete", stop_reason, [])
