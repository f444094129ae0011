"""A fleet that follows real sentinels, with passwords and TLS."""

import json
import subprocess
import sys
from types import SimpleNamespace

import httpx2
import pytest

from tests.released.deployment import Deployment
from tests.released.releases import TODAY
from tests.sentinel import ReplicatedRedis
from tests.waiting import wait_for
from toolrelay import APIError, Client
from toolrelay.local.environment import isolated_environment

TOOLS = """
import time
from pathlib import Path

from toolrelay import tool


@tool
def pay(file: str, gate: str = "/") -> str:
    "Pay, and return once the gate exists."
    with open(file, "a") as effects:
        effects.write("paid ")
    while not Path(gate).exists():
        time.sleep(0.02)
    return "Paid."
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentinel")
    (tools := folder / "paying.py").write_text(TOOLS)
    with ReplicatedRedis(folder, tls=True) as redis:
        env = {"TOOLRELAY_REDIS_URL": redis.fleet_url}
        with Deployment(folder, env) as deployment:
            orchestrator = deployment.orchestrator(TODAY, "orchestrator")
            worker = deployment.worker(TODAY, "careful", tools)
            with Client(orchestrator.url, api_key="") as client:
                yield SimpleNamespace(**locals())


def pay(client, **arguments):
    function = {"name": "pay", "arguments": json.dumps(arguments, default=str)}
    return client.call_tools([{"id": "1", "function": function}], tools=["pay"], max_wait=0).id


def findings(fleet):
    checks = [check for check in fleet.client.doctor() if check.name in ("durability", "replicas")]
    return " ".join(f"{check.status}: {check.detail}" for check in checks if check.status != "ok")


def metrics(fleet):
    return httpx2.get(f"{fleet.orchestrator.url}/metrics", timeout=30).text


@pytest.mark.parametrize("fate", ["dies", "hangs", "is cut off"])
def test_a_call_outlives_its_primary_and_the_logs_have_one_pair_of_lines(fleet, tmp_path, fate):
    redis, client, processes = fleet.redis, fleet.client, (fleet.orchestrator, fleet.worker)
    redis.settle()
    first, second, gate = (tmp_path / name for name in ("first", "second", "gate"))
    running = pay(client, file=first, gate=gate)
    wait_for(first.exists)
    before = [len(process.logs()) for process in processes]

    old = redis.primary
    if fate == "is cut off":
        old.cut_off("sentinel", *(replica.name for replica in redis.replicas))
    else:
        (old.process.kill if fate == "dies" else old.freeze)()
    gate.touch()
    new = redis.successor_of(old)
    runs = [client.wait(id) for id in (running, pay(client, file=second))]

    def new_lines():
        texts = [process.logs()[at:] for process, at in zip(processes, before, strict=True)]
        return "".join(text[: text.rfind("\n") + 1] for text in texts)

    # A message from the old primary can start the second call before Celery has reconnected.
    expected = ("redis.available", "worker.disconnected", "worker.reconnected")
    wait_for(lambda: all(event in new_lines() for event in expected))
    logs = new_lines()
    old.process.kill()
    redis.start_node(old, new)

    assert [run.calls[0].result for run in runs] == ["Paid."] * 2
    assert [first.read_text(), second.read_text()] == ["paid "] * 2
    assert "exception" not in logs
    events = [json.loads(line)["event"] for line in logs.splitlines()]
    assert [events.count(event) for event in expected] == [1, 1, 1], logs


def test_doctor_and_the_metrics_find_what_undoes_the_promise(fleet):
    fleet.redis.settle()
    assert findings(fleet) == ""
    replica = fleet.redis.replicas[0]
    careless = fleet.deployment.worker(
        TODAY, "careless", fleet.tools, env={"TOOLRELAY_REDIS_WAIT_REPLICAS": "0"}
    )
    replica.client.config_set("maxmemory-policy", "allkeys-lru", "replica-priority", 1)
    found, figures = findings(fleet), metrics(fleet)
    replica.client.config_set("maxmemory-policy", "noeviction", "replica-priority", 100)
    careless.stop()
    assert f"{replica.port} has maxmemory-policy allkeys-lru" in found
    assert "differ in replica-priority" in found
    assert "careless waits for 0" in found
    assert "redis_unsafe_settings 1.0" in figures
    assert "redis.not_durable" in careless.logs()


def test_without_replicas_runs_are_refused_and_doctor_says_why(fleet, tmp_path):
    fleet.redis.settle()
    primary = fleet.redis.primary
    primary.cut_off(*(replica.name for replica in fleet.redis.replicas))
    try:
        assert "failed: Replicas that are keeping up: 0" in findings(fleet)
        assert "redis_replicas 0.0" in metrics(fleet)
        with (
            Client(fleet.orchestrator.url, api_key="", max_retries=0) as client,
            pytest.raises(APIError) as refused,
        ):
            pay(client, file=tmp_path / "effects")
        assert refused.value.status == 503
        assert not (tmp_path / "effects").exists()
    finally:
        primary.reconnect()


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("watch", "guess", "as ?sentinel_password="),
        ("w0rd", "guess", "refused the password: correct it"),
        ("/fleet/", "/other/", "names no primary for 'other'"),
    ],
)
def test_a_worker_stops_at_once_on_a_mistake_in_the_url(fleet, right, wrong, said):
    env = isolated_environment() | {
        "TOOLRELAY_REDIS_URL": fleet.redis.fleet_url.replace(right, wrong)
    }
    command = [sys.executable, "-m", "toolrelay", "worker", fleet.tools]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert said in " ".join(done.stderr.split())
    assert "guess" not in done.stderr


def test_celerys_own_commands_follow_the_sentinels(fleet):
    command = [sys.executable, "-m", "celery", "-A", "toolrelay.workers.app", "inspect", "ping"]
    command += ["--timeout=30", "--destination=celery@careful"]
    env = isolated_environment() | fleet.env
    assert "pong" in subprocess.run(command, env=env, capture_output=True, text=True).stdout
