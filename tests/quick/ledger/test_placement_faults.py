"""Placement on a queue that stays full, and among workers that stall or restart."""

from collections import Counter

import pytest

from tests.quick.ledger.desk import spec
from tests.quick.ledger.fleet import Fleet
from toolrelay.ledger.work import Lease

WORK, SAFE = spec(), spec(idempotent=True)


@pytest.fixture
def fleet(desk):
    return Fleet(desk)


def crowd(desk, count, tenant):
    """One call each, from customers who have nothing running."""
    return [id for n in range(count) for id in desk.start(WORK, tenant=tenant, customer=f"c{n}")]


def turn_over(fleet, count, lasting=()):
    """End the oldest running call, again and again. Gives the calls that start meanwhile."""
    started = fleet.take()
    for _ in range(count):
        fleet.finish(next(id for id in fleet.running if id not in lasting))
        started += fleet.take()
    return started


def test_a_tenant_with_many_customers_gets_little_more_than_a_tenant_with_one(desk, fleet):
    fleet.join("w1", WORK, slots=10)
    many, one = crowd(desk, 60, "many"), desk.start(*[WORK] * 60, tenant="one")
    turn_over(fleet, 40)
    held = Counter(id in one for id in fleet.running)
    assert held[True] >= 4
    assert set(many) - set(fleet.running)


@pytest.mark.parametrize(("tenant", "at_least"), [("many", 3), ("bulk", 15)])
def test_low_work_goes_on_while_new_customers_keep_the_queue_full(desk, fleet, tenant, at_least):
    fleet.join("w1", WORK, slots=10)
    crowd(desk, 70, "many")
    low = desk.start(*[WORK] * 60, tenant=tenant, customer="bulk", low_priority=True)
    assert len(set(turn_over(fleet, 50)) & set(low)) >= at_least


def test_the_reserve_goes_on_serving_new_customers_of_the_tenant_that_holds_most(desk, fleet):
    fleet.join("w1", WORK, slots=10)
    lasting = desk.start(*[WORK] * 7, tenant="many", customer="slow")
    desk.start(*[WORK] * 60, tenant="one")
    newcomers = crowd(desk, 5, "many")
    assert set(newcomers) <= set(turn_over(fleet, 15, lasting))


def test_the_reserve_is_made_up_again_while_a_long_call_has_it(desk, fleet):
    fleet.join("w1", WORK, slots=4)
    desk.start(*[WORK] * 9, tenant="bulk", low_priority=True)
    lasting = desk.start(WORK, customer="ana")
    turn_over(fleet, 2, lasting)
    lasting += desk.start(WORK, customer="ben")
    turn_over(fleet, 2, lasting)
    assert set(lasting) < set(fleet.running)
    assert desk.start(WORK, customer="cy") == fleet.take()


def test_a_call_does_not_go_back_and_forth_between_two_stalled_workers(desk, fleet):
    """Their companions go on with the heartbeats, and they have most room."""
    for name, slots in (("a", 9), ("b", 9), ("well", 1)):
        fleet.join(name, WORK, slots=slots)
    (id,) = desk.start(WORK)
    for name in "ab":
        desk.fire("call", id)
        fleet.beat(name)
    assert desk.messages("well") == [id]


def test_a_call_whose_long_validation_kills_a_worker_that_keeps_its_name_ends(desk, fleet):
    (id,) = desk.start(WORK)
    fleet.join("w1", WORK)
    for _ in range(6):
        assert desk.pop() == id
        desk.attempts.renew([Lease(id, "token", worker="w1")])
        fleet.join("w1", WORK)
        desk.fire("call", id)
        fleet.beat("w1")
    call = desk.call(id)
    assert (call.status, call.error and call.error.type) == ("lost", "never_claimed")


def test_suspects_do_not_wait_for_a_long_call_while_another_worker_is_empty(desk, fleet):
    suspects = desk.start(*[SAFE] * 4)
    fleet.join("dies", SAFE, slots=4)
    fleet.take()
    fleet.crash("dies")
    fleet.join("dies", SAFE, slots=4)
    fleet.take()
    fleet.join("busy", SAFE, slots=30)
    desk.start(SAFE)
    fleet.take()
    fleet.crash("dies")
    fleet.join("restarted", SAFE, slots=4)
    assert (fleet.take(), fleet.on("restarted")) == (suspects[:2], suspects[:2])
    assert desk.start(SAFE) == desk.messages("busy")


@pytest.mark.parametrize("end", ["cancelled", "expired"])
def test_a_call_that_ends_unread_leaves_no_arguments_for_an_erasure_to_miss(desk, fleet, end):
    fleet.join("frozen", WORK, slots=2)
    id, other = desk.start(WORK, WORK, arguments='{"name": "Ana"}')
    if end == "cancelled":
        desk.calls.cancel(id, tenant=None, by="ops")
    else:
        desk.plant(id, queued_at=1)
        desk.fire("call", id)
    assert (desk.call(id).status, desk.messages("frozen")) == (end, [other])


def test_one_sweep_takes_back_the_calls_of_only_a_few_vanished_workers(desk, fleet):
    for number in range(6):
        fleet.join(f"w{number}", WORK, slots=100)
    for _ in range(6):
        desk.start(*[WORK] * 100)
    desk.redis.zadd("tr:deadlines", {f"worker:w{number}": 0 for number in range(6)})
    assert desk.turns.sweep().next_in == 0
    assert len(desk.catalog.workers()) == 4
