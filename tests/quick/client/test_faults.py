import inspect
import json
import pickle
import socket
import subprocess
import sys
import time
from email.utils import formatdate

import pytest

from toolrelay import APIError, AsyncClient, Client, RunStatus, ToolrelayError, tool

AT = "2026-01-01T00:00:00Z"
HANG_UP = b""


def reply(body, status=200, **headers):
    content = body if isinstance(body, str) else json.dumps(body)
    headers = {"Content-Length": len(content), "Connection": "close", **headers}
    head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} Reason\r\n{head}\r\n{content}".encode()


def run(status="completed", **fields):
    under_way = status in ("running", "awaiting_approval")
    record = {"id": "r1", "tenant": "t", "title": "", "conversation_id": "c", "created_at": AT}
    return reply({**record, "status": status, "ended_at": None if under_way else AT, **fields})


def call(**fields):
    ids = dict.fromkeys(["run_id", "tool_call_id", "tool", "idempotency_key"], "x")
    waiting = {"id": "r1.c", "iteration": 1, "status": "awaiting_approval", "created_at": AT}
    return reply({**ids, **waiting, **fields})


def problem(status, detail="No.", errors=None, **headers):
    body = {"type": "some_type", "title": "T", "status": status, "detail": detail, "errors": errors}
    return reply(body, status, **headers)


def stream(*ids, cut=False):
    events = [{"id": id, "type": "new.kind", "at": AT, "extra": id} for id in ids]
    frames = "".join(f": alive\n\nid: {e['id']}\ndata: {json.dumps(e)}\n\n" for e in events)
    whole = reply(
        frames + ('id: 99\ndata: {"id": 99' if cut else ""), Content_Type="text/event-stream"
    )
    return whole[:-2] if cut else whole


@pytest.fixture(autouse=True)
def _no_backoff(monkeypatch):
    monkeypatch.setattr("toolrelay.client.link.backoff", lambda retries: 0)
    monkeypatch.setattr("toolrelay.client.event_stream.backoff", lambda retries: 0)


def test_every_retry_of_a_start_has_the_same_key_and_the_next_start_another(server, connect):
    server.replies += [HANG_UP, problem(429), reply("", 502), problem(503), reply("", 504)]
    server.replies += [run(), run()]
    client = connect(server.url)

    assert client.start("hi", tools=["*"]).id == "r1"
    client.start("hi", tools=["*"])

    *first, second = [request.headers["Idempotency-Key"] for request in server.requests]
    assert (len(first), len(set(first))) == (6, 1)
    assert second != first[0]


@pytest.mark.parametrize("decide", ["approve", "deny"])
def test_no_try_of_a_decision_by_id_names_a_revision_that_nobody_saw(server, connect, decide):
    server.replies += [HANG_UP, problem(503), call(revision=4)]
    getattr(connect(server.url), decide)("r1.c", person="Ada")
    assert [request.body for request in server.requests] == [{"person": "Ada"}] * 3


@pytest.mark.parametrize("fields", [{"revision": 0}, {"revision": 3}])
def test_a_decision_about_a_call_names_its_revision(server, connect, fields):
    server.replies += [call(**fields), call()]
    client = connect(server.url)
    client.approve(client.get_call("r1.c"))
    assert [request.body for request in server.requests] == [None, fields]


def test_an_event_that_never_ends_is_refused_and_not_asked_for_again(server, connect, monkeypatch):
    monkeypatch.setattr("toolrelay.client.clients.MAX_EVENT_BYTES", 1000)
    server.replies += [reply("data: " + "x" * 2000, Content_Type="text/event-stream")] * 2
    with pytest.raises(APIError, match="1000 byte limit"):
        list(connect(server.url).events("r1"))
    assert len(server.requests) == 1


def test_a_proxy_that_cannot_be_used_does_not_matter_for_this_machine(server, connect, monkeypatch):
    monkeypatch.setenv("all_proxy", server.url.replace("http", "no-such-scheme"))
    server.replies += [run()]
    assert connect(server.url).get_run("r1").id == "r1"


def test_retries_are_bounded(server, connect):
    server.replies += [problem(503, "Redis is down.")] * 5
    with pytest.raises(APIError, match="Redis is down") as raised:
        connect(server.url, max_retries=2).tools()
    assert (raised.value.status, len(server.requests)) == (503, 3)


def test_retry_after_is_waited_out(server, connect):
    server.replies += [problem(429, Retry_After=1), run()]
    began = time.monotonic()
    connect(server.url).get_run("r1")
    assert time.monotonic() - began >= 1


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_is_left_to_the_caller(server, connect, as_date):
    header = formatdate(time.time() + 3600, usegmt=True) if as_date else 3600
    server.replies += [problem(429, Retry_After=header), run()]
    with pytest.raises(APIError) as raised:
        connect(server.url).get_run("r1")
    assert raised.value.retry_after == pytest.approx(3600, abs=120)


@pytest.mark.parametrize("status", [401, 404, 409, 422, 500])
def test_other_refusals_are_raised_at_once_with_their_fields(server, connect, status):
    server.replies += [problem(status, "Bad.", [{"field": "tools", "message": "missing"}]), run()]
    with pytest.raises(APIError, match=r"Bad\. \(tools: missing\)") as raised:
        connect(server.url).get_run("r1")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.status, error.type, error.errors) == (status, "some_type", {"tools": "missing"})


@pytest.mark.parametrize("status", [200, 301, 404])
def test_some_other_server_is_named_as_such(server, connect, status):
    server.replies += [reply("<html>secret</html>", status)]
    with pytest.raises(APIError, match="not as an orchestrator does") as raised:
        connect(server.url).get_run("r1")
    assert "secret" not in str(raised.value)


def test_an_unreachable_orchestrator_is_named_without_its_password(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(APIError, match=f"at http://{address} .*TOOLRELAY_URL") as raised:
            connect(f"http://me:hunter2@{address}").tools()
    assert raised.value.status is None
    assert "hunter2" not in str(raised.value)


def test_run_polls_until_the_end_and_sends_only_what_was_set(server, connect):
    server.replies += [run("running"), run("running"), run(output="done")]
    assert connect(server.url).run("hi", tools=["a"], model=None, stream=False).output == "done"
    assert [request.path for request in server.requests] == ["/v1/runs", *["/v1/runs/r1"] * 2]
    assert all(float(request.query["wait"]) > 0 for request in server.requests)
    assert server.requests[0].body == {"input": "hi", "tools": ["a"], "stream": False}


def test_an_error_while_waiting_says_which_run_goes_on(server, connect):
    server.replies += [run("running"), HANG_UP]
    with pytest.raises(APIError) as raised:
        connect(server.url, max_retries=0).run("hi", tools=["a"])
    assert raised.value.run_id == "r1"


def test_unknown_fields_and_statuses_are_tolerated(server, connect):
    server.replies += [run("superseded", novelty=1)]
    status = connect(server.url).run("hi", tools=["a"]).status
    assert status == "superseded"
    assert isinstance(status, RunStatus)


def test_events_go_on_from_the_last_whole_one_after_a_cut_or_a_shutdown(server, connect):
    server.replies += [stream(1, 2, cut=True), problem(503), stream(3), stream(), stream(4)]
    server.replies += [reply("", 204)]

    events = list(connect(server.url).events("r1"))

    assert [event.details["extra"] for event in events] == [1, 2, 3, 4]
    resumed = [request.headers["Last-Event-ID"] for request in server.requests]
    assert resumed == [None, "2", "2", "3", "3", "4"]


def test_a_stream_that_keeps_breaking_is_given_up(server, connect, monkeypatch):
    monkeypatch.setattr("toolrelay.client.event_stream._HEALTHY_SECONDS", 600)
    server.replies += [stream(cut=True)] * 5
    with pytest.raises(APIError, match="No answer"):
        list(connect(server.url, max_retries=2).events("r1"))
    assert len(server.requests) == 4


def test_ids_are_quoted_and_the_urls_own_path_is_kept(server, connect):
    server.replies += [run()]
    connect(f"{server.url}/relay/").get_run("a b?c#d%é")
    assert server.requests[0].path == "/relay/v1/runs/a%20b%3Fc%23d%25%C3%A9"


@pytest.mark.parametrize("id", ["", ".", "..", "r1/cancel", "../tools"])
def test_an_id_that_would_reach_another_route_is_not_sent(server, id):
    with Client(server.url) as client, pytest.raises(APIError, match="Nothing has the id"):
        client.get_run(id)
    assert server.requests == []


def test_the_url_and_key_come_from_arguments_and_else_from_settings(server, monkeypatch):
    monkeypatch.setenv("TOOLRELAY_URL", server.url)
    monkeypatch.setenv("TOOLRELAY_API_KEY", "from-settings")
    server.replies += [run()] * 3
    for key in (None, "given", ""):
        with Client(api_key=key) as client:
            client.get_run("r1")
    sent = [request.headers["Authorization"] for request in server.requests]
    assert sent == ["Bearer from-settings", "Bearer given", None]


@pytest.mark.parametrize("url", ["", "host:8000", "ftp://host", "http://", "http://host:99999"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(ToolrelayError, match="must look like"):
        Client(url)


def test_a_malformed_key_is_refused_without_being_quoted(server):
    with pytest.raises(ToolrelayError, match="one line") as raised:
        Client(server.url, api_key="hunter2\nmore")
    assert "hunter2" not in str(raised.value)


def test_a_password_in_the_url_and_a_key_are_refused_together(server):
    with pytest.raises(ToolrelayError, match="only one") as raised:
        Client(server.url.replace("//", "//ann:hunter2@"), api_key="key")
    assert "hunter2" not in str(raised.value)


def test_a_proxy_is_only_for_other_machines(server, connect, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", server.url)  # A proxy is sent the whole URL as the path.
    server.replies += [run()] * 3
    for url in (server.url, server.url.replace("127.0.0.1", "localhost"), "http://relay.invalid"):
        connect(url).get_run("r1")
    paths = [request.path for request in server.requests]
    assert paths == ["/v1/runs/r1", "/v1/runs/r1", "http://relay.invalid/v1/runs/r1"]


def test_both_clients_have_the_same_methods():
    def methods(kind):
        found = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.signature(it).parameters for name, it in found if name[0] != "_"}

    assert "run" in methods(Client)
    assert methods(Client) == methods(AsyncClient)


def test_the_client_imports_neither_openai_nor_the_servers_libraries():
    code = "import sys; from toolrelay import Client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "httpx2" in modules
    assert not {"openai", "celery", "fastapi", "redis"} & set(modules)


def test_tools_given_in_place_of_their_names_are_refused_before_any_request(server, connect):
    find = tool(lambda: None, name="find", description="Find.")
    for given in (find, find.definition):
        with pytest.raises(TypeError, match="tools takes names"):
            connect(server.url).run("Hi", tools=[given])
    assert server.requests == []
