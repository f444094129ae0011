"""What one call goes through, on one long-lived worker of each pool."""

import subprocess
import sys
import time

import kombu.pools
import psutil
import pytest
import redis
from celery import Celery
from pydantic import SecretStr

from tests.long.workers.bench import LEASE, gone, log_lines
from tests.redis_faults import drop_other_clients
from tests.waiting import wait_for
from toolrelay.config.settings import Settings
from toolrelay.ledger.work import BROKER_PREFIX, TASK_NAME, worker_queue
from toolrelay.workers.celery.config import create_app

SLOTS = 4


@pytest.fixture(scope="module", params=["async", "prefork"])
def pool(request):
    return request.param


@pytest.fixture(scope="module", autouse=True)
def worker(stack, pool):
    worker = stack.start_worker(pool=pool, concurrency=SLOTS)
    yield worker
    assert worker.returncode is None
    worker.kill()


def test_the_calls_of_one_turn_overlap(bench):
    spots = [bench.spot() for _ in range(SLOTS)]
    names = ["hold", "hold_async"] * 2
    calls = bench.start_all(
        *((n, {"spot": str(s.path)}) for n, s in zip(names, spots, strict=True))
    )
    for spot in spots:
        spot.wait()
    for spot in spots:
        spot.let_go()

    attempts = [bench.ended(call).attempts[0] for call in calls]

    assert [attempt.outcome for attempt in attempts] == ["succeeded"] * SLOTS
    assert max(a.started_at for a in attempts) < min(a.ended_at for a in attempts)


def test_an_async_tool_is_awaited_on_the_loop_of_its_own_lifespan(bench):
    assert bench.call("own_state").result is True


def test_every_queue_of_the_tools_is_served_and_answers_a_probe(bench, worker):
    assert bench.call("aside").result == "aside"
    probes = [check for check in bench.client.doctor() if worker.name in check.detail]
    assert [check.status for check in probes] == ["ok", "ok"]
    assert not [tool for tool in bench.client.tools() if "probe" in tool.name]


def test_invalid_arguments_start_no_attempt(bench):
    call = bench.call("echo", value="many")
    assert (call.status, call.attempts) == ("invalid", [])
    assert "value" in call.content
    assert call.error.type == "invalid_arguments"


def test_a_tool_that_asks_for_a_retry_gets_one_under_the_same_key(bench, worker):
    call = bench.call("flaky")
    assert [attempt.outcome for attempt in call.attempts] == ["failed", "succeeded"]
    assert call.result == call.idempotency_key
    assert [line["run_id"] for line in log_lines(worker, "call.retrying")] == [call.run_id]


@pytest.mark.parametrize("tool", ["remember", "remember_async"])
def test_logs_carry_the_ids_and_no_values_and_each_attempt_starts_afresh(bench, worker, tool):
    for _ in range(SLOTS + 1):
        (call,) = bench.start_all((tool, {"secret": "hunter2"}), context={"who": "customer-77"})
        assert bench.ended(call).result == "nothing"

    def lines():
        found = [line for line in log_lines(worker) if line.get("run_id") == call.run_id]
        return found if len(found) >= 4 else None

    assert [
        (x["event"], x["iteration"], x["tool_call_id"], x["tool"]) for x in wait_for(lines)
    ] == [
        (event, 1, call.tool_call_id, tool)
        for event in ("call.started", "from.structlog", "from.logging", "call.finished")
    ]
    assert "hunter2" not in worker.logs()
    assert "customer-77" not in worker.logs()


def test_progress_is_coalesced_and_the_last_report_is_kept(bench):
    call, spot = bench.hold("report")
    bench.until(call, lambda now: now.progress and now.progress.message == "begun")
    spot.let_go()

    bench.ended(call)

    reports = bench.events(call, "call.progress")
    assert (reports[-1]["message"], reports[-1]["fraction"]) == ("row 50000", 1)
    assert len(reports) < 50


def test_a_full_worker_answers_pings_takes_no_more_and_repeats_nothing(bench, stack, worker):
    """Over several leases, cut connections and duplicated messages."""
    held = [bench.hold("hold_again") for _ in range(SLOTS)]
    began = time.monotonic()
    waiting = bench.start("echo", value=5)
    queue = BROKER_PREFIX + worker_queue(worker.name)
    with redis.Redis.from_url(stack.redis_url) as store:
        assert store.llen(queue) == 0
        options = {"global_keyprefix": BROKER_PREFIX}
        with Celery(
            broker=stack.redis_url, broker_transport_options=options, set_as_current=False
        ) as app:
            for id in (waiting.id, held[0][0].id, waiting.id):
                app.send_task(TASK_NAME, [id], task_id=id, queue=worker_queue(worker.name))
        drop_other_clients(store)
        wait_for(
            lambda: log_lines(worker, "worker.reconnected") and store.pubsub_channels("*pidbox")
        )

        command = ["-A", "toolrelay.workers.app", "inspect", "ping", "--timeout", "30"]
        pinged = subprocess.run(
            [sys.executable, "-m", "celery", *command, "-d", f"celery@{worker.name}"],
            env={"TOOLRELAY_REDIS_URL": stack.redis_url, "TOOLRELAY_ENV_FILE": "/dev/null"},
            capture_output=True,
            text=True,
            check=True,
        )
        assert "pong" in pinged.stdout
        wait_for(lambda: time.monotonic() - began > 2.5 * LEASE)
        assert store.llen(queue) == 3

        held[1][1].let_go()
        assert len(bench.ended(waiting).attempts) == 1
        wait_for(lambda: not store.llen(queue))
    for call, spot in held:
        spot.let_go()
        assert bench.ended(call).status == "succeeded"
        assert len(spot.marks("started")) == 1


def test_celery_lists_and_counts_the_calls_under_way(bench, stack, worker):
    kombu.pools.reset()  # Other tests cut the connections that it keeps.
    name = f"celery@{worker.name}"
    control = create_app(Settings(redis_url=SecretStr(stack.redis_url))).control
    inspect = control.inspect([name], timeout=30)
    before = inspect.stats()[name]["total"].get(TASK_NAME, 0)
    call, spot = bench.hold("hold_async")
    wait_for(lambda: [task["id"] for task in inspect.active()[name]] == [call.id])
    assert inspect.stats()[name]["total"][TASK_NAME] > before
    spot.let_go()
    wait_for(lambda: inspect.active()[name] == [])


def test_messages_that_are_not_ours_are_skipped(bench, stack, worker):
    with redis.Redis.from_url(stack.redis_url) as store:
        store.lpush(BROKER_PREFIX + worker_queue(worker.name), b"\xff not JSON", "[]", "{}")
    assert bench.call("aside").result == "aside"


def test_an_approval_binds_to_the_arguments_that_the_person_saw(bench):
    (call,) = bench.start_all(("pay", {"amount": 5}))
    call = bench.until(call, lambda now: now.preview)
    bench.client.approve(call.id)
    assert bench.ended(call).result == call.preview

    (repeat,) = bench.start_all(("pay", {"amount": 5}), conversation_id=call.run_id)
    assert bench.ended(repeat).duplicate_of == call.id


def test_arguments_that_cannot_be_had_again_are_put_to_the_person_again(bench):
    call = bench.until(bench.start("stamp", text="a"), lambda now: now.preview)
    bench.client.approve(call.id)
    again = bench.until(call, lambda now: now.preview != call.preview)
    assert (again.status, again.attempts) == ("awaiting_approval", [])


def test_the_model_is_told_of_an_edit(bench):
    call = bench.until(bench.start("pay", amount=500), lambda now: now.preview)
    bench.client.approve(call.id, arguments={"amount": 50, "reference": "r"})
    call = bench.ended(call)
    assert call.result == "Pay 50 as r"
    assert call.content.startswith('A person changed the arguments to {"amount":50,')


@pytest.mark.parametrize(("amount", "status"), [(0, "tool_error"), (1, "failed")])
def test_an_approval_hook_that_raises_ends_the_call_unrun(bench, amount, status):
    call = bench.call("pay", amount=amount)
    assert (call.status, call.attempts, call.in_doubt) == (status, [], False)


def test_an_async_tool_is_cancelled_at_its_timeout(bench):
    call, spot = bench.hold("hold_async_too_long")
    call = bench.ended(call)
    assert (call.status, call.error.type, call.in_doubt) == ("timed_out", "timeout", True)
    assert spot.marks("cancelled")


def test_an_async_tool_is_cancelled_with_its_call(bench):
    call, spot = bench.hold("hold_async")
    bench.client.cancel_call(call.id)
    call = bench.ended(call)
    assert (call.status, call.error.type, call.in_doubt) == ("cancelled", "cancelled", True)
    assert spot.marks("cancelled")


def test_a_plain_tool_that_heeds_a_cancellation_has_its_outcome_recorded(bench):
    call, _ = bench.hold("polite")
    bench.client.cancel_call(call.id)
    call = bench.ended(call)
    assert (call.status, call.result, call.in_doubt) == ("succeeded", "half done", False)


def test_what_a_tool_returns_on_seeing_its_timeout_is_only_a_late_result(bench):
    call, _ = bench.hold("polite_too_long")
    assert bench.ended(call).status == "timed_out"
    assert bench.late_result(call)["content"] == "half done"


def test_no_retry_overlaps_a_tool_that_will_not_stop(bench, pool):
    call, spot = bench.hold("hold_too_long")
    if pool == "async":
        bench.until(call, lambda now: now.waiting_for == "thread")
        spot.let_go()
        assert bench.late_result(call)["content"] == "done"

    call = bench.ended(call)

    assert [attempt.outcome for attempt in call.attempts] == ["timed_out", "succeeded"]
    assert spot.marks("ended") if pool == "async" else gone(spot.wait())


def test_a_coroutine_that_ignores_cancellation_does_not_keep_its_call_open(bench, pool):
    call, spot = bench.hold("shrug")
    bench.client.cancel_call(call.id)
    assert bench.ended(call).status == "cancelled"
    if pool == "async":
        spot.let_go()
        assert bench.late_result(call)["content"] == "done"
    else:
        wait_for(lambda: gone(spot.wait()))


@pytest.mark.parametrize("tool", ["misbehave", "misbehave_async"])
def test_a_hostile_tool_fails_its_own_call_only(bench, tool):
    expected = {
        "exit": "SystemExit",
        "interrupt": "KeyboardInterrupt",
        "stop_iteration": "StopIteration" if tool == "misbehave" else "RuntimeError",
        "cancelled_error": "CancelledError",
        "unserialisable": "result_not_serializable",
        "huge": "result_too_large",
    }
    neighbour, spot = bench.hold("hold_async")

    calls = [bench.ended(c) for c in bench.start_all(*((tool, {"how": how}) for how in expected))]

    assert [(c.status, c.error.type) for c in calls] == [("failed", e) for e in expected.values()]
    assert "tests/long/workers/tools.py" in calls[0].traceback.splitlines()[1]
    assert bench.call(tool, how="local_string").content == "odd"
    spot.let_go()
    assert bench.ended(neighbour).status == "succeeded"


def test_a_signal_to_a_process_that_a_tool_forked_ends_only_that(bench, worker):
    assert bench.call("fork_and_terminate", spot=str(bench.spot().path)).result == -15
    assert not log_lines(worker, "worker.draining")


@pytest.mark.parametrize("pool", ["prefork"], indirect=True)
class TestPrefork:
    def test_killing_a_tool_kills_the_program_that_it_started(self, bench):
        call, spot = bench.hold("run_program")
        bench.client.cancel_call(call.id)
        assert bench.ended(call).status == "cancelled"
        wait_for(lambda: gone(spot.wait()), timeout=30)

    def test_a_child_ignores_a_sigterm_sent_to_the_whole_service(self, bench):
        call, spot = bench.hold("hold")
        psutil.Process(spot.wait()).terminate()
        spot.let_go()
        assert bench.ended(call).status == "succeeded"

    def test_a_child_killed_before_the_claim_costs_the_call_nothing(self, bench):
        call, spot = bench.hold("pay", amount=2)
        psutil.Process(spot.wait()).kill()
        spot.wait(count=2)
        spot.let_go()
        assert bench.until(call, lambda now: now.status != "queued").status == "awaiting_approval"

    def test_a_hook_that_kills_every_child_fails_its_call(self, bench):
        call = bench.call("pay", amount=3)
        assert (call.status, call.error.type, call.attempts) == ("failed", "process_died", [])

    def test_a_dead_child_loses_its_call_without_waiting_for_a_lease(self, bench, worker):
        neighbour, spot = bench.hold("hold")
        hows = ["segfault", "hard_exit"] * SLOTS
        for call in [bench.start("misbehave", how=how) for how in hows]:
            call = bench.ended(call)
            assert (call.status, call.error.type, call.in_doubt) == ("lost", "process_died", True)
            assert len(call.attempts) == 1
        assert "in misbehave" in worker.logs()
        wait_for(lambda: "SIGSEGV" in worker.logs())

        others = [bench.hold("hold") for _ in range(SLOTS - 1)]  # Each child has been replaced.
        for call, place in [(neighbour, spot), *others]:
            place.let_go()
            assert bench.ended(call).status == "succeeded"


@pytest.mark.parametrize("how", ["loop", "thread"])
def test_the_program_of_an_async_tool_ends_before_its_permit_is_free(bench, how):
    call, spot = bench.hold("run_program_async", how=how)
    assert bench.ended(call).status == "timed_out"
    following, _ = bench.hold("run_program_async", how=how)
    assert gone(spot.wait())
    bench.ended(following)


def test_a_tools_timeout_stops_when_it_returns(bench):
    assert bench.call("return_in_time").content == "rendered"


def test_an_idempotent_tool_whose_result_is_too_large_runs_once(bench):
    call = bench.call("too_large")
    assert (call.error.type, len(call.attempts)) == ("result_too_large", 1)


def test_a_tool_can_spawn_a_process(bench):
    assert bench.call("spawn").result == 3
