"""The rules for repeats that depend on time, on order or on an erasure."""

import json

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, REFUSED, RETRY, STOPPED, TIMED_OUT, spec
from toolrelay import Dedupe, ToolDefinitionError
from toolrelay.ledger import forks
from toolrelay.ledger.work import Grant
from toolrelay.redis.errors import Conflict

MINUTE = 60_000
PLAIN = spec()
SAFE = spec(idempotent=True, max_attempts=1)


def ask(desk, tool=PLAIN, outcome=None, **fields):
    """Ask for a call, and end it so if it runs."""
    (id,) = desk.start(tool, **{"conversation_id": "talk", **fields})
    if isinstance(desk.claim(id), Grant):
        desk.finish(id, outcome or DONE)
    return desk.call(id)


def ran(call):
    return bool(call.attempts)


def age(desk, minutes):
    """Make every entry so much older."""
    for key in desk.redis.keys("tr:dedupe:*"):
        entry = json.loads(desk.redis.get(key))
        if isinstance(entry, list):
            entry[2] -= minutes * MINUTE
        else:
            for timed in filter(None, (entry, entry.get("told"))):
                timed["at"] -= minutes * MINUTE
        desk.redis.set(key, json.dumps(entry), keepttl=True)


def test_without_user_messages_a_failure_stops_its_repeats_for_five_minutes(desk):
    first = ask(desk, outcome=CRASHED)
    age(desk, 4)
    refused = ask(desk)
    assert (ran(refused), refused.error.type) == (False, "already_done")
    assert "4 minutes ago" in refused.content
    age(desk, 1)
    assert ask(desk).idempotency_key == first.idempotency_key
    assert ask(desk).idempotency_key != first.idempotency_key


@pytest.mark.parametrize(
    ("later", "runs"),
    [
        ({"said": "b"}, True),
        ({"said": "a", "spoke": True}, True),
        ({"said": "a"}, False),  # The same history, sent again.
    ],
)
def test_with_user_messages_only_a_new_one_lets_a_failed_call_run(desk, later, runs):
    ask(desk, outcome=CRASHED, said="a", spoke=True)
    age(desk, 60)
    assert ran(ask(desk, **later)) == runs


def test_a_message_from_before_the_failure_does_not_count(desk):
    (first,) = desk.start(PLAIN, conversation_id="talk", said="a")
    (second,) = desk.start(PLAIN, conversation_id="talk", said="b")
    desk.work(first, CRASHED)
    assert desk.claim(second).status == "tool_error"


@pytest.mark.parametrize("outcome", [RETRY, REFUSED, DONE])
def test_a_call_that_did_nothing_or_succeeded_can_be_made_again_under_a_new_key(desk, outcome):
    tool = spec(max_attempts=1)
    first, second = ask(desk, tool, outcome), ask(desk, tool)
    assert ran(second)
    assert second.idempotency_key != first.idempotency_key


def test_marking_the_tool_idempotent_lets_its_failed_calls_run(desk):
    ask(desk, outcome=CRASHED)
    assert ran(ask(desk, SAFE))


def test_resolving_a_refusal_resolves_the_failure_and_cannot_be_contradicted(desk):
    first, refused, other = ask(desk, outcome=CRASHED), ask(desk), ask(desk)
    desk.calls.resolve(refused.id, tenant=None, happened=True, by="ana")
    assert desk.call(first.id).resolution.happened
    with pytest.raises(Conflict, match="the other way"):
        desk.calls.resolve(other.id, tenant=None, happened=False, by="bo")
    assert "already done" in ask(desk).content
    age(desk, 5)
    new = ask(desk)
    assert ran(new)
    assert new.idempotency_key != first.idempotency_key


@pytest.mark.parametrize("tool", [PLAIN, SAFE], ids=["plain", "idempotent"])
def test_equal_calls_of_one_turn_are_separate_effects_with_their_own_keys(desk, tool):
    def keys(outcome, count):
        ids = desk.start(*[tool] * count, conversation_id="talk")
        for id in ids:
            desk.work(id, outcome)
        age(desk, 5)
        return [desk.call(id).idempotency_key for id in ids]

    failed = keys(CRASHED, 2)
    assert keys(CRASHED, 2) == failed
    *kept, new = keys(DONE, 3)
    assert kept == failed
    assert len({*failed, new, *keys(DONE, 1)}) == 4


def test_a_key_goes_to_no_other_person_who_shares_a_conversation_id(desk):
    first = ask(desk, SAFE, CRASHED, context={"user": "ana"})
    assert ask(desk, SAFE, context={"user": "ben"}).idempotency_key != first.idempotency_key
    assert ask(desk, SAFE, context={"user": "ana"}).idempotency_key == first.idempotency_key


def test_a_customers_key_outlasts_a_change_of_context(desk):
    first = ask(desk, SAFE, CRASHED, customer="ana", context={"request": 1})
    again = ask(desk, SAFE, customer="ana", context={"request": 2})
    assert again.idempotency_key == first.idempotency_key


@pytest.mark.parametrize(
    ("tool", "for_good"), [(PLAIN, False), (spec(dedupe=True), True), (spec(approval=True), True)]
)
def test_a_doubt_reaches_the_other_conversations_of_its_customer_and_context(desk, tool, for_good):
    mine = {"customer": "ana", "context": {"account": 1}}
    first = ask(desk, spec(dedupe=tool.dedupe), TIMED_OUT, **mine)

    def is_refused(conversation, **changes):
        call = ask(desk, tool, conversation_id=conversation, **mine | changes)
        return call.duplicate_of == first.id

    assert not is_refused("a", customer="ben")
    assert not is_refused("b", context={"account": 2})
    age(desk, 9)
    assert is_refused("c")
    age(desk, 1)
    assert is_refused("d") == for_good
    assert is_refused("talk")
    desk.calls.resolve(first.id, tenant=None, happened=True, by="ana")
    assert not is_refused("e")
    assert desk.redis.keys("tr:alike:*") == []


def test_given_calls_with_no_conversation_are_compared_for_an_hour(desk):
    ask(desk, spec("once", dedupe=True), scope="key")
    [entry] = desk.redis.keys("tr:dedupe:*")
    assert 3500 < desk.redis.ttl(entry) <= 3600
    ask(desk, outcome=TIMED_OUT, scope="key")
    age(desk, 59)
    assert ask(desk, scope="key").error.type == "already_done"
    age(desk, 1)
    assert ran(ask(desk, scope="key"))


def test_a_doubt_stays_with_the_conversation_that_an_unnamed_request_was_given(desk):
    first = ask(desk, outcome=TIMED_OUT, scope="key", conversation_id="run_1")
    age(desk, 600)
    assert ask(desk, conversation_id="run_1").duplicate_of == first.id
    assert ran(ask(desk, conversation_id="run_2"))


def test_the_repeat_of_a_doubt_keeps_its_key_however_late_it_is_resolved(desk):
    first = ask(desk, outcome=TIMED_OUT)
    desk.redis.delete(*desk.redis.keys("tr:unfinished:*"))  # As if expired.
    desk.calls.resolve(first.id, tenant=None, happened=False, by="ana")
    repeat = ask(desk)
    assert (ran(repeat), repeat.idempotency_key) == (True, first.idempotency_key)


def end_run(desk, call):
    desk.end_runs()
    return [f"tr:run:{call.run_id}", *desk.redis.keys("tr:dedupe:*")]


@pytest.mark.parametrize("dedupe", [False, True, Dedupe(arguments=[], context=["a"], seconds=60)])
def test_a_doubt_and_its_run_do_not_expire_until_it_is_resolved(desk, dedupe):
    (id,) = desk.start(spec(dedupe=bool(dedupe)), context={"a": 1})
    desk.claim(id, dedupe=dedupe)
    desk.finish(id, TIMED_OUT)
    call = desk.call(id)
    keys = end_run(desk, call)
    assert {desk.redis.ttl(key) for key in keys} == {-1}
    assert desk.deadline("purge", call.run_id) is None
    desk.calls.resolve(id, tenant=None, happened=True, by="ana")
    assert min(desk.redis.ttl(key) for key in keys) in (
        range(50, 61) if isinstance(dedupe, Dedupe) else range(600_000, 700_000)
    )
    assert desk.deadline("purge", call.run_id)


def test_erasing_its_customer_ends_a_doubt(desk):
    call = ask(desk, spec(dedupe=True), TIMED_OUT, customer="ana")
    run, *entries = end_run(desk, call)
    desk.erase(customer="ana")
    assert not desk.redis.exists(run, *desk.redis.keys("tr:alike:*"))
    assert min(map(desk.redis.ttl, entries)) > 0


def test_an_erasure_by_age_passes_over_a_doubt_in_a_run_that_was_archived(keeper):
    first = ask(keeper, outcome=CRASHED)
    keeper.end_runs()
    keeper.archive()
    retry = keeper.calls.retry(first.id, tenant=None)
    keeper.work(retry.id, TIMED_OUT)
    keeper.erase(older_than=0)
    assert keeper.call(retry.id).in_doubt


def test_an_erased_call_leaves_no_arguments_for_its_repeats(desk):
    def pay(note):
        arguments = json.dumps({"order": 1, "note": note})
        (id,) = desk.start(spec(dedupe=True), arguments=arguments, conversation_id="talk")
        if isinstance(desk.claim(id, dedupe=["order"]), Grant):
            desk.finish(id)
        return desk.call(id)

    first = pay("PRIVATE" + "é" * 5000)
    assert "PRIVATE" in pay("other").content
    desk.end_runs()
    desk.erase(run_id=first.run_id)
    assert "PRIVATE" not in str(desk.redis.mget(desk.redis.keys("tr:dedupe:*")))
    assert pay("other").error.type == "already_done"


def expire(desk, tool):
    (id,) = desk.start(tool, conversation_id="talk")
    desk.plant(id, queue_timeout=0)
    desk.fire("call", id)
    assert desk.call(id).status == "expired"
    return id


def retry_in_bulk(desk, id):
    retry = desk.calls.retry(id, tenant=None, in_bulk=True)
    return retry.id, isinstance(desk.claim(retry.id), Grant)


def test_a_bulk_retry_of_an_expired_call_does_not_run_if_it_succeeded_since(desk):
    expired = expire(desk, PLAIN)
    assert ran(ask(desk))
    assert not retry_in_bulk(desk, expired)[1]


@pytest.mark.parametrize("order", [sorted, reversed])
def test_of_several_expired_tries_at_one_call_a_bulk_retry_runs_one(desk, order):
    expired = [expire(desk, PLAIN) for _ in range(3)]
    retries = [desk.calls.retry(id, tenant=None, in_bulk=True).id for id in expired]
    assert sum(isinstance(desk.claim(id), Grant) for id in order(retries)) == 1


def test_a_model_does_not_run_what_a_retry_is_running(desk):
    retry, _ = retry_in_bulk(desk, expire(desk, PLAIN))
    assert f"under way as {retry}" in ask(desk).content


def test_a_model_shares_its_key_with_a_retry_of_an_idempotent_call(desk):
    retry, _ = retry_in_bulk(desk, expire(desk, SAFE))
    desk.finish(retry)
    assert ask(desk, SAFE).idempotency_key == desk.call(retry).idempotency_key


def test_a_bulk_retry_respects_dedupe_across_conversations(desk):
    across = Dedupe(arguments=[], per_customer=False, seconds=60)
    tool = spec(dedupe=True, max_attempts=1)
    for outcome in (RETRY, DONE):
        (id,) = desk.start(tool)
        desk.claim(id, dedupe=across)
        desk.finish(id, outcome)
    failed = desk.list_calls(failed=True).calls[0]
    retry = desk.calls.retry(failed.id, tenant=None, in_bulk=True)
    assert desk.claim(retry.id, dedupe=across).status == "succeeded"
    assert desk.call(retry.id).duplicate_of == id


def test_a_background_call_is_refused_while_the_first_still_waits_and_not_afterwards(desk):
    tool = spec(background=True)
    first, twin = desk.start(tool, tool, conversation_id="talk", arguments='{"a":1,"b":2}')
    (repeat,) = desk.start(tool, conversation_id="talk", arguments='{"b": 2, "a": 1}')
    assert desk.call(repeat).error.type == "already_done"
    assert ran(ask(desk, tool, arguments='{"a":1,"b":2}', customer="ben"))
    for id in (first, twin):
        desk.work(id)
    assert ran(ask(desk, tool, arguments='{"a":1,"b":2}'))
    assert desk.redis.keys("tr:un*") == []


def test_a_call_that_is_being_cancelled_is_not_started_again(desk):
    (first,) = desk.start(PLAIN, conversation_id="talk")
    desk.claim(first)
    desk.calls.cancel(first, tenant=None, by="ana")
    repeat = ask(desk)
    assert (ran(repeat), repeat.duplicate_of) == (False, first)
    assert "being cancelled" in repeat.content
    desk.finish(first, STOPPED)
    assert ask(desk).in_doubt


def test_a_call_that_its_client_left_in_the_queue_is_not_started_twice(desk):
    (first,) = desk.start(PLAIN, scope="key")
    desk.run_lookup.note_left(desk.run(first).id)
    desk.claim(first)
    assert ask(desk, scope="key").duplicate_of == first
    desk.finish(first)
    assert ran(ask(desk, scope="key"))


def test_an_idempotent_call_that_is_being_cancelled_shares_its_key(desk):
    (first,) = desk.start(SAFE, conversation_id="talk")
    desk.claim(first)
    desk.calls.cancel(first, tenant=None, by="ana")
    assert ask(desk, SAFE).idempotency_key == desk.call(first).idempotency_key


def test_a_call_that_succeeds_while_it_is_cancelled_leaves_nothing_behind(desk):
    for tool in (PLAIN, SAFE):
        (id,) = desk.start(tool)
        desk.claim(id)
        desk.calls.cancel(id, tenant=None, by="ana")
        desk.finish(id)
    assert desk.redis.keys("tr:un*") == []


def test_another_person_in_the_conversation_gets_no_success_from_a_resolution(desk):
    first = ask(desk, outcome=TIMED_OUT, context={"user": "ana"})
    desk.calls.resolve(first.id, tenant=None, happened=True, by="ops")
    assert ask(desk, context={"user": "ben"}).status == "tool_error"
    assert ask(desk, context={"user": "ana"}).status == "succeeded"


@pytest.mark.parametrize("outcome", [REFUSED, CRASHED])
def test_a_retry_that_comes_to_nothing_does_not_hide_a_success_in_another_context(desk, outcome):
    def pay(request):
        return ask(desk, spec(dedupe=True), customer="ana", context={"request": request})

    first, refused = pay(1), pay(2)
    retry = desk.calls.retry(refused.id, tenant=None)
    desk.work(retry.id, outcome)
    if outcome is CRASHED:
        desk.calls.resolve(retry.id, tenant=None, happened=False, by="ops")
    assert pay(3).duplicate_of == first.id


def test_a_call_that_succeeds_at_once_leaves_nothing_behind(desk):
    for tool in (PLAIN, SAFE):
        ask(desk, tool)
    assert desk.redis.keys("tr:un*") + desk.redis.keys("tr:dedupe:*") == []


def test_a_fork_does_not_run_what_the_first_run_is_running(desk):
    (first,) = desk.start(PLAIN, conversation_id="talk")
    desk.claim(first)
    assert ask(desk, forked_from=desk.run(first).id).error.type == "already_done"


def test_a_fork_of_a_run_with_thousands_of_effects_is_bounded(desk, monkeypatch):
    ids = desk.start(*[PLAIN] * 1000, conversation_id="talk")
    for id in ids:
        desk.work(id)
    origin = desk.run(ids[0]).id
    monkeypatch.setattr(forks, "_MAX_RESULT_CHARS", 0)
    assert ask(desk, forked_from=origin).error.type == "already_done"
    monkeypatch.setattr(forks, "MAX_CALLS", 999)
    with pytest.raises(Conflict, match="too large to fork"):
        ask(desk, forked_from=origin)


@pytest.mark.parametrize("context", [{}, {"context": []}])
def test_a_dedupe_with_no_context_must_say_whether_customers_share_it(context):
    with pytest.raises(ToolDefinitionError, match="needs per_customer"):
        Dedupe(arguments=["invoice"], seconds=60, **context)
