"""Statistics on their way from Redis to the archive."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, spec
from tests.quick.ledger.history import ended, rows, take_database_away
from toolrelay.history.archive import tables
from toolrelay.redis.errors import Unavailable


@pytest.fixture
def desk(either_database):
    return either_database


def now(desk):
    return desk.wait(desk.ledger.now()) // 1000


def call_once_a_minute(desk, minutes):
    """Leave what stats.lua would, with no archive, after so many minutes up to the last one."""
    totals, snapshots, minute = Counter(), {}, now(desk) // 60 * 60
    for n in range(minutes):
        second = minute - (minutes - n) * 60 + 30
        snapshots[json.dumps([str(text) for pair in totals.items() for text in pair])] = second
        totals.update(["status:succeeded", f"duration:{n % 50}", f"wait:{n % 30}"])
        totals["at"] = second
    desk.redis.zadd("tr:by-minute:work", snapshots)
    desk.redis.zadd("tr:by-second:work", dict(list(snapshots.items())[-18:]))
    desk.redis.hset("tr:tool-counts:work", mapping=totals)
    desk.redis.sadd("tr:counted-tools", "work")
    return minute


def check_windows(desk, first, last):
    """The calls were made from `first` until `last`, and one more since."""
    for window in (901, 3600, 6 * 3600, 86400, 7 * 86400):
        since, (stats,) = desk.long_stats.tools(window)
        assert stats.calls == (last - max(since.timestamp(), first)) // 60 + 1
        points = desk.long_stats.series("work", window, 30)
        start = max(points[0].start.timestamp(), first)
        assert sum(point.stats.calls for point in points) == (last - start) // 60 + 1


def test_a_days_minutes_leave_redis_and_every_window_stays_the_same(desk, monkeypatch):
    last = call_once_a_minute(desk, 1380)
    first = last - 1380 * 60
    desk.work(*desk.start(spec()))
    check_windows(desk, first, last)

    async def die(*_):
        raise SystemError

    assert desk.long_stats.close_minutes()
    with monkeypatch.context() as patch:
        patch.setattr(desk.ledger.stats, "drop_minutes", die)
        with pytest.raises(SystemError):
            desk.long_stats.close_minutes()
    check_windows(desk, first, last)
    desk.long_stats.close_hours()
    check_windows(desk, first, last)
    while desk.long_stats.close_minutes():
        pass
    check_windows(desk, first, last)
    assert rows(desk, tables.minutes) in (1380, 1381)
    assert sum(map(desk.redis.memory_usage, desk.redis.keys("tr:*:work"))) < 100_000


def test_minutes_wait_in_redis_for_the_database_and_short_windows_do_not_need_it(desk, monkeypatch):
    call_once_a_minute(desk, 5)
    with monkeypatch.context() as patch:
        take_database_away(desk, patch)
        with pytest.raises(Unavailable):
            desk.long_stats.close_minutes()
        assert desk.stats.tools(900).tools[0].calls == 5
    assert desk.long_stats.close_minutes()
    assert not desk.redis.exists("tr:by-minute:work")
    assert desk.long_stats.tools(3600).tools[0].calls == 5


def test_figures_reach_back_90_days_and_count_each_call_once(desk, monkeypatch):
    hour = now(desk) // 3600 * 3600
    old = {hour - days * 86400: {"status:failed": days} for days in (80, 20, 2)}
    desk.wait(desk.ledger.archive.close_hours({"work": old}, since=0, until=hour - 86400))
    ended(desk, DONE, DONE, CRASHED)

    def failures(days):
        (stats,) = desk.long_stats.tools(days * 86400).tools
        points = desk.long_stats.series("work", days * 86400, 30)
        assert sum(point.stats.calls for point in points) == stats.calls == stats.failures + 2
        assert points[0].start > datetime.now(UTC) - timedelta(days=days + 1)
        return stats.failures

    async def in_two_hours():
        return hour + 7200

    assert [failures(days) for days in (7, 30, 90)] == [3, 23, 103]
    with monkeypatch.context() as patch:
        patch.setattr(desk.ledger.long_stats, "_now", in_two_hours)
        for _ in range(2):
            desk.long_stats.close_hours()
    assert rows(desk, tables.hours) == 4
    assert [failures(days) for days in (7, 30, 90)] == [3, 23, 103]
