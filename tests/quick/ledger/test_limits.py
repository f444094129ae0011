from tests.quick.ledger.desk import CRASHED, DONE, REFUSED, spec
from tests.waiting import wait_for
from toolrelay.ledger.work import Grant
from toolrelay.records import BreakerPolicy


def started(desk, ids):
    return [id for id in ids if isinstance(desk.claim(id), Grant)]


def test_held_calls_start_oldest_first_as_permits_are_freed(desk):
    ids = desk.start(*[spec(max_concurrency=2, idempotent=True, max_attempts=1)] * 6)
    assert started(desk, [*ids[:2], *reversed(ids[2:])]) == ids[:2]
    desk.finish(ids[0])
    (newcomer,) = desk.start(spec(max_concurrency=2))
    assert started(desk, [newcomer, *reversed(ids)]) == [ids[2]]
    desk.fire("call", ids[1])  # Its holder died.
    assert started(desk, reversed(ids)) == [ids[3]]


def test_a_call_that_was_let_go_and_then_cancelled_passes_its_place_on(desk):
    ids = desk.start(*[spec(max_concurrency=1)] * 3)
    started(desk, ids)
    desk.finish(ids[0])
    desk.calls.cancel(ids[1], tenant=None, by="ana")
    assert started(desk, ids) == [ids[2]]


def test_a_rate_holds_in_every_window(desk):
    ids = desk.start(*[spec(rate_limit="3/s")] * 7)
    running = []
    wait_for(
        lambda: desk.turns.sweep() and (running.extend(started(desk, ids)) or len(running) == 7)
    )
    starts = [desk.call(id).started_at for id in running]
    assert running == ids
    assert all((b - a).total_seconds() >= 1 for a, b in zip(starts, starts[3:], strict=False))


def test_calls_behind_a_long_line_never_reach_the_queue(desk):
    tool = spec(max_concurrency=1)
    started(desk, desk.start(*[tool] * 101))
    desk.start(*[tool] * 50)
    other = desk.start(spec("other"))
    assert desk.ready() == other
    assert desk.catalog.states(["work"])["work"].held == 150


def test_a_paused_tools_calls_do_not_expire_and_all_go_on_resume(desk):
    desk.catalog.set_paused("work", paused=True)
    (unseen,), seen = desk.start(spec(queue_timeout=0)), desk.start(*[spec()] * 209)
    assert started(desk, seen) == []
    desk.fire("call", unseen)
    assert desk.call(unseen).waiting_for == "limit"
    assert desk.deadline("call", unseen) is None
    desk.calls.cancel(unseen, tenant=None, by="ana")
    desk.catalog.set_paused("work", paused=False)
    desk.turns.sweep()
    assert desk.stats.queues()[0].depth == 209


def test_a_breaker_opens_on_failures_and_one_probe_decides_whether_it_closes(desk):
    tool = spec(breaker=BreakerPolicy(failure_rate=0.5, min_calls=4, cooldown=60))

    def cool_down():
        desk.redis.set("tr:breaker:work", '{"open_until":1}')

    for outcome in (DONE, REFUSED, CRASHED, CRASHED):
        desk.work(*desk.start(tool), outcome)
    (refused,) = desk.start(tool)
    desk.claim(refused)
    assert (desk.call(refused).error.type, desk.call(refused).attempts) == ("breaker_open", [])

    for outcome, still_open in ((CRASHED, True), (DONE, False)):
        cool_down()
        probe, bystander = desk.start(tool, tool)
        assert started(desk, [probe, bystander]) == [probe]
        desk.finish(probe, outcome)
        assert desk.catalog.states(["work"])["work"].breaker_open == still_open
    assert len(started(desk, desk.start(tool, tool))) == 2
