"""Bad requests and strangers, on an orchestrator without keys."""

import json
import re
from http.client import HTTPConnection

import pytest
from redis import Redis

from tests.quick.orchestrator.http.api.wire import calling, connect, faulty_fields, problem
from toolrelay.testing import LocalStack, ScriptedModel

LIMIT = 200_000
JSON = {"Content-Type": "application/json"}
USER = {"role": "user", "content": "Hi"}


@pytest.fixture(scope="module")
def stack():
    env = {"TOOLRELAY_MAX_BODY_BYTES": str(LIMIT), "TOOLRELAY_ALLOWED_HOSTS": "Relay, ui.test:81"}
    with LocalStack(model=ScriptedModel(["Done."]), env=env) as stack:
        yield stack


@pytest.fixture(scope="module")
def http(stack):
    with connect(stack.url) as http:
        yield http


def asks(*ids):
    function = {"name": "echo", "arguments": "{}"}
    return {"role": "assistant", "tool_calls": [{"id": id, "function": function} for id in ids]}


def answers(id):
    return {"role": "tool", "tool_call_id": id, "content": ""}


def with_context(value):
    return b'{"input": "Hi", "tools": [], "context": {"a": %s}}' % value


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"input": None}, "input"),
        ({"input": ""}, "input"),
        ({"input": 5}, "input"),
        ({"input": ["Hi"]}, "input[0]"),
        ({"input": [USER, {"role": "robot", "content": "Hi"}]}, "input[1].role"),
        ({"input": [{"role": ["user"], "content": "Hi"}]}, "input[0].role"),
        ({"input": [{"role": "user"}]}, "input[0].content"),
        ({"input": [{"role": "user", "content": ["Hi"]}]}, "input[0].content[0]"),
        ({"input": [USER, asks("a", "b"), answers("a")]}, "input[1].tool_calls[1]"),
        ({"input": [USER, asks("a"), USER, answers("a")]}, "input[1].tool_calls[0]"),
        ({"input": [USER, asks("a"), answers("a"), answers("a")]}, "input[3].tool_call_id"),
        ({"input": [USER, asks(7)]}, "input[1].tool_calls[0].id"),
        ({"tools": "*"}, "tools"),
        ({"tools": ["*", "nonesuch"]}, "tools[1]"),
        ({"tools": ["*"] * 1025}, "tools"),
        ({"tool_choice": 5}, "tool_choice"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"max_iterations": 0}, "max_iterations"),
        ({"max_total_tokens": 10**30}, "max_total_tokens"),
        ({"run_timeout": 1e300}, "run_timeout"),
        ({"run_timeout": "nan"}, "run_timeout"),
        ({"on_tool_failure": "shrug"}, "on_tool_failure"),
        ({"conversation_id": "c" * 257}, "conversation_id"),
        ({"context": {"a": "é" * 2**15}}, "context"),
        ({"metadata": {"a": "m" * 2**14}}, "metadata"),
        ({"webhook_url": "http://127.0.0.1:9/"}, "webhook_url"),
        ({"\x1b[2J": 1}, r"'\x1b[2J'"),
        ({"f" * 1000: 1}, "f" * 80 + "…"),
        *[
            ({"model_params": {name: 1}}, f"model_params.{name}")
            for name in ("tools", "messages", "n", "model", "stream", "tool_choice")
        ],
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_field_is_named(http, change, field):
    body = json.dumps({"input": "Hi", "tools": [], **change}, ensure_ascii=False)
    assert faulty_fields(http.post("/v1/runs", content=body, headers=JSON)) == [field]


def test_a_misspelt_field_gets_the_nearest_name(http):
    refusal = http.post("/v1/runs", json={"input": "Hi", "tools": [], "max_iteration": 3})
    assert "did you mean `max_iterations`?" in problem(refusal, 422)["detail"]


@pytest.mark.parametrize("count", [0, 129])
def test_too_few_or_too_many_calls_are_refused(http, count):
    body = {"tool_calls": calling("echo")["tool_calls"] * count, "tools": []}
    assert faulty_fields(http.post("/v1/tool-calls", json=body)) == ["tool_calls"]


@pytest.mark.parametrize(
    ("content", "field"),
    [
        pytest.param(b"", "body", id="nothing"),
        pytest.param(b"[]", "body", id="a list"),
        pytest.param(b'{"input": "Hi", "tools": [', "body", id="cut off"),
        pytest.param('{"input": "Hi", "tools": []}'.encode("utf-16"), "body", id="UTF-16"),
        pytest.param(with_context(b'"\xff"'), "body", id="not UTF-8"),
        pytest.param(with_context(rb'"\ud800"'), "body", id="a leading surrogate"),
        pytest.param(with_context(rb'"\udc00"'), "body", id="a trailing surrogate"),
        pytest.param(with_context(b"NaN"), "body", id="NaN"),
        pytest.param(with_context(b"-Infinity"), "body", id="Infinity"),
        pytest.param(with_context(b"[1e999]"), "context", id="a float that overflows"),
        pytest.param(with_context(b"9" * 400), "context", id="400 digits"),
        pytest.param(with_context(b"9" * 50_000), "body", id="50,000 digits"),
        pytest.param(with_context(b"[" * 63 + b"]" * 63), "context", id="65 levels"),
        pytest.param(with_context(b"[" * 90_000 + b"]" * 90_000), "body", id="90,000 levels"),
    ],
)
def test_json_that_could_not_be_stored_as_it_is_is_refused(http, content, field):
    assert faulty_fields(http.post("/v1/runs", content=content, headers=JSON)) == [field]


def test_a_bom_nulls_and_json_at_the_limits_are_taken(http):
    metadata = {"deep": json.loads("[" * 62 + "]" * 62), "big": 10**300 + 1, "text": "😀\0"}
    body = {"input": [USER, asks("a"), answers("a"), asks("a"), answers("a"), USER], "tools": []}
    body |= {"metadata": metadata, "context": None, "max_iterations": None}
    response = http.post(
        "/v1/runs?wait=60",
        content=json.dumps(body).encode("utf-8-sig").ljust(LIMIT),
        headers={"Content-Type": "Application/JSON; charset=utf-8"},
    )
    assert (response.json()["output"], response.json()["metadata"]) == ("Done.", metadata)


def test_a_body_must_say_that_it_is_json(http):
    response = http.post("/v1/runs", content=with_context(b"1"))
    assert "Content-Type: application/json" in problem(response, 415)["detail"]


@pytest.mark.parametrize(
    ("header", "sent"),
    [
        (("Content-Length", LIMIT + 1), b""),
        (("Transfer-Encoding", "chunked"), b"%x\r\n%s\r\n" % (LIMIT + 1, b" " * (LIMIT + 1))),
    ],
    ids=["declared", "streamed"],
)
def test_a_body_past_the_limit_is_refused_without_waiting_for_its_end(stack, header, sent):
    connection = HTTPConnection(stack.url.removeprefix("http://"), timeout=60)
    connection.putrequest("POST", "/v1/runs")
    connection.putheader(*header)
    connection.endheaders(sent)
    response = connection.getresponse()
    assert (response.status, json.load(response)["type"]) == (413, "too_large")
    connection.close()


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/v1/runs/x?wait=301", "wait"),
        ("/v1/runs/x?wait=nan", "wait"),
        ("/v1/runs/" + "x" * 257, "run_id"),
        ("/v1/runs?status=done", "status"),
        ("/v1/runs?state=failed", "state"),
        ("/v1/runs?limit=201", "limit"),
        ("/v1/runs?cursor=2", "cursor"),
        ("/v1/calls?status=completed", "status"),
        ("/v1/calls?since=yesterday", "since"),
        ("/v1/tools?format=xml", "format"),
        (f"/v1/tools/stats?window={90 * 86400 + 1}", "window"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_parameter_is_named(http, path, field):
    assert faulty_fields(http.get(path)) == [field]


def test_a_bad_header_is_named(http):
    long_key = {"Idempotency-Key": "k" * 257}
    assert faulty_fields(http.post("/v1/tool-calls", json=calling("echo"), headers=long_key)) == [
        "Idempotency-Key"
    ]
    resume = {"Last-Event-ID": "-1"}
    assert faulty_fields(http.get("/v1/runs/x/events", headers=resume)) == ["Last-Event-ID"]


def test_an_unknown_path_or_method_is_a_problem_too(http):
    problem(http.get("/v2/runs"), 404)
    problem(http.get("/v1/runs/x/events"), 404)
    response = http.delete("/v1/runs")
    problem(response, 405)
    assert response.headers["allow"] == "GET, POST"


def test_a_failure_of_our_own_is_a_500_whose_log_line_quotes_no_value(stack, http):
    run = http.post("/v1/tool-calls", json=calling("echo")).json()
    with Redis.from_url(stack.redis_url) as redis:
        redis.hset(f"tr:run:{run['id']}", "metadata", '["a private value"]')
    refusal = problem(http.get(f"/v1/runs/{run['id']}"), 500)
    logs = stack.orchestrators[0].logs()
    [line] = [json.loads(line) for line in logs.splitlines() if "request.failed" in line]
    assert line["error_type"] == "ValidationError"
    assert "read_run" in line["frames"]
    assert "a private value" not in logs + str(refusal)


@pytest.mark.parametrize(
    ("headers", "refusal"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, None),
        ({"Host": "[::1]:8000"}, None),
        ({"Host": "relay:8000"}, None),
        ({"Host": "relay:8000", "Origin": "https://ui.test"}, None),
        ({"Host": "elsewhere.example"}, "foreign_host"),
        ({"Host": "127.0.0.1.elsewhere.example"}, "foreign_host"),
        ({"Host": "192.0.2.1:8000"}, "foreign_host"),
        ({"Host": "["}, "foreign_host"),
        ({"Origin": "https://elsewhere.example"}, "foreign_origin"),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
        ({"X-Forwarded-For": "192.0.2.1"}, "foreign_peer"),
    ],
    ids=str,
)
def test_without_keys_only_this_machine_and_its_own_pages_are_served(http, headers, refusal):
    response = http.get("/v1/runs", headers=headers)
    assert response.status_code == (403 if refusal else 200)
    assert response.json().get("type") == refusal
    assert http.get("/readyz", headers=headers).status_code == 200


def test_allowing_anonymous_callers_lets_in_other_machines_but_not_other_sites(stack):
    orchestrator = stack.start_orchestrator(env={"TOOLRELAY_ALLOW_ANONYMOUS": "1"})
    remote = {"X-Forwarded-For": "192.0.2.1", "Host": "192.0.2.2:8000"}
    with connect(orchestrator.url) as http:
        assert http.get("/v1/runs", headers=remote).status_code == 200
        problem(http.get("/v1/runs", headers=remote | {"Host": "elsewhere.example"}), 403)
        problem(http.get("/v1/runs", headers=remote | {"Origin": "http://192.0.2.3"}), 403)


def test_the_documentation_page_loads_only_from_the_orchestrator(http):
    page = http.get("/docs")
    assert page.headers["content-security-policy"].startswith("default-src 'self';")
    links = re.findall(r'(?:src|href)="(?!data:)([^"]+)"', page.text)
    assert [http.get(f"/{link}").status_code for link in links] == [200, 200]
