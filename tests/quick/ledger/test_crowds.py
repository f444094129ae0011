"""Many followers of one run, and the metrics of many tools."""

import asyncio
import gzip
from contextlib import aclosing
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.quick.ledger.desk import CRASHED, spec
from toolrelay.orchestrator.http.api import metrics
from toolrelay.orchestrator.service.caller import Caller
from toolrelay.orchestrator.service.shutdown import Shutdown
from toolrelay.orchestrator.service.traces import Traces
from toolrelay.orchestrator.telemetry.metrics import read_metrics
from toolrelay.redis.errors import NotFound
from toolrelay.redis.signals import Signals


class Crowd:
    """Follows a run as an orchestrator's streams do, and counts the reads of its trace."""

    def __init__(self, desk, run_id):
        self.desk, self.run_id, self.reads = desk, run_id, 0
        settings = desk.ledger.runs._scripts.settings
        self.signals = Signals(settings)
        self.shutdown = Shutdown(settings, self.signals)
        self.traces = Traces(desk.ledger, self.signals, self.shutdown, runs=None)
        self.tasks = [self.start(self.signals.listen())]
        read = desk.ledger.runs.trace

        async def counted(*args, **kwargs):
            self.reads += 1
            return await read(*args, **kwargs)

        desk.ledger.runs.trace = counted

    def start(self, work):
        return self.desk._runner.get_loop().create_task(work)

    def follow(self, tenant="acme", after=0, gate=None):
        """Gives the task, and the list of the ids that it has had."""
        caller, ids = Caller(name="", tenant=tenant, scopes=frozenset({"run"})), []

        async def follow():
            async with aclosing(self.traces.follow(caller, self.run_id, after=after)) as pages:
                async for page in pages:
                    ids.extend(event.id for event in page.events)
                    if gate:
                        await gate.wait()

        self.tasks.append(task := self.start(follow()))
        return task, ids

    def until(self, condition):
        async def wait():
            async with asyncio.timeout(10):  # Under a keep-alive, which would hide a lost signal.
                while not condition():
                    await asyncio.sleep(0.01)

        self.desk.wait(wait())


@pytest.fixture
def call(desk):
    return desk.start(spec())[0]


@pytest.fixture
def crowd(desk, call):
    yield (crowd := Crowd(desk, call.partition(".")[0]))
    for task in crowd.tasks:
        task.cancel()
    desk.wait(asyncio.wait(crowd.tasks))


def test_one_read_serves_all_the_followers_of_a_run(desk, crowd, call):
    followers = [crowd.follow() for _ in range(5000)]
    crowd.until(lambda: all(ids for _, ids in followers))
    desk.work(call)
    desk.end_runs()
    crowd.until(lambda: all(task.done() for task, _ in followers))
    assert crowd.reads < 20
    assert {tuple(ids) for _, ids in followers} == {tuple(e.id for e in desk.events(call))}
    assert crowd.traces._feeds._open == {}


def test_a_follower_that_stalls_or_leaves_holds_up_no_other_and_misses_nothing(desk, crowd, call):
    gate = asyncio.Event()
    (leaving, _), (slow, slow_ids) = crowd.follow(), crowd.follow(gate=gate)
    quick, quick_ids = crowd.follow(after=1)
    crowd.until(lambda: slow_ids and quick_ids)
    leaving.cancel()
    desk.claim(call)
    crowd.until(lambda: quick_ids == [2, 3])
    gate.set()
    crowd.until(lambda: slow_ids == [1, 2, 3])
    desk.finish(call)
    desk.end_runs()
    crowd.until(lambda: slow.done() and quick.done())
    assert slow_ids == [1, *quick_ids] == [event.id for event in desk.events(call)]


def test_another_tenant_gets_nothing_from_a_run_that_is_being_followed(crowd):
    (own, own_ids), (other, other_ids) = crowd.follow(), crowd.follow(tenant="globex")
    crowd.until(lambda: own_ids and other.done())
    assert (type(other.exception()), other_ids, own.done()) == (NotFound, [], False)


def test_a_shutdown_ends_every_stream_and_any_that_begins_after_it(desk, crowd):
    followers = [crowd.follow() for _ in range(200)]
    crowd.until(lambda: all(ids for _, ids in followers))
    desk._runner.get_loop().call_soon(crowd.shutdown.begin)
    followers.append(crowd.follow(after=2))
    crowd.until(lambda: all(task.done() for task, _ in followers))
    assert [task.exception() for task, _ in followers] == [None] * 201


def test_a_scrape_of_many_tools_is_whole_and_lets_other_work_go_on(desk):
    tools = [spec(f"tool_{number}") for number in range(420)]
    desk.register("w1", *tools)
    for id in desk.start(*tools[::4]):
        desk.work(id, CRASHED)

    async def scrape():
        figures, turns = await read_metrics(desk.ledger), []

        async def other_work():
            while True:
                turns.append(await asyncio.sleep(0))

        beside = asyncio.create_task(other_work())
        chunks = [chunk async for chunk in metrics._gzipped(metrics._in_slices(figures.lines()))]
        beside.cancel()
        return gzip.decompress(b"".join(chunks)).decode(), len(turns)

    text, turns = desk.wait(scrape())
    found = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert turns > 1
    assert len(found["toolrelay_tool_paused"]) == 420
    assert sum(sample.value for sample in found["toolrelay_call_errors"]) == 105
    durations = found["toolrelay_attempt_duration_seconds"]
    assert sum(s.value for s in durations if s.labels.get("le") == "+Inf") == 105


def test_a_label_may_hold_any_text(desk, call):
    desk.work(call, replace(CRASHED, error_type='a"b\\c\nd'))
    text = "".join(desk.wait(read_metrics(desk.ledger)).lines())
    found = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert [s.labels["error_type"] for s in found["toolrelay_call_errors"]] == ['a"b\\c\nd']
