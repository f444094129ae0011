"""A run's `customer`, by every way in."""

import json

import pytest
from openai.types import CompletionUsage

from tests.quick.orchestrator.http.api.wire import calling, connect, faulty_fields, problem
from tests.quick.orchestrator.http.integrations.scene import OWNER

CUSTOMER = "Zoë <b>& 顧客"
HEADER = {"X-Toolrelay-Customer": CUSTOMER.encode()}
MCP_CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "whoami", "arguments": {}},
}


@pytest.fixture
def http(stack):
    with connect(stack.url, OWNER) as http:
        yield http


def test_every_way_in_stores_it_and_the_model_never_sees_it(http, asking):
    def answer(request):
        return "It was sent." if "Zo" in repr(request) else "It was not."

    body = {"input": asking(answer)["messages"], "tools": ["*"], "customer": CUSTOMER}
    run = http.post("/v1/runs?wait=60", json=body).json()
    batch = http.post("/v1/tool-calls", json=calling("whoami", customer=CUSTOMER)).json()
    chat = http.post("/v1/chat/completions", json=asking(answer), headers=HEADER).json()
    accept = {"Accept": "application/json, text/event-stream"}
    mcp = http.post("/mcp", json=MCP_CALL, headers=HEADER | accept).text
    mcp = json.loads(mcp[mcp.index("{") :])["result"]["_meta"]["toolrelay/run_id"]

    assert run["output"] == chat["choices"][0]["message"]["content"] == "It was not."
    listed = {each["id"]: each["customer"] for each in http.get("/v1/runs").json()["runs"]}
    for run_id in (run["id"], batch["id"], chat["id"], mcp):
        assert http.get(f"/v1/runs/{run_id}").json()["customer"] == listed[run_id] == CUSTOMER
    assert "Zoë &lt;b&gt;&amp; 顧客" in http.get(f"/runs/{run['id']}").text


def test_an_idempotency_key_does_not_reach_from_one_customer_to_another(http):
    def start(key, **fields):
        body = calling("whoami", **fields)
        return http.post("/v1/tool-calls", json=body, headers={"Idempotency-Key": key})

    assert start("for-a", customer="a").json()["id"] == start("for-a", customer="a").json()["id"]
    assert start("for-none").json()["id"] == start("for-none", customer=None).json()["id"]
    for key in ("for-a", "for-none"):
        assert problem(start(key, customer="b"), 422)["type"] == "idempotency_key_reused"


def test_an_sdks_retry_matches_only_its_own_customers_run(http, asking):
    body = asking("Hello.")

    def send(customer, number):
        headers = {"X-Toolrelay-Customer": customer, "X-Stainless-Retry-Count": str(number)}
        response = http.post("/v1/chat/completions", json=body, headers=headers)
        return response.status_code, response.headers["X-Toolrelay-Run-Id"]

    _, first = send("a", 0)
    status, other = send("b", 1)
    assert (status, other == first) == (200, False)
    assert send("a", 1) == (409, first)


@pytest.mark.parametrize("customer", ["", "x" * 257, 7])
def test_a_customer_that_is_not_short_text_is_refused(http, customer):
    response = http.post("/v1/tool-calls", json=calling("whoami", customer=customer))
    assert faulty_fields(response) == ["customer"]


@pytest.mark.parametrize("customer", [b"", b"x" * 257, "Zoë".encode("latin-1")])
def test_a_header_that_is_not_short_utf8_is_refused(http, customer):
    response = http.post("/mcp", json=MCP_CALL, headers={"X-Toolrelay-Customer": customer})
    assert faulty_fields(response) == ["X-Toolrelay-Customer"]


def test_the_chat_routes_usage_has_only_openais_fields(http, asking):
    usage = http.post("/v1/chat/completions", json=asking("Hello.")).json()["usage"]
    assert usage.keys() <= CompletionUsage.model_fields.keys()
    assert CompletionUsage.model_validate(usage).prompt_tokens_details.cached_tokens == 0
