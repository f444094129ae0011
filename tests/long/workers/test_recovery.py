"""What a worker outlasts, or recovers from, without a person."""

import psutil
import pytest
from redis import Redis

from tests.long.workers.bench import TOOLS, gone, log_lines
from tests.waiting import wait_for
from toolrelay.redis.library import FORMAT
from toolrelay.testing import LocalStack


@pytest.fixture(scope="module")
def stack():
    with LocalStack(TOOLS, workers=0, env={"TOOLRELAY_LEASE_SECONDS": "1.5"}) as stack:
        yield stack


def test_leases_outlast_busy_threads_a_held_gil_and_the_death_of_their_renewer(bench, stack):
    worker = stack.start_worker(concurrency=50)
    payment, spot = bench.hold("hold_async")
    assert bench.call("hold_the_gil", seconds=4).status == "succeeded"

    (companion,) = psutil.Process(worker.pid).children()
    companion.kill()
    wait_for(lambda: log_lines(worker, "worker.companion_died"))
    (companion,) = wait_for(psutil.Process(worker.pid).children)
    wait_for(lambda: companion.net_connections("tcp"))  # Its successor has started renewing.
    busy = bench.spot()
    calls = bench.start_all(*[("compute", {"spot": str(busy.path)})] * 40)
    busy.wait(count=40)
    busy.let_go()
    assert {bench.ended(call).status for call in calls} == {"succeeded"}
    spot.let_go()
    assert bench.ended(payment).status == "succeeded"

    psutil.Process(worker.pid).kill()
    wait_for(lambda: gone(companion.pid))


def test_a_hung_thread_is_shown_and_then_its_worker_exits_and_frees_the_permit(bench, stack):
    worker = stack.start_worker(concurrency=3)
    hung, _ = bench.hold("hold_the_permit")
    assert bench.ended(hung).status == "timed_out"
    wait_for(lambda: (2, 1) in [(q.capacity, q.stuck) for q in stack.client.queues()])
    spot = bench.spot()
    spot.let_go()
    waiting = bench.start("hold_the_permit", spot=str(spot.path))
    bench.until(waiting, lambda now: now.waiting_for == "limit")

    assert worker.wait() == 1
    assert "hold_the_permit" in log_lines(worker, "worker.draining")[0]["reason"]
    stack.start_worker()
    assert bench.ended(waiting).status == "succeeded"


def test_a_prefork_child_is_replaced_at_its_limits_and_inherits_no_random_numbers(bench, stack):
    worker = stack.start_worker(
        pool="prefork",
        concurrency=1,
        max_tasks_per_child=3,
        max_memory_per_child=400 * 1024,
        env={"AT_IMPORT": "1"},
    )
    first_draw = bench.call("draw").result
    pids = [bench.call("own_pid", megabytes=size).result for size in (0, 0, 400)]
    assert pids[0] == pids[1] != pids[2]
    assert not set(bench.call("draw").result) & set(first_draw)
    assert bench.call("own_pid").result != pids[2]
    assert log_lines(worker, "worker.threads_at_import")[0]["threads"] == ["early_0"]


def test_processes_leave_when_a_later_release_has_changed_the_format():
    with LocalStack(TOOLS) as stack, Redis.from_url(stack.redis_url) as redis:
        redis.set("tr:format", FORMAT + 1)
        for process in (*stack.workers, *stack.orchestrators):
            assert process.wait() == 1
            assert "upgrade toolrelay" in process.logs()
            assert "Traceback" not in process.logs()
