"""Keys, tenants and scopes. The walks read the OpenAPI document, so they cover any new route."""

import asyncio
import re
import threading
from contextlib import ExitStack

import pytest

from tests.quick.orchestrator.http.api.wire import (
    DESK,
    calling,
    connect,
    faulty_fields,
    problem,
    run_tool,
)
from tests.waiting import wait_for
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

OPEN_TO_ALL = {"/healthz", "/readyz"}
SCOPES = ("run", "approve", "operate")
KEYS = {
    "run": 'tenant = "shop"\nscopes = ["run"]',
    "approve": 'tenant = "shop"\nscopes = ["approve"]',
    "operate": 'tenant = "ops"\nscopes = ["operate"]',
    "monitor": 'tenant = "ops"\nscopes = ["monitor"]',
    "erase": 'tenant = "shop"\nscopes = ["erase"]',
    "ben": 'tenant = "shop"\nscopes = ["run", "approve"]\ncustomer = "ben"',
    "stranger": 'tenant = "bank"\nscopes = ["run", "approve"]',
    "clerk": 'tenant = "shop"\nscopes = ["approve", "operate"]\ntools = ["who*"]',
    "kiosk": 'tenant = "shop"\nscopes = ["run"]\ntools = ["who*"]\n'
    'context = { customer = "pinned-context-value" }',
}
# Written out, so that the walk does not merely agree with the document.
WHO_MAY = {
    "POST /v1/runs": {"run"},
    "POST /v1/tool-calls": {"run"},
    "POST /v1/chat/completions": {"run"},
    "GET /v1/models": {"run"},
    "GET /v1/models/{model}": {"run"},
    "POST /mcp": {"run"},
    "GET /v1/runs": set(SCOPES),
    "GET /v1/runs/{run_id}": set(SCOPES),
    "GET /v1/runs/{run_id}/trace": set(SCOPES),
    "GET /v1/runs/{run_id}/events": set(SCOPES),
    "POST /v1/runs/{run_id}/cancel": {"run", "operate"},
    "GET /v1/runs/{run_id}/model-requests/{iteration}": {"run", "operate"},
    "POST /v1/runs/{run_id}/fork": {"run"},
    "POST /v1/runs/{run_id}/messages": {"run"},
    "GET /v1/calls": set(SCOPES),
    "GET /v1/calls/{call_id}": set(SCOPES),
    "POST /v1/calls/{call_id}/approve": {"approve"},
    "POST /v1/calls/{call_id}/deny": {"approve"},
    "POST /v1/calls/{call_id}/cancel": {"run", "operate"},
    "POST /v1/calls/{call_id}/complete": {"run", "operate"},
    "POST /v1/calls/{call_id}/answer": {"run", "approve"},
    "POST /v1/calls/{call_id}/retry": {"operate"},
    "POST /v1/calls/{call_id}/resolve": {"operate"},
    "PUT /v1/runs/{run_id}/secrets": {"run"},
    "GET /v1/usage": set(SCOPES),
    "GET /v1/audit": set(SCOPES),
    "POST /v1/erasures": {"erase"},
    "GET /v1/erasures/{erasure_id}": {"erase"},
    "GET /metrics": {"operate", "monitor"},
    "POST /v1/retries": {"operate"},
    "POST /v1/files": {"run"},
    "GET /v1/files/{file_id}": set(SCOPES),
    "GET /v1/files/{file_id}/content": set(SCOPES),
    "GET /v1/tools": set(SCOPES),
    "GET /v1/tools/stats": {"operate", "monitor"},
    "GET /v1/error-groups": {"operate"},
    "GET /v1/error-groups/{group_id}": {"operate"},
    "POST /v1/tools/{name}/pause": {"operate"},
    "POST /v1/tools/{name}/resume": {"operate"},
    "GET /v1/queues": {"operate", "monitor"},
    "GET /v1/queues/{name}": {"operate", "monitor"},
    "DELETE /v1/queues/{name}": {"operate"},
    "GET /v1/workers": {"operate", "monitor"},
    "POST /v1/workers/{name}/drain": {"operate"},
    "GET /v1/sessions": {"operate"},
    "POST /v1/workers/{name}/readmit": {"operate"},
    "GET /v1/builds": {"operate", "monitor"},
    "POST /v1/builds/{name}/promote": {"operate"},
    "POST /v1/builds/{name}/withdraw": {"operate"},
    "GET /v1/alerts": {"operate", "monitor"},
    "POST /v1/alerts/test": {"operate"},
    "POST /v1/doctor": {"operate"},
}


HOLDING = threading.Event()
"""While it is set, the model does not answer."""


async def script(request):
    while HOLDING.is_set():
        await asyncio.sleep(0.02)
    return "Done." if request.turn else [ToolCall("crash"), ToolCall("whoami")]


def secret(name):
    return f"s3cret-0123456789-{name}"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.toml"
    keys.write_text(
        "".join(f'[[keys]]\nname = "{n}"\nkey = "{secret(n)}"\n{r}\n' for n, r in KEYS.items())
    )
    env = {
        "TOOLRELAY_KEYS_FILE": str(keys),
        "TOOLRELAY_API_KEY": secret("owner"),
        "OPENAI_API_KEY": secret("model"),
        "TOOLRELAY_LOG_LEVEL": "debug",
    }
    model = ScriptedModel(script)
    config = {"requirepass": secret("redis")}
    with LocalStack(DESK, model=model, env=env, redis_config=config) as stack:
        yield stack


@pytest.fixture(scope="module")
def as_(stack):
    with ExitStack() as cleanup:
        keys = {"nobody": None} | {name: secret(name) for name in [*KEYS, "owner", "unknown"]}
        yield {name: cleanup.enter_context(connect(stack.url, key)) for name, key in keys.items()}


@pytest.fixture(scope="module")
def routes(as_):
    """Each guarded route's method and path, and the scopes that the document lists for it."""
    return {
        f"{method.upper()} {path}": {
            scope for way in operation.get("security", []) for scope in way.get("key", [])
        }
        for path, operations in as_["nobody"].get("/openapi.json").json()["paths"].items()
        for method, operation in operations.items()
        if path not in {*OPEN_TO_ALL, "/v1/completions/{token}"}  # Its token is its key.
    }


def visit(http, route, run=None, **options):
    method, path = route.split()
    ids = {"run_id": run["id"], "call_id": run["calls"][0]["id"]} if run else {}
    ids["iteration"] = "1"
    if path.endswith("/messages"):
        options = options or {"json": {"input": "Hello"}}
    if path.endswith("/fork"):
        options = options or {"json": {"iteration": 1}}
    for ending, field in (("/secrets", "secrets"), ("/complete", "result")):
        if path.endswith(ending):
            options = options or {"json": {field: {}}}
    if path.endswith("/answer"):
        options = options or {"json": {"answer": "Yes"}}
    return http.request(method, re.sub(r"{(\w+)}", lambda m: ids.get(m[1], "x"), path), **options)


def test_the_document_lists_the_scopes_that_each_route_is_meant_to_need(routes):
    assert {route: routes.get(route) for route in WHO_MAY} == WHO_MAY
    assert [route for route, scopes in routes.items() if not scopes] == []


@pytest.mark.parametrize("who", ["nobody", "unknown"])
def test_every_route_but_the_probes_refuses_a_caller_without_a_key(as_, routes, who):
    for route in routes:
        # The key is judged before the body is.
        response = visit(
            as_[who], route, content=b"{", headers={"Content-Type": "application/json"}
        )
        assert response.status_code == 401, route
        assert response.headers["www-authenticate"] == "Bearer", route


@pytest.mark.parametrize("scope", [*SCOPES, "monitor", "erase"])
def test_every_route_admits_exactly_the_scopes_that_it_lists(as_, routes, scope):
    for route, scopes in routes.items():
        status = visit(as_[scope], route).status_code
        assert (status == 403) == (scope not in scopes), route
        assert status != 401, route


@pytest.mark.parametrize("who", ["stranger", "ben"])
def test_another_tenants_or_customers_run_is_not_found_on_every_route(as_, routes, who):
    run = run_tool(as_["run"], "refund", {"cents": 5})
    on_records = [route for route in routes if "{run_id}" in route or "{call_id}" in route]
    assert len(on_records) >= 10
    for route in on_records:
        theirs = visit(as_[who], route, run)
        assert theirs.status_code == (403 if routes[route] == {"operate"} else 404), route
        assert theirs.text == visit(as_[who], route).text, route
    assert as_["run"].get(f"/v1/runs/{run['id']}").json()["status"] == "awaiting_approval"


def test_a_file_is_its_tenants_own_and_without_a_store_is_kept_in_redis(as_):
    file = as_["run"].post("/v1/files?name=a.txt", content=b"private").json()
    for path in (f"/v1/files/{file['id']}", f"/v1/files/{file['id']}/content"):
        found = [
            as_[who].get(path).status_code for who in ("approve", "operate", "stranger", "ben")
        ]
        assert found == [200, 200, 404, 404]
    assert as_["run"].get(path).content == b"private"
    body = {"input": "Hi", "tools": [], "files": [file["id"]]}
    assert faulty_fields(as_["stranger"].post("/v1/runs", json=body)) == ["files[0]"]
    too_large = as_["run"].post("/v1/files", content=iter([b"x" * 2**19] * 3))
    assert (too_large.status_code, "TOOLRELAY_STORE_URL" in too_large.text) == (413, True)


def test_the_probes_and_the_documentation_need_no_key(as_):
    for path in [*OPEN_TO_ALL, "/openapi.json", "/docs"]:
        assert as_["nobody"].get(path).status_code == 200
    assert [as_["nobody"].head(path).status_code for path in OPEN_TO_ALL] == [200, 200]


def test_a_key_counts_only_whole_and_as_a_bearer_token(as_):
    key = secret("run")

    def status(**headers):
        return as_["nobody"].get("/v1/runs", headers=headers).status_code

    assert status(Authorization=f"bearer  {key}") == 200
    for wrong in [key, f"Basic {key}", f"Bearer {key[:-1]}", f"Bearer {key}x", "Bearer"]:
        assert status(Authorization=wrong) == 401
    assert status(Authorization="Bearer clé".encode()) == 401
    assert status(Cookie=f"key={key}") == 401


def test_with_keys_any_host_and_origin_will_do(as_):
    headers = {"Host": "relay.example", "Origin": "https://app.example"}
    assert as_["run"].get("/v1/runs", headers=headers).status_code == 200


def test_lists_hold_one_tenant_unless_the_key_may_operate(as_):
    ours = run_tool(as_["run"], "echo", conversation_id="shared", call_id="listed")["id"]
    theirs = run_tool(as_["stranger"], "echo", conversation_id="shared", call_id="listed")["id"]
    for who, seen in [("approve", {ours}), ("stranger", {theirs}), ("operate", {ours, theirs})]:
        runs = as_[who].get("/v1/runs?conversation_id=shared").json()["runs"]
        calls = as_[who].get("/v1/calls?tool_call_id=listed").json()["calls"]
        assert {run["id"] for run in runs} == {call["run_id"] for call in calls} == seen


def test_each_tenant_has_idempotency_keys_of_its_own(as_):
    runs = [
        as_[who].post("/v1/tool-calls", json=calling("echo"), headers={"Idempotency-Key": "1"})
        for who in ("run", "stranger", "owner")
    ]
    assert [run.json()["tenant"] for run in runs] == ["shop", "bank", "default"]


def test_a_decision_is_recorded_under_the_name_of_its_key(as_):
    [call] = run_tool(as_["run"], "refund", {"cents": 5})["calls"]
    assert as_["approve"].post(f"/v1/calls/{call['id']}/approve").json()["decided_by"] == "approve"


def test_only_a_key_that_may_operate_is_given_tracebacks(as_, routes):
    run = run_tool(as_["run"], "crash")
    assert run["calls"][0]["traceback"] is None
    for route, scopes in routes.items():
        for scope in scopes - {"operate"}:
            assert "desk.py" not in visit(as_[scope], route, run).text, route
    for route in ["GET /v1/calls", "GET /v1/calls/{call_id}", "GET /v1/runs/{run_id}"]:
        assert "desk.py" in visit(as_["operate"], route, run).text


def test_a_key_is_held_to_its_tools_and_its_context(as_):
    kiosk = as_["kiosk"]
    assert [tool["name"] for tool in kiosk.get("/v1/tools").json()["tools"]] == ["whoami"]
    assert run_tool(kiosk, "echo")["calls"][0]["status"] == "invalid"
    assert faulty_fields(kiosk.post("/v1/runs", json={"input": "Hi", "tools": ["echo"]})) == [
        "tools[0]"
    ]
    run = run_tool(kiosk, "whoami", context={"customer": "someone else", "zone": "UTC"})
    assert run["calls"][0]["result"] == {"customer": "pinned-context-value", "zone": "UTC"}


def test_a_key_cannot_write_to_a_run_with_another_context_or_more_tools(stack, as_):
    def write(**body):
        run = as_["run"].post("/v1/runs", json={"input": "Hi", **body}).json()
        return as_["kiosk"].post(f"/v1/runs/{run['id']}/messages", json={"input": "Hello"})

    pinned = {"customer": "pinned-context-value"}
    HOLDING.set()
    try:
        assert "context" in problem(write(tools=["whoami"]), 403)["detail"]
        assert "tools" in problem(write(tools=["*"], context=pinned), 403)["detail"]
        assert write(tools=["whoami"], context=pinned).status_code == 202
    finally:
        HOLDING.clear()


def test_a_key_cannot_approve_or_retry_its_way_to_another_tool(as_):
    def act(action, tool, arguments=None):
        (call,) = run_tool(as_["run"], tool, arguments)["calls"]
        return as_["clerk"].post(f"/v1/calls/{call['id']}/{action}")

    assert problem(act("approve", "refund", {"cents": 1}), 403)["type"] == "forbidden"
    assert problem(act("retry", "crash"), 403)["type"] == "forbidden"
    assert act("retry", "whoami").status_code == 200


def test_no_secret_or_context_value_reaches_a_log_or_an_error_even_at_debug_level(stack, as_):
    context = {"token": "sent-context-value"}
    body = {"input": "Hi", "tools": ["*"], "context": context}
    runs = [as_[who].post("/v1/runs?wait=60", json=body).json() for who in ("run", "kiosk")]
    assert [run["output"] for run in runs] == ["Done."] * 2
    json = {"Content-Type": "application/json"}
    refusals = [
        problem(as_["unknown"].post("/v1/runs", json=body), 401),
        problem(as_["approve"].post("/v1/runs", json=body), 403),
        problem(as_["kiosk"].post("/v1/runs", json={"context": context}), 422),
        problem(as_["run"].post("/v1/runs", json=body | {"context": [context]}), 422),
        problem(as_["run"].post("/v1/runs", json=body | {"contexts": context}), 422),
        problem(as_["run"].post("/v1/runs", content=str(body), headers=json), 422),
    ]

    def has_logged(process, event):
        lines = process.logs().splitlines()
        return all(any(event in line and run["id"] in line for line in lines) for run in runs)

    [orchestrator], [worker] = stack.orchestrators, stack.workers
    wait_for(lambda: has_logged(orchestrator, "run.finished"))
    wait_for(lambda: has_logged(worker, "call.finished"))
    logs = [orchestrator.logs(), worker.logs()]
    for text in [*logs, str(refusals), as_["operate"].post("/v1/doctor").text]:
        assert re.findall(r".*(?:s3cret|-context-value).*", text) == []


def test_mcp_refuses_a_foreign_origin_even_with_a_key(as_):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    response = as_["run"].post("/mcp", json=ping, headers={"Origin": "https://app.example"})
    assert problem(response, 403)["type"] == "foreign_origin"
