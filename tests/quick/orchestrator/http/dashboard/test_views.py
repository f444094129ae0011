"""The pure parts: what is worked out from the ledger's records."""

from datetime import timedelta

import pytest

from tests.quick.cli.records import at, attempt, call, events, run
from toolrelay.orchestrator.http.auth.keys import ANONYMOUS
from toolrelay.orchestrator.http.auth.keys_file import Key
from toolrelay.orchestrator.http.dashboard import session
from toolrelay.orchestrator.http.dashboard.views import charts, health, transcript, waterfall, words
from toolrelay.records import Deploy, QueueInfo, ToolStats, WorkerInfo
from toolrelay.stats.reader import Point


def points(*steps):
    """A minute for each (failures, successes)."""
    return [
        Point(
            at(60 * i),
            at(60 * i + 60),
            ToolStats(
                name="t",
                calls=bad + good,
                failures=bad,
                by_status={"failed": bad, "succeeded": good},
                failure_rate=bad / (bad + good) if bad + good else None,
            ),
        )
        for i, (bad, good) in enumerate(steps)
    ]


def spans(row):
    return [(s.kind, (s.start - at(0)).seconds, (s.end - at(0)).seconds) for s in row.spans]


def test_a_cookie_lasts_its_lifetime_and_cannot_be_stretched():
    keys, cookie = [Key(ANONYMOUS, "secret")], session.issue("secret", 1000)
    assert session.bearer_of(cookie, keys, 999 + session.LIFETIME_SECONDS) is ANONYMOUS
    assert session.bearer_of(cookie, keys, 1000 + session.LIFETIME_SECONDS) is None
    for forged in ("9" + cookie, cookie[:-1], "é.é.é", ".", session.issue("other", 1000)):
        assert session.bearer_of(forged, keys, 1000) is None


@pytest.mark.parametrize(
    ("ms", "text"),
    [
        (0, "0 ms"),
        (9.99, "10 ms"),
        (999.6, "1 s"),
        (1234, "1.23 s"),
        (59_990, "1 min"),
        (61_000, "1 min 1 s"),
        (5_400_000, "1 h 30 min"),
        (86_400_000, "1 d"),
    ],
)
def test_a_duration_reads_in_the_unit_that_suits_it(ms, text):
    assert words.millis(ms) == text


def test_a_rate_is_never_rounded_to_none_or_all():
    rates = [0, 0.00001, 0.25, 0.99999, 1]
    assert [words.percent(rate) for rate in rates] == ["0%", "<0.1%", "25%", ">99.9%", "100%"]


def test_trouble_begins_at_the_jump_and_not_at_an_earlier_trickle():
    found = health.trouble(points((1, 999), (0, 1000), (0, 1000), (400, 600), (0, 0)))
    assert found == (at(180), False, None)
    assert health.trouble(points((0, 1), (1, 0), (0, 1), (0, 1), (0, 1))).until == at(120)
    assert health.trouble(points((5, 5), (5, 5))).earlier
    assert health.trouble(points((0, 5))) is None


@pytest.mark.parametrize(
    ("depth", "running", "oldest", "workers", "label"),
    [
        (3, 0, 1, 0, "No worker"),
        (0, 0, 0, 0, "Scaled to zero"),
        (9, 4, 30, 1, "Needs workers"),
        (1, 0, 30, 1, "Falling behind"),
        (9, 4, 1, 1, "Keeping up"),
        (0, 0, 0, 1, "Idle"),
    ],
)
def test_a_queue_needs_workers_only_when_calls_have_waited(depth, running, oldest, workers, label):
    queue = QueueInfo(
        name="q",
        depth=depth,
        running=running,
        demand=depth + running,
        oldest_seconds=oldest,
        workers=workers,
        capacity=4 * workers,
    )
    assert health.judge_queue(queue, []).label == label


@pytest.mark.parametrize(("capacity", "tone"), [(2, "warn"), (0, "bad")])
def test_stuck_slots_are_shown_even_with_no_call_waiting(capacity, tone):
    idle = {"depth": 0, "running": 0, "demand": 0, "oldest_seconds": 0}
    queue = QueueInfo(name="q", workers=1, capacity=capacity, stuck=2, **idle)
    verdict = health.judge_queue(queue, [])
    assert (verdict.tone, verdict.label) == (tone, "Slots stuck")
    assert "hold 2 slots" in verdict.advice


def worker(queue="q", **counts):
    return WorkerInfo(
        name="w", queues=[queue], pool="async", concurrency=4, tools=[], started_at=at(0), **counts
    )


def backlog(running=0):
    return QueueInfo(
        name="q", depth=3, running=running, demand=3, oldest_seconds=30, workers=1, capacity=4
    )


@pytest.mark.parametrize(
    ("workers", "said"),
    [
        ([worker(sessions=2)], "hold 2 sessions, and may have no room"),
        ([worker(), worker("other", sessions=2)], "busy with other queues"),
    ],
)
def test_calls_that_wait_beside_free_slots_may_lack_room_for_a_session(workers, said):
    assert said in health.judge_queue(backlog(), workers).advice


@pytest.mark.parametrize(
    ("running", "workers", "slots"),
    [
        (256, [worker(running=4)], 4),
        (64, [worker(running=1), worker("other", running=4)], 1),
        (1, [worker(running=4)], 1),
    ],
)
def test_a_batch_uses_one_slot(running, workers, slots):
    assert health.slots_in_use(backlog(running), workers) == slots


def test_a_line_breaks_where_there_were_no_calls():
    rate = charts.for_tool(points((1, 1), (0, 0), (0, 2), (2, 0)))[0]
    assert rate.lines == [("bad", "M62.50 100.00L87.50 0.00", "M12.50 50.00h0")]
    assert [name for _, name in rate.levels] == ["100%", "50%", "0"]
    assert [step.readings for step in rate.steps[:2]] == ["Failure rate: 50%", "No calls"]


def test_the_time_axis_is_marked_at_round_times():
    chart = charts.outcomes(points(*[(0, 1)] * 61)[1:])
    assert chart.ticks == [(23.33, at(900)), (48.33, at(1800)), (73.33, at(2700))]


@pytest.mark.parametrize("days", [0.25, 1, 2, 7, 30, 90])
def test_a_long_window_has_a_few_ticks_and_beyond_a_day_they_are_dates(days):
    step, stats = days * 86400 / 60, ToolStats(name="t", calls=1, by_status={"succeeded": 1})
    chart = charts.outcomes([Point(at(step * i), at(step * (i + 1)), stats) for i in range(60)])
    assert 1 <= len(chart.ticks) <= 5
    assert chart.spans_days == (days > 1)
    assert all(moment.timestamp() % 86400 == 0 for _, moment in chart.ticks) or days <= 1


def test_one_failure_among_thousands_of_calls_is_still_drawn():
    failed, worked = charts.outcomes(points((1, 9999))).steps[0].bars
    assert failed.height >= 3
    assert worked.height == pytest.approx(100, abs=0.1)


def test_a_calls_row_shows_its_waits_and_each_attempt():
    retried = call(
        attempts=[attempt(10, 11, 12, "failed"), attempt(14, 15, 16, "succeeded")], ended_at=at(16)
    )
    trace = events(
        (1, "call.awaiting_approval", {"call_id": "r.c"}), (10, "call.decided", {"call_id": "r.c"})
    )
    (row,) = waterfall.build(run(retried), trace, at(16)).rows
    assert spans(row) == [
        ("queue", 0, 1),
        ("person", 1, 10),
        ("queue", 10, 11),
        ("bad", 11, 12),
        ("held", 12, 14),
        ("queue", 14, 15),
        ("good", 15, 16),
    ]


def test_a_model_turn_shows_its_retry_and_grows_until_it_is_answered():
    trace = events(
        (0, "model.requested", {}),
        (1, "model.retrying", {"delay": 2, "error_type": "x"}),
        (3, "model.requested", {}),
    )
    (row,) = waterfall.build(run(), trace, at(7)).rows
    assert spans(row) == [("bad", 0, 1), ("held", 1, 3), ("model", 3, 7)]


def test_a_days_wait_for_a_person_does_not_flatten_the_work():
    waiting = call(status="awaiting_approval", created_at=at(2))
    trace = events(
        (0, "model.requested", {}),
        (2, "model.responded", {}),
        (2, "call.awaiting_approval", {"call_id": "r.c"}),
    )
    scale = waterfall.build(run(waiting), trace, at(86400)).scale
    assert scale.shortened
    assert scale.place(at(2)) == pytest.approx(66.667)
    assert scale.elapsed_at(100) == timedelta(days=1)


def test_a_run_with_nothing_in_it_yet_has_a_scale_even_if_clocks_disagree():
    assert waterfall.build(run(), [], at(-5)).scale.place(at(0)) == 0


def test_a_call_stands_where_it_was_asked_for_though_the_input_used_its_id():
    asking = {
        "role": "assistant",
        "tool_calls": [{"id": "c", "function": {"name": "t", "arguments": "{}"}}],
    }
    messages = [
        asking,
        {"role": "tool", "tool_call_id": "c", "content": "earlier"},
        {"role": "user", "content": [{"type": "text", "text": "Again"}, {"type": "image_url"}]},
        asking,
        {"role": "tool", "tool_call_id": "c", "content": "a placeholder"},
    ]
    trace = events(
        (0, "model.delta", {"text": "void"}),
        (1, "model.retrying", {}),
        (2, "model.delta", {"text": "Hel"}),
        (3, "model.delta", {"text": "lo"}),
    )
    assert [entry[:2] for entry in transcript.build(run(call()), messages, trace)] == [
        ("assistant", "t({})"),
        ("tool", "earlier"),
        ("user", "Again\n[image_url]"),
        ("call", ""),
        ("assistant", "Hello"),
    ]


def test_every_deploy_in_the_window_has_a_mark_and_no_labels_overlap():
    times = {"later": 900, "sha256:0123456789": 540, "close": 510, "first": 30, "earlier": -60}
    deploys = [Deploy(build=name, at=at(time), queues=[]) for name, time in times.items()]
    marks = charts.deploy_marks(points(*[(0, 1)] * 10), deploys)
    assert [(m.x, m.label) for m in marks] == [(90, "sha256:0123…"), (85, None), (5, "first")]
