"""ScriptedModel, as the stock openai SDK sees it."""

import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx2
import openai
import pytest

from tests.quick.orchestrator.providers.wire import call, rows
from tests.waiting import wait_for
from toolrelay.errors import ToolrelayError
from toolrelay.testing import ScriptedModel, ToolCall

USER = {"role": "user", "content": "Hello"}
TURN = {"role": "assistant", "tool_calls": [call(id="a"), call(id="b")]}
A, B = ({"role": "tool", "tool_call_id": id, "content": id.upper()} for id in "ab")


@contextmanager
def client_of(script):
    with (
        ScriptedModel(script) as model,
        openai.OpenAI(base_url=model.url, api_key="none", max_retries=0) as client,
    ):
        yield client


def say(client, *messages, **options):
    completion = client.chat.completions.create(model="m", messages=messages, **options)
    return completion.choices[0].message


def test_a_list_is_indexed_by_the_turn_since_the_last_question():
    with client_of([[ToolCall("find", {"n": 1}), ToolCall("find", "{oops")], "Done."]) as client:
        first, second = say(client, USER).tool_calls
        assert (first.function.arguments, second.function.arguments) == ('{"n": 1}', "{oops")
        assert first.id != second.id
        assert say(client, USER, TURN, A, B).content == "Done."
        assert say(client, USER, TURN, A, B, USER).tool_calls
        assert [model.id for model in client.models.list()] == ["scripted"]


def test_a_function_sees_the_question_the_results_and_the_tools():
    async def script(request):
        return repr((request.question, request.turn, request.results, request.tools))

    parts = {"role": "user", "content": [{"type": "text", "text": "Again"}]}
    tools = [{"type": "function", "function": {"name": "find"}}]
    with client_of(script) as client:
        answer = say(client, USER, TURN, A, B, parts, TURN, A, B, tools=tools)
    assert answer.content == "('Again', 1, ['A', 'B'], ['find'])"


def test_the_sdk_joins_its_streams():
    with client_of([ToolCall("find", {"a b": "c d"}, id="x")]) as client:
        options = {"model": "m", "messages": [USER], "stream_options": {"include_usage": True}}
        with client.chat.completions.stream(**options) as stream:
            completion = stream.get_final_completion()
    [found] = completion.choices[0].message.tool_calls
    assert (found.id, found.function.arguments) == ("x", '{"a b": "c d"}')
    assert completion.usage.total_tokens > 0


HISTORIES = {
    "a result is missing": [USER, TURN, A],
    "out of order": [USER, TURN, B, A],
    "one too many": [USER, TURN, A, B, B],
    "a user message between": [USER, TURN, A, USER, B],
    "no call": [USER, A],
}


@pytest.mark.parametrize("messages", **rows(HISTORIES))
def test_a_history_that_a_strict_server_refuses_is_refused(messages):
    with client_of(lambda _: "A") as client, pytest.raises(openai.BadRequestError, match="answer"):
        say(client, *messages)


def test_under_tool_choice_none_a_list_skips_to_its_answer():
    with client_of([ToolCall("find"), "Done."]) as client:
        assert say(client, USER, tool_choice="none").content == "Done."
    with client_of([ToolCall("find")]) as client:
        assert "could not finish" in say(client, USER, tool_choice="none").content


MISTAKES = {
    "the list ran out": ([], "no reply number 1"),
    "an exception": (lambda request: request.results[0], "IndexError"),
    "an iterator ran out": (lambda _: next(iter([])), "StopIteration"),
    "no reply": (lambda _: None, "a reply is a str"),
}


@pytest.mark.parametrize(("script", "words"), **rows(MISTAKES))
def test_a_mistake_in_the_script_is_reported(script, words):
    with client_of(script) as client, pytest.raises(openai.BadRequestError, match=words):
        say(client, USER)


def test_blocked_scripts_stall_neither_other_requests_nor_the_exit():
    entered, release = threading.Semaphore(0), threading.Event()

    def script(request):
        if request.question == "Wait":
            entered.release()
            release.wait()
        return "A"

    with ThreadPoolExecutor(40) as pool, httpx2.Client(timeout=60) as http:
        with ScriptedModel(script) as model:
            url = f"{model.url}/chat/completions"
            body = {"messages": [USER | {"content": "Wait"}]}
            held = [pool.submit(http.post, url, json=body) for _ in range(40)]
            assert all(entered.acquire(timeout=60) for _ in held)
            assert http.post(url, json={"messages": [USER]}).status_code == 200
        assert all(isinstance(request.exception(), httpx2.TransportError) for request in held)
    release.set()


def test_it_has_a_url_only_while_it_runs_and_can_run_again():
    model = ScriptedModel(["A"])
    for _ in range(2):
        with model:
            httpx2.post(f"{model.url}/chat/completions", json={"messages": [USER]}, timeout=60)
        with pytest.raises(ToolrelayError, match="`with` block"):
            _ = model.url
    assert model.requests == [{"messages": [USER]}] * 2


def test_in_the_foreground_it_keeps_no_requests_and_ends_on_sigterm():
    program = (
        "import sys; from toolrelay.testing import ScriptedModel; model = ScriptedModel(['A']);"
        "model.serve('127.0.0.1', int(sys.argv[1])); print(model.requests)"
    )
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]

        def answered():
            with suppress(httpx2.TransportError):
                url = f"http://127.0.0.1:{port}/v1/chat/completions"
                return httpx2.post(url, json={"messages": [USER]}).is_success

        command = [sys.executable, "-c", program, str(port)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                wait_for(answered)
            finally:
                process.send_signal(signal.SIGTERM)
            assert (process.stdout.read(), process.wait()) == ("[]\n", 0)
