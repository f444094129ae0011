"""Which worker gets a call, and what happens when it does not take the call up."""

import asyncio
import json
import os
import time
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.quick.ledger.desk import CRASHED, RETRY, TIMED_OUT, spec
from tests.quick.ledger.fleet import Fleet
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.ledger.work import PROBE, Grant, Lease, Load

WORK, OLD, NEW = spec(), spec(version="old"), spec(version="new")
SAFE = spec(idempotent=True)
EXAMPLES = int(os.environ.get("LEDGER_EXAMPLES", "40"))


@pytest.fixture
def fleet(desk):
    return Fleet(desk)


def edit(desk, hash, name, **fields):
    desk.redis.hset(hash, name, json.dumps(json.loads(desk.redis.hget(hash, name)) | fields))


def test_a_call_goes_to_the_worker_with_most_room_and_waits_when_none_has_any(desk, fleet):
    fleet.join("small", WORK, slots=1)
    fleet.join("large", WORK, slots=3)
    first, second, *_, last = desk.start(*[WORK] * 5)
    assert desk.messages("large")[:2] == [first, second]
    fleet.take()
    assert Counter(fleet.running.values()) == {"small": 1, "large": 3}
    fleet.finish(fleet.on("small")[0])
    assert desk.messages("small") == [last]


def test_idle_workers_take_turns(desk, fleet):
    for name in "abc":
        fleet.join(name, WORK, slots=5)
    used = []
    for _ in range(6):
        (id,) = desk.start(WORK)
        fleet.take()
        used.append(fleet.running[id])
        fleet.finish(id)
    assert used == [*"abcabc"]


def test_a_worker_with_many_slots_gets_calls_as_fast_as_it_takes_them_up(desk, fleet):
    fleet.join("w1", WORK, slots=1000)
    desk.start(*[WORK] * 300)
    assert len(desk.messages()) == 128
    assert len(fleet.take()) == 300


def test_a_call_waits_for_its_own_version_and_takes_another_only_when_that_has_gone(desk, fleet):
    fleet.join("old", OLD)
    fleet.join("new", NEW, slots=2)
    fleet.join("other", spec("other"))
    running, waiting = desk.start(OLD, OLD)
    assert (fleet.take(), desk.stats.queues()[0].demand) == ([running], 2)
    desk.catalog.deregister("old")
    assert (fleet.take(), fleet.running[waiting]) == ([waiting], "new")


@pytest.mark.parametrize("workers_come_first", [True, False])
def test_calls_that_cannot_be_placed_hold_up_none_that_can(desk, fleet, workers_come_first):
    def join():
        fleet.join("old", OLD)
        fleet.join("new", NEW)

    if workers_come_first:
        join()
    missing = desk.start(*[spec("missing")] * 300)
    desk.start(*[OLD] * 300)
    (behind,) = desk.start(NEW)
    if not workers_come_first:
        join()
    while not desk.messages("new"):
        assert desk.turns.sweep().next_in is not None
    assert desk.messages("new") == [behind]
    fleet.join("late", spec("missing"), slots=2)
    assert desk.messages("late") == missing[:2]


def test_a_retry_prefers_a_worker_that_has_not_failed_the_call(desk, fleet):
    fleet.join("roomy", SAFE, slots=10)
    fleet.join("small", SAFE)
    (id,) = desk.start(SAFE)
    for outcome in (CRASHED, RETRY):
        fleet.take()
        fleet.finish(id, outcome)
        desk.fire("call", id)
    fleet.take()
    assert [attempt.worker for attempt in desk.call(id).attempts] == ["roomy", "small", "roomy"]


def test_a_workers_queues_take_turns(desk, fleet):
    slow = spec("slow", queue="slow")
    fleet.join("w1", WORK, slow, queues=["default", "slow"])
    desk.start(*[WORK] * 6)
    desk.start(*[slow] * 6)
    tools = []
    for _ in range(9):
        (id,) = fleet.take()
        tools.append(desk.call(id).tool)
        fleet.finish(id)
    assert tools[1::2] in (["work"] * 4, ["slow"] * 4)
    assert Counter(tools[1:]) == {"work": 4, "slow": 4}


def test_calls_that_are_not_taken_up_go_elsewhere_until_the_workers_next_heartbeat(desk, fleet):
    fleet.join("frozen", WORK, slots=50)
    fleet.join("well", WORK, slots=10)
    ids = desk.start(*[WORK] * 3)
    expires_at = desk.stored(ids[0])["queued_at"]
    desk.fire("call", ids[0])
    ids += desk.start(WORK)
    assert (desk.messages("frozen"), sorted(desk.messages("well"))) == ([], sorted(ids))
    assert desk.stored(ids[0])["queued_at"] == expires_at
    fleet.beat("frozen")
    assert desk.start(WORK) == desk.messages("frozen")


def test_a_call_that_is_being_validated_has_been_taken_up(desk, fleet):
    fleet.join("w1", WORK)
    (id,) = desk.start(spec(queue_timeout=86400))
    desk.pop()
    desk.redis.zadd("tr:deadlines", {f"call:{id}": 0})
    desk.attempts.renew([Lease(id, "token", worker="another")])
    assert desk.deadline("call", id) == 0
    desk.attempts.renew([Lease(id, "token", worker="w1")])
    desk.turns.sweep()
    assert (desk.stored(id)["placed_on"], desk.messages()) == ("w1", [])


def test_lost_messages_never_end_a_call(desk, fleet):
    fleet.join("w1", WORK)
    (id,) = desk.start(WORK)
    for _ in range(10):
        assert desk.pop() == id
        desk.fire("call", id)
        fleet.beat("w1")
    assert fleet.take() == [id]


def test_the_slot_moves_to_a_slow_worker_that_still_claims_first(desk, fleet):
    fleet.join("slow", WORK, slots=2)
    fleet.join("w1", WORK)
    (id,) = desk.start(WORK)
    desk.fire("call", id)
    (waiting,) = desk.start(WORK)
    assert isinstance(desk.claim(id, worker="slow"), Grant)
    assert (fleet.take(), desk.redis.zrange("tr:slots:slow", 0, -1)) == ([waiting], [id])


def test_only_the_worker_that_has_a_call_can_put_it_back(desk, fleet):
    fleet.join("w1", WORK, slots=2)
    fleet.join("w2", WORK)
    (id,) = desk.start(WORK)
    desk.attempts.put_back(id, "w2")
    assert desk.stored(id)["placed_on"] == "w1"
    for _ in range(2):
        desk.attempts.put_back(id, "w1")
    assert desk.messages("w2") == [id]


@pytest.mark.parametrize("end", ["leaves", "lapses", "restarts"])
def test_a_workers_queue_goes_with_it_and_its_calls_go_elsewhere(desk, fleet, end):
    fleet.join("w1", WORK, slots=3)
    desk.start(WORK)
    fleet.take()
    placed = desk.start(WORK, WORK)
    if end == "restarts":
        fleet.join("w1", WORK, slots=3)
    else:
        desk.catalog.deregister("w1") if end == "leaves" else desk.fire("worker", "w1")
        kinds = ("celery", "slots", "room", "pool", "worker-states")
        assert [key for kind in kinds for key in desk.redis.keys(f"tr:{kind}*")] == []
        fleet.join("w2", WORK, slots=3)
    assert sorted(fleet.take()) == sorted(placed)


def test_a_worker_whose_tools_change_keeps_its_calls(desk, fleet):
    started_at = datetime.now(UTC)
    fleet.join("w1", WORK, started_at=started_at)
    (running,), (added,) = desk.start(WORK), desk.start(spec("added"))
    fleet.join("w1", WORK, spec("added"), started_at=started_at)
    assert fleet.take() == [running]
    fleet.finish(running)
    assert fleet.take() == [added]


def test_a_tool_that_will_not_stop_keeps_its_slot(desk, fleet):
    fleet.join("w1", WORK)
    stuck, waiting = fleet.start(WORK, WORK)
    fleet.take()
    fleet.finish(stuck, TIMED_OUT, lingering=True)
    desk.catalog.heartbeat("w1", Load(capacity=0, busy=1, stuck=1))
    assert fleet.take() == []
    fleet.beat("w1")
    assert fleet.take() == [waiting]


MISTAKES = {
    "a count that is too high": lambda desk: edit(desk, "tr:worker-states", "w1", held=9),
    "a count that is too low": lambda desk: edit(desk, "tr:worker-states", "w1", held=0),
    "a slot of no call": lambda desk: desk.redis.zadd("tr:slots:w1", {"run_0.gone": 1}),
    "no slots": lambda desk: desk.redis.delete("tr:slots:w1"),
    "no order": lambda desk: desk.redis.delete(*desk.redis.keys("tr:room:*")),
    "no queue": lambda desk: desk.redis.delete("tr:queues"),
    "no pool": lambda desk: desk.redis.delete("tr:pools"),
    "no tools": lambda desk: desk.redis.delete(*desk.redis.keys("tr:pool-tools:*")),
    "no worker": lambda desk: desk.redis.delete("tr:worker-states"),
    "wrong totals": lambda desk: edit(desk, "tr:pools", *desk.redis.hkeys("tr:pools"), open=-5),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_heartbeats_correct_any_mistake_in_the_count_of_slots(desk, fleet, mistake):
    how = {"slots": 3, "started_at": datetime.now(UTC)}
    fleet.join("w1", WORK, **how)
    (running,) = desk.start(WORK)
    fleet.take()
    MISTAKES[mistake](desk)
    for _ in range(2):
        desk.renew(running)
        if not fleet.beat("w1"):
            fleet.join("w1", WORK, **how)
    desk.fire("slots", "")
    desk.start(*[WORK] * 5)
    assert len(fleet.take()) == 2


@pytest.mark.parametrize("keys", ["fair-line:*", "fair-customers:*", "fair-tenants:*", "queues"])
def test_waiting_calls_whose_lane_is_damaged_are_found_again(desk, fleet, keys):
    ids = desk.start(WORK, WORK, customer="a") + desk.start(WORK, customer="b")
    desk.redis.delete(*desk.redis.keys(f"tr:{keys}"))
    fleet.join("w1", WORK, slots=3)
    for _ in ids:
        desk.redis.delete("tr:sweep")
        desk.turns.sweep()
        fleet.take()
    assert sorted(fleet.running) == sorted(ids)


def test_a_free_slot_goes_to_the_tenant_and_then_the_customer_who_holds_fewest(desk, fleet):
    """One customer's calls never end, so counting starts would give them every slot."""
    fleet.join("w1", WORK, slots=13)
    owners = {}
    for tenant, customer in (("a", "quick"), ("a", "slow"), ("b", "only")):
        owners |= dict.fromkeys(
            desk.start(*[WORK] * 99, tenant=tenant, customer=customer), customer
        )
    for _ in range(80):
        fleet.take()
        fleet.finish(next(id for id in fleet.running if owners[id] != "slow"))
    fleet.take()
    assert Counter(map(owners.get, fleet.running)) == {"quick": 3, "slow": 3, "only": 6}


@pytest.mark.parametrize(("slots", "for_low_work"), [(3, 3), (4, 3), (19, 18), (30, 27)])
@pytest.mark.parametrize("tenant", ["acme", "other"])
def test_low_work_leaves_slots_for_a_customer_with_nothing_running(
    desk, fleet, slots, for_low_work, tenant
):
    fleet.join("w1", WORK, slots=slots)
    desk.start(*[WORK] * 40, customer="bulk", low_priority=True)
    desk.start(WORK, customer="also bulk", low_priority=True)
    assert len(fleet.take()) == for_low_work
    first, _ = desk.start(WORK, WORK, tenant=tenant, customer="ana")
    assert fleet.take() == [first] * (slots > for_low_work)


def test_a_customer_gets_every_slot_once_nobody_else_has_used_the_queue_for_a_while(desk, fleet):
    fleet.join("w1", WORK, slots=20)
    (other,) = desk.start(WORK, customer="other")
    desk.start(*[WORK] * 30, customer="ana")

    def ten_minutes_later():
        edit(desk, "tr:queues", "default", others_used_at=0)
        desk.turns.sweep()
        return len(fleet.take())

    assert (len(fleet.take()), ten_minutes_later()) == (18, 0)
    fleet.finish(other)
    assert (len(fleet.take()), ten_minutes_later()) == (1, 2)


def test_a_probe_does_not_cost_a_lone_customer_the_reserved_slots(desk, fleet):
    fleet.join("w1", WORK, slots=4)
    (probe,) = desk.start(PROBE, tenant="doctor")
    assert fleet.take() == [probe]
    fleet.finish(probe)
    assert desk.start(*[WORK] * 4) == fleet.take()


def run_until_all_end(desk, fleet, crashers, workers=("w1",)):
    """Each worker that starts one of `crashers` dies and is restarted. Gives the crashes."""
    crashes = 0
    for name in workers:
        fleet.join(name, SAFE, slots=100)
    while fleet.take() or fleet.running:
        for name in {fleet.running[id] for id in crashers if id in fleet.running}:
            fleet.crash(name)
            fleet.join(name, SAFE, slots=100)
            crashes += 1
        for id in list(fleet.running):
            fleet.finish(id)
    return crashes


@pytest.mark.parametrize(
    ("places", "workers"), [([0], "a"), ([99], "a"), ([3, 70], "a"), ([41], "abc")]
)
def test_only_a_call_that_crashes_its_worker_fails(desk, fleet, places, workers):
    ids = desk.start(*[SAFE] * 100)
    crashers = [ids[place] for place in places]
    assert run_until_all_end(desk, fleet, crashers, workers) <= 11 * len(crashers)
    ended = {id: desk.call(id).status for id in ids}
    assert ended == {id: "lost" if id in crashers else "succeeded" for id in ids}
    desk.start(*[SAFE] * 100 * len(workers))
    assert len(fleet.take()) == 100 * len(workers)


def test_a_worker_is_emptied_for_suspects_while_the_others_go_on(desk, fleet):
    suspects = desk.start(*[SAFE] * 4)
    for _ in range(2):
        fleet.join("dies", SAFE, slots=4)
        assert sorted(fleet.take()) == suspects
        if desk.stored(suspects[0]).get("crashes"):
            fleet.join("b", SAFE, slots=20)
            desk.start(SAFE)
            fleet.join("a", SAFE, slots=30)
            (earlier,) = desk.start(SAFE)
            fleet.take()
        fleet.crash("dies")
    later = desk.start(*[SAFE] * 3)
    assert (fleet.take(), fleet.on("a")) == (later, [earlier])
    fleet.finish(earlier)
    assert (fleet.take(), fleet.on("a")) == (suspects[:2], suspects[:2])


def test_a_crash_among_neighbours_still_leaves_an_effect_in_doubt(desk, fleet):
    fleet.join("w1", WORK, slots=2)
    ids = desk.start(WORK, WORK)
    fleet.take()
    fleet.crash("w1")
    assert [(call.status, call.in_doubt) for call in map(desk.call, ids)] == [("lost", True)] * 2


def test_a_call_that_kills_every_worker_before_the_claim_ends(desk, fleet):
    (id,) = desk.start(WORK)
    for _ in range(6):
        fleet.join("w1", WORK)
        assert desk.pop() == id
        fleet.crash("w1")
    call = desk.call(id)
    assert (call.status, call.error.type, call.in_doubt) == ("lost", "never_claimed", False)


def test_placing_takes_as_many_commands_with_1000_workers_and_10000_customers_as_with_10(
    desk, fleet
):
    async def start(customers):
        for customer in customers:
            run = desk.new_run(customer=f"c{customer}")
            turn, _ = desk.turn(run.id, WORK, WORK)
            plan = Plan(tools=["*"], given_ids=[call.tool_call_id for call in turn.calls])
            yield desk.ledger.runs.create(replace(run, plan=plan, turn=turn))

    async def start_all(customers):
        await asyncio.gather(*[creating async for creating in start(customers)])

    def commands_to_free_a_slot_and_fill_it():
        id = desk.pop("w0")
        desk.claim(id, worker="w0")
        time.sleep(0.002)  # An attempt of 0 ms adds to one counter fewer.
        desk.redis.config_resetstat()
        desk.finish(id)
        assert desk.redis.info("commandstats")["cmdstat_lpush"]["calls"] == 1
        return sum(stats["calls"] for stats in desk.redis.info("commandstats").values())

    counts = []
    for workers, customers in ((10, 20), (1000, 11_000)):
        desk.redis.flushall()
        desk.wait(start_all(range(customers)))
        for number in range(workers):
            fleet.join(f"w{number}", WORK)
        counts.append(commands_to_free_a_slot_and_fill_it())
    assert counts[0] == counts[1]


TOOLS = [OLD, NEW, spec("other"), spec("slow", queue="slow")]
OFFERS = st.sampled_from([[0], [1], [0, 2], [1, 2], [2], [3], [0, 3]])
NAMES, ANY = st.sampled_from(["w1", "w2", "w3"]), st.integers(0, 50)
OWNERS = st.fixed_dictionaries(
    {
        "tenant": st.sampled_from("ab"),
        "customer": st.sampled_from([None, "x"]),
        "low_priority": st.booleans(),
    }
)
STEPS = st.one_of(
    st.tuples(st.just("join"), NAMES, OFFERS, st.integers(1, 5)),
    st.tuples(st.just("start"), st.sampled_from(TOOLS), st.integers(1, 6), OWNERS),
    st.tuples(st.sampled_from(["finish", "cancel"]), ANY),
    st.tuples(st.sampled_from(["crash", "miss"]), NAMES),
)


@settings(max_examples=EXAMPLES)
@given(steps=st.lists(STEPS, min_size=8, max_size=25))
def test_no_call_waits_while_a_worker_that_may_take_it_has_a_slot_that_it_may_use(desk, steps):
    desk.redis.flushall()
    fleet, offers, asked, waiting, users = Fleet(desk), {}, {}, [], {}

    def workers_of(queue):
        return [name for name in fleet.slots if any(tool.queue == queue for tool in offers[name])]

    def may_take(tool):
        named = [w for w in workers_of(tool.queue) if tool.name in (t.name for t in offers[w])]
        return [name for name in named if tool in offers[name]] or named

    def free(name):
        return fleet.slots[name] - len(fleet.on(name))

    def may_use_a_slot(tool, user, low):
        slots = sum(fleet.slots[name] for name in workers_of(tool.queue))
        if slots < 4 or sum(map(free, workers_of(tool.queue))) > max(slots // 10, 1):
            return True
        holders = {asked[id][1] for id in fleet.running if asked[id][0].queue == tool.queue}
        return not low and (user not in holders or users[tool.queue] == {user})

    for step in steps:
        match step:
            case "join", name, numbers, slots if name not in fleet.slots:
                offers[name] = tools = [TOOLS[number] for number in numbers]
                fleet.join(name, *tools, slots=slots, queues=sorted({t.queue for t in tools}))
            case "start", tool, count, owner:
                user = (owner["tenant"], owner["customer"])
                users.setdefault(tool.queue, set()).add(user)
                waiting += (ids := fleet.start(*[tool] * count, **owner))
                asked |= dict.fromkeys(ids, (tool, user, owner["low_priority"]))
            case "finish", number if fleet.running:
                fleet.finish(list(fleet.running)[number % len(fleet.running)])
            case "cancel", number if waiting:
                desk.calls.cancel(waiting.pop(number % len(waiting)), tenant=None, by="ops")
            case "crash", name if name in fleet.slots:
                fleet.crash(name)
            case "miss", name if name in fleet.slots and fleet.on(name):
                fleet.finish(fleet.on(name)[0])
                if id := desk.pop(name):
                    desk.fire("call", id)
                    fleet.beat(name)
        for id in fleet.take():
            waiting.remove(id)
            assert fleet.running[id] in may_take(asked[id][0])
        assert all(free(name) >= 0 for name in fleet.slots)
        for id in waiting:
            assert not (any(map(free, may_take(asked[id][0]))) and may_use_a_slot(*asked[id]))

    for id in waiting:
        desk.calls.cancel(id, tenant=None, by="ops")
    for id in list(fleet.running):
        fleet.finish(id)
    kinds = ("fair", "shares", "slots:", "ready-calls")
    assert [key for kind in kinds for key in desk.redis.keys(f"tr:{kind}*")] == []
