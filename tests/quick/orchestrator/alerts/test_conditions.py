"""When each alert starts and ends, on a simulated clock."""

import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.quick.orchestrator.alerts.trouble import SAFE, START, calm, everything_wrong, queue
from toolrelay.orchestrator.alerts.conditions import CONDITIONS
from toolrelay.orchestrator.alerts.figures import WINDOWS, StorageFigures, ToolFigures
from toolrelay.orchestrator.alerts.tracking import decide
from toolrelay.stats.causes import Part
from toolrelay.stats.errors import NewError
from toolrelay.stats.rates import Rate


class Clock:
    def __init__(self):
        self.open, self.sent = {}, []

    def check(self, second, figures):
        now = START + timedelta(seconds=second)
        for (kind, alert), _ in list(decide(replace(figures, now=now, open=self.open))):
            if kind in ("resolved", "dropped"):
                del self.open[alert.key]
            else:
                self.open[alert.key] = alert
            if kind in ("firing", "resolved"):
                self.sent.append((second, kind, alert.name.removeprefix("Toolrelay")))


def simulate(*phases, per_second=10, limit=0.05, status="failed", seed=0):
    """Each phase is its seconds, and the share of calls that end in this status."""
    chance, clock, totals = random.Random(seed), Clock(), [Counter()]
    for second, share in enumerate((s for length, s in phases for _ in range(length)), 1):
        calls = int(second * per_second) - int((second - 1) * per_second)
        ended = Counter(status if chance.random() < share else "succeeded" for _ in range(calls))
        totals.append(totals[-1] + ended)
        if second % 2 == 0:
            windows = {w: totals[-1] - totals[max(second - w, 0)] for w in WINDOWS}
            clock.check(second, calm(tools=[ToolFigures("pay", limit, windows)]))
    return clock.sent


def test_each_alert_starts_once_after_its_time_and_ends_once():
    clock = Clock()
    for second in range(0, 400, 5):
        clock.check(second, everything_wrong())
    assert all(alert.text and alert.page.startswith("/") for alert in clock.open.values())
    clock.check(400, calm())
    clock.check(405, calm())
    times = {c.name.removeprefix("Toolrelay"): c.seconds for c in CONDITIONS} | {"ToolFailing": 10}
    starts = [(second, "firing", name) for name, second in times.items()]
    assert sorted(clock.sent) == sorted(starts + [(400, "resolved", name) for name in times])


def test_trouble_that_passes_in_time_sends_nothing_and_its_time_starts_again():
    clock = Clock()
    for second, doubts in [(0, 1), (50, 1), (55, 0), (60, 1), (110, 1)]:
        clock.check(second, calm(in_doubt=doubts))
    assert clock.sent == []


def test_a_queue_that_is_scaled_to_zero_or_only_busy_is_no_trouble():
    queues = [queue("idle", workers=0, demand=0), queue("busy", workers=1, oldest_seconds=100)]
    assert list(decide(calm(queues=queues))) == []


@pytest.mark.parametrize(("limit", "per_second"), [(0.05, 10), (0.5, 10), (0.05, 0.2), (0.05, 500)])
def test_a_tool_that_begins_to_fail_every_call_alerts_within_a_minute(limit, per_second):
    sent = simulate((320, 0), (100, 1), (400, 0), limit=limit, per_second=per_second)
    assert [kind for _, kind, _ in sent] == ["firing", "resolved"]
    assert 320 < sent[0][0] <= 380


def test_it_ends_about_a_minute_after_the_tool_is_mended():
    [_, (ended, _, _)] = simulate((100, 1), (400, 0))
    assert 100 < ended <= 170


@pytest.mark.parametrize("per_second", [0.1, 1, 10])
def test_a_rate_below_the_limit_never_alerts(per_second):
    assert simulate((3600, 0.01), per_second=per_second) == []


def test_a_tool_with_a_higher_limit_may_fail_more():
    assert simulate((900, 0.3), limit=0.5) == []


def test_a_rate_just_over_the_limit_alerts_once_and_stays():
    assert [kind for _, kind, _ in simulate((3600, 0.06))] == ["firing"]


@pytest.mark.parametrize(
    ("status", "name"), [("tool_error", "ToolErrorsUp"), ("invalid", "InvalidCallsUp")]
)
def test_a_jump_alerts_until_the_rate_is_back_however_long_that_takes(status, name):
    sent = simulate((600, 0.05), (1500, 0.5), (900, 0.05), status=status)
    assert [rest for _, *rest in sent] == [["firing", name], ["resolved", name]]
    assert 600 < sent[0][0] <= 660
    assert 2100 < sent[1][0] <= 2170


@pytest.mark.parametrize("share", [0.02, 0.3, 0.9])
def test_a_steady_share_of_tool_errors_is_no_jump(share):
    assert simulate((3600, share), status="tool_error", per_second=3) == []


def test_a_build_with_more_tool_errors_is_a_jump_though_there_is_no_past():
    counts = {window: Counter(succeeded=180, tool_error=20) for window in WINDOWS}
    builds = [Part("new", Rate(19, 20)), Part("old", Rate(1, 180))]
    clock = Clock()
    for second in (0, 10):
        clock.check(second, calm(tools=[ToolFigures("pay", 0.05, counts, builds)]))
    assert clock.sent == [(10, "firing", "ToolErrorsUp")]


def with_errors(errors, **fields):
    return calm(storage=StorageFigures(durability=SAFE, new_errors=errors), **fields)


def test_new_errors_of_one_type_are_one_alert_which_outlasts_an_outage_of_the_database():
    errors = [NewError(tool, "KeyError", f"err_{n}", None) for tool in "ab" for n in range(9)]
    clock = Clock()
    for second, known in enumerate([errors, None, errors, []]):
        clock.check(second, with_errors(known, muted=frozenset("b")))
    assert clock.sent == [(0, "firing", "NewError"), (3, "resolved", "NewError")]


def test_a_flood_starts_a_few_at_a_time_is_bounded_and_holds_up_no_other_alert():
    flood = with_errors([NewError(f"tool{n}", "KeyError", "err_1", None) for n in range(2000)])
    clock = Clock()
    for second in range(10):
        clock.check(second, replace(flood, damaged_at=START if second else None))
    assert (1, "firing", "RecordsDamaged") in clock.sent
    assert max(Counter(second for second, _, _ in clock.sent).values()) == 20
    assert len(clock.sent) == len(clock.open) == 101
