"""No way of reading a run shows an ending, or a prompt, that a failover could still undo."""

import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import httpx2
import pytest
from redis import Redis

from tests.receiver import receiver
from tests.replication import frozen, replica_of
from tests.waiting import wait_for
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

ACCEPT = "application/json, text/event-stream"
ANSWER = "I will not charge you."
TOOLS = f'''
import time
from pathlib import Path

from toolrelay import tool

@tool
def check(gate: str) -> str:
    """Check something."""
    Path(gate + ".reached").touch()
    while not Path(gate).exists():
        time.sleep(0.02)
    return {ANSWER!r}

@tool(approval=True)
def charge(cents: int) -> str:
    """Charge a card."""
    return "Charged."
'''
may_answer = threading.Event()
asked = []


def script(request):
    asked.append(request.question)
    if request.question != "earlier":
        may_answer.wait(60)
    return ToolCall("charge", {"cents": 4242}) if request.question == "charge" else ANSWER


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("held")
    (tools := folder / "checking.py").write_text(TOOLS)
    env = {
        **storage_in(folder),
        "TOOLRELAY_REDIS_WAIT_REPLICAS": "1",
        "TOOLRELAY_LEASE_SECONDS": "4",
        "TOOLRELAY_WEBHOOK_HOSTS": "127.0.0.1",
        "TOOLRELAY_WEBHOOK_SECRET": "whsec_" + "A" * 32,
    }
    with (
        LocalStack(model=ScriptedModel(script), orchestrators=0, env=env) as stack,
        replica_of(stack.redis, folder / "replica") as replica,
        Redis.from_url(stack.redis_url, decode_responses=True) as redis,
        ThreadPoolExecutor(32) as threads,
    ):
        stack.start_orchestrator()
        stack.start_worker(tools)
        with httpx2.Client(base_url=stack.url, timeout=60) as http:
            yield SimpleNamespace(**locals())


@pytest.fixture(autouse=True)
def _model_holds_its_answer():
    may_answer.clear()
    asked.clear()
    yield
    may_answer.set()


def start(fleet, question, **more):
    body = {"input": question, "tools": ["*"], **more}
    return fleet.http.post("/v1/runs", json=body).raise_for_status().json()["id"]


def on_the_primary(fleet):
    """The status of each run there."""
    states = (fleet.redis.hget(key, "state") for key in fleet.redis.keys("tr:run:*"))
    return {run["id"]: run["status"] for run in map(json.loads, filter(None, states))}


def get_all(fleet, paths):
    return dict(zip(paths, fleet.threads.map(fleet.http.get, paths), strict=True))


def test_an_ending_is_shown_only_once_the_replica_has_it(fleet, tmp_path):
    http, submit, gate = fleet.http, fleet.threads.submit, tmp_path / "gate"
    chat = {"model": "scripted", "messages": [{"role": "user", "content": "chat"}]}
    arguments = {"name": "check", "arguments": {"gate": str(gate)}}
    mcp = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments}
    with receiver() as (url, received):
        id = start(fleet, "run", webhook_url=url)
        waiting = [
            submit(http.get, f"/v1/runs/{id}?wait=60"),
            submit(http.post, "/v1/runs?wait=60", json={"input": "poll", "tools": ["*"]}),
            submit(http.post, "/v1/chat/completions", json=chat),
            submit(http.post, "/mcp", json=mcp, headers={"Accept": ACCEPT}),
        ]
        wait_for(lambda: len(asked) == 3 and gate.with_suffix(".reached").exists())
        http.post("/v1/tools/check/resume").raise_for_status()  # The replica has all up to here.
        reads = [f"/v1/runs/{id}{part}" for part in ("", "/trace", "/events")]
        reads += ["/v1/runs", "/v1/runs?status=completed", "/v1/calls", "/runs", f"/runs/{id}"]

        with frozen(fleet.replica):
            may_answer.set()
            gate.touch()
            wait_for(lambda: set(on_the_primary(fleet).values()) == {"completed"})
            building_on_it = [
                submit(http.post, "/v1/runs", json={"input": "more", "previous_run_id": id}),
                submit(http.post, f"/v1/runs/{id}/fork", json={"iteration": 1}),
            ]
            shown = {path: reply.status_code for path, reply in get_all(fleet, reads).items()}
            assert shown == dict.fromkeys(reads, 503)
            assert [each.result().status_code for each in building_on_it] == [503, 503]
            assert [each.done() for each in waiting] == [False] * len(waiting)
            assert not received
            with closing(sqlite3.connect(fleet.folder / "archive.db")) as archive:
                assert ANSWER not in "".join(archive.iterdump())

        assert [ANSWER in each.result().text for each in waiting] == [True] * len(waiting)
        assert {reply.status_code for reply in get_all(fleet, reads).values()} == {200}
        assert ANSWER.encode() in wait_for(lambda: received)[0].body


def test_a_prompt_for_approval_waits_too_but_work_under_way_can_be_read(fleet):
    id = start(fleet, "charge")
    wait_for(lambda: asked)
    reads = [f"/v1/runs/{id}", "/v1/calls?status=awaiting_approval", "/inbox"]
    with frozen(fleet.replica):
        assert fleet.http.get(reads[0]).json()["status"] == "running"
        may_answer.set()
        wait_for(lambda: on_the_primary(fleet)[id] == "awaiting_approval")
        assert {reply.status_code for reply in get_all(fleet, reads).values()} == {503}
    assert all("4242" in reply.text for reply in get_all(fleet, reads).values())


def test_an_ending_that_the_replica_has_can_be_read_while_it_is_away(fleet):
    id = start(fleet, "earlier")
    assert fleet.http.get(f"/v1/runs/{id}?wait=60").json()["output"] == ANSWER
    fleet.http.get(f"/v1/runs/{id}").raise_for_status()
    with frozen(fleet.replica):
        assert fleet.http.get(f"/v1/runs/{id}").json()["output"] == ANSWER
