"""Attempts by worker and by build."""

import pytest

from tests.quick.ledger.desk import CRASHED, REFUSED, spec
from tests.quick.ledger.history import rows, take_database_away
from toolrelay.history.archive import tables
from toolrelay.redis.errors import Unavailable

SAFE = spec(idempotent=True)
ODD = "b\t|'é\""
DAY = 86400


def attempt(desk, id, worker, *outcome):
    desk.claim(id, worker=worker)
    desk.finish(id, *outcome)


def figures(desk, window, by, tool=None):
    found = desk.attempt_stats.grouped(window, by, tool).tools
    return [(row.name, row.worker, row.build, row.calls, row.failures) for row in found]


def move_back(desk, seconds):
    for name in desk.redis.zrange("tr:attempt-minutes", 0, -1):
        start, _, tool = name.partition("|")
        earlier = f"{int(start) - seconds}|{tool}"
        desk.redis.zrem("tr:attempt-minutes", name)
        if desk.redis.exists(f"tr:attempt-counts:{name}"):
            desk.redis.rename(f"tr:attempt-counts:{name}", f"tr:attempt-counts:{earlier}")
            desk.redis.zadd("tr:attempt-minutes", {earlier: 0})
    desk.redis.hdel("tr:tool-counts:work", "at")


def work(desk):
    """One call that fails on one worker and succeeds on the other, and one that is refused."""
    first, second = desk.start(SAFE, SAFE)
    attempt(desk, first, "a", CRASHED)
    desk.fire("call", first)
    attempt(desk, first, ODD)
    attempt(desk, second, ODD, REFUSED)
    return first


def join(desk):
    desk.register("a", SAFE, slots=5, build="v1")
    desk.register(ODD, SAFE, slots=5, build="v2")


def test_every_attempt_is_counted_by_its_worker_and_its_build(desk):
    join(desk)
    assert [each.build for each in desk.call(work(desk)).attempts] == ["v1", "v2"]
    assert figures(desk, 60, "worker") == [("work", "a", "v1", 1, 1), ("work", ODD, "v2", 2, 0)]
    assert figures(desk, 60, "build") == [("work", None, "v1", 1, 1), ("work", None, "v2", 2, 0)]
    assert figures(desk, 60, "build", "other") == []
    bad, good = desk.attempt_stats.grouped(60, "worker", "work").tools
    assert (bad.by_error, bad.failure_rate) == ({"ValueError": 1}, 1)
    assert (good.by_status, good.p50_ms > 0) == ({"succeeded": 1, "tool_error": 1}, True)


def test_older_minutes_move_to_the_archive_and_every_window_counts_each_once(either_database):
    desk = either_database
    join(desk)
    for gap in (5 * DAY, 5 * 3600, 600, 1800, 0):
        work(desk)
        move_back(desk, gap)
    windows = {900: 1, 3600: 3, DAY: 4, 90 * DAY: 5}

    def check():
        for window, times in windows.items():
            expected = [("work", "a", "v1", times, times), ("work", ODD, "v2", 2 * times, 0)]
            assert figures(desk, window, "worker") == expected

    check()
    oldest = desk.attempt_stats.minutes(90 * DAY)[0]
    while desk.attempt_stats.close_minute():
        check()
    desk.wait(desk.ledger.archive.add_attempt_counts(oldest.start, [oldest]))
    check()
    assert len(desk.redis.keys("tr:attempt-counts:*")) <= 2


def test_without_the_database_short_windows_work_and_redis_keeps_a_day(desk, monkeypatch):
    join(desk)
    for gap in (2 * DAY, 3600, 0):
        work(desk)
        move_back(desk, gap)
    with monkeypatch.context() as patch:
        take_database_away(desk, patch)
        with pytest.raises(Unavailable):
            desk.attempt_stats.close_minute()
        assert figures(desk, 900, "build")[0] == ("work", None, "v1", 1, 1)
    assert rows(desk, tables.attempt_counts) == 0
    assert figures(desk, 7 * DAY, "build")[0] == ("work", None, "v1", 2, 2)


def test_thousands_of_tools_are_read_in_pages(desk):
    minute = desk.wait(desk.ledger.now()) // 60_000 * 60
    with desk.redis.pipeline() as pipe:
        for name in (f"{minute}|tool{number}" for number in range(2500)):
            pipe.zadd("tr:attempt-minutes", {name: 0})
            counts = {f"succeeded\t3\t\tv1\tw{worker}": 2 for worker in range(6)}
            pipe.hset(f"tr:attempt-counts:{name}", mapping=counts)
        pipe.execute()
    assert [row[3] for row in figures(desk, 300, "build")] == [12] * 2500
    assert len(figures(desk, 300, "worker", "tool999")) == 6
