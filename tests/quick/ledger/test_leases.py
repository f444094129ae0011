from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, REFUSED, RETRY, STOPPED, TIMED_OUT, Desk, spec
from tests.waiting import wait_for
from toolrelay.ledger.work import Grant
from toolrelay.records import Progress
from toolrelay.redis.errors import Conflict


def test_replaying_a_claim_gives_the_same_grant_and_a_rival_gets_none(desk):
    (id,) = desk.start(spec())
    first, rival = desk.bid(id), desk.bid(id)
    grant = desk.attempts.claim(first)
    assert desk.attempts.claim(first) == grant
    assert desk.attempts.claim(rival).stale
    assert desk.types(id).count("call.started") == 1


def test_a_claim_replayed_after_its_lease_was_revoked_starts_nothing(desk):
    (id,) = desk.start(spec(idempotent=True))
    bid = desk.bid(id)
    desk.attempts.claim(bid)
    desk.fire("call", id)
    assert desk.attempts.claim(bid).stale
    assert desk.call(id).status == "queued"


def test_a_lease_past_its_time_holds_until_the_sweep_revokes_it(desk):
    (id,) = desk.start(spec())
    desk.claim(id)
    desk.redis.zadd("tr:deadlines", {f"call:{id}": 0})
    assert not desk.renew(id).revoked
    desk.turns.sweep()
    assert desk.finish(id).status == "succeeded"


def test_a_lapsed_call_that_is_not_idempotent_is_lost_in_doubt_and_its_result_is_only_late(desk):
    (id,) = desk.start(spec())
    desk.claim(id)
    desk.fire("call", id)
    assert desk.renew(id).revoked == {desk.tokens[id]}
    assert desk.finish(id).stale
    desk.finish(id)
    call = desk.call(id)
    assert (call.status, call.in_doubt, call.result) == ("lost", True, None)
    assert "may or may not have taken effect" in call.content
    assert [e.content for e in desk.events(id) if e.type == "call.late_result"] == ["done"]


def test_a_lapsed_idempotent_call_starts_again_under_the_same_key_and_fences_its_first_owner(desk):
    (id,) = desk.start(spec(idempotent=True))
    first, old_token = desk.claim(id), desk.tokens[id]
    desk.fire("call", id)
    second = desk.claim(id)
    assert (second.attempt, second.idempotency_key) == (2, first.idempotency_key)
    assert desk.attempts.finish(id, old_token, REFUSED).status == "running"
    assert desk.finish(id).status == "succeeded"
    assert [attempt.outcome for attempt in desk.call(id).attempts] == ["lost", "succeeded"]


def test_after_a_gap_in_sweeps_nothing_is_revoked_for_one_lease(desk):
    (id,) = desk.start(spec())
    desk.claim(id)
    desk.turns.sweep()
    desk.redis.hincrby("tr:sweep", "at", -3 * 3_600_000)
    desk.fire("call", id)
    assert desk.call(id).status == "running"
    assert desk.deadline("call", id) == int(desk.redis.hget("tr:sweep", "at")) + 3_600_000


def test_a_lease_is_not_renewed_past_the_timeout_plus_one_lease(url):
    with Desk(url, lease_seconds=0.5) as desk:
        (id,) = desk.start(spec(timeout=0.1))
        desk.claim(id)
        wait_for(lambda: desk.renew(id) and desk.turns.sweep() and desk.call(id).ended)
        assert (desk.call(id).status, desk.call(id).in_doubt) == ("timed_out", True)


@pytest.mark.parametrize(
    ("idempotent", "outcome", "attempts", "in_doubt"),
    [
        (False, CRASHED, 1, False),
        (False, TIMED_OUT, 1, True),
        (False, STOPPED, 1, True),
        (False, RETRY, 3, False),
        (False, REFUSED, 1, False),
        (True, CRASHED, 3, False),
        (True, TIMED_OUT, 3, False),
        (True, STOPPED, 1, False),
        (True, REFUSED, 1, False),
    ],
)
def test_only_what_is_safe_is_tried_again(desk, idempotent, outcome, attempts, in_doubt):
    (id,) = desk.start(spec(idempotent=idempotent))
    while desk.work(id, outcome).waiting_for == "backoff":
        desk.fire("call", id)
    call = desk.call(id)
    assert (call.status, len(call.attempts), call.in_doubt) == (outcome.status, attempts, in_doubt)


def test_backoff_doubles_with_jitter_unless_the_tool_says_how_long(desk):
    (id,) = desk.start(spec(max_attempts=5))
    for outcome in (RETRY, RETRY, RETRY, replace(RETRY, retry_after=90)):
        desk.work(id, outcome)
        desk.fire("call", id)
    *grown, asked = [e.delay for e in desk.events(id) if e.type == "call.retrying"]
    assert all(top / 2 <= delay <= top for delay, top in zip(grown, (0.5, 1, 2), strict=True))
    assert asked == 90


def test_no_retry_overlaps_a_timed_out_thread_and_it_keeps_its_permit(desk):
    first, second = desk.start(*[spec(idempotent=True, max_concurrency=1)] * 2)
    desk.claim(first)
    assert desk.finish(first, TIMED_OUT, lingering=True).waiting_for == "thread"
    assert desk.claim(second).waiting_for == "limit"
    assert not desk.renew(first).revoked
    assert desk.claim(first) is None

    desk.attempts.release(first, desk.tokens[first], DONE)
    assert "call.late_result" in desk.types(first)
    assert desk.work(second).status == "succeeded"
    assert desk.work(first).status == "succeeded"


def test_a_thread_that_never_exits_ends_its_call_and_blocks_an_operators_retry(desk):
    (id,) = desk.start(spec(idempotent=True))
    desk.claim(id)
    desk.finish(id, TIMED_OUT, lingering=True)
    desk.fire("call", id)
    assert desk.call(id).status == "timed_out"
    with pytest.raises(Conflict, match="still running"):
        desk.calls.retry(id, tenant=None)
    desk.fire("linger", id)
    assert desk.calls.retry(id, tenant=None).status == "queued"


def test_a_cancelled_call_is_flagged_to_its_worker_and_not_tried_again(desk):
    (id,) = desk.start(spec(idempotent=True))
    desk.claim(id)
    assert desk.calls.cancel(id, tenant="acme", by="ana").status == "running"
    assert desk.renew(id).cancelled == {desk.tokens[id]}
    assert desk.finish(id, CRASHED).status == "cancelled"


def test_progress_is_traced_once_for_each_change(desk):
    (id,) = desk.start(spec())
    desk.claim(id)
    for fraction in (0.5, 0.5, 0.75):
        desk.renew(id, Progress(message="Going", fraction=fraction))
    assert [e.fraction for e in desk.events(id) if e.type == "call.progress"] == [0.5, 0.75]
    assert desk.call(id).progress.fraction == 0.75


def test_a_call_cut_off_as_idempotent_is_not_run_by_a_version_that_is_not(desk):
    (id,) = desk.start(spec(idempotent=True))
    desk.claim(id)
    desk.fire("call", id)
    standing = desk.claim(id, spec(version="2"))
    assert not isinstance(standing, Grant)
    assert (standing.status, standing.in_doubt) == ("lost", True)
