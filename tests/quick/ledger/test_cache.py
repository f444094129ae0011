"""The cache of results, and equal calls that are under way together."""

import asyncio
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, REFUSED, Desk, spec
from toolrelay.ledger.work import Grant
from toolrelay.records.ids import new_token
from toolrelay.records.outcome import Asking
from toolrelay.records.policy import CachePolicy
from toolrelay.testing import RedisServer


def cached(seconds=600, per_customer=True, **policy):
    cache = CachePolicy(seconds=seconds, per_customer=per_customer)
    return spec(idempotent=True, cache=cache, **{"max_attempts": 1, **policy})


OWN, SHARED = cached(), cached(per_customer=False)


def listed(desk):
    """A worker that serves another queue, so that nothing is placed on it."""
    desk.register("w1", queues=["other"])
    return desk


@pytest.fixture
def desk(desk):
    return listed(desk)


def text(size):
    return replace(DONE, content="x" * size, result=f'"{"x" * size}"')


def ask(desk, tool=OWN, outcome=DONE, **fields):
    """One call, run only if it is granted."""
    (id,) = desk.start(tool, **fields)
    if isinstance(desk.claim(id), Grant):
        desk.finish(id, outcome)
    return desk.call(id)


def cache_keys(desk):
    deadlines = desk.redis.zrange("tr:deadlines", 0, -1)
    return desk.redis.keys("tr:cache*") + [each for each in deadlines if each.startswith("cache")]


def key_of(desk):
    (key,) = desk.redis.zrange("tr:cache-order", 0, -1) or desk.redis.hkeys("tr:cache-owners")
    return key


def test_a_hit_has_the_result_and_counts_in_no_failure_rate_or_latency(desk):
    ask(desk, outcome=CRASHED)
    first, hit = ask(desk), ask(desk)
    assert (first.cached, hit.cached, hit.attempts, hit.duplicate_of) == (False, True, [], None)
    assert (hit.status, hit.result, hit.content) == ("succeeded", "done", "done")
    assert desk.events(hit.id)[-1].details["cached"] is True
    counts = desk.stats.totals().tools["work"]
    stats = counts.tool_stats("work")
    assert (stats.calls, stats.cached, stats.failure_rate) == (3, 1, 0.5)
    assert (counts.histogram("duration").count, counts.histogram("wait").count) == (2, 2)


@pytest.mark.parametrize(
    ("other", "is_shared"),
    [
        ({"arguments": '{"a": 1}'}, False),
        ({"tenant": "other"}, False),
        ({"customer": "ben"}, True),
        ({"customer": None}, True),
        ({"context": {"user": 2}}, True),
        ({"secrets": {"token": "another"}}, True),
        ({"secrets": {}}, True),
    ],
)
def test_nobody_gets_anothers_result_unless_the_tool_says_so(desk, other, is_shared):
    own = {"customer": "ana", "context": {"user": 1}, "secrets": {"token": "hers"}}
    for tool in (OWN, SHARED):
        ask(desk, tool, **own)
        assert ask(desk, tool, **own).cached
        assert ask(desk, tool, **own | other).cached == (is_shared and tool is SHARED)


def test_each_build_and_version_has_its_own_results(desk):
    for name, build in (("w1", "one"), ("w2", "one"), ("w3", "two")):
        desk.register(name, queues=["other"], build=build)
    ask(desk)
    ids = desk.start(OWN, OWN, OWN, cached(version="2"))
    workers = ("w2", "w3", "unlisted", "w1")
    claims = [desk.claim(id, worker=name) for id, name in zip(ids, workers, strict=True)]
    assert [isinstance(claim, Grant) for claim in claims] == [False, True, True, True]


def test_a_thousand_equal_calls_run_once_and_never_return_to_a_worker(desk):
    tool = cached(seconds=0.001)
    ids = [id for _ in range(10) for id in desk.start(*[tool] * 100, conversation_id="talk")]
    bid = desk.bid(ids[0])

    async def claim_all():
        bids = [replace(bid, call_id=id, stamp=None, token=new_token()) for id in ids[1:]]
        return await asyncio.gather(*map(desk.ledger.attempts.claim, bids))

    desk.claim(ids[0])
    assert {state.waiting_for for state in desk.wait(claim_all())} == {"duplicate"}
    desk.finish(ids[0])
    while desk.stats.totals().open_calls:
        desk.fire("cache_owner", key_of(desk))
        assert desk.ready() == []
    calls = [call for id in ids[::100] for call in desk.run(id).calls]
    assert [(call.result, call.cached) for call in calls] == [("done", id != ids[0]) for id in ids]
    assert not ask(desk, tool).cached  # It came too late.


@pytest.mark.parametrize("outcome", [CRASHED, REFUSED])
def test_a_failure_is_given_to_nobody_and_calls_do_not_all_fail_in_turn(desk, outcome):
    first, second, *rest = desk.start(*[OWN] * 5)
    for owner, waiting in ((first, [second, *rest]), (second, rest)):
        assert isinstance(desk.claim(owner), Grant)
        assert {desk.claim(id).waiting_for for id in waiting} == {"duplicate"}
        desk.finish(owner, outcome)
    assert all(isinstance(desk.claim(id), Grant) for id in rest)
    for id in rest:
        desk.finish(id, outcome)
    assert cache_keys(desk) == []


@pytest.mark.parametrize("how", ["lost", "cancelled", "damaged", "held", "asks"])
def test_the_waiting_calls_go_on_whatever_becomes_of_the_first(desk, how):
    tool = cached(max_attempts=1 if how == "lost" else 2)
    (first,), waiting = desk.start(tool), desk.start(tool, tool)
    for id in (first, *waiting):
        desk.claim(id)
    key = key_of(desk)
    if how == "lost":
        desk.fire("call", first)
    elif how == "asks":
        desk.finish(first, replace(DONE, question=Asking("Which?", None, 60)))
        desk.completions.answer(first, text(3), by="ana", person=None)
    elif how == "damaged":
        desk.redis.hdel(f"tr:run:{first.partition('.')[0]}", "call:c0")
    else:
        desk.finish(first, CRASHED)
        desk.fire("cache_owner", key)
        assert desk.call(waiting[0]).waiting_for == "duplicate"  # It has another attempt.
        if how == "cancelled":
            desk.calls.cancel(first, tenant=None, by="ops")
        else:
            desk.plant(first, waiting_for="limit")
    if how != "asks":
        desk.fire("cache_owner", key)
    desk.work(waiting[0])
    desk.claim(waiting[1])
    assert (desk.call(waiting[1]).cached, desk.call(waiting[1]).result) == (True, "done")


def test_a_call_that_is_cancelled_while_it_waits_disturbs_no_other(desk):
    first, cancelled, other = desk.start(OWN, OWN, OWN)
    for id in (first, cancelled, other):
        desk.claim(id)
    desk.calls.cancel(cancelled, tenant=None, by="ops")
    desk.finish(first)
    assert [(call.status, call.cached) for call in desk.run(first).calls] == [
        ("succeeded", False),
        ("cancelled", False),
        ("succeeded", True),
    ]


def test_a_hit_needs_no_place_under_a_limit_but_waits_for_approval_and_a_pause(desk):
    tool = cached(rate_limit="1/h", approval=True)

    def approved():
        (id,) = desk.start(tool)
        assert desk.claim(id).waiting_for == "approval"
        desk.calls.decide(id, tenant=None, approved=True, by="ops")
        return id

    desk.work(approved())
    assert desk.claim(approved()).status == "succeeded"
    desk.script("pause_tool", tool="work", paused=True, by="ops")
    assert desk.claim(approved()).waiting_for == "limit"


def test_an_operators_retry_runs_and_replaces_the_result(desk):
    ask(desk)
    desk.work(desk.calls.retry(ask(desk).id, tenant=None).id, text(3))
    assert ask(desk).result == "xxx"


def test_a_result_expires_no_later_than_its_run_and_leaves_nothing(url):
    with Desk(url, retention_seconds=60) as desk:
        ended_at = ask(listed(desk)).ended_at.timestamp() * 1000
        assert desk.deadline("cached", key_of(desk)) == pytest.approx(ended_at + 60_000, abs=1)
        desk.fire("cached", key_of(desk))
        assert cache_keys(desk) == []
        assert not ask(desk).cached


def test_a_full_cache_drops_what_was_used_longest_ago(url):
    with Desk(url, cache_bytes=35_000) as desk:
        listed(desk)

        def is_hit(name, size=10_000):
            return ask(desk, outcome=text(size), arguments=f'"{name}"').cached

        assert [is_hit(name) for name in "abcad"] == [False, False, False, True, False]
        assert [is_hit("huge", 40_000) for _ in range(2)] == [False, False]
        assert [is_hit(name) for name in "acdb"] == [True, True, True, False]
        assert sum(map(desk.redis.memory_usage, desk.redis.keys("tr:cache:*"))) < 35_000


def test_the_cache_takes_at_most_a_tenth_of_redis(tmp_path):
    """On a Redis of its own, since earlier tests leave the shared one using more memory."""
    config = {"appendfsync": "no", "maxmemory": "30000000"}
    with RedisServer(tmp_path, config) as server, Desk(server.url) as desk:
        listed(desk)
        for number in range(5):
            ask(desk, outcome=text(900_000), arguments=str(number))
        assert desk.redis.zcard("tr:cache-order") == 3


@pytest.mark.parametrize("archived", [False, True])
@pytest.mark.parametrize("by", ["customer", "conversation_id", "run_id"])
def test_an_erasure_reaches_the_cache(desk, archived, by):
    ask(desk, SHARED, customer="ben", arguments="1")
    first = ask(desk, SHARED, customer="ana", conversation_id="talk")
    desk.end_runs()
    if archived:
        desk.archive()
    wanted = {"customer": "ana", "conversation_id": "talk", "run_id": first.run_id}
    assert desk.erase(**{by: wanted[by]}).completed_at
    assert len(desk.redis.keys("tr:cache:*")) == 1
    assert not ask(desk, SHARED, customer="ben").cached
    assert ask(desk, SHARED, customer="cy", arguments="1").cached


def test_a_call_that_ends_while_its_run_is_erased_leaves_no_result(desk):
    (first,), (other,) = desk.start(SHARED, customer="ana"), desk.start(SHARED, customer="ben")
    desk.claim(first)
    desk.claim(other)
    desk.erase(customer="ana")
    desk.finish(first)
    assert (desk.ready(), cache_keys(desk)) == ([other], [])


def test_a_result_in_the_store_is_shared_only_within_its_customer(keeper):
    large = text(100_000)
    ask(listed(keeper), SHARED, large, customer="ana")
    hit = ask(keeper, SHARED, customer="ana")
    assert (hit.cached, hit.content, hit.result) == (True, large.content, large.content)
    assert int(keeper.redis.hget("tr:cache-sizes", "total")) < 2000
    assert not ask(keeper, SHARED, customer="ben").cached


def test_a_result_with_a_note_for_its_conversation_is_not_kept(desk):
    ask(desk, outcome=replace(DONE, content="The server has restarted. done", has_note=True))
    assert cache_keys(desk) == []


def test_a_redis_that_was_restored_forgets_its_results(desk):
    ask(desk)
    desk.redis.hset("tr:storage", "behind", 5)
    desk.script("end_catching_up", behind=5, server=desk.redis.info("server")["run_id"])
    desk.turns.sweep()
    assert cache_keys(desk) == []


@pytest.mark.parametrize("key", [":*", "-order", "-sizes", "-by-run"])
def test_a_lost_key_costs_at_most_a_hit(url, key):
    with Desk(url, cache_bytes=2500) as desk:
        ask(listed(desk))
        desk.redis.delete(*desk.redis.keys(f"tr:cache{key}"))
        for arguments in ("{}", "1", "2", "3"):
            assert ask(desk, arguments=arguments).result == "done"
        assert ask(desk, arguments="3").cached
