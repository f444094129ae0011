"""Waits for a limit or a twin that would never end."""

from dataclasses import replace

import pytest

from tests.quick.ledger.desk import DONE, spec
from toolrelay.ledger.work import Grant
from toolrelay.records.outcome import Delegation

WEEK = 7 * 86_400_000


def delegate(desk, call, *tools):
    """Run an agent's call, whose model asks for these tools. Gives the ids of those calls."""
    brief = Delegation(tool="agent", task="Do it", instructions="", tools=[], model="m")
    desk.work(call, replace(DONE, result=None, child=brief))
    (child,) = desk.turns.claim(1).runs
    turn, ids = desk.turn(child.id, *tools)
    desk.turns.commit(child, turn=turn)
    return ids


def wait(desk, *calls):
    assert not any(isinstance(desk.claim(call), Grant) for call in calls)


def check(desk):
    for deadline in desk.redis.zrange("tr:deadlines", 0, -1):
        if deadline.startswith("stuck:"):
            desk.fire(*deadline.split(":", 1))


def deadlocked(desk, calls):
    return [call for call in map(desk.call, calls) if call.error and call.error.type == "deadlock"]


def agents(names, **options):
    return [spec(name, agent=True, **options) for name in names]


@pytest.mark.parametrize("names", ["ab", "abc"])
@pytest.mark.parametrize(
    "options",
    [{"max_concurrency": 1}, {"max_concurrency_per_customer": 1}, {"dedupe": True}],
    ids=str,
)
def test_one_call_of_a_cycle_fails_and_the_others_go_on(desk, names, options):
    tools = agents(names, **options)
    tops = desk.start(*tools, customer="ana")
    inner = [delegate(desk, top, tools[n - 1])[0] for n, top in enumerate(tops)]
    wait(desk, *inner)
    soon = desk.redis.time()[0] * 1000 + 2000
    assert any(
        due.startswith("stuck:") for due in desk.redis.zrangebyscore("tr:deadlines", 0, soon)
    )
    check(desk)
    (failed,) = deadlocked(desk, inner)
    assert (failed.status, failed.attempts, failed.in_doubt) == ("failed", [], False)
    assert f"another call to {failed.tool}, which was itself waiting" in failed.content
    desk.end_runs()
    assert [desk.call(call).waiting_for for call in inner].count(None) == 2


def test_a_limit_is_not_deadlocked_while_any_of_its_holders_can_end(desk):
    a, b = spec("a", agent=True, max_concurrency=2), spec("b", agent=True, max_concurrency=1)
    first, second, third, fourth = desk.start(a, a, b, a)
    inner = delegate(desk, first, b) + delegate(desk, third, a)
    (plain,) = delegate(desk, second, spec())
    wait(desk, fourth, *inner)
    check(desk)
    assert deadlocked(desk, [fourth, *inner]) == []

    desk.work(plain)
    desk.end_runs()
    inner += delegate(desk, fourth, b)
    wait(desk, inner[-1])
    check(desk)
    assert len(deadlocked(desk, inner)) == 1


def test_a_cycle_is_found_through_agents_that_have_no_limit_and_spares_a_bystander(desk):
    a, b = agents("ab", max_concurrency=1)
    first, second, bystander = desk.start(a, b, a)
    (middle,) = delegate(desk, first, spec("middle", agent=True))
    inner = delegate(desk, middle, spec(), b)[1:] + delegate(desk, second, a)
    wait(desk, bystander, *inner)
    check(desk)
    assert (len(deadlocked(desk, inner)), desk.call(bystander).waiting_for) == (1, "limit")


def test_a_background_call_closes_no_cycle(desk):
    a, b = agents("ab", max_concurrency=1)
    first, second = desk.start(a, b)
    later = b.model_copy(update={"background": True})
    inner = delegate(desk, first, later, spec())[:1] + delegate(desk, second, a)
    wait(desk, *inner)
    check(desk)
    assert deadlocked(desk, inner) == []


@pytest.mark.parametrize("cause", ["stalled", "moving", "paused"])
def test_calls_expire_behind_a_limit_that_has_let_none_start_for_a_week(desk, cause):
    holder, old, new = desk.start(*[spec(max_concurrency=1, deferred=10**7)] * 3)
    desk.work(holder, replace(DONE, result=None, deferred=True))
    wait(desk, old, new)
    desk.plant(old, created_at=desk.stored(old)["created_at"] - WEEK)
    if cause != "moving":
        (attempt,) = desk.stored(holder)["attempts"]
        desk.plant(holder, attempts=[attempt | {"started_at": attempt["started_at"] - WEEK}])
    desk.catalog.set_paused("work", paused=cause == "paused")
    check(desk)
    error = desk.call(old).error
    assert (error and error.type) == ("limit_stalled" if cause == "stalled" else None)
    assert desk.call(new).waiting_for == "limit"
