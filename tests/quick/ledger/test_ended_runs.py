"""An ended run reaches the archive whatever it still waits for."""

from dataclasses import replace

import pytest
from sqlalchemy import select

from tests.quick.ledger.desk import DONE, TIMED_OUT, spec
from tests.quick.ledger.history import ended, rows, sql
from toolrelay.history.archive import tables
from toolrelay.ledger.new_run import Webhook
from toolrelay.ledger.webhooks import Dormant
from toolrelay.orchestrator.engine.archiver import Archiver
from toolrelay.records.filters import CallFilter

LATE = replace(DONE, content="late " * 10_000)
HOOK = Webhook("http://receiver/hook", "receiver:80")


@pytest.fixture
def desk(either_database):
    return either_database


def archived_statuses(desk):
    calls = select(tables.calls.c.status).order_by(tables.calls.c.place)
    return sql(desk, lambda connection: list(connection.scalars(calls)))


def lose_an_attempt(desk):
    """Gives a call that succeeded on another worker, and the token of the one that vanished."""
    (id,) = desk.start(spec(idempotent=True))
    desk.claim(id)
    vanished = desk.tokens[id]
    desk.fire("call", id)
    desk.work(id)
    desk.end_runs()
    desk.archive()
    return id, vanished


def claim_webhooks(desk):
    desk.redis.zadd(f"tr:webhooks:{HOOK.host}", dict.fromkeys(owed(desk), 0))
    return desk.webhooks.claim(per_host=5, busy={}, hold=60)


def owed(desk):
    return desk.redis.zrange(f"tr:webhooks:{HOOK.host}", 0, -1)


def test_a_vanished_workers_run_leaves_redis_and_a_late_result_restores_it(desk):
    id, vanished = lose_an_attempt(desk)
    assert not desk.in_redis(id)
    for _ in range(2):
        state = desk.attempts.finish(id, vanished, LATE, workspace=desk.workspaces[id])
        assert (state.stale, state.unclaimed) == (True, False)
        assert desk.archive_requests.serve_some()
        desk.archive()
    desk.redis.zadd("tr:folder-holds", {desk.workspaces[id].owner.folder: 0}, xx=True)
    desk.folders.delete_unused()
    assert not desk.in_redis(id)
    assert [e.content for e in desk.events(id) if e.type == "call.late_result"] == [LATE.content]
    assert desk.call(id).result == "done"
    assert not desk.redis.keys("tr:archive-request*")


@pytest.mark.parametrize("erased_first", [True, False])
def test_a_late_result_for_an_erased_run_is_dropped(desk, erased_first):
    id, vanished = lose_an_attempt(desk)
    steps = [lambda: desk.erase(older_than=0), lambda: desk.attempts.finish(id, vanished, LATE)]
    for step in steps if erased_first else steps[::-1]:
        step()
    desk.archive_requests.serve_some()
    assert not desk.in_redis(id)
    assert not desk.redis.keys("tr:archive-request*")


def test_a_run_with_a_doubt_is_copied_and_stays_in_both_until_it_is_resolved(desk):
    other, doubted = ended(desk, DONE, TIMED_OUT)
    desk.archive()
    assert (archived_statuses(desk), desk.in_redis(doubted)) == (["succeeded", "timed_out"], True)
    for in_doubt, listed in ((True, [doubted]), (False, [other]), (None, [doubted, other])):
        page = desk.calls.page(CallFilter(in_doubt=in_doubt), tenant=None)
        assert [call.id for call in page.calls] == listed
    assert desk.erase(older_than=0).runs == 0
    in_a_year = desk.wait(desk.ledger.now()) + 365 * 86_400_000
    assert desk.wait(desk.ledger.archive.find_expired(in_a_year))[0] == []

    desk.calls.resolve(doubted, tenant=None, happened=True, by="ops")
    desk.archive()
    assert not desk.in_redis(doubted)
    assert desk.call(doubted).resolution.happened
    assert len(desk.wait(desk.ledger.archive.find_expired(in_a_year))[0]) == 1


def test_a_run_is_copied_while_its_background_call_runs_and_again_when_that_ends(desk):
    run_id = desk.runs.create(desk.new_run())
    turn, (id,) = desk.turn(run_id, spec(background=True))
    desk.turns.commit(*desk.turns.claim(1).runs, turn=turn)
    desk.end_runs()
    desk.archive()
    assert (archived_statuses(desk), desk.in_redis(id)) == (["queued"], True)
    desk.claim(id)
    assert desk.redis.zscore("tr:outbox", run_id) > desk.wait(desk.ledger.now())
    desk.finish(id)
    assert desk.redis.zscore("tr:outbox", run_id) <= desk.wait(desk.ledger.now())
    desk.archive()
    assert (archived_statuses(desk), desk.in_redis(id)) == (["succeeded"], False)


def test_a_run_leaves_redis_between_the_attempts_at_its_webhook(desk):
    (id,) = ended(desk, DONE, webhook=HOOK)
    (delivery,) = claim_webhooks(desk)
    desk.archive()
    assert (rows(desk, tables.runs), desk.in_redis(id)) == (1, True)
    for attempt in (2, 3):
        desk.webhooks.finish(delivery, delivered=False, detail="HTTP 500", retry_in=3600)
        desk.archive()
        assert not desk.in_redis(id)
        assert not desk.wait(Archiver(desk.ledger, desk.ledger.archive).expire_some())
        (dormant,) = claim_webhooks(desk)
        assert dormant == Dormant(delivery.id, HOOK.host)
        again = desk.webhooks.resume(dormant, hold=60)
        assert again == replace(delivery, attempt=attempt)
        assert desk.redis.ttl(f"tr:run:{delivery.run_id}") == -1
        delivery = again
    desk.webhooks.finish(delivery, delivered=True, detail="HTTP 200")
    desk.archive()
    assert (desk.in_redis(id), owed(desk)) == (False, [])
    assert desk.types(id)[-3:] == ["webhook.retrying", "webhook.retrying", "webhook.delivered"]


@pytest.mark.parametrize("tombstone", [True, False])
def test_the_webhook_of_an_erased_run_is_given_up(desk, tombstone):
    ended(desk, DONE, webhook=HOOK, customer="ana")
    desk.archive()
    assert desk.erase(customer="ana").runs == 1
    if not tombstone:
        desk.redis.delete(*desk.redis.keys("tr:tombstone:*"))
    resumed = [desk.webhooks.resume(dormant, hold=60) for dormant in claim_webhooks(desk)]
    assert (resumed, owed(desk)) == ([] if tombstone else [None], [])
