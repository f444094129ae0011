"""The fleet-wide limits, as the tools on three real workers see them."""

import itertools
import json
import signal
import time
from collections import Counter
from datetime import timedelta
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.waiting import wait_for
from toolrelay.testing import LocalStack

TOOLS = Path(__file__).with_name("tools.py")
# No worker can fill a cap of 3 alone, and together they could pass it.
SLOTS = 2


class Line(NamedTuple):
    step: str
    pid: int
    at: float


class Journal:
    """Starts calls, and reads what their tool wrote."""

    def __init__(self, client, path):
        self._client = client
        self._path = path
        self._numbers = itertools.count()  # Calls that were alike would be taken for repeats.
        self._gate = path.with_suffix(".shut")
        path.touch()

    def start(self, tool, count=1, **arguments):
        calls = []
        for number in itertools.islice(self._numbers, count):
            sent = json.dumps({"journal": str(self._path), "number": number, **arguments})
            calls.append({"id": f"call_{number}", "function": {"name": tool, "arguments": sent}})
        return self._client.call_tools(calls, tools=[tool], max_wait=0)

    def finish(self, run):
        return self._client.wait(run.id, max_wait=60).calls

    def call(self, tool, count=1, **arguments):
        return self.finish(self.start(tool, count, **arguments))

    def shut(self):
        self._gate.touch()

    def open(self):
        self._gate.unlink(missing_ok=True)

    def lines(self):
        rows = map(str.split, self._path.read_text().splitlines())
        return [Line(step, int(pid), float(at)) for step, pid, at in rows]

    def entries(self):
        return [line for line in self.lines() if line.step == "enter"]


@pytest.fixture(scope="module")
def stack():
    env = {"TOOLRELAY_LEASE_SECONDS": "4", "TOOLRELAY_MAX_CALLS_PER_TURN": "1000"}
    with LocalStack(TOOLS, workers=0, env=env) as stack:
        yield stack


@pytest.fixture(autouse=True)
def workers(stack):
    alive = [worker for worker in stack.workers if worker.returncode is None]
    return alive + [stack.start_worker(concurrency=SLOTS) for _ in range(3 - len(alive))]


@pytest.fixture
def journal(stack, tmp_path):
    journal = Journal(stack.client, tmp_path / "journal")
    yield journal
    journal.open()


def listed(stack, name):
    return next(tool for tool in stack.client.tools() if tool.name == name)


def statuses(calls):
    return Counter(call.status for call in calls)


def most_at_once(lines):
    return max(accumulate(1 if line.step == "enter" else -1 for line in lines))


def assert_ten_a_second(journal, calls, since):
    assert statuses(calls) == {"succeeded": 30}
    # A busy machine can delay a tool after its claim, and so bunch entries, but never hasten one.
    entered = sorted(line.at - since for line in journal.entries())
    assert len(entered) == 30
    assert entered[10] >= 1
    assert entered[20] >= 2
    claimed = sorted(call.started_at for call in calls)
    spans = [last - first for first, last in zip(claimed, claimed[10:], strict=False)]
    assert min(spans) >= timedelta(seconds=1)


def test_a_cap_of_three_is_reached_and_never_passed(stack, journal):
    journal.shut()
    run = journal.start("three_at_once", 40)
    wait_for(lambda: len(journal.entries()) >= 3)
    wait_for(lambda: listed(stack, "three_at_once").held == 37)
    journal.open()

    assert statuses(journal.finish(run)) == {"succeeded": 40}
    assert most_at_once(journal.lines()) == 3
    assert len({line.pid for line in journal.entries()}) > 1


def test_without_a_cap_the_same_calls_fill_every_worker(journal, workers):
    journal.shut()
    run = journal.start("unlimited", 10)
    wait_for(lambda: len(journal.entries()) == 3 * SLOTS)
    assert Counter(line.pid for line in journal.entries()) == {w.pid: SLOTS for w in workers}
    journal.open()
    assert statuses(journal.finish(run)) == {"succeeded": 10}


def test_a_killed_holder_gives_back_its_places_and_no_more(stack, journal, workers):
    journal.shut()
    run = journal.start("three_at_once", 20)
    holders = wait_for(lambda: len(entries := journal.entries()) >= 3 and entries)
    wait_for(lambda: listed(stack, "three_at_once").held == 17)
    victim = next(worker for worker in workers if worker.pid == holders[0].pid)
    cut_off = sum(line.pid == victim.pid for line in holders)
    victim.kill()

    wait_for(lambda: len(journal.entries()) >= 3 + cut_off)
    wait_for(lambda: listed(stack, "three_at_once").held == 17 - cut_off)
    journal.open()

    assert statuses(journal.finish(run)) == {"succeeded": 20 - cut_off, "lost": cut_off}
    assert len(holders) == 3
    assert most_at_once(line for line in journal.lines() if line.pid != victim.pid) == 3


def test_ten_a_second_holds(journal):
    since = time.time()
    assert_ten_a_second(journal, journal.call("ten_a_second", 30), since)


def test_ten_a_second_holds_when_workers_return_to_a_backlog(stack, journal, workers):
    try:
        for worker in workers:
            worker.signal(signal.SIGSTOP)
        run = journal.start("ten_a_second", 30)
        # Long enough for a limiter that saves up its allowance to have two seconds' worth.
        wait_for(lambda: stack.client.get_queue("default").oldest_seconds > 2, interval=0.1)
        assert journal.entries() == []
        since = time.time()
    finally:
        for worker in workers:
            worker.signal(signal.SIGCONT)

    assert_ten_a_second(journal, journal.finish(run), since)


def test_an_open_breaker_keeps_calls_from_every_worker(stack, journal):
    journal.call("slow_to_forgive", 2)
    journal.call("slow_to_forgive", fail=True)
    assert not listed(stack, "slow_to_forgive").breaker_open
    journal.call("slow_to_forgive", 6, fail=True)  # One on each slot, so no one worker is to blame.
    assert listed(stack, "slow_to_forgive").breaker_open
    made = len(journal.entries())

    refused = journal.call("slow_to_forgive", 12)
    assert {(call.status, call.error.type) for call in refused} == {("failed", "breaker_open")}
    assert len(journal.entries()) == made


def test_one_probe_closes_a_breaker(stack, journal):
    journal.call("quick_to_forgive", 4, fail=True)
    journal.shut()

    def let_through():
        run = journal.start("quick_to_forgive")
        wait_for(lambda: stack.client.get_run(run.id).ended or len(journal.entries()) > 4)
        return len(journal.entries()) > 4 and run

    probe = wait_for(let_through, interval=0.1)
    beside_it = journal.call("quick_to_forgive", 6)
    assert [call.error.type for call in beside_it] == ["breaker_open"] * 6
    assert len(journal.entries()) == 5

    journal.open()
    assert statuses(journal.finish(probe)) == {"succeeded": 1}
    assert not listed(stack, "quick_to_forgive").breaker_open
    assert statuses(journal.call("quick_to_forgive", 6)) == {"succeeded": 6}
    assert len(journal.entries()) == 11


def test_another_tool_runs_before_ten_thousand_held_calls(stack, journal, tmp_path):
    journal.shut()
    crowd = [journal.start("one_at_once")]
    wait_for(journal.entries)
    crowd += [journal.start("one_at_once", 1000) for _ in range(10)]

    other = Journal(stack.client, tmp_path / "other")
    assert statuses(other.call("unlimited")) == {"succeeded": 1}
    assert [line.step for line in journal.lines()] == ["enter"]

    # They wait outside the queue that the two tools share, and take no worker's slot.
    wait_for(lambda: listed(stack, "one_at_once").held == 10_000)
    queue = stack.client.get_queue("default")
    assert (queue.depth, queue.running) == (0, 1)
    for run in reversed(crowd):
        stack.client.cancel_run(run.id)
