"""Markers planted on a LocalStack as a secret, a header, a prompt and an exception's text.

Each search must also find what belongs there, so that an empty search cannot pass.
"""

import json
from collections import defaultdict

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.long.leaks.scene import (
    EXCEPTION,
    HEADER,
    KEYS,
    PROMPT,
    SECRET,
    WEBHOOK_SECRETS,
    planted,
)
from tests.long.leaks.search import Search, routes
from tests.waiting import wait_for
from toolrelay import APIError

pytestmark = pytest.mark.timeout(900)  # The search makes thousands of requests.

REDACTED = "[redacted]"
MARKERS = {SECRET, HEADER, PROMPT, EXCEPTION}
MAY_SEE = {"operate": {EXCEPTION, PROMPT}, "bank": {PROMPT}}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with planted(tmp_path_factory.mktemp("leaks")) as scene:
        yield scene


@pytest.fixture(scope="module")
def answers(scene):
    """By key and route. All reading comes before anything is changed."""
    search, found = Search(scene), defaultdict(dict)
    for reading in (True, False):
        for method, path in routes(scene):
            for who in KEYS if (method == "GET") == reading else ():
                found[who][f"{method} {path}"] = list(search.ask(who, method, path))
    return found


def markers_in(text):
    return {marker for marker in MARKERS if marker in text}


def test_each_way_out_was_taken_and_the_rest_of_the_text_is_kept(scene):
    calls = {call.tool: call for call in scene.clients["run"].get_run(scene.ended).calls}
    for name in (
        "returns",
        "renders",
        "declines",
        "http_200",
        "http_400",
        "mcp_echo",
        "mcp_refuse",
    ):
        assert REDACTED in calls[name].content, name
    said = f'Refused {REDACTED}, {REDACTED}, ?t={REDACTED}, "{REDACTED}"'
    assert calls["returns"].result == {"said": said, REDACTED: [1]}
    assert calls["declines"].content == calls["declines"].error.message == f"Failed: {said}"
    assert calls["logs"].progress.message == said
    assert calls["returns_much"].files
    assert calls["returns_late"].error.message == "The tool did not finish within 0.2 s."
    assert calls["raises"].duplicate_of
    assert calls["fails_in_a_hook"].error.type == "RuntimeError"
    assert "`operate`" in calls["fails_in_a_hook"].error.message
    assert [call.preview for call in scene.clients["run"].get_run(scene.waiting).awaiting] == [
        said
    ] * 3
    because = scene.clients["run"].get_run(scene.held_up).waiting_because
    assert because.type == "model_server_error"


@pytest.mark.parametrize("who", KEYS)
def test_a_key_finds_only_the_markers_that_are_its_to_see(answers, who):
    where = defaultdict(set)
    for route, given in answers[who].items():
        for marker in markers_in("".join(text for _, text in given)):
            where[marker].add(route)
    allowed = MAY_SEE.get(who, set())
    assert {marker: where[marker] for marker in where.keys() - allowed} == {}
    assert where.keys() == allowed


def test_the_search_reads_real_answers(answers):
    def has(who, route, wanted):
        return any(wanted in text for _, text in answers[who][route])

    for route in answers["operate"]:
        statuses = {status for who in KEYS for status, _ in answers[who][route]}
        assert 500 not in statuses, route
        assert min(statuses) < 400 or not route.startswith("GET"), route
    for route in ("GET /v1/runs/{run_id}", "GET /v1/calls", "GET /calls/{call_id}"):
        assert has("operate", route, EXCEPTION)
        assert has("run", route, REDACTED)
    for route in ("GET /v1/runs/{run_id}/events", "GET /runs/{run_id}"):
        assert has("bank", route, PROMPT)
    assert has("run", "GET /v1/files/{file_id}/content", REDACTED)
    for route in ("POST /v1/runs", "POST /v1/tool-calls", "POST /v1/runs/{run_id}/cancel"):
        assert has("run", route, "RuntimeError")
    assert has("run", "POST /v1/chat/completions", "Done: ['The tool")
    assert has("run", "POST /mcp", "could not be turned into text")


def test_no_webhook_has_a_marker(scene, answers):
    def calls_told():
        bodies = [json.loads(request.body)["data"] for request in list(scene.webhooks)]
        return {data["call"]["tool"] for data in bodies if "call" in data}

    wait_for(lambda: calls_told() >= {"raises_in_the_background", "asks", "previews"})
    text = b"".join(request.body for request in scene.webhooks).decode()
    assert REDACTED in text
    assert markers_in(text) == set()


def test_no_log_line_has_a_marker(scene, answers):
    logs = "".join(each.logs() for each in (*scene.stack.workers, *scene.stack.orchestrators))
    own = [json.loads(line) for line in logs.splitlines() if '"logger":"shop"' in line]
    assert [REDACTED in str(line) for line in own[:2]] == [True, True]
    assert markers_in(logs) == set()


def test_no_span_has_a_marker(scene, answers):
    def exported():
        return b"".join(request.body for request in list(scene.spans)).decode(errors="replace")

    names = ("own span", "execute_tool raises", "chat fragile", "invoke_agent", REDACTED)
    wait_for(lambda: all(name in exported() for name in names))
    assert markers_in(exported()) == set()


def test_a_model_is_sent_no_marker_but_the_prompt_by_its_own_runs(scene, answers):
    others = [body for body in scene.model.requests if body["messages"][-1]["content"] != PROMPT]
    assert len(others) < len(scene.model.requests)
    assert REDACTED in json.dumps(others)
    assert markers_in(json.dumps(others)) == set()


def test_the_archive_and_the_store_have_no_secret_and_no_header(scene, answers):
    def stored():
        files = [*scene.folder.glob("archive.db*"), *(scene.folder / "store").rglob("*")]
        return b"".join(path.read_bytes() for path in files if path.is_file()).decode("latin-1")

    wait_for(lambda: "Rendered: Refused" in stored())
    assert markers_in(stored()) - {PROMPT} == {EXCEPTION}


def test_a_tenant_cannot_send_a_webhook_that_another_tenants_receiver_accepts(scene):
    url = f"{scene.webhook_url}/shop"
    scene.clients["bank"].run("Hello", tools=[], webhook_url=url)
    [request] = wait_for(lambda: [each for each in scene.webhooks if each.path == "/shop"])
    with pytest.raises(WebhookVerificationError):
        Webhook(WEBHOOK_SECRETS["run"]).verify(request.body, request.headers)
    event = Webhook(WEBHOOK_SECRETS["bank"]).verify(request.body, request.headers)
    assert event["data"]["run"]["tenant"] == "bank"

    with pytest.raises(APIError, match="webhook_secret") as refusal:
        scene.clients["unsigned"].start("Hello", tools=[], webhook_url=url)
    assert list(refusal.value.errors) == ["webhook_url"]
