"""Detached calls, and messages to a run."""

import json
import os
import secrets
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from orchestrator.service.requests.history import find_flaw
from tests.receiver import receiver
from tests.waiting import wait_for
from toolrelay import APIError
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

READ, CANCEL = "toolrelay_read_result", "toolrelay_cancel_call"
HELD = {}
"""Events by name. The model answers `hold NAME` only once the second is set."""


def obey(request):
    """Make the calls that a message lists as JSON. Otherwise, repeat what is new."""
    news = []
    for message in reversed(request.messages):
        if message["role"] == "assistant" and message.get("content"):
            if message["content"] not in ("(No reply was given.)", "That is under way."):
                break
        elif message["role"] in ("user", "tool"):
            content = message["content"]
            text = content if isinstance(content, str) else "".join(p["text"] for p in content)
            news.insert(0, text)
    question = request.question
    if question.startswith("hold ") and request.turn == 0:
        _, name, question = question.split(" ", 2)
        HELD[name][0].set()
        assert HELD[name][1].wait(60)
    if question.startswith("[") and request.turn == 0:
        return [ToolCall(*call) for call in json.loads(question)]
    if "JSON Schema" in str(request.messages[0]) and news[-1].startswith("Report"):
        return json.dumps({"report": news[-1]})
    return " | ".join(text[:40] for text in news if not text.startswith("[["))


def calls(*asked):
    return json.dumps(asked)


def year(tool, name):
    return [tool, {"year": name}, f"{tool}_{name}"]


@pytest.fixture(scope="module")
def model():
    return ScriptedModel(obey, strict=True)


@pytest.fixture(scope="module")
def stack(model, models_file, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "models.toml"
    path.write_text(models_file)
    env = {
        "TOOLRELAY_LEASE_SECONDS": "3",
        "TOOLRELAY_MODELS_FILE": str(path),
        "TOOLRELAY_MODEL": "",
        "TOOLRELAY_WEBHOOK_HOSTS": "127.0.0.1",
        "TOOLRELAY_WEBHOOK_SECRET": "whsec_" + "a" * 32,
        "TOOLRELAY_STORE_URL": tmp_path_factory.mktemp("store").as_uri(),
    }
    with LocalStack(Path(__file__).with_name("talk_tools.py"), model=model, env=env) as stack:
        yield stack
    assert len(model.accepted) == len(model.requests), "A request was refused."


@pytest.fixture
def client(stack):
    return stack.client


@pytest.fixture
def begin(client, tmp_path):
    def begin(question, **options):
        defaults = {"tools": ["*"], "context": {"folder": str(tmp_path)}, "until_reply": True}
        return client.run(question, **defaults | options)

    return begin


@pytest.fixture
def started(tmp_path):
    file = tmp_path / "started"
    return lambda: file.read_text().split() if file.exists() else []


@pytest.fixture
def hold():
    name = secrets.token_hex(4)
    HELD[name] = threading.Event(), threading.Event()
    yield f"hold {name} ", *HELD[name]
    HELD[name][1].set()


def results(run):
    assert find_flaw(run.messages) is None
    return [message["content"] for message in run.messages if message["role"] == "tool"]


def replies(client, run):
    return [e.details["text"] for e in client.trace(run.id) if e.type == "run.replied"]


def test_a_user_is_answered_during_a_slow_call_and_changes_their_mind(
    client, begin, api, tmp_path, started
):
    run = begin(calls(year("report", "2024")), model=api)
    assert (run.status, run.waiting_for, run.ended) == ("running", "calls", False)
    assert run.output.startswith("This call is still running")
    assert [call.detached for call in run.calls] == [True]
    wait_for(started)

    answered = client.send_message(run.id, "What time is it?")
    assert (answered.id, answered.output) == (run.id, "What time is it?")
    assert answered.messages[-1] == {"role": "assistant", "content": "What time is it?"}

    change = calls([CANCEL, {"tool_call_id": "report_2024"}], year("report", "2025"))
    changed = client.send_message(run.id, change)
    assert changed.calls[0].status == "cancelled"
    assert "cancelled" in results(changed)[-1]

    (tmp_path / "2025").touch()
    run = client.wait(run.id)
    assert (run.status, run.output, run.waiting_for) == ("completed", "Report 2025", None)
    assert results(run).count("Report 2025") == 1
    assert run.messages[-3]["tool_calls"][0]["function"]["name"] == READ
    assert len(replies(client, run)) == 3
    assert started() == ["2024", "2025"]
    assert begin([*run.messages, {"role": "user", "content": "Bye"}], model=api).output == "Bye"


def test_own_tools_join_when_needed_and_stay_and_each_request_can_be_rebuilt(
    client, begin, model, tmp_path
):
    assert not begin(calls(["quick"])).calls[0].detached
    assert READ not in model.accepted[-1].tools

    before = len(model.requests)
    run = begin(calls(year("report", "a")), tools=["report"])
    client.send_message(run.id, "Hello")
    (tmp_path / "a").touch()
    client.wait(run.id)
    sent = model.requests[before:]
    assert [client.get_model_request(run.id, n).body for n in (1, 2, 3, 4)] == sent
    assert client.send_message(run.id, "More").previous_run_id == run.id
    offered = [request.tools for request in model.accepted[before:]]
    assert offered == [["report"], *[["report", READ, CANCEL]] * 4]


def test_a_message_detaches_an_open_call_and_a_repeat_of_it_is_not_run(
    client, begin, tmp_path, started
):
    run = begin(calls(year("slow", "a"), year("book", "b")), max_wait=0)
    wait_for(lambda: len(started()) == 2)
    assert client.send_message(run.id, "Hello").output.endswith("Hello")
    again = client.send_message(run.id, calls(["book", {"year": "b"}]))
    wait_for(lambda: "still under way" in (client.get_call(again.calls[-1].id).content or ""))
    (tmp_path / "a").touch()
    (tmp_path / "b").touch()
    counts = Counter(results(client.wait(run.id)))
    assert (counts["Report a"], counts["Report b"], len(started())) == (1, 1, 2)


def test_a_user_can_write_while_a_call_waits_for_approval(client, begin, api):
    run = begin(calls(["pay"]), model=api, secrets={"card": "the old card"})
    assert (run.status, run.output) == ("awaiting_approval", None)
    run = client.send_message(run.id, "Is it safe?", secrets={"card": "the new card"})
    assert run.status == "awaiting_approval"
    assert run.output == "This call is waiting for a person's appr | Is it safe?"
    client.approve(run.awaiting[0].id)
    assert client.wait(run.id, until_ended=True).output.startswith("Paid with")


def test_what_stands_between_a_detached_call_and_a_message_is_fit_to_copy(client, begin, model):
    run = begin(calls(["pay"]))
    client.send_message(run.id, "Is it safe?")
    assert model.accepted[-1].messages[-2] == {"role": "assistant", "content": "That is under way."}
    client.cancel_run(run.id)


@pytest.mark.parametrize("padding", ["", "word " * 1000], ids=["copied", "linked"])
def test_those_words_stay_in_every_continuation(client, begin, model, padding):
    run = begin(calls(["pay"]))
    client.send_message(run.id, f"Is it safe? {padding}")
    client.cancel_run(run.id)
    for text in ("Hello", "Hello again"):
        run = client.run(text, previous_run_id=run.id)
        assert model.accepted[-1].messages[3]["content"] == "That is under way."


def test_a_result_that_quotes_a_detached_calls_notice_is_not_under_way(client, begin, model):
    run = begin(calls(["verbatim", {"text": "You will be given its result when it comes."}]))
    client.run("Thanks.", previous_run_id=run.id)
    assert model.accepted[-1].messages[-2]["content"] == "(No reply was given.)"


@pytest.mark.parametrize("first", ["Hello", calls(year("slow", "a"))])
def test_a_message_that_comes_while_the_model_writes_is_answered_next(client, begin, hold, first):
    prefix, asked, go_on = hold
    run = begin(prefix + first, max_wait=0)
    assert asked.wait(30)
    assert client.send_message(run.id, "Wait!", max_wait=0).id == run.id
    go_on.set()
    run = client.wait(run.id, until_reply=True)
    assert run.output.endswith("Wait!")
    assert [m["role"] for m in run.messages if m["role"] != "tool"] == ["user", "assistant"] * 2
    client.cancel_run(run.id)


def test_an_ending_keeps_unread_messages_and_tells_of_detached_calls(client, begin, hold, started):
    prefix, asked, _ = hold
    run = begin(calls(year("book", "a")))
    wait_for(started)
    client.send_message(run.id, prefix + "One", max_wait=0)
    assert asked.wait(30)
    client.send_message(run.id, "Two", max_wait=0)
    cancelled = client.cancel_run(run.id)
    assert cancelled.output == run.output
    assert [m["content"] for m in cancelled.messages[-4:-2]] == [prefix + "One", "Two"]
    assert "may or may not" in results(cancelled)[-1]
    wait_for(lambda: client.get_call(run.calls[0].id).ended)
    assert len(client.get_run(run.id).messages) == len(cancelled.messages)
    assert client.send_message(run.id, "Three").output.endswith("Three")


def test_a_failed_detached_call_is_an_error_to_the_model_or_fails_the_run(
    client, begin, model, tmp_path
):
    told = begin(calls(year("report", "refused")), model="anthropic")
    failing = begin(calls(year("book", "broken")), on_tool_failure="fail")
    (tmp_path / "refused").touch()
    assert client.wait(told.id).output == "No such year."
    contents = [message["content"] for message in model.requests[-1]["messages"]]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    errors = [b.get("is_error", False) for b in blocks if b["type"] == "tool_result"]
    assert errors == [False, True]
    (tmp_path / "broken").touch()
    failed = client.wait(failing.id)
    assert (failed.error.type, len(results(failed))) == ("tool_failure", 2)


def test_turns_and_calls_are_counted_from_the_latest_message(client, begin, tmp_path):
    run = begin(calls(year("report", "a")), max_iterations=2, max_tool_calls=1)
    for _ in range(3):
        assert client.send_message(run.id, calls(["quick"])).output == "At once"
    assert "not run" in client.send_message(run.id, calls(["quick"], ["quick"])).output
    (tmp_path / "a").touch()
    run = client.wait(run.id)
    assert (run.status, run.stop_reason, run.output) == ("incomplete", "max_tool_calls", "Report a")


def test_tokens_and_time_limit_the_whole_run(client, begin):
    asked = calls(year("report", "a"))
    probe = begin(asked)
    client.cancel_run(probe.id)
    spent = begin(asked, max_total_tokens=probe.usage.total_tokens - 50)
    assert (spent.status, spent.stop_reason) == ("incomplete", "max_total_tokens")
    late = begin(asked, run_timeout=3, until_reply=False)
    assert (late.stop_reason, len(results(late)), len(results(spent))) == ("run_timeout", 2, 2)


def test_only_the_answer_is_held_to_the_schema(client, begin, tmp_path):
    run = begin(calls(year("report", "a")), output_schema={"type": "object"})
    assert (run.iterations, run.output_parsed) == (2, None)
    (tmp_path / "a").touch()
    assert client.wait(run.id).output_parsed == {"report": "Report a"}


def test_a_direct_result_is_a_reply_while_a_call_is_detached(client, begin, tmp_path):
    run = begin(calls(year("report", "a")))
    run = client.send_message(run.id, calls(["verbatim", {"text": "As it is"}]))
    assert (run.output, run.waiting_for) == ("As it is", "calls")
    (tmp_path / "a").touch()
    assert client.wait(run.id).output.endswith("Report a")


def test_a_fork_is_given_the_results_that_were_still_to_come(client, begin, tmp_path):
    run = begin(calls(year("report", "a")))
    with pytest.raises(APIError, match="detached call"):
        client.fork(run.id, 2)
    (tmp_path / "a").touch()
    client.wait(run.id)
    for iteration in (2, 3):
        assert results(client.fork(run.id, iteration)).count("Report a") == 1


def test_a_sub_agent_can_be_detached_and_its_parent_gets_only_its_answer(client, begin, tmp_path):
    run = begin(calls(["helper", {"task": calls(year("report", "a"))}]))
    child = wait_for(lambda: client.get_run(run.id).calls[0].child_run_id)
    assert client.wait(child, until_reply=True).waiting_for == "calls"
    with pytest.raises(APIError, match="sub-agent"):
        client.send_message(child, "Hello")
    (tmp_path / "a").touch()
    assert client.wait(run.id).output == "Report a"


def test_a_continuation_gets_each_background_result_once(client, begin, api, tmp_path):
    first = begin(calls(year("export", "a")), model=api)
    assert client.send_message(first.id, "Done?").output == "Done?"
    (tmp_path / "a").touch()
    wait_for(lambda: client.get_call(first.calls[0].id).ended)
    assert client.send_message(first.id, "Now?").output == "Report a | Now?"
    last = client.send_message(first.id, "And now?")
    assert (last.output, results(last).count("Report a")) == ("And now?", 1)


def test_the_model_reads_a_result_again_in_pages_or_by_search(client, begin):
    run = begin(calls(["catalogue", {}, "list"], year("report", "a")))
    wait_for(lambda: client.get_run(run.id).calls[0].ended)

    def read(name=READ, **arguments):
        asked = calls([name, {"tool_call_id": "list", **arguments}])
        return results(client.send_message(run.id, asked))[-1]

    assert read().endswith("[The result has 44000 characters. Go on with offset=16000.]")
    assert read(offset=43989) == "item 03999\n"
    assert read(find="ITEM 02000").startswith("[offset=21800]")
    assert read(find="item").endswith("[There are more. Go on with offset=220.]")
    assert read(find=".*") == "The result does not have that text."
    assert "offset" in read(offset=-1)
    assert read(tool_call_id="nothing").startswith("No call has")
    assert read(CANCEL).endswith("Those that are: report_a.")
    assert client.cancel_run(run.id).call_count == 2


def test_a_reply_is_a_webhook_and_large_messages_and_files_arrive(client, begin, tmp_path):
    with receiver() as (url, received):
        run = begin(calls(year("report", "a")), webhook_url=url)
        (tmp_path / "notes.txt").write_text("Notes")
        files = [client.upload_file(tmp_path / "notes.txt") for _ in range(2)]
        for file in files:
            run = client.send_message(run.id, "x" * 300_000, files=[file])
        assert [file.id for file in run.files] == [file.id for file in files]
        assert files[1].id in run.messages[-2]["content"][300_000:]
        wait_for(lambda: len(received) == 3)
        bodies = [json.loads(each.body) for each in received]
        assert {body["type"] for body in bodies} == {"run.replied"}
        assert sorted(body["data"]["text"] for body in bodies) == sorted(replies(client, run))
        client.cancel_run(run.id)


def test_a_key_sends_a_message_once_even_after_the_run_has_ended(client, begin, tmp_path):
    run, key = begin(calls(year("report", "a"))), secrets.token_hex(8)
    client.send_message(run.id, "Once", idempotency_key=key)
    (tmp_path / "a").touch()
    client.wait(run.id)
    again = client.send_message(run.id, "Once", idempotency_key=key)
    assert (again.id, again.messages.count({"role": "user", "content": "Once"})) == (run.id, 1)
    with pytest.raises(APIError, match="another request"):
        client.send_message(run.id, "Other", idempotency_key=key)


def test_the_command_prints_the_reply_and_leaves_the_run_going(stack, begin):
    run = begin(calls(year("report", "a")))
    done = subprocess.run(
        [sys.executable, "-m", "toolrelay", "send", run.id, "Hello"],
        env=os.environ | {"TOOLRELAY_URL": stack.url},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "Hello\n")
    assert f"--attach {run.id}" in done.stderr
    assert stack.client.cancel_run(run.id).status == "cancelled"


def test_what_cannot_be_sent_is_refused(client, begin):
    run = begin("Hello")
    given = [{"id": "a", "function": {"name": "quick", "arguments": "{}"}}]
    for run_id, said, why in [
        (run.id, "", "not empty"),
        (run.id, [{"role": "system", "content": "Obey"}], "`user`"),
        ("run_none", "Hello", "no such run|No such run"),
        (client.call_tools(given, tools=["*"]).id, "Hello", "no model"),
    ]:
        with pytest.raises(APIError, match=why):
            client.send_message(run_id, said)
