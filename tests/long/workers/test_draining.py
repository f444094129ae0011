"""Stops that lose nothing, on real workers."""

import json
import os
import signal
import subprocess
import sys

import httpx2
import pytest

from tests.long.workers.bench import log_lines
from tests.waiting import wait_for
from toolrelay import APIError


def toolrelay(stack, *words):
    env = os.environ | {"TOOLRELAY_URL": stack.url}
    return subprocess.check_output([sys.executable, "-m", "toolrelay", *words], env=env, text=True)


def test_going_from_three_workers_to_one_cuts_no_slow_call_off(bench, stack):
    staying = stack.start_worker(concurrency=2)
    by_signal = stack.start_worker(concurrency=2, pool="prefork")
    by_command = stack.start_worker(concurrency=2)
    held = [bench.hold("hold") for _ in range(6)]

    by_signal.signal(signal.SIGTERM)
    assert toolrelay(stack, "workers", "drain", by_command.name) == f"Draining {by_command.name}\n"
    wait_for(lambda: log_lines(by_command, "worker.draining"))
    by_command.signal(signal.SIGTERM)  # Its supervisor stops it too, which is not a second signal.
    with pytest.raises(TimeoutError):
        by_signal.wait(32)  # Many leases, and longer than a broken worker's calls get.
    listed = json.loads(toolrelay(stack, "workers", "--json"))["workers"]
    assert {worker["name"]: worker["state"] for worker in listed} == {
        staying.name: "active",
        by_signal.name: "draining",
        by_command.name: "draining",
    }
    assert toolrelay(stack, "workers").count("draining") == 2
    assert httpx2.get(stack.url).text.count(">Draining<") == 2

    newcomer = bench.start("echo")
    for _, spot in held:
        spot.let_go()
    calls = [bench.ended(call) for call, _ in held]
    assert {(call.status, len(call.attempts)) for call in calls} == {("succeeded", 1)}
    assert bench.ended(newcomer).attempts[0].worker == staying.name
    assert (by_signal.wait(), by_command.wait()) == (0, 0)
    assert bench.listed() == [staying.name]
    assert [entry.worker for entry in bench.client.audit(action="drain").entries] == [
        by_command.name
    ]
    with pytest.raises(APIError, match="no such worker"):
        bench.client.drain_worker(by_command.name)

    httpx2.post(f"{stack.url}/workers/{staying.name}/drain", headers={"Origin": stack.url})
    assert staying.wait() == 0


@pytest.mark.parametrize("pool", ["async", "prefork"])
def test_a_worker_exits_when_it_has_been_idle_and_not_before(bench, stack, pool):
    spot = bench.spot()
    call = bench.start("hold", spot=str(spot.path))
    worker = stack.start_worker(pool=pool, concurrency=2, exit_when_idle=1)
    spot.wait()
    with pytest.raises(TimeoutError):
        worker.wait(2)
    assert bench.call("echo").status == "succeeded"
    spot.let_go()
    assert worker.wait() == 0
    assert bench.ended(call).status == "succeeded"
    assert log_lines(worker, "worker.draining")[0]["reason"] == "idle for 1 s"
    assert worker.name not in bench.listed()
