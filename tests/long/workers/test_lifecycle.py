"""Starting and stopping."""

import signal
import socket

import pytest

from tests.long.workers.bench import TOOLS, log_lines
from tests.waiting import wait_for
from toolrelay.errors import ToolrelayError

both_pools = pytest.mark.parametrize("pool", ["async", "prefork"])


@both_pools
def test_sigterm_drains_until_a_second_signal_cuts_the_rest_off(bench, stack, pool):
    lifespan = bench.spot()
    worker = stack.start_worker(pool=pool, concurrency=4, env={"LIFESPAN": str(lifespan.path)})
    (finishing, spot), (stuck, _) = bench.hold("hold_async"), bench.hold("hold")
    unclaimed, hook = bench.hold("pay", amount=2)

    worker.signal(signal.SIGTERM)
    wait_for(lambda: worker.name in bench.draining())
    newcomer = bench.start("echo")
    hook.let_go()
    spot.let_go()
    assert bench.ended(finishing).status == "succeeded"
    assert bench.client.get_queue("default").depth == 2
    assert bench.client.get_call(stuck.id).status == "running"
    worker.signal(signal.SIGINT)

    assert worker.wait(20) == 0
    stuck = bench.client.get_call(stuck.id)
    assert (stuck.status, stuck.error.type, stuck.in_doubt) == ("lost", "worker_shutdown", True)
    for call in (newcomer, unclaimed):
        assert bench.client.get_call(call.id).status == "queued"
        bench.client.cancel_call(call.id)
    # The child with the stuck tool was killed.
    assert len(lifespan.marks("left")) >= {"async": 1, "prefork": 2}[pool]
    assert {line["event"] for line in log_lines(worker) if line["level"] == "error"} == set()


@both_pools
def test_a_drain_ends_on_time_with_a_stuck_tool_and_no_redis(bench, stack, pool):
    worker = stack.start_worker(pool=pool, concurrency=1, drain_timeout=0.2)
    bench.hold("hold")
    stack.redis.kill()
    try:
        worker.signal(signal.SIGTERM)
        assert worker.wait(30) == 0
    finally:
        stack.redis.start()


@both_pools
def test_a_lifespan_that_raises_stops_the_worker_before_it_is_listed(bench, stack, pool):
    with pytest.raises(ToolrelayError, match="ended with code 1") as failure:
        stack.start_worker(pool=pool, name="doomed", env={"LIFESPAN": "raises"})
    assert str(failure.value).endswith("raised ConnectionError: no database")
    assert "SIGKILL" not in str(failure.value)
    assert "doomed" not in bench.listed()


def test_a_queue_that_no_tool_uses_is_refused_in_one_sentence(stack):
    with pytest.raises(ToolrelayError) as failure:
        stack.start_worker(TOOLS, queues=["slow"])
    assert str(failure.value).splitlines()[1:] == [
        "Error: No tool in these modules uses the queue 'slow': give --queues one of default, "
        "side, or leave it out."
    ]


def test_a_missing_redis_is_reported_in_one_sentence(stack):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"redis://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ToolrelayError) as failure:
            stack.start_worker(
                env={"TOOLRELAY_REDIS_URL": url, "TOOLRELAY_REDIS_START_SECONDS": "0"}
            )
    (sentence,) = str(failure.value).splitlines()[1:]
    assert sentence.startswith("Error: Cannot reach Redis")
