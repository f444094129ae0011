"""Calls of a tool with `batch`, which share a slot and a permit."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, RETRY, STOPPED, TIMED_OUT, spec
from toolrelay.ledger.work import Grant, Load
from toolrelay.records.ids import new_token
from toolrelay.records.policy import BatchPolicy
from toolrelay.redis.errors import Conflict

PLAIN = spec("plain")


def batched(size=4, **policy):
    return spec("embed", idempotent=True, batch=BatchPolicy(max_size=size, max_wait=60), **policy)


EMBED = batched()


def ask(desk, leader, token, worker="w1", max_wait=0):
    size = desk.specs[leader].batch.max_size
    return desk.script(
        "gather_batch", id=leader, token=token, worker=worker, max_size=size, max_wait=max_wait
    )


def gather(desk, worker="w1"):
    leader, token = desk.pop(worker), new_token()
    return token, [leader, *ask(desk, leader, token, worker)["others"]]


def start(desk, worker="w1"):
    """Gather the worker's next batch, and claim it. Gives the calls that started."""
    token, ids = gather(desk, worker)
    return [id for id in ids if isinstance(desk.claim(id, worker=worker, batch=token), Grant)]


def finish(desk, ids, outcome=DONE, **options):
    for id in ids:
        desk.finish(id, outcome, **options)


def test_calls_share_a_slot_though_others_are_free_and_tenants_never_do(desk):
    desk.register("w1", EMBED, slots=20)
    ours, theirs = desk.start(*[EMBED] * 6), desk.start(EMBED, EMBED, tenant="other")
    assert desk.messages() == [ours[0], ours[4], theirs[0]]
    assert [start(desk) for _ in range(3)] == [ours[:4], ours[4:], theirs]
    assert desk.redis.zcard("tr:slots:w1") == 3
    finish(desk, ours + theirs)
    assert [desk.call(id).attempts[0].batch_size for id in ours] == [4, 4, 4, 4, 2, 2]
    assert desk.redis.zcard("tr:slots:w1") == 0


def test_a_batch_waits_until_it_is_full_and_a_replay_gives_the_same_calls(desk):
    desk.register("w1", EMBED)
    leader, second = desk.start(EMBED, EMBED)
    assert 0 < ask(desk, leader, "t", max_wait=60_000)["wait"] <= 60_000
    later = desk.start(EMBED, EMBED, EMBED)
    replies = [ask(desk, leader, "t", max_wait=60_000) for _ in range(2)]
    assert replies == [{"others": [second, *later[:2]]}] * 2
    assert not ask(desk, leader, "duplicate")["others"]
    assert desk.call(second).attempts == []


def test_a_backlog_is_taken_in_full_batches_and_counts_as_few_slots(desk):
    tool = batched(64)
    desk.register("w1", tool, slots=0)
    ids = [id for _ in range(10) for id in desk.start(*[tool] * 64)]
    assert [queue.demand for queue in desk.stats.queues()] == [10]
    desk.register("w1", tool, slots=50)
    while desk.redis.zcard("tr:slots:w1") < 10:
        desk.turns.sweep()
    batches = [start(desk) for _ in range(10)]
    assert ([len(batch) for batch in batches], desk.messages()) == ([64] * 10, [])
    assert [queue.demand for queue in desk.stats.queues()] == [10]
    finish(desk, ids)
    assert [queue.demand for queue in desk.stats.queues()] == [0]


@pytest.mark.parametrize(
    ("size", "calls", "slots"),
    [(3, 9, 3), (3, 10, 4), (64, 1664, 26), (256, 1280, 5), (512, 1536, 3), (600, 1201, 3)],
)
def test_demand_is_the_batches_that_a_backlog_fills(desk, size, calls, slots):
    tool = batched(size)
    desk.register("w1", tool, slots=0)
    for made in range(0, calls, 128):
        desk.start(*[tool] * min(128, calls - made))
    assert [(queue.depth, queue.demand) for queue in desk.stats.queues()] == [(calls, slots)]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_the_slot_and_the_permit_are_held_until_the_last_call_has_left(desk, order):
    tool = batched(max_concurrency=1)
    desk.register("w1", tool, PLAIN)
    ids = desk.start(tool, tool, tool)
    assert start(desk) == ids
    [waiting] = desk.start(PLAIN)
    for place in order:
        desk.catalog.heartbeat("w1", Load(1, busy=0))
        desk.renew(ids[place])
        assert (desk.messages(), desk.redis.scard("tr:permits:embed")) == ([], 1)
        desk.finish(ids[place], STOPPED if place == order[0] else DONE)
    assert (desk.messages(), desk.redis.scard("tr:permits:embed")) == ([waiting], 0)


@pytest.mark.parametrize(
    "limit",
    [
        {"max_concurrency": 1},
        {"rate_limit": "1/h"},
        {"limit": {"name": "gpu", "max_concurrency": 1}},
        {"limit": {"name": "gpu", "max_concurrency": 1}, "max_concurrency": 1},
    ],
)
def test_a_batch_counts_once_and_the_held_calls_make_up_the_next(desk, limit):
    tool = batched(**limit)
    desk.register("w1", tool, slots=20)
    ids = desk.start(*[tool] * 10)
    assert [start(desk) for _ in range(3)] == [ids[:4], [], []]
    assert {desk.call(id).waiting_for for id in ids[4:]} == {"limit"}
    finish(desk, ids[:4])
    if "rate_limit" in limit:
        desk.redis.delete("tr:starts:embed")
        desk.fire("held", "embed")
    assert start(desk) == ids[4:8]
    assert desk.messages() == []


def test_a_customers_own_limit_counts_each_call(desk):
    tool = batched(max_concurrency_per_customer=2)
    desk.register("w1", tool, slots=20)
    many, one = desk.start(tool, tool, tool, customer="a"), desk.start(tool, customer="b")
    assert start(desk) == many[:2] + one


def test_the_followers_of_a_cancelled_leader_get_another_at_the_next_sweep(desk):
    desk.register("w1", EMBED, slots=20)
    leader, *followers = desk.start(EMBED, EMBED, EMBED)
    desk.calls.cancel(leader, tenant=None, by="me")
    desk.turns.sweep()
    assert start(desk) == followers


def test_a_leader_that_is_cancelled_or_invalid_leaves_its_slot_to_the_others(desk):
    desk.register("w1", EMBED, PLAIN)
    desk.start(EMBED, EMBED, EMBED)
    token, (leader, second, third) = gather(desk)
    [waiting] = desk.start(PLAIN)
    desk.calls.cancel(leader, tenant=None, by="me")
    desk.calls.cancel(third, tenant=None, by="me")
    assert isinstance(desk.claim(second, batch=token), Grant)
    assert desk.messages() == []
    desk.finish(second)
    assert desk.messages() == [waiting]


def test_calls_gathered_by_a_worker_that_vanishes_go_to_another(desk):
    desk.register("w1", EMBED, slots=20)
    ids = desk.start(EMBED, EMBED, EMBED)
    gather(desk)
    desk.register("w2", EMBED, slots=20)
    desk.fire("worker", "w1")
    for id in ids[1:]:
        desk.fire("call", id)
    assert start(desk, "w2") == ids


def test_a_call_that_hangs_its_batches_is_found_at_no_cost_to_the_others(desk):
    tool = batched(8, max_attempts=1)
    desk.register("w1", tool)
    ids = desk.start(*[tool] * 8)
    sizes = []
    while desk.messages():
        batch = start(desk)
        sizes.append(len(batch))
        finish(desk, batch, replace(TIMED_OUT, retry_after=0) if ids[5] in batch else DONE)
    assert sorted(sizes) == [1, 1, 2, 2, 4, 4, 8]
    assert [id for id in ids if desk.call(id).status != "succeeded"] == [ids[5]]


@pytest.mark.parametrize(("batches", "ejected"), [(4, []), (5, ["embed"])])
def test_a_batch_that_fails_counts_once_towards_ejection(desk, batches, ejected):
    tool = batched(8, max_attempts=1)
    for name in ("w1", "w2"):
        desk.register(name, tool, slots=30 if name == "w1" else 1)
    for _ in range(batches):
        desk.start(*[tool] * 8)
        finish(desk, start(desk), CRASHED)
    for name, slots in (("w1", 0), ("w2", 1)):
        desk.catalog.heartbeat(name, Load(slots))
    desk.start(tool)
    finish(desk, start(desk, "w2"))
    assert {worker.name: worker.ejected for worker in desk.catalog.workers()}["w1"] == ejected


def test_sizes_are_counted_and_the_time_is_divided(desk):
    desk.register("w1", EMBED)
    ids = desk.start(*[EMBED] * 5)
    batch = start(desk)
    for id in batch:
        [attempt] = desk.stored(id)["attempts"]
        desk.plant(id, attempts=[attempt | {"started_at": attempt["started_at"] - 400_000}])
    finish(desk, batch[:3])
    finish(desk, batch[3:], RETRY)
    finish(desk, start(desk))
    stats = desk.stats.tools(60).tools[0]
    assert (stats.batch_sizes, stats.mean_batch_size) == ({1: 1, 4: 1}, 2.5)
    assert desk.call(ids[4]).status == "succeeded"
    assert 400 <= desk.journal.usage(viewer=None, group_by=[]).usage[0].tool_seconds < 460


@pytest.mark.parametrize("seed", range(4))
def test_in_any_order_every_call_ends_within_the_limits_and_leaves_nothing_behind(desk, seed):
    dice, tool = random.Random(seed), batched(5, max_concurrency=2, max_attempts=2)
    desk.register("w1", tool, slots=3)
    ids, gathered, running = [], [], {}

    def take_a_step():
        if desk.messages() and dice.random() < 0.5:
            token, members = gather(desk)
            gathered.extend((id, token) for id in members)
        elif gathered and dice.random() < 0.7:
            id, token = gathered.pop(dice.choice([0, 0, -1]))
            if isinstance(desk.claim(id, batch=token), Grant):
                running[id] = token
        elif running:
            del running[id := dice.choice(list(running))]
            outcome = dice.choice([DONE, DONE, CRASHED, TIMED_OUT])
            desk.finish(id, replace(outcome, retry_after=0))
        desk.turns.sweep()
        assert len(set(running.values())) == desk.redis.scard("tr:permits:embed") <= 2
        assert len(set(running.values())) <= desk.redis.zcard("tr:slots:w1") <= 3

    for _ in range(12):
        ids += desk.start(*[tool] * dice.randint(1, 6))
        with suppress(Conflict):
            desk.calls.cancel(dice.choice(ids), tenant=None, by="me")
        for _ in range(dice.randrange(8)):
            take_a_step()
    while desk.messages() or gathered or running:
        take_a_step()
    assert [id for id in ids if not desk.call(id).ended] == []
    kinds = ("batch*", "open-batch:*", "permits:*", "released:*", "slots:*")
    assert [key for kind in kinds for key in desk.redis.keys(f"tr:{kind}")] == []
