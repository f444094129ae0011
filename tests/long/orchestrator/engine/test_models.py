"""Several models and their outages, structured answers, forks and continuations."""

import json
import threading

import httpx2
import openai
import pytest
from pydantic import BaseModel

from tests.quick.orchestrator.providers.wire import completion, rows
from tests.waiting import wait_for
from toolrelay import APIError, Client, ToolrelayError
from toolrelay.testing import LocalStack, RawReply, ScriptedModel, ToolCall

ECHO = ToolCall("echo", {"text": "hi"})
OVERLOADED = RawReply({"error": {"message": "Overloaded"}}, status=503)


@pytest.fixture(scope="module")
def models_file(models_file):
    return f"""{models_file}
[models.smart]
api = "responses"
model = "smart-1"
model_params = {{ temperature = 1, service_tier = "flex" }}
fallback = ["backup"]
price = {{ input = 1000000, output = 0 }}

[models.backup]
api = "anthropic"
price = {{ input = 500000, output = 0 }}

[models.fragile]

[models.nowhere]
base_url = "http://127.0.0.1:9/v1"
"""


def events(stack, run, kind):
    return [event for event in stack.client.trace(run.id) if event.type == kind]


@pytest.mark.parametrize("failure", [OVERLOADED, RawReply(status=429), RawReply(status=402)])
def test_one_turn_falls_back_across_apis_and_each_is_paid_at_its_own_price(stack, scripts, failure):
    def script(request):
        return (
            failure
            if (request.api, request.turn) == ("responses", 1)
            else [ECHO, ECHO, "Done"][request.turn]
        )

    question, params = scripts.add(script), {"top_p": 1, "truncation": "auto"}
    run = stack.client.run(question, tools=["echo"], model="smart", model_params=params)
    first, _, fallback, last = scripts.seen(question)
    assert run.output == "Done"
    assert (first.raw["model"], first.raw["temperature"], first.raw["truncation"]) == (
        "smart-1",
        1,
        "auto",
    )
    assert fallback.raw.keys() & {"top_p", "temperature", "truncation", "service_tier"} == {"top_p"}
    assert last.results == ["hi", "hi"]

    answers = events(stack, run, "model.responded")
    assert [event.model for event in answers] == ["smart", "backup", "smart"]
    tokens = [event.prompt_tokens for event in answers]
    assert float(run.usage.cost) == tokens[0] + tokens[1] / 2 + tokens[2]
    read = stack.client.get_model_request(run.id, 2)
    assert (read.model, read.body) == ("backup", fallback.raw)


def test_no_other_error_falls_back_and_the_refused_request_can_be_read(stack, scripts):
    question = scripts.add([ECHO, RawReply({"error": {"message": "No."}}, status=400)])
    run = stack.client.run(question, tools=["echo"], model="smart")
    assert (run.error.type, len(scripts.seen(question))) == ("model_bad_request", 2)
    assert stack.client.get_model_request(run.id, 2).body == scripts.seen(question)[1].raw


FALLBACKS_FAILURES = {
    "a refusal": RawReply({"error": {"message": "No."}}, status=400),
    "a wrong key": RawReply(status=401),
    "a shorter context": RawReply({"error": {"message": "prompt is too long"}}, status=400),
    "unreadable replies": RawReply("<html>"),
}


@pytest.mark.parametrize("failure", **rows(FALLBACKS_FAILURES))
def test_a_fallback_that_fails_leaves_the_run_waiting_for_its_own_model(stack, scripts, failure):
    own = iter([OVERLOADED, "Back"])
    question = scripts.add(lambda request: failure if request.api == "anthropic" else next(own))
    run = stack.client.run(question, tools=[], model="smart")
    assert (run.output, run.error) == ("Back", None)
    assert [request.api for request in scripts.seen(question)][:2] == ["responses", "anthropic"]


def test_a_fallbacks_request_is_mended_and_the_trace_says_how(stack, scripts):
    def script(request):
        if request.api == "responses":
            return RawReply(status=402)
        if "temperature" in request.raw:
            said = "`temperature` is deprecated for this model."
            return RawReply({"error": {"message": said}}, status=400)
        return "Done"

    question = scripts.add(script)
    run = stack.client.run(question, tools=[], model="smart", model_params={"temperature": 0})
    assert run.output == "Done"
    [answer] = events(stack, run, "model.responded")
    assert (answer.model, answer.adjustments) == ("backup", ["no_field:temperature"])
    assert stack.client.get_model_request(run.id, 1).body == scripts.seen(question)[-1].raw


def test_only_the_files_names_are_models(stack):
    with pytest.raises(APIError, match="model: Must be one of: chat, responses") as refusal:
        stack.client.run("Hi", tools=[], model="smart-1")
    assert refusal.value.status == 422


def test_runs_wait_out_an_outage_in_plain_sight_and_others_go_on(stack, scripts):
    back = threading.Event()
    question = scripts.add(lambda _: "Back" if back.is_set() else OVERLOADED)
    runs = [stack.client.start(question, tools=[], model="fragile") for _ in range(30)]

    def metrics():
        return httpx2.get(f"{stack.url}/metrics").text

    wait_for(lambda: 'toolrelay_model_waiting_runs{model="fragile"} 30' in metrics())
    assert 'toolrelay_model_down{model="fragile"} 1' in metrics()
    assert "is down, with" in httpx2.get(stack.url).text
    because = wait_for(lambda: stack.client.get_run(runs[-1].id).waiting_because)
    assert because.type == "model_server_error"
    assert stack.client.run(scripts.add(["Hi"]), tools=[]).output == "Hi"

    back.set()
    assert {stack.client.wait(run.id).output for run in runs} == {"Back"}


def test_good_runs_go_on_beside_prompts_that_the_model_always_fails(stack, scripts):
    bad = scripts.add(lambda _: OVERLOADED)
    runs = [stack.client.start(bad, tools=[], model="fragile") for _ in range(30)]
    wait_for(lambda: stack.client.get_run(runs[-1].id).waiting_because)
    for _ in range(5):
        assert stack.client.run(scripts.add(["Hi"]), tools=[], model="fragile").output == "Hi"
    assert {stack.client.cancel_run(run.id).status for run in runs} == {"cancelled"}


def test_a_model_that_has_never_answered_fails_its_run_without_the_long_wait(stack):
    run = stack.client.run("Hi", tools=[], model="nowhere")
    assert (run.error.type, len(events(stack, run, "model.retrying"))) == ("model_unreachable", 4)
    assert "`base_url` in [models.nowhere]" in run.error.message


class Total(BaseModel):
    cents: int


def test_an_answer_is_held_to_its_schema_and_tools_are_still_called(ask):
    script = [
        ToolCall("verbatim", {"text": "1250"}),
        "Sure! It is 1250",
        '{"cents": "x"}',
        '```json\n{"cents": 1250}\n```',
    ]
    run, requests = ask(script, output_schema=Total, max_iterations=2)
    assert (run.status, run.output, run.output_parsed) == (
        "completed",
        '{"cents": 1250}',
        {"cents": 1250},
    )
    assert run.output_as(Total) == Total(cents=1250)
    assert ["response_format" in body for body in requests] == [False, False, True, True]
    assert ['"cents"' in body["messages"][0]["content"] for body in requests] == [
        False,
        *[True] * 3,
    ]
    assert "$.cents" in requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("tool_choice", [None, "auto"])
def test_a_schema_does_not_keep_a_model_from_its_tools(ask, tool_choice):
    def guesses_if_it_can(request):
        if request.results:
            return json.dumps({"cents": int(request.results[0])})
        knows_the_shape = "cents" in json.dumps(request.raw)
        return '{"cents": 7}' if knows_the_shape else ToolCall("verbatim", {"text": "1250"})

    run, requests = ask(guesses_if_it_can, output_schema=Total, tool_choice=tool_choice)
    assert (run.output_parsed, len(requests)) == ({"cents": 1250}, 2)


@pytest.mark.parametrize(
    "options",
    [{"tools": []}, {"tool_choice": "none"}, {"model_params": {"reasoning_effort": "low"}}],
)
def test_the_schema_comes_at_once_where_it_can_do_no_harm(ask, options):
    _, [request] = ask(['{"cents": 1}'], output_schema=Total, **options)
    assert '"cents"' in request["messages"][0]["content"]


def test_a_call_that_came_as_text_is_demanded_again_and_its_result_is_not_invented(ask):
    def script(request):
        if request.body.get("tool_choice") == "required":
            return ToolCall("verbatim", {"text": "1250"})
        if request.turn == 0:
            return '<tool_call>{"name": "verbatim", "arguments": {"text": "1250"}}</tool_call>'
        return json.dumps({"cents": int(request.results[0]) if request.results else 7})

    run, requests = ask(script, output_schema=Total)
    assert (run.output_parsed, len(run.calls), len(requests)) == ({"cents": 1250}, 1, 3)


def test_after_two_corrections_the_run_fails_as_invalid_output(ask):
    run, requests = ask(
        lambda _: "[1]", output_schema={"type": "array", "items": {"type": "string"}}
    )
    assert (run.status, run.error.type, run.output_parsed, len(requests)) == (
        "failed",
        "invalid_output",
        None,
        3,
    )
    with pytest.raises(ToolrelayError, match="is not of type 'string'"):
        run.output_as(Total)


def test_a_server_that_refuses_response_format_still_gets_the_correction(ask):
    def script(request):
        if "response_format" in request.body:
            return RawReply({"error": {"message": "This type is unavailable now"}}, status=400)
        return ["Sure!", '{"cents": 1}'][request.turn]

    assert ask(script, output_schema=Total)[0].output_parsed == {"cents": 1}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "money"},
        {"$ref": "http://127.0.0.1:9/schema"},
        {"$ref": "#/hidden", "hidden": {"$ref": "http://127.0.0.1:9/schema"}},
        {"$ref": "#"},
        {"description": "x" * 70_000},
    ],
)
def test_a_schema_that_cannot_be_used_is_refused_at_once(stack, schema):
    with pytest.raises(APIError, match="output_schema: "):
        stack.client.run("Hi", tools=[], output_schema=schema)


@pytest.fixture
def chat(stack):
    with openai.OpenAI(base_url=f"{stack.url}/v1", api_key="unused") as client:
        yield client.chat.completions


def test_a_strict_response_format_is_never_answered_with_prose(chat, scripts):
    messages = [{"role": "user", "content": scripts.add(["Sure! It is 1250", '{"cents": 1250}'])}]
    answer = chat.parse(model="chat", messages=messages, response_format=Total)
    assert answer.choices[0].message.parsed == Total(cents=1250)


@pytest.mark.parametrize("field", ["refusal", "reasoning_content"])
def test_the_chat_route_passes_on_a_refusal_and_the_servers_own_fields(chat, scripts, field):
    sent = completion(content=None if field == "refusal" else "A", finish="stop", **{field: "No."})
    asked = {
        "model": "chat",
        "messages": [{"role": "user", "content": scripts.add([RawReply(sent)])}],
    }
    assert getattr(chat.create(**asked).choices[0].message, field) == "No."
    deltas = [part.choices[0].delta for part in chat.create(**asked, stream=True)]
    assert "".join(getattr(delta, field, None) or "" for delta in deltas) == "No."


def test_a_continuation_inherits_all_but_what_belongs_to_one_question(
    stack, scripts, api, tmp_path
):
    refund, file = ToolCall("refund", {"order": 7}), tmp_path / "refunds"
    given = {"instructions": "Be brief", "context": {"file": str(file)}, "customer": "acme"}
    once = {"metadata": {"n": 1}, "tool_choice": "required"}
    first = stack.client.run(
        scripts.add([refund, "Done"]), tools=["re*"], model=api, **given, **once
    )
    question = scripts.add([refund, "Again"])
    second = stack.client.run(question, previous_run_id=first.id)

    assert second.messages[:5] == [*first.messages, {"role": "user", "content": question}]
    assert (second.previous_run_id, second.conversation_id) == (first.id, first.conversation_id)
    assert (second.customer, second.model, second.metadata, file.read_text()) == (
        "acme",
        api,
        {},
        "7\n",
    )
    asked = scripts.seen(question)[0]
    assert (asked.tools, asked.messages[0]["content"]) == (["refund", "render"], "Be brief")
    assert "tool_choice" not in asked.body
    assert json.dumps(asked.raw).count("I follow my script.") == (0 if api == "chat" else 2)

    question = scripts.add(["Changed"])
    assert (
        stack.client.run(question, previous_run_id=second.id, instructions="New").output
        == "Changed"
    )
    assert scripts.seen(question)[0].messages[0]["content"] == "New"


def test_a_continuation_needs_an_ended_run_of_the_same_customer(stack, scripts):
    going = stack.client.start(scripts.add([ToolCall("hang")]), tools=["*"], customer="acme")
    for status, options in [
        (409, {"previous_run_id": going.id}),
        (422, {"previous_run_id": going.id, "customer": "other"}),
        (404, {"previous_run_id": "run_gone"}),
    ]:
        with pytest.raises(APIError) as refusal:
            stack.client.run("And then?", **options)
        assert refusal.value.status == status
    wait_for(lambda: stack.client.get_run(going.id).calls)
    with pytest.raises(APIError, match="have not ended"):
        stack.client.fork(going.id, 2)
    stack.client.cancel_run(going.id)


def test_a_fork_keeps_the_earlier_turns_and_repeats_no_deduplicated_effect(
    stack, scripts, api, tmp_path
):
    file = tmp_path / "refunds"
    question = scripts.add([ECHO, [ECHO, ToolCall("refund", {"order": 7})], "Done"])
    run = stack.client.run(question, tools=["*"], model="responses", context={"file": str(file)})
    changes = {"model": api, "instructions": "Think harder", "idempotency_key": question}
    fork = stack.client.fork(run.id, 2, **changes)

    assert (fork.output, fork.forked_from, fork.messages[:3]) == ("Done", run.id, run.messages[:3])
    assert [(bool(c.attempts), bool(c.duplicate_of)) for c in fork.calls] == [
        (True, False),
        (False, True),
    ]
    assert (file.read_text(), scripts.seen(question)[3].api) == ("7\n", api)
    assert stack.client.fork(run.id, 2, **changes).id == fork.id
    for iteration in (4, 9):
        with pytest.raises(APIError, match="iteration: Must be at most 3"):
            stack.client.fork(run.id, iteration)


def test_a_key_inherits_neither_another_keys_context_nor_its_tools(stack, scripts, tmp_path):
    limits = {
        "ana": 'context = { user = "ana" }',
        "ben": 'context = { user = "ben" }',
        "few": 'tools = ["echo"]',
    }
    (keys := tmp_path / "keys.toml").write_text(
        "".join(
            f'[[keys]]\nname = "{name}"\nkey = "{name * 8}"\ntenant = "t"\n'
            f'scopes = ["run"]\n{limit}\n'
            for name, limit in limits.items()
        )
    )
    server = stack.start_orchestrator(env={"TOOLRELAY_KEYS_FILE": str(keys)})
    ana, ben, few = (Client(server.url, api_key=name * 8) for name in limits)
    question = scripts.add(["Hi"])
    run = ana.run(question, tools=["echo", "crash"])
    for attempt in (lambda: ben.fork(run.id, 1), lambda: ben.run(question, previous_run_id=run.id)):
        with pytest.raises(APIError, match="fixes another context"):
            attempt()
    ana.fork(few.run(question, tools=["*"], context={"user": "ana"}).id, 1)
    few.fork(run.id, 1)
    assert [request.tools for request in scripts.seen(question)[1:]] == [["echo"]] * 3
    server.stop()


LOOK = """
from toolrelay import tool

@tool(approval=True)
def look() -> str:
    "{0}"
    return "{0}"

@tool
def only_{0}() -> None:
    "Comes and goes."
"""


@pytest.mark.parametrize("variable", ["OPENAI", "ANTHROPIC"])
def test_a_key_and_a_name_are_enough_and_a_deploy_in_mid_run_changes_no_prefix(tmp_path, variable):
    for release in ("old", "new"):
        (tmp_path / f"{release}.py").write_text(LOOK.format(release))
    script = [ToolCall("look"), ToolCall("only_old"), "Done"]
    with ScriptedModel(script, strict=True, tools_on_chat=False) as model:
        env = {
            f"{variable}_API_KEY": "key",
            f"{variable}_BASE_URL": model.url,
            "TOOLRELAY_MODEL": "m",
        }
        with LocalStack(tmp_path / "old.py", env=env) as stack:
            client = stack.client
            run = client.run("Look.", tools=["*"])
            stack.workers[0].stop()
            stack.start_worker(tmp_path / "new.py")
            while not run.ended:
                client.approve(run.calls[0])
                run = client.wait(run.id)
            assert {check.status for check in client.doctor()} == {"ok"}

    first, second, third, doctor = model.accepted
    assert (run.output, [call.status for call in run.calls]) == ("Done", ["succeeded", "invalid"])
    assert first.raw["tools"] == second.raw["tools"] == third.raw["tools"]
    assert json.dumps(third.raw).count("I follow my script.") == 2
    assert doctor.tools == ["look", "only_new"]
    # Chat Completions is tried once for the tenant, and once for doctor.
    assert len(model.requests) == 4 + 2 * (variable == "OPENAI")


def test_doctor_and_the_runs_error_name_the_tool_that_a_server_refuses():
    def script(request):
        if "visit" in request.tools:
            return RawReply({"error": {"message": "JSON schema conversion failed"}}, status=400)
        if '"default": 0' in json.dumps(request.raw):
            return RawReply(
                {"error": {"message": "Invalid schema for function 'find'"}}, status=400
            )
        return "OK"

    tools = "tests.quick.orchestrator.providers.loop_tools"
    with LocalStack(tools, model=ScriptedModel(script)) as stack:
        assert stack.client.run("Hi", tools=["find", "buy"]).output == "OK"
        assert "the tool visit " in stack.client.run("Hi", tools=["*"]).error.message
        [check] = (check for check in stack.client.doctor() if check.name == "model")
    assert (check.status, "the tool visit " in check.detail) == ("failed", True)
