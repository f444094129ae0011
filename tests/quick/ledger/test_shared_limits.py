"""One `Limit` for several tools."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.quick.ledger.desk import RETRY, spec
from tests.waiting import wait_for
from toolrelay.ledger.work import Grant
from toolrelay.records import LimitPolicy

TOO_MANY = replace(RETRY, retry_after=600, pause_limit=True)


def pair(desk, limit=None, **first_only):
    """Two tools under one limit, on a worker with room to spare."""
    limit = LimitPolicy(name="vendor", **limit or {})
    tools = spec("find", limit=limit, **first_only), spec("fetch", limit=limit)
    desk.register("w1", *tools, slots=1000)
    return tools


def started(desk, ids):
    return [id for id in ids if isinstance(desk.claim(id), Grant)]


def paused_for(desk):
    until = desk.catalog.limit_pauses(["vendor"])["vendor"]
    return until and until - datetime.now(UTC)


def nothing_is_left(desk):
    kinds = ("permits", "released", "held")
    return not [key for kind in kinds for key in desk.redis.keys(f"tr:{kind}*")]


def test_two_tools_share_the_permits_and_start_oldest_first(desk):
    find, fetch = pair(desk, {"max_concurrency": 2}, idempotent=True, max_attempts=1)
    ids = desk.start(fetch, find, fetch, find, fetch)
    (other,) = desk.start(spec("other", limit=LimitPolicy(name="else", max_concurrency=1)))
    assert started(desk, [*ids, other]) == [*ids[:2], other]
    assert [state.held for state in desk.catalog.states(["find", "fetch"]).values()] == [1, 2]
    desk.finish(ids[0])
    assert started(desk, reversed(ids)) == [ids[2]]
    desk.fire("call", ids[1])  # Its holder died.
    desk.calls.cancel(ids[3], tenant=None, by="ana")  # It had been let go.
    assert started(desk, ids) == [ids[4]]
    for id in (ids[2], ids[4], other):
        desk.finish(id)
    desk.work(ids[1])  # It was lost among others, so it has another attempt.
    assert nothing_is_left(desk)


def test_two_tools_share_a_rate(desk):
    ids = desk.start(*pair(desk, {"rate_limit": "3/s"}) * 3)
    running = []
    wait_for(
        lambda: desk.turns.sweep() and (running.extend(started(desk, ids)) or len(running) == 6)
    )
    starts = [desk.call(id).started_at for id in running]
    assert all((b - a).total_seconds() >= 1 for a, b in zip(starts, starts[3:], strict=False))


def test_a_tools_own_limits_hold_beside_the_shared_one(desk):
    find, fetch = pair(
        desk, {"max_concurrency": 3}, max_concurrency=2, max_concurrency_per_customer=1
    )
    ids = [id for who in "abcd" for id in desk.start(*[find, find, fetch] * 3, customer=who)]
    running, done, most = [], 0, 0
    while running := running + started(desk, ids):
        finders = [call.customer for call in map(desk.call, running) if call.tool == "find"]
        assert len(finders) == len(set(finders)) <= 2
        most, done = max(most, len(running)), done + 1
        desk.finish(running.pop(done % len(running)))
    assert (most, done) == (3, len(ids))
    assert nothing_is_left(desk)


def test_customers_take_turns(desk):
    find, fetch = pair(desk, {"max_concurrency": 1})
    crowd, (other,) = desk.start(*[find] * 20, customer="a"), desk.start(fetch, customer="b")
    order = started(desk, [*crowd, other])
    for _ in range(2):
        desk.finish(order[-1])
        order += started(desk, [*crowd, other])
    assert other in order


def test_a_paused_tool_does_not_hold_up_the_limits_other_tools(desk):
    find, fetch = pair(desk, {"max_concurrency": 1})
    ids = desk.start(find, find, fetch)
    started(desk, ids)
    desk.catalog.set_paused("find", paused=True)
    desk.finish(ids[0])
    assert started(desk, ids) == [ids[2]]


@pytest.mark.parametrize("max_attempts", [1, 3])
def test_a_pause_holds_every_tool_until_it_is_over(desk, max_attempts):
    find, fetch = pair(desk, {"max_concurrency": 2}, max_attempts=max_attempts)
    ids = desk.start(find, find, fetch, fetch)
    started(desk, ids)
    desk.finish(ids[1])  # This lets one go, which must not start either.
    desk.finish(ids[0], TOO_MANY)
    late = desk.start(fetch)
    assert started(desk, [*ids, *late]) == []
    desk.fire("held", "@vendor")
    assert desk.ready() == []
    assert timedelta(seconds=500) < paused_for(desk) <= timedelta(seconds=600)
    desk.fire("pause", "vendor")
    assert started(desk, [*ids, *late]) == ids[2:]
    assert paused_for(desk) is None


def test_a_pause_is_never_shortened_and_resume_ends_it(desk):
    ids = desk.start(*pair(desk) * 2)
    started(desk, ids[:3])
    desk.finish(ids[0], RETRY)
    assert paused_for(desk) is None
    desk.finish(ids[1], TOO_MANY)
    desk.finish(ids[2], replace(TOO_MANY, retry_after=None))
    assert paused_for(desk) > timedelta(seconds=500)
    assert started(desk, ids[3:]) == []
    desk.catalog.set_paused("find", paused=False, limit="vendor", by="ana")
    assert started(desk, ids[3:]) == ids[3:]
    assert [entry.action for entry in desk.list_audit().entries] == ["resume"]


def test_a_tool_with_no_limit_pauses_nothing(desk):
    ids = desk.start(spec(), spec())
    desk.work(ids[0], TOO_MANY)
    assert started(desk, ids) == [ids[1]]


def test_the_lowest_of_the_live_workers_definitions_holds(desk):
    strict = spec("find", limit=LimitPolicy(name="vendor", max_concurrency=1, rate_limit="99/s"))
    loose = spec("fetch", limit=LimitPolicy(name="vendor", max_concurrency=9, rate_limit="3/h"))
    desk.register("old", strict)
    desk.register("w1", loose, slots=20)
    ids = desk.start(*[loose] * 5)
    assert started(desk, ids) == ids[:1]
    desk.catalog.deregister("old")
    desk.fire("held", "@vendor")
    assert started(desk, ids) == ids[1:3]


def test_a_call_leaves_the_line_of_a_limit_that_its_tool_no_longer_has(desk):
    find, fetch = pair(desk, {"max_concurrency": 1})
    ids = desk.start(find, find, fetch)
    started(desk, ids)
    desk.finish(ids[0])
    assert isinstance(desk.claim(ids[1], spec("find")), Grant)
    assert started(desk, ids) == [ids[2]]


@pytest.mark.parametrize("trouble", ["no worker", "no free slot", "its worker left later"])
def test_calls_that_cannot_get_a_slot_keep_no_place_from_the_other_tools(desk, trouble):
    limit = LimitPolicy(name="vendor", max_concurrency=1)
    slow, quick = spec("slow", limit=limit, queue="slow"), spec("quick", limit=limit)
    busy = spec("busy", queue="slow")
    desk.register("w1", quick, slots=5)
    desk.register("w2", slow, busy, queues=["slow"])
    first, *stranded, last = ids = desk.start(quick, *[slow] * 30, quick)
    for id in ids:
        desk.claim(id, worker="w2" if id in stranded else "w1")
    if trouble == "no worker":
        desk.catalog.deregister("w2")
    elif trouble == "no free slot":
        desk.claim(*desk.start(busy), worker="w2")
    desk.finish(first)
    if trouble == "its worker left later":
        desk.catalog.deregister("w2")
        desk.plant(stranded[0], queued_at=desk.stored(stranded[0])["queued_at"] - 1_800_001)
    desk.fire("held", "@vendor")
    assert started(desk, [last, *stranded]) == [last]
