"""What is redacted from a tool's text, and what must be left as it is."""

import base64
import html
import json
import sys
from datetime import UTC, datetime
from urllib.parse import quote, quote_plus

import pytest

from toolrelay import ToolContext, ToolError, http_tool, mcp_tools, redaction, tool
from toolrelay.records import Call
from toolrelay.records.visibility import without_exception
from toolrelay.testing import call_tool
from toolrelay.tools.sources.http import _read_response

TOKEN = 'tok/en+"é" <0123456789>'


@pytest.fixture(autouse=True)
def _no_configured_credentials(monkeypatch):
    monkeypatch.setattr(redaction, "_configured", frozenset())


def saying(value, *, secret=TOKEN, context=None, **options):
    def say(ctx: ToolContext):
        """Say it."""
        if isinstance(value, Exception):
            raise value
        return value

    return call_tool(tool(say, **options), context=context, secrets={"token": secret})


@pytest.mark.parametrize(
    "spelling",
    [
        TOKEN,
        quote(TOKEN),
        quote(TOKEN, safe="").lower(),
        quote_plus(TOKEN),
        html.escape(TOKEN),
        json.dumps(TOKEN)[1:-1],
        json.dumps(TOKEN)[1:-1].replace("/", r"\/"),
        json.dumps(json.dumps(TOKEN)[1:-1])[1:-1],
        base64.b64encode(TOKEN.encode()).decode().rstrip("="),
    ],
)
def test_a_secret_is_found_however_it_is_escaped(spelling):
    text, clean = f"Refused: {spelling}.", "Refused: [redacted]."
    assert saying(text).content == saying(text).result == clean
    assert saying(ToolError(text)).content == clean
    assert saying({"why": [text]}).result == {"why": [clean]}
    assert saying(RuntimeError(text)).error.message == clean


def test_the_context_and_short_secrets_stay_in_a_result_and_a_tool_error():
    text, context = "Anastasia Papadopoulos has open-sesame", {"name": "Anastasia Papadopoulos"}
    assert saying(text, secret="open-sesame", context=context).result == text
    declined = saying(ToolError(text), secret="open-sesame", context=context)
    assert declined.content == declined.error.message == text
    raised = saying(OSError(text), secret="open-sesame", context=context)
    assert raised.error.message == "[redacted] has [redacted]"


def test_a_result_stays_valid_json():
    card = saying({"card": 4111111111111111, "cents": 5}, secret="4111111111111111")
    assert card.result == {"card": "[redacted]", "cents": 5}
    assert saying(["\notebook-0123"], secret="notebook-0123").result == ["\notebook-0123"]


def test_a_cut_leaves_no_start_of_a_secret():
    assert "tok/" not in saying("x" * 190 + TOKEN, max_result_chars=200).content
    assert "tok/" not in saying(ToolError("x" * 990 + TOKEN)).error.message


def configure(url="http://127.0.0.1:1/", **headers):
    http_tool(name="t", description="T.", url=url, parameters={"type": "object"}, **headers)


@pytest.mark.parametrize(
    ("name", "value", "quoted"),
    [
        ("Authorization", "Bearer plain-words-token", "plain-words-token"),
        ("Authorization", "Basic YW5uOmNvcnJlY3QtaG9yc2U=", "correct-horse"),
        ("X-Api-Key", "plain-words-token", "plain-words-token"),
        ("Cookie", "theme=dark; sid=plain-words-token", "plain-words-token"),
        ("X-Token-For-User", "4eC39HqLyjWDarjtT1", "4eC39HqLyjWDarjtT1"),
        ("X-Acme", "sk_live_4eC39HqLyjWDarjtT1", "sk_live_4eC39HqLyjWDarjtT1"),
    ],
)
def test_a_configured_credential_is_redacted_whichever_tool_quotes_it(name, value, quoted):
    assert saying(quoted).result == quoted
    configure(headers={name: value})
    assert saying(quoted).result == "[redacted]"


def test_so_is_one_in_a_url():
    configure("http://ann:correct%20horse@127.0.0.1:1/?api_key=plain-words-token&of=north-street")
    said = saying("correct horse, plain-words-token, north-street").result
    assert said == "[redacted], [redacted], north-street"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--api-key", "plain-words-token"],
        ["--access-token=plain-words-token"],
        ["--header", "Authorization: Bearer plain-words-token"],
        ["-e", "GITHUB_TOKEN=plain-words-token"],
        ["postgresql://ann:plain-words-token@127.0.0.1/shop"],
        ["--dsn=postgresql://ann:plain-words-token@127.0.0.1/shop"],
    ],
)
def test_so_is_one_in_an_mcp_servers_arguments(arguments):
    settings = [
        "--no-auth",
        "--read-only-mode",
        "--ref",
        "4eC39HqLyjWDarjtT1",
        "keychain",
        "north-street",
    ]
    mcp_tools(command=[sys.executable, *settings, *arguments])
    assert saying(["plain-words-token", *settings]).result == ["[redacted]", *settings]


def test_the_cut_of_a_services_refusal_leaves_no_start_of_a_credential():
    configure(headers={"X-Api-Key": "plain-words-token"})
    with pytest.raises(ToolError) as refusal:
        _read_response(400, {}, "x" * 1985 + "plain-words-token")
    assert str(refusal.value).endswith("x[redacted]")


def test_a_configured_setting_is_not_redacted():
    settings = {
        "Accept": "application/json",
        "X-Design": "north-street-store",
        "X-Keyspace": "orders_of_the_shop",
        "X-Region": "europe-west-1",
        "X-Author": "Anastasia Papadopoulos",
        "X-Workspace-Id": "4eC39HqLyjWDarjtT1",
        "X-Api-Version": "2026-01-01-preview",
        "X-Auth-Email": "anastasia@example.com",
        "X-Auth-Method": "client_credentials",
        "Auth0-Domain": "acme.eu.auth0.com",
        "Keycloak-Realm": "north-street-staff",
        "Session-Name": "support-desk-bot",
        "OAuth-Client-Id": "support-desk-app",
        "Airtable-Base": "app4eC39HqLyjWDar",
    }
    configure(headers=settings)
    assert saying(settings).result == settings


@pytest.mark.parametrize(
    ("status", "error_type", "stored", "is_shown"),
    [
        ("failed", "HTTPStatusError", {"traceback": "Traceback"}, False),
        ("failed", "gaierror", {"traceback": "Traceback"}, False),
        ("failed", "render_failed", {"traceback": "Traceback"}, False),
        ("timed_out", "ReadTimeout", {"traceback": "Traceback"}, False),
        ("failed", "HTTPStatusError", {"duplicate_of": "run_0.first"}, False),
        ("failed", "file_not_fetched", {}, False),
        ("lost", "connection_lost", {"traceback": "Traceback"}, True),
        ("failed", "result_too_large", {}, True),
        ("tool_error", "ToolError", {}, True),
        ("invalid", "invalid_arguments", {}, True),
    ],
)
def test_only_an_exceptions_message_is_kept_for_operators(status, error_type, stored, is_shown):
    call = Call(
        id="run_1.a",
        run_id="run_1",
        tool_call_id="a",
        tool="t",
        iteration=1,
        status=status,
        idempotency_key="k",
        created_at=datetime.now(UTC),
        error={"type": error_type, "message": "The message"},
        **stored,
    )
    shown = without_exception(call)
    assert (shown.traceback, shown.error.type) == (None, error_type)
    assert (shown.error.message == "The message") == is_shown
