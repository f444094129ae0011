"""A failing worker and a bad deploy, on real workers."""

import itertools
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import httpx2
import pytest

from tests.waiting import wait_for
from toolrelay import APIError
from toolrelay.testing import LocalStack

TOOLS = Path(__file__).with_name("machine_tools.py")
NUMBERS = itertools.count()


def call(client, tool, count, **arguments):
    runs = []
    for first in range(0, count, 100):
        calls = [
            {
                "id": f"call_{number}",
                "function": {
                    "name": tool,
                    "arguments": json.dumps({"number": number, **arguments}),
                },
            }
            for number in itertools.islice(NUMBERS, min(count - first, 100))
        ]
        runs.append(client.call_tools(calls, tools=[tool], max_wait=0))
    return [each for run in runs for each in client.wait(run.id, max_wait=120).calls]


def command(stack, *words):
    env = {**os.environ, "TOOLRELAY_URL": stack.url}
    done = subprocess.run(
        [sys.executable, "-m", "toolrelay", *words], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return " ".join(done.stdout.split())


def test_one_broken_worker_of_four_costs_few_calls_and_comes_back_once_mended(tmp_path):
    (broken := tmp_path / "broken").touch()
    with LocalStack(TOOLS, workers=0) as stack:
        for name in "abcd":
            env = {"BROKEN": str(broken)} if name == "d" else {}
            stack.start_worker(name=name, concurrency=10, env=env)
        client = stack.client

        def failures(tool, count, **arguments):
            return sum(
                each.status != "succeeded" for each in call(client, tool, count, **arguments)
            )

        assert 0 < failures("resize", 500, seconds=0.3) < 25
        assert failures("measure", 500, seconds=0.1) == 0
        assert 0 < failures("crop", 150, seconds=0.1) < 25
        assert not any(tool.breaker_open for tool in client.tools())

        tools = ["crop", "measure", "resize"]
        assert [worker.ejected for worker in client.workers()] == [[], [], [], tools]
        assert [build.state for build in client.builds()] == ["active"]
        rates = {
            r.worker: r.failure_rate for r in client.stats(group_by="worker") if r.name == "crop"
        }
        assert rates == {"a": 0, "b": 0, "c": 0, "d": 1}
        assert {each.status for each in client.calls(tool="resize", worker="d").calls} == {"failed"}
        assert "d is ejected. It failed resize 5 times in a row" in command(stack, "workers")
        assert Counter(c.status for c in client.doctor() if c.name == "worker d") == {"warning": 3}
        metrics = httpx2.get(f"{stack.url}/metrics", trust_env=False).text
        assert 'toolrelay_ejected_workers{tool="crop"} 1.0' in metrics

        broken.unlink()
        wait_for(
            lambda: call(client, "measure", 1) and "measure" not in client.workers()[-1].ejected,
            interval=0.25,
        )
        assert client.readmit_worker("d").ejected == []
        assert "d" in {each.attempts[0].worker for each in call(client, "resize", 20)}


def test_a_build_that_fails_every_call_is_withdrawn_until_a_person_promotes_it(tmp_path):
    (broken := tmp_path / "broken").touch()
    health = tmp_path / "health"

    def is_healthy():
        return health.stat().st_mtime > time.time()

    with LocalStack(TOOLS, env={"TOOLRELAY_BUILD": "v1"}) as stack:
        env = {"BROKEN": str(broken), "TOOLRELAY_HEALTH_FILE": str(health)}
        stack.start_worker(name="new", build="v2", env=env)
        client = stack.client
        assert [(b.name, b.state) for b in client.builds()] == [("v2", "trial"), ("v1", "active")]
        wait_for(lambda: health.exists() and is_healthy())

        wait_for(
            lambda: call(client, "resize", 1) and client.builds()[0].state == "withdrawn",
            interval=0.05,
        )
        wait_for(lambda: not is_healthy())
        assert {each.attempts[0].build for each in call(client, "resize", 30)} == {"v1"}
        bad, good = client.stats(group_by="build")
        assert (bad.build, bad.failure_rate, good.build, good.failure_rate) == ("v2", 1, "v1", 0)
        assert len(client.calls(build="v2").calls) == bad.calls
        assert "v2 withdrawn" in command(stack, "builds")
        assert f"resize v2 {bad.calls} 100%" in command(stack, "stats", "--by", "build")
        metrics = httpx2.get(f"{stack.url}/metrics", trust_env=False).text
        assert (
            f'attempts_total{{build="v2",status="failed",tool="resize"}} {bad.calls}.0' in metrics
        )
        assert 'toolrelay_build_workers{build="v2",state="withdrawn"} 1.0' in metrics
        for path, words in {
            "/": "v2 is withdrawn",
            "/workers": client.builds()[0].reason,
            "/tools/resize": "Build v2 was deployed",
        }.items():
            assert words in httpx2.get(stack.url + path, trust_env=False).text

        broken.unlink()
        assert command(stack, "builds", "promote", "v2") == "Promoted v2"
        wait_for(is_healthy)
        assert {each.attempts[0].build for each in call(client, "resize", 30)} == {"v1", "v2"}
        assert client.withdraw_build("v1").state == "withdrawn"
        entries = [(entry.action, entry.build) for entry in client.audit().entries]
        assert entries == [("withdraw", "v1"), ("promote", "v2")]
        with pytest.raises(APIError, match="No worker runs such a build"):
            client.promote_build("v3")
