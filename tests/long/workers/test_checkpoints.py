"""Long jobs through deploys and crashes, on real workers."""

import signal
from pathlib import Path

import pytest

from tests.waiting import wait_for

JOBS = Path(__file__).with_name("checkpoint_tools.py")
both_pools = pytest.mark.parametrize("pool", ["async", "prefork"])


class Job:
    def __init__(self, bench, tool):
        self._path = bench.spot().path
        self._path.touch()
        self.allow(0)
        self.call = bench.start(tool, spot=str(self._path))

    def allow(self, steps):
        self._path.with_suffix(".until").write_text(str(steps))

    def steps(self, attempt=None):
        """The number and the time of each step that was taken."""
        lines = map(str.split, self._path.read_text().splitlines())
        return [(int(n), float(at)) for by, n, at in lines if attempt in (None, int(by))]

    def reach(self, step, attempt=None):
        wait_for(lambda: any(number >= step for number, _ in self.steps(attempt)), interval=0.05)


@both_pools
def test_a_hundred_steps_go_through_three_deploys_and_a_kill(bench, stack, pool):
    def start():
        return stack.start_worker(JOBS, pool=pool, concurrency=2)

    worker, jobs = start(), [Job(bench, tool) for tool in ("plain", "awaited")]
    for attempt, fault in enumerate(["deploy", "deploy", "kill", "deploy"], 1):
        for job in jobs:  # Or it might start on the next worker.
            bench.until(job.call, lambda call, attempt=attempt: len(call.attempts) == attempt)
        old, worker = worker, start()
        for job in jobs:
            job.allow(20 * attempt)
        for job in jobs:
            job.reach(20 * attempt - 6, attempt)
        if fault == "kill":
            old.signal(signal.SIGKILL)
        else:
            assert old.stop() == 0

    for job in jobs:
        job.allow(100)
    for job in jobs:
        call = bench.ended(job.call)
        assert call.result == "done"
        endings = [attempt.error_type for attempt in call.attempts]
        assert endings == [*["worker_shutdown"] * 2, "worker_lost", "worker_shutdown", None]
        assert {number for number, _ in job.steps()} == set(range(100))
        repeated = [job.steps(n)[-1][0] + 1 - job.steps(n + 1)[0][0] for n in range(1, 5)]
        assert repeated[:2] + repeated[3:] == [0, 0, 0]
        assert repeated[2] <= 10  # A second's work.


def test_a_job_stays_on_a_draining_worker_until_there_is_another(bench, stack):
    wait_for(lambda: not bench.listed(), interval=0.1)
    old, job = stack.start_worker(JOBS), Job(bench, "awaited")
    job.allow(15)
    job.reach(0)
    bench.client.drain_worker(old.name)
    job.reach(14, attempt=1)
    stack.start_worker(JOBS)
    assert old.wait() == 0
    job.allow(16)
    job.reach(15, attempt=2)
    assert [number for number, _ in job.steps()] == list(range(16))
    bench.client.cancel_call(job.call.id)
    bench.ended(job.call)


def test_a_call_that_a_short_drain_cuts_off_keeps_its_only_attempt(bench, stack):
    old, job = stack.start_worker(JOBS, drain_timeout=0), Job(bench, "awaited")
    bench.until(job.call, lambda call: call.status == "running")
    assert old.stop() == 0
    call = bench.client.get_call(job.call.id)
    assert (call.status, call.attempts[0].error_type) == ("queued", "worker_shutdown")
    bench.client.cancel_call(call.id)


@both_pools
def test_the_very_last_checkpoint_before_an_exception_is_kept(bench, stack, pool):
    stack.start_worker(JOBS, pool=pool, concurrency=1)
    assert bench.call("stumble").result == [999, 999]


def test_a_thread_in_a_long_step_moves_at_its_next_checkpoint(bench, stack):
    wait_for(lambda: not bench.listed(), interval=0.1)
    old = stack.start_worker(JOBS)
    job, other = Job(bench, "one_long_step"), Job(bench, "hold")
    for each in (job, other):
        bench.until(each.call, lambda call: call.status == "running")
    new = stack.start_worker(JOBS)
    old.signal(signal.SIGTERM)
    wait_for(lambda: "call.lingering" in old.logs(), interval=0.1)
    assert bench.client.get_call(job.call.id).waiting_for == "thread"
    job.allow(1)
    call = bench.ended(job.call)
    assert (call.result, call.attempts[-1].worker) == (1, new.name)
    other.allow(1)
    assert (old.wait(), bench.ended(other.call).status) == (0, "succeeded")
    by_worker = bench.client.stats(group_by="worker")
    assert [row.failures for row in by_worker if row.name == "one_long_step"] == [0, 0]
