"""A worker whose Redis takes connections, but will not hand over a message."""

import pytest
import redis

from tests.long.workers.bench import TOOLS, log_lines
from tests.redis_faults import as_a_replica, short_of_replicas
from tests.waiting import wait_for
from toolrelay.testing import LocalStack

# More than the five restarts in one second after which Celery logs a traceback.
TRIES = 7


@pytest.fixture(scope="module")
def stack():
    with LocalStack(TOOLS, workers=0) as stack:
        yield stack


@pytest.fixture(scope="module")
def store(stack):
    with redis.Redis.from_url(stack.redis_url) as store:
        yield store


@pytest.fixture(scope="module")
def worker(stack):
    """Under prefork, Celery's consumer takes the messages."""
    return stack.start_worker(concurrency=1, pool="prefork")


def pops_refused(store):
    stats = store.info("commandstats")
    pops = [stats.get(f"cmdstat_{name}", {}) for name in ("blmpop", "lmpop")]
    return sum(pop.get("rejected_calls", 0) + pop.get("failed_calls", 0) for pop in pops)


def wait_for_tries(store):
    before = pops_refused(store)
    wait_for(lambda: pops_refused(store) >= before + TRIES)


@pytest.mark.parametrize("refusing", [as_a_replica, short_of_replicas])
def test_a_redis_that_refuses_writes_is_one_outage(worker, bench, store, refusing):
    assert bench.call("echo", value=1).result == 1
    before = len(log_lines(worker))
    with refusing(store):
        wait_for_tries(store)
    assert bench.call("echo", value=2).result == 2
    lines = log_lines(worker)[before:]
    assert [line for line in lines if "exception" in line] == []
    events = [line["event"] for line in lines if line["event"].endswith("connected")]
    assert events == ["worker.disconnected", "worker.reconnected"]


def test_a_new_reason_is_said_once_and_the_tries_leave_no_connections(worker, bench, store):
    assert bench.call("echo", value=1).result == 1
    before = len(log_lines(worker, "worker.refused"))
    with short_of_replicas(store):
        wait_for_tries(store)
        with as_a_replica(store):
            wait_for_tries(store)
            wait_for(lambda: [c for c in store.client_list() if c["cmd"] == "lmpop"] == [])
            reasons = [line["error"] for line in log_lines(worker, "worker.refused")[before:]]
    assert reasons == ["You can't write against a read only replica."]


def test_a_pop_that_keeps_failing_gives_its_reason_and_no_traceback(worker, bench, store):
    before = len(log_lines(worker))
    store.execute_command("ACL", "SETUSER", "default", "-blmpop")
    try:
        wait_for_tries(store)
    finally:
        store.execute_command("ACL", "SETUSER", "default", "+blmpop")
    assert bench.call("echo", value=3).result == 3
    lines = log_lines(worker)[before:]
    assert [line for line in lines if "exception" in line] == []
    assert any("no permissions" in line.get("error", "") for line in lines)


@pytest.mark.parametrize(
    ("refusing", "reason"), [(as_a_replica, "replica"), (short_of_replicas, "good replicas")]
)
def test_the_async_pool_gives_the_reason_once_and_goes_on(
    stack, worker, bench, store, refusing, reason
):
    worker.stop()
    own = stack.start_worker(concurrency=1)
    with refusing(store):
        wait_for_tries(store)
    assert bench.call("echo", value=4).result == 4
    own.stop()
    assert [line for line in log_lines(own) if "exception" in line] == []
    reasons = [line["error"] for line in log_lines(own, "worker.refused")]
    assert reason in reasons[-1]
    assert len(reasons) == len(set(reasons))
