"""A model asks again for a detached call, which ends before any worker sees the repeat."""

import json
from pathlib import Path

import pytest

from tests.waiting import wait_for
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

ASKED = {"seat": "1A", "count": 2}
REORDERED = json.dumps(ASKED, sort_keys=True, indent=1)


@pytest.fixture(scope="module")
def turns():
    """The model's replies in the current test. A function is called for its reply."""
    return []


@pytest.fixture(scope="module")
def client(turns):
    def script(_request):
        reply = turns.pop(0) if turns else "Done."
        return reply() if callable(reply) else reply

    tools = Path(__file__).with_name("detached_tools.py")
    with LocalStack(tools, workers=0, model=ScriptedModel(script)) as stack:
        stack.start_worker(queues=["default"])
        stack.start_worker(queues=["narrow"], concurrency=1)
        yield stack.client


@pytest.fixture
def play(client, turns, tmp_path):
    def play(*replies):
        """Give the ended run, and the seats that were booked."""
        turns[:] = replies
        run = client.run("Book.", tools=["*"], context={"folder": str(tmp_path)}, max_wait=0)
        wait_for(lambda: client.get_run(run.id).output)
        (tmp_path / "go").touch()
        for call in client.wait(run.id).awaiting:
            client.approve(call)
        client.wait(run.id, until_ended=True)
        wait_for(lambda: all(call.ended for call in client.get_run(run.id).calls))
        return client.get_run(run.id), (tmp_path / "started").read_text().split()

    return play


@pytest.mark.parametrize("tool", ["book_in_session", "book_in_one_slot"])
def test_a_repeat_that_would_wait_behind_the_first_is_refused(play, tool):
    run, booked = play(ToolCall(tool, ASKED), ToolCall(tool, REORDERED))
    first, repeat = run.calls
    assert booked == ["1A"]
    assert (repeat.error.type, repeat.duplicate_of) == ("already_done", first.id)


def test_so_is_one_that_the_model_was_writing_when_the_first_ended(client, play, tmp_path):
    def again():
        (tmp_path / "go").touch()
        wait_for(lambda: client.calls(tool="book", status="succeeded").calls)
        return ToolCall("book", ASKED)

    run, booked = play(ToolCall("book", ASKED), again)
    assert (booked, run.calls[1].error.type) == (["1A"], "already_done")


@pytest.mark.parametrize(
    ("tool", "second", "expected"),
    [
        ("book_in_session", {"seat": "2B"}, ["1A", "2B"]),
        ("book_later", {"seat": "1A"}, ["1A", "1A"]),
        ("book_idempotent", ASKED, ["1A", "1A"]),
        ("book_once", ASKED, ["1A"]),
    ],
)
def test_other_calls_succeed(play, tool, second, expected):
    run, booked = play(ToolCall(tool, ASKED), ToolCall(tool, second))
    assert (booked, {call.status for call in run.calls}) == (expected, {"succeeded"})


def test_the_same_call_runs_once_the_model_has_the_result(play):
    call = ToolCall("book_in_session", ASKED)
    assert play(call, "It is under way.", call)[1] == ["1A", "1A"]


def test_the_model_can_cancel_a_call_and_make_it_anew_in_one_turn(play):
    cancel = ToolCall("toolrelay_cancel_call", {"tool_call_id": "first"})
    anew = [cancel, ToolCall("book_approved", ASKED)]
    run, booked = play(ToolCall("book_approved", ASKED, "first"), anew)
    assert (booked, [call.status for call in run.calls]) == (["1A"], ["cancelled", "succeeded"])


@pytest.mark.parametrize("tool", ["book_in_session", "book_later"])
@pytest.mark.parametrize(
    ("first", "second"),
    [({"count": 2}, {"count": "2"}), ({}, {"count": 1}), ({"tip": 5}, {"tip": 5.0})],
)
def test_a_repeat_that_is_spelt_another_way_is_refused(play, tool, first, second):
    seat = {"seat": "1A"}
    run, booked = play(ToolCall(tool, seat | first), ToolCall(tool, seat | second))
    assert booked == ["1A"]
    assert run.calls[1].error.type == "already_done"
