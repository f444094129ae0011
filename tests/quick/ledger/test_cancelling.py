"""Cancelling a run cancels its background calls that have not started."""

from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, RETRY, spec
from tests.quick.ledger.test_elsewhere import AGENT, STARTED, answer, delegate, take
from toolrelay.ledger.work import Grant

LATER = spec("later", background=True)


@pytest.fixture
def run(desk):
    return desk.runs.create(desk.new_run())


def call_in(desk, run, *tools):
    turn, ids = desk.turn(run, *tools, first=desk.stored(run)["call_count"])
    desk.turns.commit(take(desk, run), turn=turn)
    return ids


def cancel(desk, run):
    return desk.runs.cancel(run, tenant=None, by="ops")


def statuses(desk, *calls):
    return [desk.call(call).status for call in calls]


def test_the_calls_of_every_turn_are_cancelled_and_no_worker_can_claim_them(desk, run):
    calls = [*call_in(desk, run, LATER), *call_in(desk, run, spec("other", background=True))]
    bids = [desk.bid(call) for call in calls]
    cancel(desk, run)
    assert statuses(desk, *calls) == ["cancelled"] * 2
    assert [desk.attempts.claim(bid).stale for bid in bids] == [True] * 2
    assert desk.stored(run)["retained"]


@pytest.mark.parametrize("reason", ["approval", "limit", "backoff", "duplicate"])
def test_a_parked_call_is_cancelled(desk, run, reason):
    options = {"approval": {"approval": True}, "duplicate": {"dedupe": True}}.get(reason, {})
    tool = spec("parked", background=True, max_concurrency=1, **options)
    first, second = call_in(desk, run, tool, tool)
    if reason == "backoff":
        desk.work(second, RETRY)
    else:
        desk.claim(first)
        desk.claim(second)
    assert desk.call(second).waiting_for == reason
    cancel(desk, run)
    ended = desk.call(second)
    assert (ended.status, ended.in_doubt) == ("cancelled", False)


def test_calls_that_have_started_go_on(desk, run):
    job = spec("job", background=True, deferred=60)
    running, deferred, agent = call_in(
        desk, run, LATER, job, spec("a", background=True, agent=True)
    )
    desk.claim(running)
    desk.work(deferred, STARTED)
    child = delegate(desk, agent)
    cancel(desk, run)
    desk.turns.sweep()
    assert not desk.renew(running).cancelled
    assert desk.finish(running).status == "succeeded"
    assert desk.call(deferred).waiting_for == "completion"
    assert not desk.run(child).ended


def test_a_run_that_has_ended_keeps_its_status_and_loses_its_waiting_calls(desk, run):
    (call,) = call_in(desk, run, LATER)
    answer(desk, run)
    assert statuses(desk, call) == ["queued"]
    assert not cancel(desk, run)
    assert (desk.run(run).status, *statuses(desk, call)) == ("completed", "cancelled")


def test_a_run_that_times_out_leaves_its_background_calls(desk):
    run = desk.runs.create(desk.new_run(run_timeout=60))
    (call,) = call_in(desk, run, LATER)
    desk.fire("timeout", run)
    assert isinstance(desk.claim(call), Grant)


def test_an_operators_retry_is_not_cancelled_with_the_run(desk, run):
    (failed,) = call_in(desk, run, LATER)
    desk.work(failed, replace(CRASHED, final=True))
    retry = desk.calls.retry(failed, tenant=None, by="ops")
    cancel(desk, run)
    assert desk.work(retry.id, DONE).status == "succeeded"


@pytest.mark.parametrize("child_has_ended", [False, True])
def test_the_background_calls_of_a_sub_agent_are_cancelled(desk, run, child_has_ended):
    child = delegate(desk, *call_in(desk, run, AGENT))
    (call,) = call_in(desk, child, LATER)
    if child_has_ended:
        answer(desk, child)
    cancel(desk, run)
    assert not isinstance(desk.claim(call), Grant)
    desk.turns.sweep()
    assert statuses(desk, call) == ["cancelled"]
    assert desk.stored(run)["retained"]


def test_the_sweep_goes_on_with_a_large_tree(desk, run):
    child = delegate(desk, *call_in(desk, run, AGENT))
    (call,) = call_in(desk, child, LATER)
    answer(desk, child)
    call_in(desk, run, *[spec()] * 500)
    cancel(desk, run)
    desk.fire("unstarted", child)
    assert statuses(desk, call) == ["cancelled"]
