"""The races between starting a step and stopping it, which a whole stack cannot be timed to hit."""

import asyncio
import threading
import time
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from toolrelay import tool
from toolrelay.ledger.work import Assignment, Grant
from toolrelay.store.names import Owner
from toolrelay.store.workspace import Workspace
from toolrelay.tools.loading import Toolbox
from toolrelay.workers.attempt.stops import Stop, cut_off
from toolrelay.workers.pools.interface import Halt, Prepared
from toolrelay.workers.pools.job import LocalJob
from toolrelay.workers.pools.runtime import Runtime

GRANT = Grant(attempt=1, idempotency_key="key", queued_ms=0)


@pytest.fixture(scope="module")
def runtime():
    ran = []

    @tool
    async def act():
        """Have an effect, then wait."""
        ran.append(True)
        await asyncio.Event().wait()

    runtime = Runtime(Toolbox({"act": act}, {}), max_result_bytes=1024)
    runtime.start().result()
    runtime.ran = ran
    yield runtime
    runtime.stop().result()


def prepared(runtime):
    job, answers = LocalJob(runtime), SimpleQueue()
    assignment = Assignment(
        call_id="run.call",
        run_id="run",
        workspace=Workspace(
            owner=Owner("acme", None, "run"),
            directory="",
            given={},
            has_store=False,
            max_file_bytes=2**20,
        ),
        tool_call_id="call",
        iteration=1,
        tenant="tenant",
        conversation_id="run",
        tool="act",
        arguments="{}",
        context={},
        revision=0,
        approved=False,
        edited=False,
        approved_arguments=None,
        trace=None,
        other_policy=None,
    )
    job.prepare(assignment, runtime.toolbox.tools["act"].spec, SimpleNamespace(answer=answers.put))
    assert isinstance(answers.get(timeout=30), Prepared)
    runtime.ran.clear()
    return job, answers


def test_a_claimed_call_stuck_behind_a_blocked_loop_never_begins_and_is_harmless(runtime):
    job, answers = prepared(runtime)
    unblock = threading.Event()
    runtime.loop.call_soon_threadsafe(unblock.wait)

    job.invoke(GRANT)
    job.interrupt()
    answer = answers.get(timeout=30)
    unblock.set()
    asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), runtime.loop).result()

    assert cut_off(Stop.TIMEOUT, answer, timeout=1).harmless
    assert not runtime.ran


def test_an_interruption_at_any_moment_gets_one_answer_that_is_true(runtime):
    for turns in range(300):
        job, answers = prepared(runtime)
        job.invoke(GRANT)
        for _ in range(turns % 4):
            time.sleep(0)
        job.interrupt()
        assert answers.get(timeout=30) is (Halt.INTERRUPTED if runtime.ran else Halt.NEVER_BEGAN)
        assert answers.empty()
