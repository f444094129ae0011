"""Deferred tools, questions, sub-agents and Celery tasks, on a real stack."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.quick.cli.terminal import Terminal
from tests.receiver import receiver
from tests.waiting import wait_for
from toolrelay import APIError
from toolrelay.config.settings import Settings
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

KEY = "0123456789-owner"


def script(request):
    """A question is JSON: a call to make. The answer is its result."""
    asked = json.loads(request.question.partition("\n")[0])
    if isinstance(asked, dict):
        return json.dumps(asked)
    if request.turn:
        return request.results[0]
    name, arguments = asked
    if name == "shout":
        arguments = {"file": re.search(r"file_\w+", request.question)[0]}
    return ToolCall(name, arguments)


def task(name, **arguments):
    return json.dumps([name, arguments])


@pytest.fixture(scope="module")
def service():
    with receiver(lambda sent: json.loads(sent.body).get("status", 200)) as found:
        yield found


@pytest.fixture(scope="module")
def stack(tmp_path_factory, service):
    env = {
        **storage_in(tmp_path_factory.mktemp("storage")),
        "TOOLRELAY_API_KEY": KEY,
        "TOOLRELAY_LOG_LEVEL": "debug",
        "TOOLRELAY_WEBHOOK_HOSTS": "127.0.0.1",
        "TOOLRELAY_WEBHOOK_SECRET": "whsec_" + "A" * 32,
        "SERVICE_URL": service[0],
    }
    tools = Path(__file__).with_name("elsewhere_tools.py")
    with LocalStack(tools, model=ScriptedModel(script), env=env) as stack:
        yield stack


@pytest.fixture(scope="module")
def http(stack):
    with httpx2.Client(base_url=stack.url, headers={"Authorization": f"Bearer {KEY}"}) as http:
        yield http


@pytest.fixture
def start_job(stack, tmp_path):
    def start(**arguments):
        question = task("render", **arguments)
        run = stack.client.start(question, tools=["*"], context={"folder": str(tmp_path)})
        [call] = wait_for(
            lambda: [c for c in stack.client.get_run(run.id).calls if c.waiting_for or c.ended]
        )
        return call, (tmp_path / call.id).read_text()

    return start


def command(stack, *words):
    env = {"TOOLRELAY_URL": stack.url, "TOOLRELAY_API_KEY": KEY, "TOOLRELAY_ENV_FILE": "/dev/null"}
    command = [sys.executable, "-m", "toolrelay", *words]
    return subprocess.run(command, env=env, capture_output=True, text=True, input="")


def test_a_job_posts_its_result_with_no_key_and_the_model_goes_on(stack, start_job):
    call, url = start_job()
    large = {"pages": "x" * 3_000_000}
    assert httpx2.post(url, content=b"{oops").status_code == 422
    for body in (large, large, "another"):
        assert httpx2.post(f"{url}?signature=1", content=json.dumps(body)).status_code == 204
    run = stack.client.wait(call.run_id)
    assert run.calls[0].result == large
    assert run.output.endswith("[Cut: the first 200 of 3,000,012 characters.]")


FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("media_type", "body", "result"),
    [
        (
            FORM,
            b"state=done&page=1&page=2&by=Zo%C3%AB",
            {"state": "done", "page": ["1", "2"], "by": "Zoë"},
        ),
        (FORM, b"by=Zo%EB", {"by": r"Zo\xeb"}),
        (FORM, b"It is done, and a=b", "It is done, and a=b"),
        (FORM, b"https://example.com/a.mp4?sig=a+b", "https://example.com/a.mp4?sig=a+b"),
        (FORM, b"a+b/cw==", "a+b/cw=="),
        ("text/plain; charset=unknown-8bit", b"Zo\xeb", r"Zo\xeb"),
        ("text/plain; charset=latin-1", b"Zo\xeb", "Zoë"),
        ("text/plain", b"1.10\n", "1.10"),
        ("text/plain", b"12e345", "12e345"),
        ("text/plain", b"1.5", 1.5),
        ("application/xml", b'<job state="done"/>', '<job state="done"/>'),
        ("application/json", rb'{"loss": NaN, "a": "\ud83d"}', {"loss": "NaN", "a": r"\ud83d"}),
        ("application/json; charset=utf-16", '{"a": 1}'.encode("utf-16"), {"a": 1}),
        ("application/x-ndjson", b'{"a": 1}\n{"a": 2}\n', '{"a": 1}\n{"a": 2}\n'),
    ],
    ids=range(14),
)
def test_a_jobs_body_is_the_result_in_any_format(stack, start_job, media_type, body, result):
    call, url = start_job()
    assert httpx2.post(url, content=body, headers={"Content-Type": media_type}).status_code == 204
    assert stack.client.get_call(call.id).result == result


@pytest.mark.parametrize("in_form", [True, False])
def test_a_file_that_a_job_posts_is_a_file_of_the_result(stack, http, start_job, in_form):
    (call, url), pdf = start_job(), b"%PDF-1.7\n\xff\x00"
    sent = {"data": {"state": "done"}, "files": {"scan": pdf}} if in_form else {"content": pdf}
    headers = {} if in_form else {"Content-Type": "application/pdf; charset=binary"}
    assert httpx2.post(url, headers=headers, **sent).status_code == 204
    call = stack.client.get_call(call.id)
    [file] = call.files
    shown = file.as_result()
    assert call.result == ({"state": "done", "scan": shown} if in_form else shown)
    assert (file.media_type, file.id in call.content) == ("application/pdf", True)
    assert http.get(f"/v1/files/{file.id}/content").content == pdf


def test_a_refused_report_is_in_the_trace_and_the_call_still_waits(stack, start_job):
    call, url = start_job()
    refused = [
        ({"Content-Type": "application/json"}, b'{"private": '),
        ({"Content-Type": "multipart/form-data; boundary=a"}, b"private"),
        ({"Content-Encoding": "gzip"}, b"private"),
        ({}, bytes(Settings.model_fields["max_body_bytes"].default + 1)),
    ]
    statuses = [httpx2.post(url, headers=sent, content=body).status_code for sent, body in refused]
    assert statuses == [422, 422, 422, 413]
    trace = stack.client.trace(call.run_id)
    reasons = [event.reason for event in trace if event.type == "call.report_refused"]
    assert (len(reasons), "private" in str(reasons)) == (4, False)
    assert "TOOLRELAY_MAX_BODY_BYTES" in reasons[3]
    assert httpx2.post(url, content="Done").status_code == 204
    assert stack.client.wait(call.run_id).output == "Done"


def test_a_token_completes_only_its_own_call_and_is_no_key(stack, start_job):
    (first, url), (second, _) = start_job(), start_job()
    token = url.rpartition("/")[2]
    wrong = [url.replace(first.id, second.id), url.replace("cmp_", "cmp_0"), url[:-1]]
    refusals = [httpx2.post(each, json="stolen") for each in wrong]
    assert {(each.status_code, each.text) for each in refusals} == {(404, refusals[0].text)}
    as_key = {"Authorization": f"Bearer {token}"}
    assert httpx2.get(f"{stack.url}/v1/calls/{first.id}", headers=as_key).status_code == 401
    assert not any(stack.client.get_call(call.id).ended for call in (first, second))


def test_a_token_is_in_no_log_page_or_record(stack, http, start_job):
    jobs = [start_job(then=then) for then in ("wait", "wait", "crash", "return")]
    httpx2.post(jobs[0][1], json={"webhook": jobs[0][1]})
    assert stack.client.wait(jobs[0][0].run_id).status == "completed"
    assert [call.status for call, _ in jobs[2:]] == ["failed", "succeeded"]
    seen = [process.logs() for process in (*stack.orchestrators, *stack.workers)]
    assert "/v1/completions/[redacted]" in seen[0]
    for call, _ in jobs:
        run = f"/runs/{call.run_id}"
        paths = (run, f"/calls/{call.id}", f"/v1{run}", f"/v1{run}/trace")
        seen += [http.get(path).raise_for_status().text for path in paths]
    assert re.findall(r".{0,80}cmp_.*", "\n".join(seen)) == []


@pytest.mark.parametrize(
    ("report", "status", "told"),
    [
        ({}, "succeeded", "null"),
        ({"error": "No ink.", "happened": False}, "tool_error", "No ink."),
        ({"error": "Jammed.", "happened": True}, "failed", "its effect: Jammed."),
    ],
)
def test_a_key_completes_a_call_or_says_that_it_failed(stack, start_job, report, status, told):
    call, _ = start_job()
    ended = stack.client.complete(call, **report)
    assert (ended.status, ended.in_doubt) == (status, False)
    assert stack.client.wait(call.run_id).output.endswith(told)
    assert stack.client.audit(action="complete").entries[0].call_id == call.id


def test_a_report_may_have_files_and_must_be_of_one_kind(stack, http, start_job):
    call, _ = start_job()
    for body in (
        {},
        {"error": "x"},
        {"result": 1, "happened": True},
        {"result": 1, "files": ["x"]},
    ):
        assert http.post(f"/v1/calls/{call.id}/complete", json=body).status_code == 422
    file = stack.client.upload_file(b"video", name="out.mp4")
    assert stack.client.complete(call, "Done", files=[file]).files[0].id == file.id
    assert file.id in stack.client.wait(call.run_id).output


def test_an_http_tool_waits_only_when_its_service_answers_202(stack, service):
    assert stack.client.run(task("service", status=200), tools=["*"]).output == "Done (HTTP 200)."
    run = stack.client.start(task("service", status=202), tools=["*"])
    [sent] = wait_for(lambda: [each for each in service[1] if b"202" in each.body])
    httpx2.post(sent.headers["x-toolrelay-completion-url"], json="Rendered.")
    assert stack.client.wait(run.id).output == "Rendered."


def test_a_question_reaches_the_caller_the_inbox_and_a_webhook(stack, http):
    with receiver() as (url, received):
        run = stack.client.run(task("ask", choices=["A", "B"]), tools=["*"], webhook_url=url)
        assert json.loads(wait_for(lambda: received)[0].body)["type"] == "call.awaiting_input"
    [call] = run.awaiting
    assert (run.status, call.preview) == ("awaiting_input", "Which <b>account</b>?")
    assert "Which &lt;b&gt;account" in http.get("/inbox").text
    # Without `until=person`, a question does not end the wait.
    assert http.get(f"/v1/runs/{run.id}?wait=0.2").status_code == 202
    for wrong, status in ((stack.client.answer, 422), (stack.client.complete, 409)):
        with pytest.raises(APIError) as refused:
            wrong(call, "C")
        assert refused.value.status == status
    form = {"choice": 1, "person": "Ana"}
    http.post(f"/calls/{call.id}/answer", data=form, headers={"Origin": stack.url})
    run = stack.client.wait(run.id)
    assert (run.output, run.calls[0].decided_by_person) == ("B", "Ana")


def test_without_a_terminal_the_command_shows_a_sub_agents_question_and_how_to_answer(stack):
    asked = command(stack, "run", task("helper", task=task("ask")))
    assert asked.returncode == 4
    call_id = re.search(r"toolrelay answer (\S+) TEXT", asked.stderr)[1]
    assert command(stack, "answer", call_id, "Savings").returncode == 0
    top = stack.client.get_run(call_id.partition(".")[0]).parent_run_id
    assert stack.client.wait(top).output == "Savings"
    drawn = command(stack, "trace", top).stdout
    assert re.search(r"^  ✓ helper.*^      ✓ ask.*answered by \S+: Savings", drawn, re.M | re.S)


def test_a_terminal_asks_until_it_has_one_of_the_choices(stack, monkeypatch):
    monkeypatch.setenv("TOOLRELAY_URL", stack.url)
    monkeypatch.setenv("TOOLRELAY_API_KEY", KEY)
    with Terminal("run", task("ask", choices=["Current", "Savings"])) as terminal:
        terminal.answer("Answer:", "3")
        terminal.expect("Type one of the choices")
        terminal.answer("Answer:", "2")
        terminal.expect("Savings")
        assert terminal.exit_code() == 0


def test_the_command_completes_a_call_once(stack, start_job):
    call, _ = start_job()
    assert "waiting for completion" in command(stack, "trace", call.run_id).stdout
    for said in ("Completed", "Too late"):
        done = command(stack, "complete", call.id, "--result", json.dumps(said))
        assert said in done.stdout + done.stderr
    assert stack.client.wait(call.run_id).output == "Completed"


def test_a_sub_agent_inherits_and_its_approvals_reach_whoever_waits_on_the_top_run(stack, http):
    given = {"customer": "ana", "context": {"shop": "s1"}, "secrets": {"token": "t0ken"}}
    run = stack.client.run(task("manager", task="Wrong"), tools=["manager"], **given)
    edit = {"task": task("helper", task=task("pay"))}
    stack.client.approve(run.awaiting[0], arguments=edit)
    run = stack.client.wait(run.id)
    [pay] = run.awaiting
    assert (run.status, pay.tool) == ("running", "pay")
    page = http.get(f"/runs/{run.id}").text
    for shown in (page, http.get("/inbox").text, http.get(f"/calls/{pay.id}").text):
        card = shown.split(f'id="approval-{pay.id}"')[1].partition("</article>")[0]
        assert "Customer</span> <b>ana</b>" in card
    assert f'id="step-{pay.id}" data-depth="2"' in page
    stack.client.approve(pay)
    output = stack.client.wait(run.id).output
    assert re.fullmatch(r'A person changed the .*\n\n\["ana","s1","t0ken"\]', output)


def test_files_pass_down_to_a_sub_agent_and_back_up(stack, tmp_path):
    file = stack.client.upload_file(b"quiet", name="a.txt")
    run = stack.client.run(task("helper", task=task("shout")), tools=["helper"], files=[file])
    [made] = run.calls[0].files
    assert stack.client.download_file(made.id, to=tmp_path).read_bytes() == b"QUIET"


def test_a_sub_agents_result_says_how_it_ended(stack, tmp_path):
    def result(name, asked):
        context = {"folder": str(tmp_path)}
        return stack.client.run(task(name, task=asked), tools=["*"], context=context).calls[0]

    assert result("counter", '{"n": 3}').result == {"n": 3}
    assert result("counter", '{"m": 3}').error.type == "invalid_output"
    assert "max_iterations cut" in result("hasty", task("render", then="return")).content
    assert "'nothing_*', which stranded names" in result("stranded", "{}").error.message
    assert "no tool named 'helper'" in result("helper", task("helper", task="{}")).content


def test_a_celery_task_is_a_tool_with_its_rate_limit_and_without_its_own_retries(stack):
    [tool] = [each for each in stack.client.tools() if each.name == "add"]
    assert (tool.description, list(tool.parameters["properties"])) == (
        "Add two numbers.",
        ["a", "b"],
    )
    calls = [stack.client.run(task("add", a=a), tools=["add"]).calls[0] for a in (1, 2, -1)]
    assert [call.result for call in calls] == [3, 4, None]
    assert (calls[2].error.type, len(calls[2].attempts)) == ("OSError", 1)
    fourth = stack.client.start(task("add", a=3), tools=["add"])
    wait_for(lambda: [c.waiting_for for c in stack.client.get_run(fourth.id).calls] == ["limit"])
    stack.client.cancel_run(fourth.id)


def test_two_agents_that_wait_for_each_other_both_end(stack):
    """The approvals only make sure that each holds its limit before the other asks for it."""
    client = stack.client
    runs = [
        client.run(task(first, task=task(second, task="{}")), tools=[first])
        for first, second in (("ping", "pong"), ("pong", "ping"))
    ]
    for _ in range(2):
        asked = [wait_for(lambda id=run.id: client.get_run(id).awaiting)[0] for run in runs]
        for call in asked:
            client.approve(call)
    ended = [client.wait(run.id) for run in runs]
    assert [run.status for run in ended] == ["completed"] * 2
    assert sorted("itself waiting for this one" in run.output for run in ended) == [False, True]
