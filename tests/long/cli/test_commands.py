import io
import json
import re
import shlex
import signal
import threading

import pytest

from tests.quick.cli import desk
from tests.quick.cli.desk import HOSTILE, asking
from tests.quick.cli.terminal import Terminal
from tests.waiting import wait_for
from toolrelay import APIError
from toolrelay.cli.render.next_steps import call_command
from toolrelay.testing import LocalStack, RawReply, ScriptedModel

ADD = ("add", {"a": 1, "b": 2})
REFUND = ("refund", {"order": "A", "amount": 5})
HALF_SEEN = threading.Event()


def chunk(text, finish_reason=None):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}]}


def slow_answer():
    yield chunk("First half,")
    HALF_SEEN.wait(60)
    yield chunk(" second half.", "stop")


@pytest.fixture(scope="module")
def model():
    attempts = iter([RawReply(chunks=[chunk("A false start")]), "The real answer"])

    def script(request):
        match request.question:
            case "slowly":
                return RawReply(chunks=slow_answer())
            case "stumble":
                return next(attempts)
            case "refuse":
                return RawReply({"error": {"message": "Unknown key " + HOSTILE}}, status=400)
        return desk.script(request)

    with ScriptedModel(script) as model:
        yield model


@pytest.fixture(scope="module")
def stack(model):
    with LocalStack(desk.__file__, model=model, env={"TOOLRELAY_API_KEY": "k" * 32}) as stack:
        yield stack


@pytest.fixture(autouse=True)
def client(stack, monkeypatch):
    monkeypatch.setenv("TOOLRELAY_URL", stack.url)
    monkeypatch.setenv("TOOLRELAY_API_KEY", "k" * 32)
    return stack.client


def call_of(client, *calls):
    return client.run(asking(*calls), tools=["*"]).calls[0]


def newest(client):
    return client.get_run(client.runs(limit=1).runs[0].id)


def test_a_pipe_gets_only_the_answer(cli):
    done = cli("run", asking(ADD))
    assert (done.code, done.out) == (0, "Got: 3\n")
    assert "✓ add(a=1, b=2)" in done.err


def test_options_reach_the_model_and_the_tools(cli, model):
    done = cli(
        *("run", asking("whoami"), "--tools", "who*,add", "--context", "customer=C-1", "--json"),
        *("--model", "tiny", "--instructions", "Be brief.", "--param", "temperature:=0.5"),
        *("--conversation", "chat-1", "--customer", "C-9", "--no-stream"),
    )
    run, sent = json.loads(done.out), model.requests[-1]
    assert (run["calls"][0]["result"], run["conversation_id"]) == ({"customer": "C-1"}, "chat-1")
    assert run["customer"] == "C-9"
    assert "for customer C-9" in cli("trace", run["id"]).out
    assert (sent["model"], sent["temperature"]) == ("tiny", 0.5)
    assert sent["messages"][0]["content"] == "Be brief."
    assert {tool["function"]["name"] for tool in sent["tools"]} == {"add", "whoami"}
    assert not sent.get("stream")


def test_a_question_from_stdin_can_continue_an_earlier_run(cli, client, monkeypatch):
    before = client.run("first", tools=["add"], model="chosen", customer="C-8")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"second")))
    run = json.loads(cli("run", "-", "--continue", before.id, "--json").out)
    said = [message["content"] for message in run["messages"]]
    assert said == ["first", "Got: first", "second", "Got: second"]
    assert (run["conversation_id"], run["model"]) == (before.conversation_id, "chosen")
    assert run["customer"] == "C-8"


def test_the_exit_code_says_how_the_run_ended(cli):
    failed, limited = cli("run", "refuse"), cli("run", asking(ADD, ADD), "--max-tool-calls", 1)
    assert (failed.code, failed.out, limited.code) == (1, "", 3)
    assert "Unknown key" in failed.err
    assert "max_tool_calls" in limited.err


def test_text_from_a_reply_that_was_retried_is_not_in_the_answer(cli):
    done = cli("run", "stumble")
    assert done.out == "The real answer\n"
    assert "asking the model again" in done.err


def test_without_a_terminal_the_commands_that_it_prints_finish_the_run(cli):
    done = cli("run", asking(REFUND))
    assert (done.code, done.out) == (4, "")
    assert "Refund an order" in done.err

    approve = re.search(r"toolrelay (approve \S+ --revision 1)\n", done.err)[1].split()
    assert cli(*approve, "--set", "amount:=4", "--person", "Ada").code == 0
    assert re.search(r"decided by +Ada \(through api-key\)", cli("calls", approve[1]).out)
    assert "approved by Ada (through" in cli("trace", approve[1]).out
    done = cli(*re.search(r"toolrelay (run --attach \S+)", done.err)[1].split())
    assert done.code == 0
    assert done.out.endswith("refunded 4 on A\n")


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_a_decision_about_another_revision_shows_the_present_one(cli, client, verb):
    call = call_of(client, REFUND)
    assert f"{call.id} --revision 1 ·" in cli("calls", "--status", "awaiting_approval").out
    assert re.search(r"revision +1 *\n", cli("calls", call.id).out)

    stale = cli(verb, call.id, "--revision", 0)

    assert stale.code == 1
    assert "Refund an order" in stale.err
    assert client.get_call(call.id) == call
    assert cli(*re.search(rf"toolrelay ({verb} .*)", stale.err)[1].split()).code == 0


def test_a_terminal_asks_about_each_call(client):
    with Terminal("run", asking(REFUND)) as terminal:
        terminal.answer("[y]es, [n]o, [e]dit", "")
        terminal.answer("Approve?", "e")
        terminal.answer("key=text", "amount:=2")
        terminal.expect('"amount": 2')
        terminal.answer("Approve?", "y")
        terminal.expect("refunded 2 on A")
        assert terminal.exit_code() == 0
    with Terminal("run", asking(REFUND)) as terminal:
        terminal.answer("Approve?", "n")
        terminal.answer("Reason", "too much")
        assert terminal.exit_code() == 0
    assert newest(client).calls[0].status == "denied"
    assert "too much" in newest(client).output


def test_a_decision_made_elsewhere_while_it_asks_stands(client):
    with Terminal("run", asking(REFUND)) as terminal:
        terminal.expect("Refund an order")
        client.deny(newest(client).calls[0].id)
        terminal.answer("Approve?", "y")
        assert terminal.exit_code() == 0
    assert newest(client).calls[0].status == "denied"


def test_an_answer_to_a_prompt_that_has_changed_is_not_used(client, tmp_path):
    price = tmp_path / "price"
    price.write_text("$5")
    with Terminal("run", asking(("pay", {"price": str(price)}))) as terminal:
        terminal.expect("Pay $5")
        price.write_text("$500")
        approved = client.approve(newest(client).calls[0])
        wait_for(lambda: client.get_call(approved.id).revision > approved.revision)

        terminal.answer("Approve?", "y")

        terminal.expect("your answer was not used")
        terminal.expect("Pay $500")
        assert client.get_call(approved.id).status == "awaiting_approval"
        terminal.answer("Approve?", "y")
        terminal.expect("paid $500")
        assert terminal.exit_code() == 0


def test_a_terminal_shows_the_answer_before_it_is_whole():
    with Terminal("run", "slowly") as terminal:
        terminal.expect("First half,")
        HALF_SEEN.set()
        terminal.expect("First half, second half.")
        assert terminal.exit_code() == 0


def test_a_terminal_shows_progress_and_ctrl_c_cancels_the_run(client, tmp_path):
    with Terminal("run", asking(("hold", {"until": f"{tmp_path}/never"}))) as terminal:
        terminal.expect("holding on")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.exit_code() == 130
    assert newest(client).status == "cancelled"
    assert b"Traceback" not in terminal.shown


def test_trace_shows_turns_calls_attempts_and_workers(cli, client, stack):
    run = client.run(asking(ADD, "flaky", "crash"), tools=["*"])
    shown = cli("trace").out
    assert shown.startswith(run.id)
    assert re.search(r"model → 3 calls.*━(.|\n)*model → answer", shown)
    assert re.search(rf"✓ add +[\d.]+ m?s +[\d.]+ m?s +{stack.workers[0].name} +.*━", shown)
    assert re.search(r"flaky.*2 attempts.*\n.*1\. .*\n +\w+ *\n.*2\. succeeded", shown)
    assert re.search(r"✗ crash.*\n +failed: KeyError", shown)
    assert len(json.loads(cli("trace", run.id, "--json").out)["events"]) == len(
        client.trace(run.id)
    )


def test_runs_are_listed_a_page_at_a_time(cli, client):
    older, newer = (client.run(text, tools=["add"], conversation_id="paged") for text in "ab")
    first = cli("runs", "--conversation", "paged", "-n", 1)
    second = cli("runs", "--conversation", "paged", "--cursor", shlex.split(first.err)[-1])
    assert (newer.id in first.out, older.id in first.out) == (True, False)
    assert (newer.id in second.out, older.id in second.out) == (False, True)


def test_a_failure_leads_from_stats_to_its_traceback_and_a_retry(cli, client):
    failed, fine = client.run(asking("crash", ADD), tools=["*"]).calls
    assert re.search(r"crash .*100%.*KeyError(.|\n)*add(.|\n)*default", cli("stats").out)

    listed = cli("calls", "--failed", "--error-type", "KeyError", "--since", "1h").out
    assert (failed.id in listed, fine.id in listed) == (True, False)
    assert 'raise KeyError("no such shelf")' in cli("calls", failed.id).out
    assert json.loads(cli("retry", failed.id, "--json").out)["retry_of"] == failed.id


def test_a_doubt_is_listed_until_it_is_resolved(cli, client):
    call = call_of(client, "hang")
    assert call.id in cli("calls", "--in-doubt").out
    assert cli("resolve", call.id, "--did-not-happen", "--note", "not in the books").code == 0
    assert call.id not in cli("calls", "--in-doubt").out
    assert re.search("did not happen.*not in the books", cli("calls", call.id).out)


def test_deny_and_cancel_tell_calls_from_runs(cli, client):
    denied, cancelled, ended = (call_of(client, REFUND) for _ in range(3))
    assert cli("deny", denied.id, "--reason", "no").out == f"Denied {denied.id}\n"
    assert cli("approve", denied.id).code == 1

    cli("cancel", cancelled.id)
    cli("cancel", ended.run_id)
    assert client.get_call(cancelled.id).status == "cancelled"
    assert client.wait(cancelled.run_id).status == "completed"
    assert cli("run", "--attach", ended.run_id).code == 5


def test_a_paused_tool_holds_its_calls_until_resumed(cli, client):
    cli("pause", "whoami")
    run = client.start(asking("whoami"), tools=["*"])
    wait_for(lambda: re.search(r"whoami.*\[paused\] \[1 held\]", cli("tools").out))
    cli("resume", "whoami")
    assert client.wait(run.id).status == "completed"


def test_doctor_passes_a_healthy_stack_and_names_a_wrong_key(cli, monkeypatch):
    healthy = cli("doctor")
    assert healthy.code == 0
    assert "default" in healthy.out

    monkeypatch.setenv("TOOLRELAY_API_KEY", "wrong")
    refused = cli("doctor")
    assert refused.code == 1
    assert re.search("✗ key.*TOOLRELAY_API_KEY", refused.out)


def test_what_others_wrote_stays_text(cli, client):
    run = client.run(asking(("shout", {"text": HOSTILE}), (HOSTILE, {})), tools=["*"])
    waiting = call_of(client, ("refund", {"order": HOSTILE, "amount": 1}))
    for arguments in (
        ["run", "--attach", run.id],
        ["run", "--attach", run.id, "--json"],
        ["run", "--attach", waiting.run_id],
        ["run", "refuse"],
        ["run", HOSTILE],
        ["runs"],
        ["trace", run.id],
        ["calls"],
        ["calls", run.calls[0].id],
        ["tools"],
        ["tools", "shout"],
        ["tools", HOSTILE],
    ):
        done = cli(*arguments)
        shown = done.out + done.err
        assert "[red]x[/red] [/oops] :smile:" in shown, arguments
        assert not set(shown) & set("\x1b\x07\x9b\u202e\r"), arguments


def test_published_tools_are_listed_until_their_queue_is_forgotten(
    cli, stack, monkeypatch, tmp_path
):
    module = tmp_path / "later.py"
    module.write_text(
        'from toolrelay import tool\n@tool(queue="gpu")\ndef draw() -> str:\n    "Draw."\n'
    )
    monkeypatch.setenv("TOOLRELAY_REDIS_URL", stack.redis_url)
    with Terminal("publish", str(module)) as terminal:
        assert terminal.exit_code() == 0
    assert re.search(r"draw +gpu +0 +Draw\.", cli("tools").out)

    assert cli("forget", "gpu").code == 0
    assert cli("tools", "draw").code == 1


def test_a_background_call_that_awaits_approval_does_not_keep_back_the_answer(cli):
    done = cli("run", asking("publish"))
    assert done.code == 0
    assert done.out.startswith("Got: Accepted as call")
    assert cli(*re.search(r"toolrelay (deny \S+)", done.err)[1].split()).code == 0


def test_a_background_call_goes_on_after_its_run_until_that_is_cancelled(cli, client):
    run = client.run(asking("publish"), tools=["*"])
    assert "publish goes on" in cli("run", "--attach", run.id).err
    assert "Cancelled the background calls" in cli("cancel", run.id).out
    assert client.get_call(run.calls[0].id).status == "cancelled"


@pytest.mark.parametrize("edit", [(), ("--set", "price=/dev/null")])
def test_approving_an_id_twice_does_not_approve_a_prompt_that_nobody_saw(
    cli, client, tmp_path, edit
):
    price = tmp_path / "price"
    price.write_text("5 cents")
    run = client.run(asking(("pay", {"price": str(price)})), tools=["*"], customer="[b]ana")
    id = run.calls[0].id
    price.write_text("5 dollars")
    client.approve(id)
    wait_for(lambda: client.get_call(id).status == "awaiting_approval")

    with pytest.raises(APIError, match="its revision") as refused:
        client.approve(id)
    again = cli("approve", id, *edit)

    assert (refused.value.status, again.code) == (409, 1)
    assert "Pay 5 dollars" in again.err
    assert "Customer: [b]ana" in again.err
    assert re.search(r"customer +\[b\]ana", cli("calls", id).out)
    assert cli(*re.search(r"toolrelay (approve .*)", again.err)[1].split()).code == 0
    assert client.wait(run.id).calls[0].result == "paid 5 dollars"


def test_call_prints_only_the_result_on_stdout(cli, tmp_path):
    assert cli("call", "add", "a:=1", '{"b": 2}').out == "3\n"
    assert json.loads(cli("call", "whoami", "-c", "user=ana").out) == {"user": "ana"}
    (note := tmp_path / "note.txt").write_text("Milk")
    done = cli("call", "read", "--file", f"document={note}", "--customer", "ana")
    assert (done.code, done.out) == (0, "Milk\n")
    assert json.loads(cli("call", "add", "a=1", "b=2", "--json").out)["calls"][0]["result"] == 3


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["crash"], 1, "no such shelf"),
        (["shout", "text=Sold out"], 1, "Sold out"),
        (["add", "a:=1"], 1, "invalid"),
        (["ad"], 1, "add"),
        (["add", "a"], 2, "key=text"),
        (["put", "thing=fig", "times:=1"], 1, "--conversation"),
        (["refund", "order=A", "amount:=5"], 4, "toolrelay approve"),
    ],
)
def test_call_says_why_there_is_no_result(cli, client, arguments, code, said):
    done = cli("call", *arguments)
    if code == 4:
        client.cancel_run(newest(client).id)
    assert (done.code, done.out) == (code, "")
    assert said in done.err


def test_the_call_that_dev_suggests_keeps_a_session_within_its_conversation(cli):
    suggested = shlex.split(call_command(desk.put.spec))[1:]
    assert [cli(*suggested).out for _ in range(2)] == ["1\n", "2\n"]
    assert cli(*suggested[:-1], "another").out == "1\n"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["add", "a:=1", "b:=2"], "succeeded"),
        (["add", "a:=1"], "invalid"),
        (["crash"], "failed"),
        (["shout", "text=Sold out"], "tool_error"),
        (["hang"], "timed_out, in doubt"),
        (["publish"], "(queued|awaiting_approval)"),
    ],
)
def test_call_sums_up_with_its_calls_status_and_not_its_runs(cli, client, arguments, status):
    said = cli("call", *arguments, "--conversation", arguments[0]).err  # So none is a repeat.
    client.cancel_run((run := newest(client)).id)
    assert re.search(rf"^. {status} · .*{run.id}$", said, re.M)
    assert "completed" not in said


def test_retry_says_how_to_see_the_end_or_waits_for_it(cli, client):
    def suggested(done):
        return cli(*shlex.split(re.search(r"toolrelay (.*)", done.err)[1]))

    failed, fine = client.run(asking("crash", ADD), tools=["*"]).calls
    assert re.search(f"retry of +{failed.id}", suggested(cli("retry", failed.id)).out)

    done = cli("retry", failed.id, "--wait")  # It joins the retry that there is.
    assert (done.code, "no such shelf" in done.out) == (1, True)
    assert f"Retrying as {failed.run_id}" in suggested(cli("retry", failed.id)).out
    assert client.get_call(client.get_call(failed.id).retried_by).retried_by

    done = cli("retry", fine.id, "--wait", "--json")
    assert (done.code, json.loads(done.out)["result"]) == (0, 3)


def test_retry_does_not_wait_for_a_person(cli, client):
    client.deny(call := call_of(client, REFUND))
    client.wait(call.run_id)
    done = cli("retry", call.id, "--wait")
    client.cancel_call(client.get_call(call.id).retried_by)
    assert (done.code, "awaiting_approval" in done.out) == (1, True)
