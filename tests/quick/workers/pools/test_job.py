"""The races between starting a step and stopping it, which a whole stack cannot be timed to hit."""

import asyncio
import io
import json
import threading
import time
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from tests.waiting import wait_for
from toolrelay import tool
from toolrelay.ledger.work import Assignment, Grant
from toolrelay.store.names import Owner
from toolrelay.store.workspace import Workspace
from toolrelay.telemetry.log_writer import LogWriter
from toolrelay.tools.loading import Toolbox
from toolrelay.workers.attempt.stops import Stop, cut_off
from toolrelay.workers.pools.interface import Halt, Prepared
from toolrelay.workers.pools.job import LocalJob
from toolrelay.workers.pools.prefork import ChildLink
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

    @tool
    def lazy(in_dict: bool):
        """Do the work only as the result is read."""
        rows = (ran.append(number) for number in range(2))
        return {"rows": rows} if in_dict else rows

    runtime = Runtime(Toolbox({"act": act, "lazy": lazy}, {}), max_result_bytes=1024)
    runtime.start().result()
    runtime.ran = ran
    yield runtime
    runtime.stop().result()


def prepared(runtime, name="act", arguments="{}"):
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
        tool=name,
        arguments=arguments,
        context={},
        revision=0,
        approved=False,
        edited=False,
        approved_arguments=None,
        trace=None,
        other_policy=None,
    )
    listener = SimpleNamespace(answer=answers.put, returned=lambda: runtime.ran.append("returned"))
    job.prepare(assignment, runtime.toolbox.tools[name].spec, listener)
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


@pytest.mark.parametrize("in_dict", [False, True])
def test_the_timeout_runs_until_a_returned_generator_has_been_read(runtime, in_dict):
    job, answers = prepared(runtime, "lazy", json.dumps({"in_dict": in_dict}))
    job.invoke(GRANT)
    assert answers.get(timeout=30).status == "succeeded"
    assert runtime.ran == [0, 1, "returned"]


@pytest.mark.parametrize("name", ["act", "lazy"])
def test_the_log_says_that_a_call_started_before_its_tool_can_crash(runtime, name):
    job, answers = prepared(runtime, name, '{"in_dict": false}' if name == "lazy" else "{}")
    writer = LogWriter(stream := io.StringIO())

    async def one_turn():
        writer.info("call.started")
        job.invoke(GRANT)
        wait_for(lambda: runtime.ran)
        assert stream.getvalue() == "call.started\n"

    asyncio.run(one_turn())
    job.interrupt()
    answers.get(timeout=30)


def test_the_log_says_that_a_call_started_before_a_child_can_add_to_it():
    writer, written = LogWriter(stream := io.StringIO()), []
    link = ChildLink(SimpleNamespace())
    link.writer = SimpleNamespace(
        is_closing=lambda: False, write=lambda _: written.append(stream.getvalue())
    )

    async def one_turn():
        writer.info("call.started")
        link.invoke(GRANT)

    asyncio.run(one_turn())
    assert written == ["call.started\n"]
