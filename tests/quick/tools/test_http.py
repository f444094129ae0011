import asyncio
import json
import socket
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.sdk.trace import TracerProvider

from toolrelay import Retry, ToolContext, ToolDefinitionError, http_tool
from toolrelay.testing import call_tool
from toolrelay.tools.execution.outcomes import from_exception
from toolrelay.tools.sources.http import MAX_RESPONSE_BYTES

ANY = {"description": "Ask the service.", "additionalProperties": True}


class Service(BaseHTTPRequestHandler):
    """Answers as its request's body says."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.headers, asked))
        if asked.get("hang"):
            self.rfile.read()
        if asked.get("hang") or asked.get("drop"):
            return
        body = asked.get("body", "").encode("latin-1") * asked.get("times", 1)
        self.send_response_only(asked.get("status", 200))
        for name, value in {"Content-Length": len(body), **asked.get("headers", {})}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/do"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def tool_for(url, **options):
    return http_tool(name="ask", url=url, parameters=ANY, **options)


def test_the_service_gets_the_arguments_the_key_and_our_headers_but_not_the_context(service):
    subject = tool_for(service.url, headers={"Authorization": "Bearer t"})
    call = call_tool(subject, {"ctx": "é", "url": 1}, context={"user": "annabel"})
    [(headers, body)] = service.requests
    assert body == {"ctx": "é", "url": 1}
    assert headers["Idempotency-Key"] == call.idempotency_key
    assert headers["Authorization"] == "Bearer t"
    assert "annabel" not in str(headers)


def test_a_service_on_this_machine_is_not_reached_through_a_proxy(service, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert call_tool(tool_for(service.url)).status == "succeeded"


def test_the_service_joins_the_current_trace(service):
    with TracerProvider().get_tracer("test").start_as_current_span("execute_tool") as span:
        asyncio.run(tool_for(service.url)(ToolContext()))
    ids = span.get_span_context()
    assert f"{ids.trace_id:032x}-{ids.span_id:016x}" in service.requests[0][0]["traceparent"]


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        ({"body": '{"a": 1}', "headers": {"Content-Type": "application/json"}}, {"a": 1}),
        ({"body": "{oops", "headers": {"Content-Type": "application/json"}}, "{oops"),
        ({"body": "15", "headers": {"Content-Type": "text/plain"}}, "15"),
        ({"status": 204}, "Done (HTTP 204)."),
        ({"body": '\xef\xbb\xbf{"a": 1}', "headers": {"Content-Type": "text/json"}}, {"a": 1}),
        ({"body": '["caf\xe9"]', "headers": {"Content-Type": "application/json"}}, [r"caf\xe9"]),
        ({"body": "caf\xe9", "headers": {"Content-Type": "text/csv"}}, r"caf\xe9"),
        ({"body": "caf\xe9", "headers": {"Content-Type": "text/csv; charset=latin-1"}}, "café"),
        ({"body": "\xff\xfea\0\xe9\0", "headers": {"Content-Type": "text/csv"}}, "aé"),
    ],
)
def test_the_response_is_the_result(service, answer, result):
    assert call_tool(tool_for(service.url), answer).result == result


@pytest.mark.parametrize(
    ("body", "declared", "name"),
    [
        ("\x89PNG\r\n\x1a\n", "image/png", "image.png"),
        ("%PDF-1.7", "text/plain", "file.pdf"),
        ("PK\x03\x04\xff", "application/zip", "file.zip"),
        ("PK\x03\x04\xff", "application/zip;charset=UTF-8", "file.zip"),
        ("PK\x03\x04\0\xff", "application/zip;charset=ISO-8859-1", "file.zip"),
        ("PK\x03\x04\0\xff", "text/html; charset=UTF-8", "file.html"),
        ("\x89PNG\r\n\x1a\n", "text/html", "image.png"),
    ],
)
def test_a_response_that_is_not_text_is_a_file(service, body, declared, name):
    asked = tool_for(service.url)(ToolContext(), body=body, headers={"Content-Type": declared})
    file = asyncio.run(asked)
    assert (file.name, file.read()) == (name, body.encode("latin-1"))


@pytest.mark.parametrize(
    "named", ['filename="sales é.xlsx"', "filename*=UTF-8''sales%20%C3%A9.xlsx"]
)
def test_a_workbook_is_a_file_with_the_name_that_the_service_gave(service, named):
    workbook = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    headers = {"Content-Type": workbook, "Content-Disposition": f"attachment; {named}"}
    file = asyncio.run(tool_for(service.url)(ToolContext(), body="PK\0\xff", headers=headers))
    assert (file.name, file.media_type, file.read()) == ("sales é.xlsx", workbook, b"PK\0\xff")


def test_the_body_of_a_4xx_reaches_the_model_and_that_of_a_5xx_does_not(service):
    refused = call_tool(tool_for(service.url), {"status": 422, "body": "Too wide."})
    assert (refused.status, refused.content) == ("tool_error", "HTTP 422: Too wide.")
    failed = call_tool(tool_for(service.url), {"status": 503, "body": "db is down"})
    assert (failed.status, failed.error.type) == ("failed", "ServiceError")
    assert "db is down" in failed.error.message
    assert "db is down" not in failed.content


@pytest.mark.parametrize(
    ("status", "error_type"), [(401, "unauthorized"), (403, "forbidden"), (407, "unauthorized")]
)
def test_a_refused_key_is_a_failure_in_which_nothing_was_done(service, status, error_type):
    subject, answer = tool_for(service.url), {"status": status, "body": "The key is revoked."}
    call = call_tool(subject, answer)
    assert (call.status, call.error.type) == ("failed", error_type)
    assert f"nothing was done. HTTP {status}: The key is revoked." in call.content
    with pytest.raises(Exception, match=f"HTTP {status}") as raised:
        asyncio.run(subject(ToolContext(), **answer))
    assert from_exception(subject, raised.value, context={}).harmless


@pytest.mark.parametrize("login", ["bob:hunter2%40hunter2", "sk_test_4eC39HqLyjW"])
def test_the_login_in_a_url_is_redacted_as_the_service_got_it(service, login):
    subject = tool_for(service.url.replace("//", f"//{login}@"))
    call_tool(subject)
    got = service.requests[0][0]["Authorization"]
    assert call_tool(subject, {"body": f"Got {got}"}).content == "Got Basic [redacted]"


@pytest.mark.parametrize("status", [400, 403, 404])
@pytest.mark.parametrize(
    "key",
    ["Xq3vT8bLw2ZkR7mNc5YhJ1dA", "3f2b8c1e-7d4a-4e9b-a6c5-0d1f2e3a4b5c", "bot123456:AAE-x_Y%3D%3D"],
)
def test_a_key_in_the_urls_path_is_redacted_from_an_error_but_not_a_result(service, key, status):
    subject, said = tool_for(f"{service.url}/{key}/v1"), f"POST /do/{key}/v1"
    assert "POST /do/[redacted]/v1" in call_tool(subject, {"status": status, "body": said}).content
    assert call_tool(subject, {"body": said}).content == said


def test_a_redirect_is_not_followed(service):
    call = call_tool(tool_for(service.url), {"status": 307, "headers": {"Location": "/other"}})
    assert (call.status, len(service.requests)) == ("failed", 1)


def test_reading_stops_at_the_limit(service):
    answer = {"body": "x", "times": MAX_RESPONSE_BYTES + 1}
    call = call_tool(tool_for(service.url), answer)
    assert (call.status, call.error.type) == ("failed", "result_too_large")
    assert "The tool ran" in call.content
    assert call_tool(tool_for(service.url), {**answer, "status": 400}).status == "tool_error"


def test_a_429_is_a_retry_after_the_time_that_the_service_names(service):
    def delay(header):
        asked = tool_for(service.url)(ToolContext(), status=429, headers={"Retry-After": header})
        with pytest.raises(Retry) as retry:
            asyncio.run(asked)
        return retry.value.after

    assert [delay("7"), delay("soon"), delay("9" * 400)] == [7, None, 3600]
    assert 0 < delay(format_datetime(datetime.now(UTC) + timedelta(minutes=30), True)) <= 1800


def test_a_refused_connection_is_a_retry():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        call = call_tool(tool_for(f"http://127.0.0.1:{closed.getsockname()[1]}/"))
    assert (call.error.type, call.in_doubt) == ("Retry", False)


@pytest.mark.parametrize(
    "answer",
    [
        {"drop": True},
        {"headers": {"Content-Length": 99}},
        {"body": '{"paid": tr', "headers": {"Content-Length": None, "Content-Type": "text/json"}},
        {"body": "not gzip", "headers": {"Content-Encoding": "gzip"}},
        {"status": 502},
        {"status": 520},
    ],
)
@pytest.mark.parametrize("idempotent", [True, False])
def test_a_connection_that_breaks_after_the_request_is_in_doubt_unless_idempotent(
    service, answer, idempotent
):
    call = call_tool(tool_for(service.url, idempotent=idempotent), answer)
    assert (call.status, call.in_doubt) == ("lost", not idempotent)


@pytest.mark.parametrize("status", [408, 504, 522, 524])
def test_a_gateway_that_gives_up_waiting_leaves_a_doubt(service, status):
    call = call_tool(tool_for(service.url), {"status": status, "body": "upstream is slow"})
    assert (call.status, call.in_doubt, len(service.requests)) == ("timed_out", True, 1)
    assert call.error.message == f"The service answered {status}."
    assert "upstream is slow" in call.traceback
    assert "upstream" not in call.content


@pytest.mark.parametrize(
    ("status", "server", "harmless"),
    [
        *[(status, None, True) for status in (301, 307, 308)],
        *[(status, None, False) for status in (302, 303, 500, 503, 521)],
        (521, "cloudflare", True),
        (500, "cloudflare", False),
    ],
)
def test_only_a_status_that_rules_out_an_effect_is_harmless(service, status, server, harmless):
    subject = tool_for(service.url)
    with pytest.raises(Exception, match=f"answered {status}") as raised:
        asyncio.run(subject(ToolContext(), status=status, headers={"Server": server}))
    outcome = from_exception(subject, raised.value, context={})
    assert (outcome.status, outcome.harmless) == ("failed", harmless)


def test_a_refusal_whose_body_is_cut_is_still_a_refusal(service):
    answer = {"status": 422, "body": "Too wi", "headers": {"Content-Length": 99}}
    call = call_tool(tool_for(service.url), answer)
    assert (call.status, call.content) == ("tool_error", "HTTP 422: Too wi")


def test_a_service_that_never_answers_is_in_doubt(service):
    call = call_tool(tool_for(service.url, timeout=1), {"hang": True})
    assert (call.status, call.in_doubt) == ("timed_out", True)


@pytest.mark.parametrize(
    "wrong",
    [
        {"url": "ftp://secret@127.0.0.1/"},
        {"url": "secret"},
        {"url": None},
        {"url": "http://127.0.0.1:secret/"},
        {"url": "http://127.0.0.1/", "headers": {"Authorization": "secret\n"}},
        {"url": "http://127.0.0.1/", "headers": {"Authorization": None}},
    ],
)
def test_a_wrong_url_or_header_fails_at_definition_without_quoting_it(wrong):
    with pytest.raises(ToolDefinitionError) as refused:
        tool_for(**wrong)
    assert "secret" not in str(refused.value)
