"""Batches on a worker of each pool, which has one slot for them and one to spare."""

import json
import time
from pathlib import Path

import httpx2
import pytest

from tests.long.workers.bench import ENV, LEASE, log_lines
from tests.waiting import wait_for
from toolrelay.testing import LocalStack

both_kinds = pytest.mark.parametrize("tool", ["shout", "shout_async"])


@pytest.fixture(scope="module")
def stack():
    with LocalStack(Path(__file__).with_name("batch_tools.py"), workers=0, env=ENV) as stack:
        yield stack


@pytest.fixture(scope="module", params=["async", "prefork"])
def pool(request):
    return request.param


@pytest.fixture(scope="module", autouse=True)
def worker(stack, pool):
    worker = stack.start_worker(pool=pool, concurrency=2)
    yield worker
    assert not log_lines(worker, "worker.attempt_failed")
    assert worker.stop() == 0


def start(bench, tool, texts, spot=None, **options):
    spot = spot or bench.spot()
    asked = [(tool, {"spot": str(spot.path), "text": text}) for text in texts]
    return bench.start_all(*asked, **options), spot


def batches(spot):
    text = spot.path.read_text() if spot.path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]  # The last may be half written.


def endings(bench, calls):
    calls = map(bench.ended, calls)
    return [(c.error.type if c.error else c.result, len(c.attempts)) for c in calls]


@both_kinds
def test_each_call_has_its_own_outcome(bench, tool):
    calls, spot = start(bench, tool, [["wrong"], "decline", *"abcdef"])
    expected = [("invalid_arguments", 0), ("ToolError", 1), *((text, 1) for text in "ABCDEF")]
    assert endings(bench, calls) == expected
    assert batches(spot) == [["decline", *"abcdef"]]
    assert [len(bench.events(call, "call.progress")) for call in calls[-2:]] == [0, 1]


@both_kinds
@pytest.mark.parametrize(("bad", "error"), [("poison", "ValueError"), ("skip", "BadBatchResult")])
def test_one_bad_input_fails_one_call_and_costs_the_others_no_attempt(bench, tool, bad, error):
    calls, spot = start(bench, tool, [*"abcde", bad, *"fg"])
    wait_for(lambda: len(batches(spot)) >= 7)
    assert endings(bench, [*calls[:5], *calls[6:]]) == [(text, 1) for text in "ABCDEFG"]
    assert [len(batch) for batch in batches(spot)[:7]] == [8, 4, 4, 2, 1, 1, 2]
    assert endings(bench, calls[5:6]) == [(error, 2)]


@both_kinds
def test_retry_is_for_the_whole_batch_and_splits_nothing(bench, tool):
    calls, spot = start(bench, tool, ["busy", *"abcdefg"])
    assert endings(bench, calls) == [(text, 2) for text in ["BUSY", *"ABCDEFG"]]
    assert [len(batch) for batch in batches(spot)] == [8, 8]


@both_kinds
def test_a_cancelled_call_ends_while_the_function_goes_on_for_the_others(bench, tool):
    calls, spot = start(bench, tool, ["hold", *"abcdefg"])
    wait_for(lambda: batches(spot))
    for call in calls[:2]:
        bench.client.cancel_call(call.id)
    assert endings(bench, calls[:2]) == [("cancelled", 1)] * 2
    spot.let_go()
    assert endings(bench, calls[2:]) == [(text, 1) for text in "BCDEFG"]
    assert len(batches(spot)) == 1


def test_the_function_is_cancelled_with_its_last_call(bench):
    calls, spot = start(bench, "shout_async", ["hold", *"abcdefg"])
    wait_for(lambda: batches(spot))
    bench.client.cancel_run(calls[0].run_id)
    assert endings(bench, calls) == [("cancelled", 1)] * 8
    wait_for(lambda: batches(spot)[-1] == "cancelled")


def test_an_input_that_hangs_fails_only_its_own_call(bench):
    calls, _ = start(bench, "hasty", ["hold", *"abcdefg"])
    assert [ending for ending, _ in endings(bench, calls)] == ["timeout", *"ABCDEFG"]


def test_a_batch_that_will_not_stop_is_one_stuck_slot_and_no_retry_overlaps_it(bench, pool):
    calls, spot = start(bench, "stubborn", ["hold", *"abcdefg"])
    if pool == "async":
        for call in calls:
            bench.until(call, lambda now: now.waiting_for == "thread")
        wait_for(lambda: bench.client.queues()[0].stuck == 1)
        assert len(batches(spot)) == 1
    else:
        bench.until(calls[0], lambda now: now.attempts and now.attempts[0].outcome)
    spot.let_go()
    assert [ending for ending, _ in endings(bench, calls)] == ["HOLD", *"ABCDEFG"]


@pytest.mark.parametrize("pool", ["prefork"], indirect=True)
def test_an_input_that_kills_the_child_fails_only_its_own_call(bench):
    calls, _ = start(bench, "shout", [*"abcdefg", "crash"])
    assert [ending for ending, _ in endings(bench, calls)] == [*"ABCDEFG", "process_died"]


def test_no_call_is_shown_the_secrets_of_another(bench):
    _, spot = start(bench, "shout", "abcd", secrets={"key": "the-first-customers"}, customer="a")
    calls, _ = start(bench, "shout", ["leak", *"efg"], spot, customer="b")
    assert sorted(bench.ended(calls[0]).result, key=len) == [{}] * 4 + [{"key": "[redacted]"}] * 4
    bench.ended(calls[-1])
    [progress] = bench.events(calls[-1], "call.progress")
    assert progress["message"].count("[redacted]") == 4


def test_the_tools_page_shows_the_sizes_of_its_batches(bench, stack):
    calls, _ = start(bench, "shout", "abcdefgh")
    assert [bench.ended(call).attempts[0].batch_size for call in calls] == [8] * 8
    page = httpx2.get(f"{stack.url}/tools/shout").text
    assert '<td class="grow">5 to 8</td>' in page
    assert "Up to 8 calls" in page


def test_a_large_batch_keeps_every_lease(bench):
    spot = bench.spot()
    texts = [[f"{run}-{n}" if run or n else "hold" for n in range(64)] for run in range(10)]
    runs = [start(bench, "large", each, spot)[0] for each in texts]
    wait_for(lambda: batches(spot))
    time.sleep(1.5 * LEASE)
    spot.let_go()
    for calls, each in zip(runs, texts, strict=True):
        run = wait_for(lambda: (r := bench.client.get_run(calls[0].run_id)).ended and r)  # noqa: B023
        assert [(c.result, len(c.attempts)) for c in run.calls] == [(t.upper(), 1) for t in each]
    assert len(batches(spot)) == 1
