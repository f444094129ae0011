"""A user writes before the model could tell them that a call failed, and the model asks again."""

from concurrent.futures import Future
from pathlib import Path

import pytest

from tests.waiting import wait_for
from toolrelay.testing import LocalStack, RawReply, ScriptedModel, ToolCall

CHARGE, SLOW_CHARGE = ToolCall("charge", {}), ToolCall("charge_slowly", {})
BOOK = ToolCall("book_patiently", {"seat": "1A"})
TASK = {"task": "Pay, and then book."}


@pytest.fixture(scope="module")
def turns():
    """The model's replies in the current test. A function is called for its reply."""
    return []


@pytest.fixture(scope="module")
def client(turns):
    def script(request):
        if request.question == TASK["task"]:
            return [CHARGE, BOOK, "The charge failed."][request.turn]
        reply = turns.pop(0) if turns else "Done."
        return reply() if callable(reply) else reply

    tools = Path(__file__).with_name("detached_tools.py")
    with LocalStack(tools, model=ScriptedModel(script)) as stack:
        yield stack.client


@pytest.fixture
def start(client, turns, tmp_path):
    runs = []

    def start(*replies):
        turns[:] = replies
        runs.append(client.run("Pay.", tools=["*"], context={"folder": str(tmp_path)}, max_wait=0))
        return runs[-1]

    yield start
    (tmp_path / "go").touch()
    for run in runs:  # Or it would take the next test's replies.
        client.wait(run.id, until_ended=True)


@pytest.fixture
def charges(tmp_path):
    return lambda: len((tmp_path / "charged").read_text().split())


def has_failed(client, run):
    return any(call.status == "failed" for call in client.get_run(run.id).calls)


def test_a_message_while_the_turn_waits_for_another_call_does_not_count(client, start, charges):
    run = start([CHARGE, BOOK], CHARGE, "It may have been paid.", CHARGE, "It failed again.")
    wait_for(lambda: has_failed(client, run))
    assert client.send_message(run.id, "Hello?").output == "It may have been paid."
    assert charges() == 1
    assert client.send_message(run.id, "It was not. Pay.").output == "It failed again."
    assert charges() == 2


def test_nor_does_one_that_crosses_the_models_reply(client, start, charges, tmp_path):
    def reply():
        client.send_message(run.id, "Hello?", max_wait=0)
        return "It failed."

    run = start(SLOW_CHARGE, "Paying.", reply, SLOW_CHARGE)
    wait_for(lambda: client.get_run(run.id).output)
    (tmp_path / "go").touch()
    assert client.wait(run.id, until_ended=True).calls[1].error.type == "already_done"
    assert charges() == 1


@pytest.mark.parametrize("unanswered", [0, 2])
def test_nor_do_those_after_the_model_failed(client, start, charges, unanswered):
    down = [RawReply("Out of order", status=400)] * (unanswered + 1)
    run = client.wait(start(CHARGE, *down, CHARGE, "It may have been paid.", CHARGE).id)
    for _ in range(unanswered):
        run = client.run("Hello?", previous_run_id=run.id)
    assert run.status == "failed"
    run = client.run("Hello?", previous_run_id=run.id)
    assert (run.output, charges()) == ("It may have been paid.", 1)
    client.run("It was not. Pay.", previous_run_id=run.id)
    assert charges() == 2


def test_nor_does_one_that_follows_such_a_message_at_once(client, start, charges):
    later = Future()

    def reply():
        client.send_message(later.result().id, "Anyone?", max_wait=0)
        return "One moment."

    run = client.wait(start(CHARGE, RawReply("Out of order", status=400), reply, CHARGE).id)
    later.set_result(client.run("Hello?", previous_run_id=run.id, max_wait=0))
    run = client.wait(later.result().id, until_ended=True)
    assert (run.calls[0].error.type, charges()) == ("already_done", 1)


def test_a_message_after_the_reply_counts_while_other_work_goes_on(client, start, charges):
    slow = ToolCall("book", {"seat": "1A"})
    run = start([CHARGE, slow], "It failed.", CHARGE, "It failed again.")
    wait_for(lambda: client.get_run(run.id).output)
    assert client.send_message(run.id, "Try again.").output == "It failed again."
    assert charges() == 2


def test_a_message_does_not_count_while_the_model_has_only_made_other_calls(client, start, charges):
    run = start(CHARGE, BOOK, CHARGE, "It may have been paid.", CHARGE, "It failed again.")
    wait_for(lambda: len(client.get_run(run.id).calls) == 2)
    assert client.send_message(run.id, "Hello?").output == "It may have been paid."
    assert charges() == 1
    client.send_message(run.id, "It was not. Pay.")
    assert charges() == 2


def test_nor_after_the_model_made_other_calls_and_then_failed(client, start, charges, tmp_path):
    (tmp_path / "go").touch()
    down = RawReply("Out of order", status=400)
    run = client.wait(start(CHARGE, BOOK, down, CHARGE, "It may have been paid.", CHARGE).id)
    assert client.send_message(run.id, "Hello?").output == "It may have been paid."
    assert charges() == 1
    client.send_message(run.id, "It was not. Pay.")
    assert charges() == 2


def test_a_direct_result_counts_as_the_models_reply(client, start, charges):
    run = client.wait(start(CHARGE, ToolCall("apologise", {}), CHARGE).id)
    assert run.stop_reason == "return_direct"
    client.send_message(run.id, "Try again.")
    assert charges() == 2


def test_no_message_counts_in_the_run_whose_background_call_failed(
    client, start, charges, turns, tmp_path
):
    later = ToolCall("charge_later", {})
    run = start([later, ToolCall("book", {"seat": "1A"})], "Paying.", later, "Still paying.")
    wait_for(lambda: has_failed(client, run) and client.get_run(run.id).output)
    client.send_message(run.id, "Hello?")
    wait_for(lambda: client.get_run(run.id).calls[2].ended)
    assert charges() == 1

    (tmp_path / "go").touch()
    client.wait(run.id, until_ended=True)
    turns[:] = ["It failed.", later]
    assert client.send_message(run.id, "Is it paid?").output == "It failed."
    run = client.send_message(run.id, "Try again.")
    wait_for(lambda: has_failed(client, run))
    assert charges() == 2


@pytest.mark.parametrize("clerk", ["clerk", "night_clerk"])
def test_no_message_counts_while_the_sub_agent_whose_call_failed_goes_on(
    client, start, charges, turns, tmp_path, clerk
):
    run = start(ToolCall(clerk, TASK))
    wait_for((tmp_path / "started").exists)
    client.send_message(run.id, "Hello?")
    turns[:] = [CHARGE]
    client.send_message(run.id, "Anyone?")
    assert charges() == 1


def test_nor_does_one_that_crosses_the_report_of_its_answer(client, start, charges, tmp_path):
    def reply():
        client.send_message(run.id, "Anyone?", max_wait=0)
        return "It failed."

    run = start(ToolCall("clerk", TASK), "Paying.", reply, CHARGE, "It may be paid.", CHARGE)
    wait_for((tmp_path / "started").exists)
    client.send_message(run.id, "Hello?")
    (tmp_path / "go").touch()
    assert client.wait(run.id, until_ended=True).output == "It may be paid."
    assert charges() == 1
    client.send_message(run.id, "It was not. Pay.")
    assert charges() == 2


def test_nor_does_the_one_that_brings_its_answer_to_the_model(client, start, charges, tmp_path):
    run = start(ToolCall("night_clerk", TASK), "Paying.", CHARGE, "It may be paid.", CHARGE)
    client.wait(run.id, until_ended=True)
    (tmp_path / "go").touch()
    wait_for(lambda: client.get_run(run.id).calls[0].ended)
    assert client.send_message(run.id, "Hello?").output == "It may be paid."
    assert charges() == 1
    client.send_message(run.id, "It was not. Pay.")
    assert charges() == 2
