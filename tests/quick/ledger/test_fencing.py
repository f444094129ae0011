"""A token or a revision that is out of date changes nothing. `make test-mutants` runs these."""

from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, REFUSED, Blocking, spec
from toolrelay.ledger import turns
from toolrelay.ledger.turns import Ending
from toolrelay.ledger.work import Lease
from toolrelay.records import Progress, RunStatus
from toolrelay.redis.errors import Conflict

PAY = spec("pay", approval=True)


@pytest.fixture
def taken_over(desk):
    """The claim of an orchestrator that stalled, and that of the one which took its run over."""
    run_id = desk.runs.create(desk.new_run())
    (stale,) = desk.turns.claim(1).runs
    desk.fire("run", run_id)
    (current,) = desk.turns.claim(1).runs
    return stale, current


def test_a_stale_orchestrator_cannot_give_the_run_back(desk, taken_over):
    stale, current = taken_over
    desk.turns.release(stale)
    desk.turns.park(stale, "store")
    assert desk.turns.claim(1).runs == []
    assert desk.turns.renew([stale, current]) == {(stale.id, stale.token)}


def test_a_stale_orchestrator_cannot_write_to_the_trace(desk, taken_over):
    stale, current = taken_over
    desk.turns.note(stale, 1, "model.delta", text="stale")
    desk.turns.note(current, 1, "model.delta", text="current")
    assert [e.details["text"] for e in desk.events(stale.id) if "text" in e.details] == ["current"]


def test_a_stale_orchestrator_cannot_commit(desk, taken_over):
    stale, _ = taken_over
    assert not desk.turns.commit(stale, ending=Ending(status=RunStatus.COMPLETED))
    assert desk.run(stale.id).status == "running"


def test_a_replayed_claim_takes_no_more_runs_and_not_one_that_it_has_lost(desk, monkeypatch):
    for _ in range(3):
        desk.runs.create(desk.new_run())
    monkeypatch.setattr(turns, "new_token", lambda: "same")
    kept, lost = (run.id for run in desk.turns.claim(2).runs)
    desk.fire("run", lost)
    assert [run.id for run in desk.turns.claim(2).runs] == [kept]


def test_an_earlier_attempt_can_neither_renew_nor_finish_a_later_one(desk):
    (id,) = desk.start(spec(idempotent=True))
    desk.claim(id)
    first = desk.tokens[id]
    desk.fire("call", id)
    desk.fire("call", id)
    assert desk.claim(id).attempt == 2

    renewal = desk.attempts.renew([Lease(id, first, Progress(message="stale"))])
    assert (renewal.revoked, desk.call(id).progress) == ({first}, None)
    assert desk.attempts.finish(id, "never granted", CRASHED).stale
    assert desk.attempts.finish(id, first, DONE).stale
    assert desk.call(id).status == "running"


def test_a_worker_that_read_a_call_before_a_decision_can_neither_refuse_nor_claim_it(desk):
    (id,) = desk.start(PAY)
    reading, bid = desk.attempts.read(id, {"pay": "1"}), desk.bid(id)
    desk.claim(id)
    desk.calls.decide(id, tenant=None, approved=True, by="ops", arguments={"cents": 1})

    assert desk.attempts.refuse(reading, REFUSED).stale
    assert desk.attempts.claim(replace(bid, preview=None)).stale
    assert desk.call(id).status == "queued"


@pytest.fixture
def asked_twice(desk):
    """A call that was approved, and is now asked about again. Also the first revision."""
    (id,) = desk.start(PAY)
    desk.claim(id)
    shown = desk.call(id).revision
    desk.calls.decide(id, tenant=None, approved=True, by="ops", revision=shown, person="p-17")
    assert desk.call(id).decided_by_person == "p-17"
    desk.claim(id, preview="Pay 5, with a fee of 2?", validated_arguments='{"fee":2}')
    return id, shown


@pytest.mark.parametrize("approved", [True, False])
def test_a_decision_about_an_earlier_revision_decides_nothing(desk, asked_twice, approved):
    id, shown = asked_twice
    with pytest.raises(Conflict, match="read the call again"):
        desk.calls.decide(id, tenant=None, approved=approved, by="ops", revision=shown)
    call = desk.call(id)
    assert (call.status, call.decided_by_person) == ("awaiting_approval", None)

    decision = {"tenant": None, "approved": approved, "by": "ops"}
    for _ in range(2):  # A retry of the decision that counted is harmless.
        decided = desk.calls.decide(id, revision=call.revision, **decision)
        assert decided.status == ("queued" if approved else "denied")
    with pytest.raises(Conflict, match="read the call again"):
        desk.calls.decide(id, revision=shown, **decision)


@pytest.mark.parametrize(
    "sent",
    [
        {"by": "ops"},
        {"by": "other"},
        {"by": "ops", "reason": "Yes"},
        {"by": "ops", "arguments": {}},
    ],
)
def test_a_second_prompt_is_not_approved_without_its_revision(desk, asked_twice, sent):
    id, shown = asked_twice
    desk.plant(id, decision={"revision": shown, "at": 0})  # However long ago the first was.
    with pytest.raises(Conflict, match="its revision, which is 3"):
        desk.calls.decide(id, tenant=None, approved=True, **sent)
    assert desk.call(id).status == "awaiting_approval"
    assert desk.calls.decide(id, tenant=None, approved=True, revision=3, **sent).status == "queued"


def test_a_second_prompt_can_be_denied_without_its_revision(desk, asked_twice):
    id, _ = asked_twice
    assert desk.calls.decide(id, tenant=None, approved=False, by="ops").status == "denied"


def test_an_approval_of_one_version_of_a_tool_does_not_run_another(desk):
    (id,) = desk.start(PAY)
    desk.claim(id)
    desk.calls.decide(id, tenant=None, approved=True, by="ops")
    in_dollars = spec("pay", version="2", approval=True)

    assert desk.claim(id, in_dollars).status == "awaiting_approval"
    asked = desk.call(id)
    assert asked.preview.startswith("The tool has changed since this call was approved")
    desk.calls.decide(id, tenant=None, approved=True, by="ops", revision=asked.revision)
    assert desk.claim(id, in_dollars).attempt == 1


def test_a_catalog_is_sent_again_only_when_its_revision_has_changed(desk):
    desk.register("w1", spec())
    revision = desk.catalog.read().revision
    assert not desk.script("read_catalog", known=revision)
    assert desk.script("read_catalog", known=revision - 1)


def test_a_copy_that_was_read_before_another_retry_is_not_restored(keeper, monkeypatch):
    (id,) = keeper.start(spec())
    keeper.work(id, CRASHED)
    keeper.end_runs()
    keeper.archive()
    scripts, held = keeper.ledger.runs._scripts, []

    async def stall_before_finishing(script, run=scripts.run, **arguments):
        return (
            held.append(arguments) if script == "finish_restore" else await run(script, **arguments)
        )

    with monkeypatch.context() as patch:
        patch.setattr(scripts, "run", stall_before_finishing)
        keeper.wait(keeper.ledger.calls._history.restore(id.partition(".")[0]))
    keeper.work(retry := keeper.calls.retry(id, tenant=None).id)
    keeper.archive()
    keeper.script("finish_restore", **held[0])
    again = keeper.calls.retry(id, tenant=None)
    assert (again.id, again.status) == (retry, "succeeded")


def test_a_claim_for_a_call_that_a_failover_has_replaced_is_refused(desk):
    (id,) = desk.start(spec())
    bid = desk.bid(id)
    desk.plant(id, position="1")  # The turn was asked again, and the model used the same id.
    assert desk.attempts.claim(bid).stale
    assert desk.call(id).attempts == []


def test_a_result_with_no_claim_is_kept_once_for_each_token(desk):
    (id,) = desk.start(spec())
    for token in ("undone", "undone", "another"):
        state = desk.attempts.finish(id, token, DONE)
        assert (state.unclaimed, state.status) == (True, "queued")
    assert [e.content for e in desk.events(id) if e.type == "call.late_result"] == ["done"] * 2
    assert desk.attempts.finish("run_undone.c0", "undone", DONE).unclaimed


def test_a_claim_with_no_stamp_is_still_refused_for_an_earlier_revision(desk):
    (id,) = desk.start(PAY)
    bid = desk.bid(id, stamp=None)  # As from a message that an earlier format has left.
    desk.plant(id, revision=2)
    assert desk.attempts.claim(bid).stale


def test_a_stale_worker_cannot_free_the_slot_or_the_permit_of_a_later_attempt(desk):
    tool = spec(idempotent=True, max_concurrency=1)
    id, other = desk.start(tool, tool)
    desk.claim(id)
    stale = desk.tokens[id]
    desk.fire("call", id)
    desk.claim(id)
    desk.attempts.free_slot(id, stale, DONE)
    assert desk.claim(other).waiting_for == "limit"


def test_an_earlier_attempt_cannot_replace_a_later_ones_checkpoint(desk):
    (id,) = desk.start(spec(idempotent=True))
    desk.claim(id)
    stale = desk.tokens[id]
    desk.fire("call", id)
    desk.claim(id)
    desk.attempts.checkpoint(id, desk.tokens[id], '"current"')
    desk.attempts.checkpoint(id, stale, '"stale"')
    desk.fire("call", id)
    assert desk.claim(id).checkpoint == '"current"'


def test_a_check_of_the_alerts_is_not_stored_over_a_later_one(desk):
    alerts = Blocking(desk.ledger.alerts, desk.wait)
    turn = alerts.claim_check("one", [], hold=60)
    assert [alerts.save_check(turn, [], {}) for _ in range(2)] == [True, False]
