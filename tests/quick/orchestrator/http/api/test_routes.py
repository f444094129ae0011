"""What each route does, on a stack without keys."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis

from tests.quick.orchestrator.http.api.wire import (
    DESK,
    calling,
    connect,
    faulty_fields,
    frames,
    problem,
    run_tool,
)
from tests.waiting import wait_for
from toolrelay.testing import LocalStack, RawReply, ScriptedModel, ToolCall

MODEL = {"broken": False}


def script(request):
    if MODEL["broken"]:
        return RawReply({"error": {"message": "Wrong key"}}, status=401)
    return ToolCall("echo", {"text": "é\n"}) if request.tools and not request.turn else "Done."


@pytest.fixture(scope="module")
def model():
    return ScriptedModel(script)


@pytest.fixture(scope="module")
def stack(model):
    with LocalStack(DESK, model=model) as stack:
        yield stack


@pytest.fixture(scope="module")
def http(stack):
    with connect(stack.url) as http:
        yield http


@pytest.fixture
def gate(tmp_path):
    """The path whose creation lets a call to `gate` end."""
    yield tmp_path / "open"
    (tmp_path / "open").touch()


def test_a_run_is_accepted_at_once_and_can_be_read_at_its_location(http):
    accepted = http.post("/v1/runs", json={"input": "Hi", "tools": ["echo"], "metadata": {"a": []}})
    assert accepted.status_code == 202
    read = http.get(accepted.headers["location"], params={"wait": 60})
    assert read.status_code == 200
    run = read.json()
    assert (run["id"], run["output"], run["metadata"]) == (
        accepted.json()["id"],
        "Done.",
        {"a": []},
    )
    assert [call["result"] for call in run["calls"]] == ["é\n"]


def test_a_runs_messages_and_a_providers_extras_go_back_to_the_model_untouched(http, model):
    first = http.post("/v1/runs?wait=60", json={"input": "Hi", "tools": ["echo"]}).json()
    history = [*first["messages"], {"role": "user", "content": [{"type": "text", "text": "More"}]}]
    history[1] |= {"reasoning_content": "hm", "refusal": None}
    history[1]["tool_calls"][0]["extra_content"] = {"signature": 2**70}
    again = http.post("/v1/runs?wait=60", json={"input": history, "tools": []})
    assert again.json()["output"] == "Done."
    assert model.requests[-1]["messages"] == history


def test_waiting_gives_202_when_the_time_passes_and_200_when_the_run_ends(http, gate):
    started = http.post("/v1/tool-calls?wait=0.05", json=calling("gate", {"path": str(gate)}))
    assert started.status_code == 202
    path = started.headers["location"]
    assert [http.get(path + q).status_code for q in ("", "?wait=0", "?wait=0.05")] == [
        200,
        202,
        202,
    ]
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(http.get, path + "?wait=300")
        gate.touch()
        assert waiting.result().status_code == 200
    assert waiting.result().json()["messages"] == [
        {"role": "tool", "tool_call_id": "c1", "content": "through"}
    ]


def test_waiting_ends_when_the_run_needs_a_person(http):
    assert run_tool(http, "refund", {"cents": 1})["status"] == "awaiting_approval"


def test_the_same_idempotency_key_and_body_give_one_run_even_at_once(http):
    def start(body):
        return http.post("/v1/tool-calls", json=body, headers={"Idempotency-Key": "once"})

    body = calling("echo", conversation_id="once", context={"a": 1, "b": 2})
    reordered = dict(reversed(body.items())) | {"context": {"b": 2, "a": 1}}
    with ThreadPoolExecutor(8) as threads:
        ids = {response.json()["id"] for response in threads.map(start, [body, reordered] * 4)}
    listed = http.get("/v1/runs?conversation_id=once").json()["runs"]
    assert [run["id"] for run in listed] == list(ids)
    assert faulty_fields(start(body | {"context": {"a": 2}})) == ["Idempotency-Key"]


def test_a_traceparent_is_kept_with_the_run_unless_it_is_malformed(stack, http):
    def is_kept(traceparent):
        headers = {"traceparent": traceparent}
        body = calling("refund", {"cents": 1})  # It awaits approval, and so stays in Redis.
        run = http.post("/v1/tool-calls", json=body, headers=headers).json()
        with Redis.from_url(stack.redis_url, decode_responses=True) as redis:
            hashes = redis.scan_iter(f"*{run['id']}", _type="hash")
            return any(traceparent in value for key in hashes for value in redis.hvals(key))

    assert is_kept(f"00-{'a' * 32}-{'b' * 16}-01")
    assert not is_kept("not-a-trace")


def test_the_responses_format_goes_in_and_out(http):
    item = {"type": "function_call", "call_id": "r1", "name": "echo", "arguments": '{"text":"a"}'}
    run = http.post(
        "/v1/tool-calls?format=responses&wait=60", json={"tool_calls": [item], "tools": ["echo"]}
    ).json()
    assert run["messages"] == [{"type": "function_call_output", "call_id": "r1", "output": "a"}]
    tools = http.get("/v1/tools?format=responses").json()["tools"]
    assert [tool["definition"]["name"] for tool in tools] == [tool["name"] for tool in tools] != []


def test_a_stream_resumes_after_its_last_event_and_adds_up_to_the_trace(http, gate):
    path = http.post("/v1/tool-calls", json=calling("gate", {"path": str(gate)})).headers[
        "location"
    ]
    seen = []
    with http.stream("GET", f"{path}/events") as first:
        assert first.headers["content-type"].startswith("text/event-stream")
        for frame in frames(first.iter_lines()):
            seen.append(frame)
            if frame["event"] == "call.started":
                break
    with http.stream("GET", f"{path}/events", headers={"Last-Event-ID": seen[-1]["id"]}) as second:
        gate.touch()
        seen += frames(second.iter_lines())

    trace = http.get(f"{path}/trace").json()["events"]
    assert trace[-1]["type"] == "run.finished"
    assert [json.loads(frame["data"]) for frame in seen] == trace
    assert [(f["id"], f["event"]) for f in seen] == [(str(e["id"]), e["type"]) for e in trace]
    assert list(frames(http.get(f"{path}/events").iter_lines())) == seen
    assert http.get(f"{path}/events", headers={"Last-Event-ID": seen[-1]["id"]}).status_code == 204


@pytest.mark.parametrize(
    ("kind", "query"),
    [("runs", {"conversation_id": "paged"}), ("calls", {"tool_call_id": "paged"})],
)
def test_pages_go_from_newest_to_oldest_and_a_new_record_does_not_shift_them(http, kind, query):
    def start():
        body = calling("echo", conversation_id=f"paged{kind}", call_id=f"paged{kind}")
        return http.post("/v1/tool-calls", json=body).json()["id"]

    ids = [start() for _ in range(5)]
    params, pages = {name: value + kind for name, value in query.items()} | {"limit": 2}, []
    while not pages or params["cursor"]:
        page = http.get(f"/v1/{kind}", params=params).json()
        pages.append([record["id"].split(".")[0] for record in page[kind]])
        params["cursor"] = page["next"]
        start()
    assert pages == [[ids[4], ids[3]], [ids[2], ids[1]], [ids[0]]]


def test_calls_and_runs_are_filtered(http):
    runs = [run_tool(http, name, call_id="sieve") for name in ("echo", "hang", "crash", "nonesuch")]

    def tools(**filters):
        page = http.get("/v1/calls", params={"tool_call_id": "sieve", **filters}).json()
        return [call["tool"] for call in page["calls"]]

    assert tools() == ["nonesuch", "crash", "hang", "echo"]
    assert tools(tool="echo") == tools(status="succeeded") == ["echo"]
    assert tools(failed=True) == ["crash", "hang"]
    assert tools(in_doubt=True) == ["hang"]
    assert tools(error_type="RuntimeError") == ["crash"]
    since = runs[2]["created_at"]
    assert tools(since=since) == tools(since=since.removesuffix("Z")) == ["nonesuch", "crash"]
    assert tools(since=since.replace("Z", " 00:00")) == ["nonesuch", "crash"]  # An unescaped plus.

    waiting = run_tool(http, "refund", {"cents": 1})
    listed = http.get("/v1/runs?status=awaiting_approval").json()["runs"]
    assert listed[0]["id"] == waiting["id"]
    assert {run["status"] for run in listed} == {"awaiting_approval"}


def test_an_approval_may_edit_the_arguments_and_the_first_decision_wins(http):
    run = run_tool(http, "refund", {"cents": 500})
    call = f"/v1/calls/{run['calls'][0]['id']}"
    slip = http.post(f"{call}/approve", json={"arguments": {"cents": "lots"}})
    assert faulty_fields(slip) == ["arguments"]
    assert "Invalid arguments: cents. The call still waits" in slip.json()["detail"]
    for _ in range(2):
        assert http.post(f"{call}/approve", json={"arguments": {"cents": 5}}).status_code == 200
    assert problem(http.post(f"{call}/deny"), 409)["type"] == "conflict"
    assert http.get(f"/v1/runs/{run['id']}?wait=60").json()["calls"][0]["result"] == "refunded 5"


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_a_decision_names_the_revision_that_was_shown_and_the_person_who_made_it(http, verb):
    [call] = run_tool(http, "refund", {"cents": 1})["calls"]
    path, shown = f"/v1/calls/{call['id']}", call["revision"]
    for other in (shown - 1, shown + 1):
        refused = problem(http.post(f"{path}/{verb}", json={"revision": other}), 409)
        assert "Nothing was decided" in refused["detail"]
    assert faulty_fields(http.post(f"{path}/{verb}", json={"revision": True})) == ["revision"]
    assert http.get(path).json() == call

    for _ in range(2):  # A client repeats a decision whose answer it lost.
        decided = http.post(f"{path}/{verb}", json={"revision": shown, "person": "Zoë"}).json()
        assert (decided["decided_by"], decided["decided_by_person"]) == ("anonymous", "Zoë")


@pytest.mark.parametrize(("verb", "status"), [("deny", "denied"), ("cancel", "cancelled")])
def test_the_model_is_told_why_a_call_was_stopped(http, verb, status):
    [call] = run_tool(http, "refund", {"cents": 1})["calls"]
    stopped = http.post(f"/v1/calls/{call['id']}/{verb}", json={"reason": "Too late"}).json()
    assert stopped["status"] == status
    assert "Too late" in stopped["content"]


def test_cancelling_a_run_twice_is_the_same_as_once(http):
    run = run_tool(http, "refund", {"cents": 1})
    first, second = (http.post(f"/v1/runs/{run['id']}/cancel").json() for _ in range(2))
    assert first["status"] == first["calls"][0]["status"] == "cancelled"
    assert second == first


def test_an_operator_resolves_a_doubt_and_retries_a_failure(http):
    [doubt] = run_tool(http, "hang")["calls"]
    path = f"/v1/calls/{doubt['id']}/resolve"
    assert faulty_fields(http.post(path, json={"happened": "perhaps"})) == ["happened"]
    resolution = http.post(path, json={"happened": False, "note": "Not sent"}).json()["resolution"]
    assert resolution.items() >= {"happened": False, "note": "Not sent", "by": "anonymous"}.items()

    [failed] = run_tool(http, "crash")["calls"]
    first, second = (http.post(f"/v1/calls/{failed['id']}/retry").json() for _ in range(2))
    assert first["id"] == second["id"] != failed["id"]
    assert (first["retry_of"], first["idempotency_key"]) == (
        failed["id"],
        failed["idempotency_key"],
    )


def test_a_paused_tool_holds_its_calls_until_it_is_resumed(http):
    assert http.post("/v1/tools/whoami/pause").json()["paused"]
    path = http.post("/v1/tool-calls", json=calling("whoami")).headers["location"]
    wait_for(lambda: http.post("/v1/tools/whoami/pause").json()["held"] == 1)
    assert not http.post("/v1/tools/whoami/resume").json()["paused"]
    assert http.get(f"{path}?wait=60").json()["calls"][0]["status"] == "succeeded"
    problem(http.post("/v1/tools/nonesuch/pause"), 404)

    stats = http.get("/v1/tools/stats?window=600").json()
    assert stats["window"] == 600
    assert {tool["name"]: tool["by_status"] for tool in stats["tools"]}["whoami"] == {
        "succeeded": 1
    }


def test_doctor_probes_a_served_queue_and_reports_an_idle_one_until_it_is_forgotten(
    stack, http, tmp_path, monkeypatch
):
    def findings():
        return {c["name"]: c["status"] for c in http.post("/v1/doctor").json()["checks"]}

    module = tmp_path / "nightly.py"
    module.write_text(
        "from toolrelay import tool\n@tool(queue='nightly', description='Sweep.')\ndef sweep(): ..."
    )
    worker = stack.start_worker(module)
    assert len(http.get("/v1/workers").json()["workers"]) == 2
    problem(http.delete("/v1/queues/nightly"), 409)
    healthy = dict.fromkeys(
        ["redis", "durability", "database", "memory", "model", "queue default"], "ok"
    )
    assert findings() == healthy | {"queue nightly": "ok"}

    worker.stop()
    assert findings() == healthy | {"queue nightly": "warning"}
    stranded = http.post("/v1/tool-calls", json=calling("sweep")).headers["location"]
    assert http.get("/v1/queues/nightly").json().items() >= {"demand": 1, "workers": 0}.items()
    monkeypatch.setitem(MODEL, "broken", True)
    assert findings() == healthy | {"queue nightly": "failed", "model": "failed"}

    http.post(f"{stranded}/cancel")
    assert http.delete("/v1/queues/nightly").status_code == 204
    problem(http.get("/v1/queues/nightly"), 404)
    assert [queue["name"] for queue in http.get("/v1/queues").json()["queues"]] == ["default"]
