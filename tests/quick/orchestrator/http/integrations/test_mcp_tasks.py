"""MCP's tasks on /mcp: through FastMCP's client, and on the wire."""

import json

import pytest

from tests.quick.orchestrator.http.api.wire import connect
from tests.quick.orchestrator.http.integrations.scene import ANN, BOB, KIOSK, OWNER
from tests.waiting import wait_for

TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
FORMS = TASKS | {"elicitation": {}}


@pytest.fixture
def rpc(stack):
    def send(method, *, key=OWNER, can=FORMS, customer=None, url=None, **params):
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": can,
        }
        headers = {
            "Accept": "application/json, text/event-stream",
            "Mcp-Protocol-Version": "2026-07-28",
            "Mcp-Method": method,
            "Mcp-Name": params.get("name") or params["taskId"],
        } | ({"X-Toolrelay-Customer": customer} if customer else {})
        with connect(url or stack.url, key) as http:
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            text = http.post("/mcp", json=body, headers=headers).text
        reply = json.loads(text if text.startswith("{") else text.rpartition("data: ")[2])
        return reply.get("result") or reply["error"]

    return send


def reaches(rpc, task_id, status):
    return wait_for(lambda: (task := rpc("tasks/get", taskId=task_id))["status"] == status and task)


def says(rpc, task_id, words, **how):
    return wait_for(
        lambda: (
            words in (task := rpc("tasks/get", taskId=task_id, **how)).get("statusMessage", "")
            and task
        )
    )


def text(task):
    return task["result"]["content"][0]["text"]


def test_a_quick_call_answers_inline(rpc):
    # On a busy machine, any one call may be slow.
    result = wait_for(
        lambda: rpc("tools/call", name="add", arguments={"a": 1, "b": 2}).get("content")
    )
    assert result[0]["text"] == "3"


def test_a_slow_call_is_a_task_that_any_orchestrator_knows(stack, rpc, parcel):
    created = rpc("tools/call", name="send", arguments=parcel.arguments)
    assert (created["resultType"], created["status"]) == ("task", "working")
    assert created["ttlMs"] > 7 * 86_400_000
    says(rpc, id := created["taskId"], "Sending (50%)", url=stack.orchestrators[1].url)
    parcel.let_through()
    done = reaches(rpc, id, "completed")
    assert (text(done), done["result"]["isError"], parcel.marks) == ("sent", False, 1)
    assert done["lastUpdatedAt"] > done["createdAt"] == created["createdAt"]
    assert "code" not in rpc("tasks/cancel", taskId=id)
    assert rpc("tasks/get", taskId=id)["result"] == done["result"]


def test_cancelling_a_task_cancels_its_run(stack, rpc, parcel):
    id = rpc("tools/call", name="send", arguments=parcel.arguments)["taskId"]
    wait_for(lambda: parcel.marks)
    rpc("tasks/cancel", taskId=id)
    assert "may or may not take effect" in reaches(rpc, id, "cancelled")["statusMessage"]
    assert stack.client.get_run(id).status == "cancelled"


def test_a_question_takes_only_a_valid_answer_and_only_the_first(rpc):
    id = rpc("tools/call", name="ask")["taskId"]
    [(key, form)] = reaches(rpc, id, "input_required")["inputRequests"].items()
    assert form["params"]["message"] == "Which size?"
    assert form["params"]["requestedSchema"]["properties"]["answer"]["enum"] == ["small", "large"]
    assert says(rpc, id, key, can=TASKS)["status"] == "working"

    def answer(size):
        response = {"action": "accept", "content": {"answer": size}}
        return rpc("tasks/update", taskId=id, inputResponses={key: response})

    for refused in (
        answer("huge"),
        answer(7),
        rpc("tasks/update", taskId=id, inputResponses={key: 1}),
    ):
        assert (refused["code"], "still open" in refused["message"]) == (-32602, True)
    assert "code" not in answer("large") | answer("small")
    assert text(reaches(rpc, id, "completed")) == "large"


@pytest.mark.parametrize("action", ["decline", "cancel"])
def test_a_question_that_is_turned_down_ends_its_call(rpc, action):
    id = rpc("tools/call", name="ask")["taskId"]
    [key] = reaches(rpc, id, "input_required")["inputRequests"]
    rpc("tasks/update", taskId=id, inputResponses={key: {"action": action}})
    done = reaches(rpc, id, "completed")
    assert done["result"]["isError"]
    assert "chose not to answer" in text(done)


def test_a_client_cannot_approve_its_own_call(stack, rpc):
    id = rpc("tools/call", name="refund", arguments={"cents": 5})["taskId"]
    assert says(rpc, id, f"approve {id}.mcp")["status"] == "working"
    yes = {"action": "accept", "content": {"answer": "yes"}}
    rpc("tasks/update", taskId=id, inputResponses={f"{id}.mcp": yes})
    assert stack.client.get_call(f"{id}.mcp").status == "awaiting_approval"
    stack.client.approve(f"{id}.mcp")
    assert text(reaches(rpc, id, "completed")) == "refunded 5"


def test_a_customers_key_has_its_own_tasks_and_no_others(rpc):
    id = rpc("tools/call", name="ask", key=ANN)["taskId"]
    [key] = wait_for(lambda: rpc("tasks/get", taskId=id, key=ANN).get("inputRequests"))
    decline = {"inputResponses": {key: {"action": "decline"}}}
    for method, more in (("tasks/get", {}), ("tasks/update", decline), ("tasks/cancel", {})):
        for customer in (None, "ann"):
            assert rpc(method, taskId=id, key=BOB, customer=customer, **more)["code"] == -32602
    assert rpc("tasks/get", taskId=id, key=ANN)["status"] == "input_required"
    rpc("tasks/update", taskId=id, key=ANN, **decline)
    assert "chose not to answer" in text(reaches(rpc, id, "completed"))


def test_a_task_is_unknown_to_other_tenants_and_customers(stack, rpc, asking):
    id = rpc("tools/call", name="ask", customer="ann")["taskId"]
    [key] = reaches(rpc, id, "input_required")["inputRequests"]
    with_model = stack.client.run(asking("Hello.")["messages"][0]["content"], tools=[]).id
    unknown = rpc("tasks/get", taskId="run_0")
    assert unknown["code"] == -32602
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        more = {"inputResponses": {key: {"action": "decline"}}} if "update" in method else {}
        assert rpc(method, taskId=id, key=KIOSK, **more) == unknown
        assert rpc(method, taskId=id, customer="bob", **more) == unknown
        assert rpc(method, taskId=with_model, **more) == unknown
        assert rpc(method, taskId=f"{id}.mcp", **more) == unknown
        assert rpc(method, taskId=id, can={}, **more)["code"] == -32021
    assert rpc("tasks/get", taskId=id, customer="ann")["status"] == "input_required"
    rpc("tasks/cancel", taskId=id)
