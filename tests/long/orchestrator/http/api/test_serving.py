"""Starting, stopping, and Redis being full, away or behind TLS."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import trustme
from redis import Redis

from tests.quick.orchestrator.http.api.wire import DESK, calling, connect, frames, problem, run_tool
from tests.redis_faults import drop_other_clients, past_its_memory_limit
from tests.waiting import wait_for
from toolrelay.local.ports import ReservedPort
from toolrelay.local.storage import database_in
from toolrelay.testing import LocalStack

PASSWORD = "p@ss/w0rd"


@pytest.fixture
def unused_port():
    port = ReservedPort()
    yield port.number
    port.release()


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Every process reaches Redis through TLS and with a password. The tests use its plain port."""
    folder = tmp_path_factory.mktemp("tls")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(folder / "redis.pem")
    port = ReservedPort()
    config = {
        "requirepass": PASSWORD,
        "tls-port": port.number,
        "tls-cert-file": str(folder / "redis.pem"),
        "tls-key-file": str(folder / "redis.pem"),
        "tls-auth-clients": "no",
    }
    with LocalStack(orchestrators=0, redis_config=config) as stack:
        stack.tls_url = f"rediss://:p%40ss%2Fw0rd@127.0.0.1:{port.number}/0"
        env = {"TOOLRELAY_REDIS_URL": f"{stack.tls_url}?ssl_ca_certs={folder / 'ca.pem'}"}
        stack.start_orchestrator(env=env | {"TOOLRELAY_MAX_BACKLOG": "4"})
        stack.start_worker(DESK, env=env)
        yield stack
    port.release()


@pytest.fixture
def http(stack):
    with connect(stack.url) as http:
        yield http


def refusal_to_serve(database, redis_url, *options):
    env = {"TOOLRELAY_REDIS_URL": redis_url, "TOOLRELAY_REDIS_START_SECONDS": "0", **database}
    ended = subprocess.run(
        [sys.executable, "-m", "toolrelay", "serve", "--port=0", *options],
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert ended.returncode == 1, ended.stderr
    return ended.stderr.splitlines()


def start_gated(http, gate):
    return http.post("/v1/tool-calls", json=calling("gate", {"path": str(gate)}))


def test_a_call_goes_through_redis_with_tls_and_a_password(http):
    assert run_tool(http, "echo", {"text": "safe"})["calls"][0]["result"] == "safe"


def test_without_a_database_it_shows_the_line_to_add_and_makes_no_file(
    unused_port, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    said = refusal_to_serve({}, f"redis://127.0.0.1:{unused_port}")
    assert f"TOOLRELAY_DATABASE_URL=sqlite:///{tmp_path}/toolrelay.db" in said
    assert list(tmp_path.iterdir()) == []


def test_what_keeps_it_from_serving_is_said_in_one_line(stack, unused_port, tmp_path):
    url, database = stack.redis_url, database_in(tmp_path)
    with closing(socket.create_server(("127.0.0.1", 0))) as taken, ThreadPoolExecutor(2) as threads:
        attempts = {
            "Cannot reach Redis": (f"redis://:w0rd@127.0.0.1:{unused_port}",),
            "refused the password": (url.replace("w0rd", "w0rd2"),),
            "certificate verify failed": (stack.tls_url,),
            "address already in use": (url, f"--port={taken.getsockname()[1]}"),
            "TOOLRELAY_ALLOW_ANONYMOUS": (url, "--host=0.0.0.0"),
        }
        said = threads.map(
            lambda arguments: refusal_to_serve(database, *arguments), attempts.values()
        )
        for cause, [sentence] in zip(attempts, said, strict=True):
            assert cause in sentence
            assert "w0rd" not in sentence


def test_past_the_backlog_new_runs_get_429_and_accepted_ones_finish(http, tmp_path):
    body = calling("gate", {"path": str(tmp_path / "open")})

    def start(key):
        return http.post("/v1/tool-calls", json=body, headers={"Idempotency-Key": key})

    accepted = [start("first"), start("second")]  # Each is a run and a call.
    refused = start("third")
    assert "TOOLRELAY_MAX_BACKLOG" in problem(refused, 429)["detail"]
    assert int(refused.headers["retry-after"]) > 0
    assert start("first").json()["id"] == accepted[0].json()["id"]

    (tmp_path / "open").touch()
    for response in accepted:
        assert http.get(response.headers["location"] + "?wait=60").json()["status"] == "completed"
    assert http.get(start("third").headers["location"] + "?wait=60").status_code == 200


def test_near_the_memory_limit_new_runs_get_503_and_accepted_ones_finish(stack, http, tmp_path):
    accepted = start_gated(http, tmp_path / "open")
    with Redis.from_url(stack.redis_url) as redis:
        redis.config_set("maxmemory", int(redis.info()["used_memory"] * 1.05))
        try:
            refused = http.post("/v1/tool-calls", json=calling("echo"))
            assert "maxmemory" in problem(refused, 503)["detail"]
            assert int(refused.headers["retry-after"]) > 0
            (tmp_path / "open").touch()
            run = http.get(accepted.headers["location"] + "?wait=60").json()
            assert run["calls"][0]["result"] == "through"
            assert http.get("/readyz").status_code == 200
        finally:
            redis.config_set("maxmemory", 0)
    assert run_tool(http, "echo")["status"] == "completed"


def test_past_the_memory_limit_a_run_is_followed_to_its_end_on_new_connections(
    stack, http, tmp_path
):
    path = start_gated(http, tmp_path / "open").headers["location"]
    with (
        Redis.from_url(stack.redis_url) as redis,
        ThreadPoolExecutor(1) as thread,
        past_its_memory_limit(redis),
    ):
        drop_other_clients(redis)
        wait_for(lambda: http.get(path).status_code == 200)
        waiting = thread.submit(http.get, path + "?wait=60")
        with http.stream("GET", path + "/events") as stream:
            events = (frame["event"] for frame in frames(stream.iter_lines()))
            assert "call.started" in events
            (tmp_path / "open").touch()
            assert list(events)[-1] == "run.finished"
        assert waiting.result().json()["calls"][0]["result"] == "through"


def test_doctor_warns_of_a_redis_that_could_forget_and_of_having_no_model(stack, http):
    with Redis.from_url(stack.redis_url) as redis:
        redis.config_set("appendfsync", "everysec")
        checks = {check["name"]: check for check in http.post("/v1/doctor").json()["checks"]}
        redis.config_set("appendfsync", "always")
    assert checks["durability"]["status"] == checks["model"]["status"] == "warning"
    assert "appendfsync" in checks["durability"]["detail"]


def test_while_redis_is_down_the_api_says_503_and_then_it_goes_on(stack, http, tmp_path):
    path = start_gated(http, tmp_path / "open").headers["location"]
    stack.redis.kill()
    try:
        for response in [
            http.post("/v1/tool-calls?wait=300", json=calling("echo")),
            http.get(f"{path}?wait=300"),
            http.get(f"{path}/events"),
            http.get("/readyz"),
        ]:
            assert problem(response, 503)["type"] == "unavailable"
            assert int(response.headers["retry-after"]) > 0
            assert "w0rd" not in response.text
        assert http.get("/healthz").status_code == 200
        assert http.post("/v1/doctor").json()["checks"][0]["status"] == "failed"
        (tmp_path / "open").touch()
    finally:
        stack.redis.start()
    wait_for(lambda: http.get("/readyz").status_code == 200)
    assert http.get(f"{path}?wait=60").json()["calls"][0]["result"] == "through"
    assert "w0rd" not in stack.orchestrators[0].logs() + stack.workers[0].logs()


def test_stopping_answers_long_polls_and_ends_streams(stack, http):
    run = run_tool(http, "refund", {"cents": 1})
    leaving = stack.start_orchestrator()
    http.post("/v1/tools/echo/pause")
    with connect(leaving.url) as last, ThreadPoolExecutor(1) as thread:
        body = calling("echo", conversation_id="polled")
        poll = thread.submit(last.post, "/v1/tool-calls?wait=300", json=body)
        wait_for(lambda: http.get("/v1/runs?conversation_id=polled").json()["runs"])
        with last.stream("GET", f"/v1/runs/{run['id']}/events") as stream:
            leaving.signal(signal.SIGTERM)
            assert list(frames(stream.iter_lines()))[-1]["event"] == "call.awaiting_approval"
        assert poll.result().status_code == 202
    assert leaving.wait() == 0
    assert "server.stopped" in leaving.logs()
    assert '"level":"error"' not in leaving.logs()

    http.post(f"/v1/runs/{run['id']}/cancel")
    http.post("/v1/tools/echo/resume")
    assert http.get(poll.result().headers["location"] + "?wait=60").status_code == 200
