"""Clients that are silent, slow, many, or that send too much before their body."""

import json
import resource
import socket
from contextlib import ExitStack

import psutil
import pytest

from tests.quick.orchestrator.http.api.wire import connect, problem
from toolrelay.testing import LocalStack, ScriptedModel

LIMIT = 40
POST = b"POST /v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


@pytest.fixture(scope="module")
def stack():
    """Its orchestrator inherits a low soft limit on open files."""
    env = {"TOOLRELAY_MAX_CONNECTIONS": str(LIMIT), "TOOLRELAY_HEADER_TIMEOUT_SECONDS": "1"}
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with LocalStack(model=ScriptedModel(["Done."]), orchestrators=0, env=env) as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, hard), hard))
        try:
            stack.start_orchestrator()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        yield stack


def dial(stack):
    return socket.create_connection(("127.0.0.1", stack.orchestrators[0].port), timeout=60)


def answer_to(stack, sent):
    """All that comes back before the orchestrator closes the connection."""
    with dial(stack) as client:
        client.sendall(sent)
        return client.makefile("rb").read()


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="Only Linux shows the limit.")
def test_the_soft_limit_on_open_files_is_raised(stack):
    soft, hard = psutil.Process(stack.orchestrators[0].pid).rlimit(resource.RLIMIT_NOFILE)
    assert soft == hard


def test_a_connection_that_sends_nothing_is_closed(stack):
    assert answer_to(stack, b"") == b""


@pytest.mark.parametrize("sent", [POST, POST + b"Content-Length: 99\r\n\r\n{"])
def test_a_request_that_stalls_gets_408(stack, sent):
    head, _, body = answer_to(stack, sent).partition(b"\r\n\r\n")
    assert (head.split()[1], json.loads(body)["type"]) == (b"408", "too_slow")


def test_ten_times_too_many_silent_connections_keep_no_run_from_finishing(stack):
    with ExitStack() as crowd:
        for _ in range(10 * LIMIT):
            crowd.enter_context(dial(stack))
        assert stack.client.run("Hello.", tools=[]).output == "Done."
    assert "server.full" in stack.orchestrators[0].logs()


def test_headers_may_hold_a_whole_context_and_not_much_more(stack):
    context = json.dumps({"notes": "x" * 65_000})
    question = {"messages": [{"role": "user", "content": "Hello."}], "model": "scripted"}
    with connect(stack.url) as http:
        headers = {"X-Toolrelay-Context": context}
        assert http.post("/v1/chat/completions", json=question, headers=headers).is_success
        many = {f"X-{number}": "x" for number in range(300)}
        for headers in (many, {"X-One": context, "X-Two": context, "X-More": "x" * 2000}):
            assert (
                problem(http.get("/healthz", headers=headers), 431)["type"] == "headers_too_large"
            )
