"""A bulk retry makes each effect that was missed, and makes none twice."""

import json
from datetime import UTC, datetime, timedelta

from tests.quick.ledger.desk import CRASHED, RETRY, spec
from tests.quick.ledger.test_repeats import PLAIN, SAFE, ask, expire, ran, retry_in_bulk
from toolrelay.records.filters import CallFilter


def passed_over(desk):
    now, day = datetime.now(UTC), timedelta(days=1)
    wanted = CallFilter(tool="work", since=now - day, until=now + day, limit=9)
    calls, _ = desk.calls.failures(wanted, tenant=None)
    return [call.passed_over for call in calls]


def let_expire(desk, id):
    desk.plant(id, queue_timeout=0)
    desk.fire("call", id)
    assert desk.call(id).status == "expired"


def pass_an_hour(desk):
    for key in desk.redis.keys("tr:unfinished:*"):
        record = json.loads(desk.redis.get(key))
        record["keys_until"] -= 3_600_000
        desk.redis.set(key, json.dumps(record), keepttl=True)
        desk.redis.pexpire(key, desk.redis.pttl(key) - 3_600_000)


def test_a_retry_that_is_refused_does_not_count_as_telling_the_model(desk):
    older, newer = expire(desk, PLAIN), expire(desk, PLAIN)
    desk.finish(retry_in_bulk(desk, newer)[0])
    assert not retry_in_bulk(desk, older)[1]
    assert not ran(ask(desk, said="Try again.", spoke=True))


def test_equal_calls_of_one_turn_are_each_retried(desk):
    for id in desk.start(PLAIN, PLAIN, conversation_id="talk"):
        let_expire(desk, id)
        retry, started = retry_in_bulk(desk, id)
        assert started
        desk.finish(retry)
    assert not ran(ask(desk))


def test_a_retry_of_a_retry_does_not_run_what_succeeded_before_either(desk):
    expired = expire(desk, PLAIN)
    assert ran(ask(desk))
    retry = desk.calls.retry(expired, tenant=None, in_bulk=True).id
    let_expire(desk, retry)
    assert not retry_in_bulk(desk, retry)[1]


def test_a_forks_call_is_not_retried_if_the_first_run_made_it(desk):
    first = ask(desk)
    (id,) = desk.start(PLAIN, conversation_id="talk", forked_from=first.run_id)
    let_expire(desk, id)
    retry, started = retry_in_bulk(desk, id)
    assert (started, desk.call(retry).duplicate_of) == (False, first.id)


def test_given_calls_that_were_asked_again_are_skipped_hours_later(desk):
    tool = spec(max_attempts=1)
    ask(desk, tool, RETRY, scope="key")
    assert ran(ask(desk, tool, scope="key"))
    pass_an_hour(desk)
    assert passed_over(desk) == ["asked_again"]


def test_given_calls_share_a_key_for_only_an_hour(desk):
    first = ask(desk, SAFE, CRASHED, scope="key")
    assert ask(desk, SAFE, CRASHED, scope="key").idempotency_key == first.idempotency_key
    pass_an_hour(desk)
    assert ask(desk, SAFE, scope="key").idempotency_key != first.idempotency_key


def test_a_call_whose_conversation_could_not_be_found_is_not_retried(desk):
    once = spec(dedupe=True)
    assert ask(desk, once, unplaced="unchecked").error.type == "history_unavailable"
    assert passed_over(desk) == ["repeat"]
    (id,) = desk.start(once, unplaced="unchecked")
    let_expire(desk, id)
    assert not retry_in_bulk(desk, id)[1]
