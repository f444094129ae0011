import pydoc
import re
from datetime import UTC, datetime, timedelta

import httpx2
import openai
import pytest
from openai.types.responses import ResponseFunctionToolCall, ResponseReasoningItem

from tests.docs import python_blocks
from tests.quick.cli import desk
from tests.quick.cli.desk import asking
from tests.waiting import wait_for
from toolrelay import APIError, AsyncClient, Client, ToolrelayError
from toolrelay.demo.script import script as demo_script
from toolrelay.testing import LocalStack, ScriptedModel

GUIDE = python_blocks("docs/guides/call-from-python.md")
ADD = ("add", {"a": 1, "b": 2})
REFUND = ("refund", {"order": "A", "amount": 5})


async def script(request):
    return await demo_script(request) if "calculate" in request.tools else desk.script(request)


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(script) as model:
        yield model


@pytest.fixture(scope="module")
def stack(model, tmp_path_factory):
    env = {"TOOLRELAY_DEMO_DB": str(tmp_path_factory.mktemp("demo") / "db")}
    with LocalStack(desk.__file__, "toolrelay.demo.tools", model=model, env=env) as stack:
        yield stack


@pytest.fixture
def client(stack, connect):
    return connect(stack.url)


@pytest.fixture
def sdk(model):
    with openai.OpenAI(base_url=model.url, api_key="none") as sdk:
        yield sdk


def test_a_run_can_be_read_back_in_every_way(client):
    run = client.run(asking(ADD), tools=["add"], metadata={"ticket": 7})
    (call,) = run.calls

    assert (run.status, run.output, run.metadata) == ("completed", "Got: 3", {"ticket": 7})
    assert client.get_run(run.id) == run
    assert client.get_call(call.id) == call
    assert [found.id for found in client.runs(conversation_id=run.id).runs] == [run.id]
    lately = datetime.now(UTC) - timedelta(hours=1)
    assert client.calls(tool_call_id=call.tool_call_id, since=lately).calls == [call]
    trace = client.trace(run.id)
    assert trace[-1].type == "run.finished"
    assert list(client.events(run.id)) == trace
    assert list(client.events(run.id, after=trace[2].id)) == trace[3:]
    assert list(client.events(run.id, after=trace[-1].id)) == []


def test_the_same_idempotency_key_gives_the_same_run(client, tmp_path):
    first, again = (client.start("hi", tools=["add"], idempotency_key=str(tmp_path)) for _ in "12")
    assert first.id == again.id
    with pytest.raises(APIError) as raised:
        client.start("something else", tools=["add"], idempotency_key=str(tmp_path))
    assert raised.value.status == 422


def test_a_bad_option_is_refused_by_name(client):
    with pytest.raises(APIError, match="max_iterations") as raised:
        client.run("hi", tools=["add"], max_iterations=-1)
    assert "max_iterations" in raised.value.errors


def test_max_wait_gives_the_run_as_it_stands(client, tmp_path):
    run = client.run(asking(("hold", {"until": f"{tmp_path}/go"})), tools=["hold"], max_wait=0.1)
    assert not run.ended
    assert not client.wait(run.id, max_wait=0).ended
    (tmp_path / "go").touch()
    assert client.wait(run.id).output == "Got: let go"


def test_run_returns_when_a_person_is_needed(client):
    run = client.run(asking(REFUND), tools=["refund"])
    assert run.status == "awaiting_approval"
    assert not client.wait(run.id, until_ended=True, max_wait=0.1).ended

    client.approve(run.calls[0].id, arguments={"order": "A", "amount": 4})
    assert client.wait(run.id).calls[0].result == "refunded 4 on A"
    with pytest.raises(APIError) as raised:
        client.deny(run.calls[0].id)
    assert raised.value.status == 409


def test_a_decision_names_its_person_and_can_be_repeated(client):
    (call,) = client.run(asking(REFUND), tools=["refund"]).calls
    with pytest.raises(APIError) as raised:
        client.approve(call, revision=call.revision + 1)
    assert raised.value.status == 409
    for same in (call, call, call.id):
        assert client.approve(same, person="Ada").decided_by_person == "Ada"


def test_the_retry_of_a_lost_approval_does_not_approve_the_next_prompt(
    stack, server, connect, tmp_path
):
    price = tmp_path / "price"
    price.write_text("$5")
    (call,) = stack.client.run(asking(("pay", {"price": str(price)})), tools=["pay"]).calls
    price.write_text("$500")

    def forward(request):
        answer = httpx2.post(stack.url + request.path, json=request.body)
        return f"HTTP/1.0 {answer.status_code} Reason\r\n\r\n".encode() + answer.content

    def lose_the_reply(request):
        forward(request)
        wait_for(lambda: "$500" in stack.client.get_call(call.id).preview)
        return b""

    server.replies += [lose_the_reply, forward]
    with pytest.raises(APIError) as raised:
        connect(server.url).approve(call.id)
    assert raised.value.status == 409
    assert stack.client.get_call(call.id).status == "awaiting_approval"


def test_a_run_and_a_batch_of_calls_keep_their_customer(client):
    calls = [{"id": "1", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}]
    assert client.start("hi", tools=["add"], customer="C-1").customer == "C-1"
    assert client.call_tools(calls, tools=["add"], customer="C-2").customer == "C-2"


def test_a_loop_on_the_openai_sdk_passes_its_own_objects(client, sdk):
    tools = client.definitions(["ad*"])
    messages = [{"role": "user", "content": asking(ADD, "crash")}]
    reply = sdk.chat.completions.create(model="m", messages=messages, tools=tools)
    message = reply.choices[0].message

    run = client.call_tools(message.tool_calls, tools=["ad*"])
    messages += [message, *run.messages]

    assert [tool["function"]["name"] for tool in tools] == ["add"]
    assert [call.status for call in run.calls] == ["succeeded", "invalid"]
    reply = sdk.chat.completions.create(model="m", messages=messages, tools=tools)
    assert reply.choices[0].message.content.startswith("Got: 3; ")
    messages += [reply.choices[0].message, {"role": "user", "content": "thanks"}]
    assert client.run(messages, tools=["add"]).output == "Got: thanks"


def test_a_whole_responses_output_gives_function_call_outputs(client):
    output = [
        ResponseReasoningItem(id="rs_1", type="reasoning", summary=[]),
        ResponseFunctionToolCall(
            id="fc_1", type="function_call", call_id="c1", name="add", arguments='{"a":1,"b":2}'
        ),
    ]
    expected = [{"type": "function_call_output", "call_id": "c1", "output": "3"}]

    run = client.call_tools(output, tools=["add"], max_wait=0)

    assert client.wait(run.id).messages == expected
    assert client.call_tools([output[1].to_dict()], tools=["add"]).messages == expected
    assert [tool["name"] for tool in client.definitions(["add"], format="responses")] == ["add"]


@pytest.mark.parametrize("nothing", [None, [], [{"type": "message", "content": []}]])
def test_call_tools_without_a_call_says_so(client, nothing):
    with pytest.raises(ToolrelayError, match="no tool call"):
        client.call_tools(nothing, tools=["*"])


@pytest.mark.parametrize("form", [{"arguments": {}}, {"type": "tool_use", "id": "1", "input": {}}])
def test_call_tools_shows_the_form_of_a_call_to_one_who_gave_another(client, form):
    with pytest.raises(ToolrelayError, match=r'"function": {"name"'):
        client.call_tools([{"name": "add", **form}], tools=["*"])


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_help_shows_each_method_as_it_is_called(kind):
    shown = pydoc.render_doc(kind, renderer=pydoc.plaintext)
    assert "get_run(self, run_id: str) -> toolrelay.records.runs.Run" in shown
    assert "client.link" not in shown


def test_a_misspelt_name_does_not_silently_leave_a_tool_out(client):
    with pytest.raises(ToolrelayError, match="No tool matches 'ad'"):
        client.definitions(["add", "ad"])


def test_the_fleet_can_be_read(client):
    client.run(asking("crash"), tools=["crash"])
    assert [set(worker.queues) for worker in client.workers()] == [{"default", "slow"}]
    assert {queue.name for queue in client.queues()} == {"default", "slow"}
    assert client.get_queue("default").workers == 1
    worst = client.stats(window=600)[0]
    assert (worst.name, worst.failure_rate) == ("crash", 1)


@pytest.mark.parametrize("number", range(len(GUIDE)))
def test_each_example_in_the_guide_runs(number, stack, model, monkeypatch, capsys):
    monkeypatch.setenv("TOOLRELAY_URL", stack.url)
    monkeypatch.setenv("TOOLRELAY_MODEL", "scripted")
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    exec(GUIDE[number], {})
    assert re.search(r"Paris is \d+|= 391", capsys.readouterr().out)
