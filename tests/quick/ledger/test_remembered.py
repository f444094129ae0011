"""Idempotency keys and dedupe entries, once their runs have left Redis."""

import json
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import DONE, Desk, spec
from tests.quick.ledger.history import ended, rows, take_database_away
from toolrelay import Dedupe
from toolrelay.history.archive import tables
from toolrelay.ledger.new_run import Idempotency
from toolrelay.ledger.work import Grant
from toolrelay.redis.errors import KeyReused, Unavailable

ONCE = Idempotency("order-1", "request")
PAY = spec("pay", dedupe=True)
BY_ORDER = Dedupe(arguments=["order"], per_customer=True, seconds=90 * 86400)


@pytest.fixture
def desk(either_database):
    return either_database


def an_hour_after_the_move(desk, once=ONCE, **fields):
    (id,) = ended(desk, DONE, idempotency=once, **fields)
    desk.archive()
    desk.redis.delete(*desk.redis.keys("tr:idempotency:*"))
    return id


def start(desk, once=ONCE, **fields):
    return desk.runs.create(desk.new_run(idempotency=once, **fields))


def test_a_key_that_has_left_redis_still_gives_its_run(desk):
    id = an_hour_after_the_move(desk)
    run_id = id.partition(".")[0]
    assert start(desk) == start(desk, ONCE._replace(key='"order-1"')) == run_id
    with pytest.raises(KeyReused):
        start(desk, ONCE._replace(request="another"))
    assert start(desk, tenant="other") != run_id
    assert start(desk, ONCE._replace(customer="ana")) != run_id

    desk.work(desk.calls.retry(id, tenant=None).id)
    assert start(desk) == run_id
    desk.archive()
    assert start(desk) == run_id


def test_a_key_outlasts_its_runs_erasure_and_ends_with_its_retention(desk):
    run_id = an_hour_after_the_move(desk, customer="ana").partition(".")[0]
    assert desk.erase(customer="ana").runs == 1
    assert start(desk) == run_id
    in_eight_days = desk.wait(desk.ledger.now()) + 8 * 86_400_000
    desk.wait(desk.ledger.archive.delete_expired([], in_eight_days))
    assert start(desk) != run_id


def test_only_a_callers_key_that_redis_lacks_needs_the_database(desk, monkeypatch):
    an_hour_after_the_move(desk)
    recent = start(desk, Idempotency("recent", "request"))
    take_database_away(desk, monkeypatch)
    for key in ("order-1", "new"):
        with pytest.raises(Unavailable):
            start(desk, ONCE._replace(key=key))
    assert start(desk, Idempotency("recent", "request")) == recent
    assert start(desk, None)
    assert start(desk, Idempotency("made up", "request", automatic=True))


def test_a_key_that_a_client_made_up_is_not_archived(desk):
    an_hour_after_the_move(desk, ONCE._replace(automatic=True))
    assert rows(desk, tables.idempotency_keys) == 0


def pay(desk, outcome=DONE, **arguments):
    text = json.dumps({"order": 1, **arguments})
    (id,) = desk.start(PAY, customer="ana", arguments=text)
    if isinstance(desk.claim(id, dedupe=BY_ORDER), Grant):
        desk.finish(id, outcome)
    return id


def settled(desk, id):
    desk.archive_requests.serve_some()
    return desk.call(id)


def move(desk):
    desk.end_runs()
    desk.archive()


@pytest.mark.parametrize("size", [10, 2000, 100_000])
def test_an_entry_is_small_and_a_repeat_gets_the_result_from_either_place(desk, size):
    text = "é" * size
    first = desk.call(pay(desk, replace(DONE, content=text, result=f'"{text}"'), note=text))
    (key,) = desk.redis.keys("tr:dedupe:*")
    assert desk.redis.memory_usage(key) < 300

    repeats = [desk.call(pay(desk, note=text))]
    move(desk)
    waiting = pay(desk, note=text)
    assert desk.call(waiting).waiting_for == "duplicate"
    repeats.append(settled(desk, waiting))
    assert not desk.in_redis(first.id)
    for repeat in repeats:
        assert (repeat.status, repeat.result, repeat.attempts) == ("succeeded", text, [])
        assert (repeat.duplicate_of, repeat.idempotency_key) == (first.id, first.idempotency_key)
        assert repeat.content.startswith("This repeats a call")
        assert repeat.content.endswith(text)


def test_an_entry_is_small_with_the_longest_call_id(desk):
    run_id = desk.runs.create(desk.new_run(customer="ana"))
    turn, _ = desk.turn(run_id, PAY, arguments='{"order": 1, "note": 2}')
    turn = replace(turn, calls=[replace(turn.calls[0], tool_call_id="c" * 64)])
    desk.turns.commit(*desk.turns.claim(1).runs, turn=turn)
    desk.claim(id := f"{run_id}.{'c' * 64}", PAY, dedupe=BY_ORDER)
    desk.finish(id)
    assert desk.redis.memory_usage(*desk.redis.keys("tr:dedupe:*")) < 300


def test_a_repeat_keeps_a_stored_result_after_the_first_run_has_gone(desk):
    first = pay(desk, replace(DONE, result=f'"{"x" * 50_000}"'))
    move(desk)
    repeat = settled(desk, pay(desk))
    desk.wait(desk.ledger.archive.erase_runs([first.partition(".")[0]], 0))
    desk.redis.zadd("tr:folder-holds", {desk.workspaces[first].owner.folder: 0})
    desk.folders.delete_unused()
    assert desk.call(repeat.id).result == "x" * 50_000


def test_a_repeat_with_other_arguments_is_told_those_of_an_archived_call(desk):
    pay(desk, cents=2000)
    move(desk)
    repeat = settled(desk, pay(desk, cents=3000))
    assert repeat.error.type == "already_done"
    assert '"cents": 2000' in repeat.content
    assert repeat.content.endswith("The earlier call answered: done")


def test_a_repeat_of_an_expired_call_is_told_only_that_it_was_done(desk):
    first = pay(desk)
    desk.end_runs()
    desk.fire("purge", first.partition(".")[0])
    repeat = settled(desk, pay(desk))
    assert (repeat.error.type, repeat.duplicate_of, repeat.attempts) == ("already_done", first, [])


def test_a_repeat_waits_for_the_database_and_can_be_cancelled_meanwhile(desk, monkeypatch):
    pay(desk)
    move(desk)
    patient, cancelled = pay(desk), pay(desk)
    with monkeypatch.context() as patch:
        take_database_away(desk, patch)
        with pytest.raises(Unavailable):
            desk.archive_requests.serve_some()
    desk.calls.cancel(cancelled, tenant=None, by="ops")
    requests = desk.redis.zrange("tr:archive-requests", 0, -1)
    desk.redis.zadd("tr:archive-requests", dict.fromkeys(requests, 0))
    assert (settled(desk, patient).result, desk.call(cancelled).status) == ("done", "cancelled")
    assert not desk.redis.keys("tr:archive-request*") + desk.redis.keys("tr:waiters:*")


def test_an_entry_of_the_last_format_loses_its_copy_and_still_matches(url):
    with Desk(url, redis_allow_data_loss=True) as desk:
        first = desk.call(pay(desk))
        (key,) = desk.redis.keys("tr:dedupe:*")
        outcome = {"status": "succeeded", "content": "done" * 500, "result": '"done"'}
        customer = json.loads(desk.redis.get(key))[3]
        old = {"idempotency_key": "k", "source": first.id, "at": 1, "outcome": outcome}
        old |= {"tenant": "acme", "customer": customer, "conversation": "c"}
        desk.redis.set(key, json.dumps(old), keepttl=True)
        desk.redis.set("tr:format", 6)
        desk.upgrade.run()
        assert desk.redis.memory_usage(key) < 300
        assert desk.redis.ttl(key) > 89 * 86400
        repeat = desk.call(pay(desk))
        assert (repeat.result, repeat.idempotency_key) == ("done", "k")
