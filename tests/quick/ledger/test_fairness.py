"""Whose call or run goes next, and each customer's own limits."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.quick.ledger.desk import Desk, messages_of, spec
from toolrelay.ledger.work import Grant
from toolrelay.redis.errors import Backlogged


def with_slots(desk, slots):
    desk.register("w1", *TOOLS, slots=slots)


def start(desk, count, tool=None, **owner):
    return dict.fromkeys(desk.start(*[tool or spec()] * count, **owner), owner.get("customer"))


def starts(desk, count):
    """The next calls that a worker starts. Each ends at once."""
    started = []
    while len(started) < count and (id := desk.pop()):
        if isinstance(desk.claim(id), Grant):
            started.append(id)
            desk.finish(id)
    return started


def test_tenants_take_turns_and_so_do_their_customers_each_oldest_first(desk):
    with_slots(desk, 1)
    owners = start(desk, 100, customer="a") | start(desk, 100, customer="b") | start(desk, 100)
    owners |= start(desk, 100, tenant="other", customer="z")
    (queue,) = desk.stats.queues()
    assert (queue.depth, len(desk.messages())) == (400, 1)
    assert {(user.customer, user.ready) for user in desk.stats.queue_users("default")} == {
        (customer, 100) for customer in ("a", "b", None, "z")
    }
    order = starts(desk, 121)
    assert Counter(map(owners.get, order[1:])) == {"z": 60, "a": 20, "b": 20, None: 20}
    assert [id for id in order if owners[id] == "b"] == [id for id in owners if owners[id] == "b"][
        :20
    ]
    newcomer = start(desk, 1, customer="new")
    assert newcomer.keys() <= set(starts(desk, 10))
    assert len(starts(desk, 1000)) == 401 - 131
    desk.end_runs()
    assert not any(desk.redis.keys(f"tr:{kind}*") for kind in ("fair", "shares", "running-for"))


def test_low_priority_work_gets_one_start_in_ten_and_then_all(desk):
    with_slots(desk, 1)
    normal, low = start(desk, 91), start(desk, 50, low_priority=True)
    order = starts(desk, 141)
    assert [id in low for id in order[1:101]] == ([False] * 9 + [True]) * 10
    assert set(order) == normal.keys() | low.keys()


def test_a_call_in_a_line_still_carries_its_arguments_and_can_expire_or_be_cancelled(desk):
    with_slots(desk, 2)
    *_, expiring, cancelled, last = start(desk, 5, spec(queue_timeout=60))
    desk.plant(expiring, queued_at=0)
    desk.fire("call", expiring)
    desk.calls.cancel(cancelled, tenant=None, by="ops")
    starts(desk, 2)
    assert desk.messages() == [last]
    assert '"assignment"' in desk.redis.lindex(messages_of("w1"), 0)
    assert desk.call(expiring).status == "expired"


def test_the_order_is_fair_behind_a_limit_too(desk):
    with_slots(desk, 3)
    capped = spec(max_concurrency=1)
    first, *backlog = start(desk, 30, capped, customer="bulk")
    (newcomer,) = start(desk, 1, capped, customer="new")
    for id in (first, *backlog, newcomer):
        desk.claim(id)
    desk.redis.delete(messages_of("w1"))
    desk.finish(first)
    assert newcomer in starts(desk, 2)


def test_runs_are_claimed_in_the_same_order(desk):
    for customer, count in (("bulk", 30), ("a", 3), ("b", 3)):
        for _ in range(count):
            desk.runs.create(desk.new_run(customer=customer))
    assert [run.owner.customer for run in desk.turns.claim(12).runs] == ["bulk", "a", "b"] * 3 + [
        "bulk"
    ] * 3


@pytest.mark.parametrize(
    "limit", [{"max_concurrency_per_customer": 2}, {"rate_limit_per_customer": "2/h"}]
)
def test_a_customers_limit_holds_only_their_calls_beside_the_fleets(desk, limit):
    with_slots(desk, 100)
    tool = spec(max_concurrency=5, **limit)
    owners = {id: who for who in ("a", "b", None) for id in start(desk, 4, tool, customer=who)}
    running = [id for id in owners if isinstance(desk.claim(id), Grant)]
    assert Counter(map(owners.get, running)) == {"a": 2, "b": 2, None: 1}
    assert desk.catalog.states(["work"])["work"].held == 7
    for id in running:
        desk.finish(id)
    assert len(starts(desk, 100)) == (7 if "max_concurrency_per_customer" in limit else 1)


def test_at_the_backlog_limit_only_a_tenant_above_its_share_is_refused(url):
    with Desk(url, max_backlog=10) as desk:
        desk.start(*[spec()] * 9, tenant="bulk")
        with pytest.raises(Backlogged):
            desk.start(spec(), tenant="bulk")
        desk.start(*[spec()] * 4, tenant="small")
        with pytest.raises(Backlogged):
            desk.start(spec(), tenant="small")
        desk.start(*[spec()] * 4, tenant="third")
        with pytest.raises(Backlogged):
            desk.start(spec(), tenant="fourth")


TOOLS = [
    spec(),
    spec("capped", max_concurrency=2),
    spec("each", max_concurrency_per_customer=1),
    spec("both", max_concurrency=2, max_concurrency_per_customer=1),
]
OWNERS = st.fixed_dictionaries(
    {
        "tenant": st.sampled_from("ab"),
        "customer": st.sampled_from([None, *"xy"]),
        "low_priority": st.booleans(),
    }
)
STEPS = st.one_of(
    st.tuples(st.just("start"), st.sampled_from(TOOLS), st.integers(1, 5), OWNERS),
    st.tuples(st.sampled_from(["finish", "cancel"]), st.integers(0, 50)),
)


@settings(max_examples=25)
@given(steps=st.lists(STEPS, min_size=5, max_size=20), slots=st.integers(1, 3))
def test_no_line_waits_while_a_slot_is_free_and_no_limit_is_passed(desk, steps, slots):
    desk.redis.flushall()
    with_slots(desk, slots)
    waiting, running = {}, {}

    def has_room(tool, owner):
        alike = [(t, o) for t, o in running.values() if t == tool]
        own = [o for _, o in alike if o == owner]
        return len(alike) < (tool.max_concurrency or 99) and len(own) < (
            tool.max_concurrency_per_customer or 99
        )

    def fill_slots():
        while len(running) < slots and (id := desk.pop() or (desk.turns.sweep() and desk.pop())):
            if isinstance(desk.claim(id), Grant):
                assert has_room(*waiting[id])
                running[id] = waiting.pop(id)
        assert len(running) == slots or not any(has_room(*call) for call in waiting.values())

    def finish(number):
        desk.finish(id := list(running)[number % len(running)])
        del running[id]

    for step in steps:
        match step:
            case "start", tool, count, owner:
                whose = (owner["tenant"], owner["customer"])
                waiting |= dict.fromkeys(start(desk, count, tool, **owner), (tool, whose))
            case "finish", number if running:
                finish(number)
            case "cancel", number if waiting:
                desk.calls.cancel(id := list(waiting)[number % len(waiting)], tenant=None, by="ops")
                del waiting[id]
        fill_slots()
    while running:
        finish(0)
        fill_slots()
    assert [
        key for kind in ("held", "released", "permits") for key in desk.redis.keys(f"tr:{kind}*")
    ] == []
