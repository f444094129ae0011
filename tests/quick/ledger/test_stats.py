from collections import Counter
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, REFUSED, RETRY, TIMED_OUT, spec
from tests.waiting import wait_for
from toolrelay.ledger.codec import NewCall
from toolrelay.records import CallStatus
from toolrelay.stats.counters import Counters


def refuse_invented_names(desk, names):
    run_id = desk.runs.create(desk.new_run())
    turn, _ = desk.turn(run_id, *[spec()] * len(names))
    refusal = replace(CRASHED, status=CallStatus.INVALID)
    calls = [
        NewCall(tool_call_id=call.tool_call_id, tool=n, arguments="{}", spec=None, refusal=refusal)
        for call, n in zip(turn.calls, names, strict=True)
    ]
    desk.turns.commit(*desk.turns.claim(1).runs, turn=replace(turn, calls=calls))


def test_the_failure_rate_counts_tool_errors_as_successes_and_leaves_people_out(desk):
    for outcome in (DONE, DONE, REFUSED, CRASHED, TIMED_OUT):
        desk.work(*desk.start(spec()), outcome)
    retried, cancelled = desk.start(spec(), spec(), arguments='{"unlike": "the doubt"}')
    desk.work(retried, RETRY)
    desk.fire("call", retried)
    desk.work(retried)
    desk.calls.cancel(cancelled, tenant=None, by="ana")
    desk.work(*desk.start(spec("fine")))

    worst, fine = desk.stats.tools(300).tools
    assert (worst.calls, worst.failure_rate, worst.retries) == (7, 2 / 6, 1)
    assert worst.by_error == {"ValueError": 1, "timeout": 1}
    assert (fine.name, fine.failure_rate) == ("fine", 0)
    for figures, window in ((desk.stats, 300), (desk.long_stats, 86400)):
        points = figures.series("work", window, 30)
        assert len(points) <= 30
        assert sum(point.stats.calls for point in points) == 7


def test_a_window_leaves_out_what_ended_before_it(desk):
    desk.work(*desk.start(spec()), CRASHED)
    wait_for(lambda: desk.stats.tools(1).tools[0].calls == 0)
    desk.work(*desk.start(spec()))
    assert "failed" not in desk.stats.tools(1).tools[0].by_status
    assert desk.stats.tools(300).tools[0].by_status == {"succeeded": 1, "failed": 1}


def test_invented_names_share_one_series_and_error_types_are_bounded(desk):
    refuse_invented_names(desk, ["a", "b|c", "functions.find"])
    for number, id in enumerate(desk.start(*[spec()] * 55)):
        desk.work(id, replace(CRASHED, error_type=f"Error{number}"))
    work, unknown = desk.stats.tools(300).tools
    assert (unknown.name, unknown.by_status) == ("(unknown)", {"invalid": 3})
    assert (len(work.by_error), work.by_error["(other)"]) == (51, 5)


def test_percentiles_are_within_a_tenth_of_the_truth():
    # Bucket 27 holds 91 to 107 ms, and bucket 40 holds 862 to 1,024.
    stats = Counters(Counter({"duration:27": 90, "duration:40": 10})).tool_stats("work")
    assert stats.p50_ms == pytest.approx(100, rel=0.1)
    assert stats.p95_ms == pytest.approx(1000, rel=0.1)
    assert stats.queue_p50_ms is None
