"""Workers that die, stall, lose Redis or are replaced."""

import signal
import time

import pytest

from tests.long.workers.bench import LEASE, gone, log_lines
from tests.waiting import wait_for

both_pools = pytest.mark.parametrize("pool", ["async", "prefork"])
NEW = {"RELEASE": "new"}


@both_pools
def test_calls_outlive_redis_then_a_stall_then_the_worker_itself(bench, stack, pool):
    """One story, as each worker takes seconds to start."""
    worker = stack.start_worker(pool=pool, concurrency=3)

    # Redis is down for three leases, and one tool finishes meanwhile.
    (early, early_spot), (long, long_spot) = bench.hold("hold"), bench.hold("hold_async")
    stack.redis.kill()
    early_spot.let_go()
    time.sleep(3 * LEASE)
    stack.redis.start()
    assert bench.call("echo", value=1).result == 1
    long_spot.let_go()
    for call in map(bench.ended, (early, long)):
        assert [attempt.outcome for attempt in call.attempts] == ["succeeded"]

    # The worker is stopped until its lease is revoked. On waking, it stops the tool and reports.
    call, spot = bench.hold("polite")
    worker.signal(signal.SIGSTOP)
    assert bench.ended(call).in_doubt
    wait_for(lambda: worker.name not in bench.listed())
    worker.signal(signal.SIGCONT)
    assert bench.late_result(call)["content"] == "half done"
    assert (bench.ended(call).status, len(spot.marks("started"))) == ("lost", 1)
    wait_for(lambda: worker.name in bench.listed())

    # The worker alone is killed, not its process group.
    (unsafe, unsafe_spot), (safe, safe_spot) = bench.hold("hold"), bench.hold("hold_again")
    worker.signal(signal.SIGKILL)
    wait_for(lambda: gone(unsafe_spot.wait()) and gone(safe_spot.wait()))
    safe_spot.let_go()
    stack.start_worker(pool=pool, concurrency=1)
    assert [attempt.outcome for attempt in bench.ended(safe).attempts] == ["lost", "succeeded"]
    unsafe = bench.ended(unsafe)
    assert (unsafe.status, unsafe.in_doubt, len(unsafe_spot.marks("started"))) == ("lost", True, 1)


def test_a_rolling_deploy_needs_no_restart_and_keeps_each_safeguard(bench, stack):
    old = stack.start_worker(concurrency=2)
    asked = bench.until(bench.start("changed", fail=True), lambda now: now.preview)
    new = stack.start_worker(env=NEW, concurrency=1)

    # With the new worker full, only the old one has room. It must not get a tool that it lacks.
    occupants = {}
    while new.name not in occupants:
        call, spot = bench.hold("hold")
        occupants.setdefault(bench.client.get_call(call.id).attempts[0].worker, []).append(spot)
    for spot in occupants.get(old.name, []):
        spot.let_go()
    call = bench.start("brand_new")
    assert bench.call("echo").attempts[0].worker == old.name
    assert bench.client.get_call(call.id).status == "queued"
    occupants[new.name][0].let_go()
    assert bench.ended(call).result == "new"

    # Made for a version that was not idempotent, so it is not retried by one that is.
    assert old.stop() == 0
    bench.client.approve(asked.id)
    bench.client.approve(bench.until(asked, lambda now: "has changed since" in now.preview))
    assert [(a.worker, a.outcome) for a in bench.ended(asked).attempts] == [(new.name, "failed")]


def test_a_segfault_under_the_default_pool_loses_the_call_and_names_the_tool(bench, stack):
    worker = stack.start_worker()
    call = bench.call("misbehave", how="segfault")
    assert (call.status, call.in_doubt) == ("lost", True)
    assert worker.wait() == -signal.SIGSEGV
    assert "in misbehave" in worker.logs()


def test_a_worker_that_is_full_of_code_that_will_not_stop_exits(bench, stack):
    worker = stack.start_worker(concurrency=2)
    thread, _ = bench.hold("hold_past_timeout")
    assert bench.ended(thread).status == "timed_out"
    hook, _ = bench.hold("pay", amount=2)  # Its approval hook hangs.

    assert worker.wait() == 1
    hook = bench.ended(hook)
    assert (hook.status, hook.error.type, hook.attempts) == ("failed", "hook_timeout", [])


def test_a_blocked_loop_holds_up_no_lease_and_ends_the_worker_if_it_lasts(bench, stack):
    worker = stack.start_worker(drain_timeout=0)
    brief, spot = bench.hold("block_the_loop")
    (warning,) = wait_for(lambda: log_lines(worker, "worker.loop_blocked"))
    assert "block_the_loop" in warning["stack"]
    spot.let_go()
    assert bench.ended(brief).status == "succeeded"

    plain, plain_spot = bench.hold("hold")
    culprit, _ = bench.hold("block_the_loop")
    bystander = bench.start("own_state")
    plain_spot.let_go()
    assert bench.ended(plain).status == "succeeded"

    assert worker.wait() == 1
    assert bench.ended(culprit).error.type == "worker_shutdown"
    bystander = bench.client.get_call(bystander.id)
    assert (bystander.status, bystander.attempts) == ("queued", [])
