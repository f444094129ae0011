import json
import threading
from itertools import count

import pytest

from tests.quick.orchestrator.providers.sdk_types import check_against_sdk
from tests.waiting import wait_for
from toolrelay import APIError, Client
from toolrelay.testing import ToolCall

ECHO = ToolCall("echo", {"text": "hi"})


def insatiable(request):
    return "My best answer" if request.body.get("tool_choice") == "none" else [ECHO, ECHO]


def test_results_reach_the_model_in_call_order_whichever_ends_first(ask, stack):
    calls = [ToolCall("echo", {"text": "slow", "after": 0.3}), ToolCall("echo", {"text": "quick"})]
    run, requests = ask([calls, "Done"], instructions="Be brief", context={"pin": "s3cret"})
    assert (run.status, run.stop_reason, run.output) == ("completed", "answer", "Done")
    assert [m["content"] for m in requests[1]["messages"][3:]] == ["slow", "quick"]
    assert requests[1]["messages"][0] == {"role": "system", "content": "Be brief"}
    assert [m["content"] for m in run.messages[1:]] == [None, "slow", "quick", "Done"]
    assert "s3cret" not in json.dumps(requests)

    events = stack.client.trace(run.id)
    assert [event.id for event in events] == list(range(1, len(events) + 1))
    assert [(e.type, e.iteration) for e in events if not e.type.startswith("call.")] == [
        ("run.created", None),
        ("model.requested", 1),
        ("model.responded", 1),
        ("model.requested", 2),
        ("model.responded", 2),
        ("run.finished", None),
    ]
    used = sum(e.total_tokens for e in events if e.type == "model.responded")
    assert (run.iterations, run.usage.total_tokens) == (2, used)
    assert used > 0


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_each_turns_reasoning_goes_back_and_each_request_can_be_read(stack, scripts, api, stream):
    question = scripts.add([[ECHO, ToolCall("crash")], ECHO, "It said hi"])
    options = {"instructions": "Be brief", "stream": stream, "max_iterations": 2}
    run = stack.client.run(question, tools=["*"], model=api, **options)
    sent = [request.raw for request in scripts.seen(question)]
    assert run.output == "It said hi"
    assert json.dumps(sent[-1]).count("I follow my script.") == (0 if api == "chat" else 2)
    deltas = [e.text for e in stack.client.trace(run.id) if e.type == "model.delta"]
    assert "".join(deltas) == (run.output if stream else "")

    for iteration, body in enumerate(sent, 1):
        check_against_sdk(api, body)
        read = stack.client.get_model_request(run.id, iteration)
        assert (read.api, read.model, read.body) == (api, api, body)
    with pytest.raises(APIError, match="No request is recorded for turn 4"):
        stack.client.get_model_request(run.id, 4)


def test_at_the_iteration_cap_the_model_is_asked_once_more_for_an_answer(ask):
    run, requests = ask(insatiable, max_iterations=2)
    assert (run.status, run.stop_reason) == ("incomplete", "max_iterations")
    assert (run.output, len(run.calls)) == ("My best answer", 4)
    assert [request.get("tool_choice") for request in requests] == [None, None, "none"]


def test_calls_past_max_tool_calls_are_not_run(ask):
    run, _ = ask(insatiable, max_tool_calls=3)
    assert (run.stop_reason, run.output) == ("max_tool_calls", "My best answer")
    assert [call.status for call in run.calls] == ["succeeded"] * 3 + ["invalid"]
    assert ask([ECHO, "Done"], max_tool_calls=1)[0].status == "completed"


def test_a_turn_that_uses_up_the_tokens_makes_no_call_and_its_history_can_be_continued(ask, stack):
    run, requests = ask(insatiable, max_total_tokens=1)
    assert (run.stop_reason, run.calls, len(requests)) == ("max_total_tokens", [], 1)
    assert stack.client.run(run.messages, tools=["*"], max_iterations=1).output == "My best answer"


def test_the_run_timeout_stops_a_running_tool(stack, scripts):
    run = stack.client.run(scripts.add([ToolCall("hang", {})]), tools=["*"], run_timeout=2)
    assert (run.status, run.stop_reason) == ("incomplete", "run_timeout")
    wait_for(lambda: all(c.status == "cancelled" for c in stack.client.get_run(run.id).calls))


def test_a_forced_choice_holds_for_the_first_turn_only(ask):
    forced = {"type": "function", "function": {"name": "echo"}}
    _, requests = ask([ECHO, "Done"], tool_choice=forced)
    assert [request.get("tool_choice") for request in requests] == [forced, None]
    with pytest.raises(APIError, match="tool_choice"):
        ask([], tool_choice=forced, tools=["crash"])


def test_a_run_offers_and_runs_only_the_tools_that_it_names(ask):
    run, requests = ask([ToolCall("crash", {}), "Sorry"], tools=["ec*", "hang"])
    assert [tool["function"]["name"] for tool in requests[0]["tools"]] == ["echo", "hang"]
    assert (run.calls[0].status, run.calls[0].attempts) == ("invalid", [])
    with pytest.raises(APIError, match="No tool matches 'ehco'"):
        ask([], tools=["ehco"])


def test_a_failure_is_reported_without_its_detail_or_fails_the_run(ask):
    script = [ToolCall("crash", {}), "Sorry"]
    run, requests = ask(script)
    assert run.output == "Sorry"
    assert "internal detail" not in json.dumps(requests)
    run, requests = ask(script, on_tool_failure="fail")
    assert (run.status, run.error.type, len(requests)) == ("failed", "tool_failure", 1)
    refused = [ToolCall("verbatim", {"text": ""}), "Sorry"]
    assert ask(refused, on_tool_failure="fail")[0].output == "Sorry"


def test_results_are_the_output_only_if_every_call_is_direct_and_succeeded(ask):
    direct = [ToolCall("verbatim", {"text": text}) for text in ("one", "two")]
    run, requests = ask([direct])
    assert (run.stop_reason, run.output, len(requests)) == ("return_direct", "one\n\ntwo", 1)
    assert ask([[*direct, ECHO], "Mine"])[0].output == "Mine"


def test_a_deduplicated_effect_happens_once_in_a_conversation(ask, tmp_path):
    file = tmp_path / "refunds"
    same = [ToolCall("refund", {"order": 7}), ToolCall("refund", {"order": "7"})]
    other = ToolCall("refund", {"order": 7, "remark": "again"})
    for conversation in (f"{file} 1", f"{file} 1", f"{file} 2"):
        turns = [same, same, other, "Ok"]
        run, _ = ask(turns, context={"file": str(file)}, conversation_id=conversation)
        assert [call.result for call in run.calls[:4]] == ["Refunded 7"] * 4
        assert run.calls[4].error.type == "already_done"
        assert all(call.content.endswith("Refunded 7") for call in run.calls)
    assert file.read_text() == "7\n7\n"


def test_a_background_call_outlives_its_run_and_can_be_watched_or_cancelled(ask, stack, tmp_path):
    file = tmp_path / "go"
    calls = [ToolCall("render", {"frames": frames}) for frames in (24, 48, "many")]
    run, _ = ask([calls, "Started"], context={"file": str(file)})
    kept, dropped, mistyped = run.calls
    assert (run.output, kept.ended, mistyped.status) == ("Started", False, "invalid")
    stack.client.cancel_call(dropped.id)
    wait_for(lambda: stack.client.get_call(dropped.id).status == "cancelled")
    file.touch()
    last = list(stack.client.events(run.id))[-1]
    assert (last.type, last.call_id) == ("call.finished", kept.id)
    assert stack.client.get_call(kept.id).result == "24 frames"


def test_cancelling_a_run_abandons_the_request_to_the_model(stack, scripts):
    answer = threading.Event()
    question = scripts.add(lambda _: answer.wait(60) and ECHO)
    run = stack.client.start(question, tools=["*"])
    wait_for(lambda: scripts.requests(question))
    assert stack.client.cancel_run(run.id).status == "cancelled"
    answer.set()
    assert stack.client.run(scripts.add(["Hi"]), tools=[]).output == "Hi"
    assert stack.client.get_run(run.id).calls == []


def whole_lines(process):
    return [json.loads(line) for line in process.logs().split("\n")[:-1]]


def test_every_step_is_logged_as_json_with_its_ids(ask, stack):
    run, _ = ask([ToolCall("echo", {"text": "private"}, id="mine"), "Done"])
    processes = [*stack.orchestrators, *stack.workers]
    steps = {
        ("run.created", None, None),
        ("run.finished", 2, None),
        *((f"model.{step}", n, None) for step in ("requested", "responded") for n in (1, 2)),
        *((f"call.{step}", 1, "mine") for step in ("queued", "started", "finished")),
    }

    def logged():
        return {
            (line["event"], line.get("iteration"), line.get("tool_call_id"))
            for process in processes
            for line in whole_lines(process)
            if line.get("run_id") == run.id
        }

    wait_for(lambda: logged() >= steps)
    assert not any("private" in process.logs() for process in processes)


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_another_orchestrator_takes_over_without_asking_for_a_committed_turn(stack, scripts, how):
    asked, never = count(), threading.Event()

    def script(request):
        if request.turn == 1 and next(asked) == 0:
            never.wait(60)
        return [ECHO, "Done"][request.turn]

    question = scripts.add(script)
    run = stack.client.start(question, tools=["*"])
    wait_for(lambda: len(scripts.requests(question)) == 2)

    def holder():
        mine = {"event": "model.requested", "run_id": run.id, "iteration": 2}.items()
        for process in stack.orchestrators:
            if any(mine <= line.items() for line in whole_lines(process)):
                return process
        return None

    survivor = stack.start_orchestrator()
    getattr(wait_for(holder), how)()
    with Client(survivor.url) as client:
        run = client.wait(run.id)
    never.set()
    assert (run.output, len(run.calls)) == ("Done", 1)
    assert [len(request["messages"]) for request in scripts.requests(question)] == [1, 3, 3]
