"""Dedupe, doubts, approval and the operator's tools."""

from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, REFUSED, RETRY, TIMED_OUT, spec
from tests.waiting import wait_for
from toolrelay import Dedupe
from toolrelay.ledger.work import Grant
from toolrelay.redis.errors import Conflict, NotFound

PAY = spec("pay", dedupe=True)
ASK = spec("ask", approval=True)


def again(desk, tool, **fields):
    (id,) = desk.start(tool, **{"conversation_id": "talk", **fields})
    return id


def test_a_repeat_waits_for_the_first_and_gets_its_outcome_and_key(desk):
    first, repeat = desk.start(PAY, PAY)
    desk.claim(first)
    assert desk.claim(repeat).waiting_for == "duplicate"
    desk.finish(first)
    assert desk.claim(repeat).status == "succeeded"
    call = desk.call(repeat)
    assert (call.result, call.attempts, call.duplicate_of) == ("done", [], first)
    assert call.idempotency_key == desk.call(first).idempotency_key


@pytest.mark.parametrize(
    ("idempotent", "outcome", "freed"),
    [
        (False, DONE, False),
        (False, CRASHED, False),
        (False, TIMED_OUT, False),
        (False, REFUSED, True),
        (False, RETRY, True),
        (True, CRASHED, True),
        (True, DONE, False),
    ],
)
def test_a_dedupe_key_is_freed_only_where_running_again_is_harmless(
    desk, idempotent, outcome, freed
):
    first, repeat = desk.start(*[spec(dedupe=True, idempotent=idempotent, max_attempts=1)] * 2)
    desk.work(first, outcome)
    assert isinstance(desk.claim(repeat), Grant) == freed
    assert desk.call(repeat).idempotency_key == desk.call(first).idempotency_key


def test_more_repeats_than_one_batch_are_all_let_go(desk):
    first, *repeats = desk.start(*[PAY] * 203)
    desk.claim(first)
    for repeat in repeats:
        desk.claim(repeat)
    desk.finish(first)
    desk.turns.sweep()
    assert {call.waiting_for for call in desk.run(first).calls} == {None}


def test_a_repeat_after_the_window_runs_under_a_new_key(desk):
    first, repeat = desk.start(PAY, PAY)
    brief = Dedupe(arguments=[], per_customer=False, seconds=0.01)
    key = desk.claim(first, dedupe=brief).idempotency_key
    desk.finish(first)
    wait_for(lambda: not desk.redis.keys("tr:dedupe:*"))
    assert desk.claim(repeat, dedupe=brief).idempotency_key != key


def test_a_doubt_answers_the_same_call_in_its_conversation(desk):
    desk.work(first := again(desk, spec()), TIMED_OUT)
    standing = desk.claim(repeat := again(desk, spec()))
    assert (standing.status, standing.in_doubt) == ("timed_out", True)
    assert desk.call(repeat).content.endswith(desk.call(first).content)
    assert [call.id for call in desk.list_calls(in_doubt=True).calls] == [first]
    for other in ({"tenant": "globex"}, {"arguments": '{"n":1}'}):
        assert isinstance(desk.claim(again(desk, spec(), **other)), Grant)


@pytest.mark.parametrize("tool", [spec(), PAY], ids=["plain", "dedupe"])
@pytest.mark.parametrize("happened", [True, False])
def test_resolving_a_doubt_settles_its_repeats_and_decides_the_next(desk, tool, happened):
    desk.work(first := again(desk, tool), TIMED_OUT)
    desk.claim(repeat := again(desk, tool))
    desk.calls.resolve(repeat, tenant=None, happened=happened, by="ana", note="Checked")
    for id in (first, repeat):
        assert (desk.call(id).in_doubt, desk.call(id).resolution.happened) == (False, happened)
    with pytest.raises(Conflict, match="the other way"):
        desk.calls.resolve(first, tenant=None, happened=not happened, by="bo")

    desk.claim(later := again(desk, tool))
    assert desk.call(later).status == ("succeeded" if happened else "running")
    assert desk.call(later).idempotency_key == desk.call(first).idempotency_key


@pytest.mark.parametrize("tool", [spec(), PAY], ids=["plain", "dedupe"])
def test_an_operators_retry_is_one_new_call_whose_success_settles_the_doubt(desk, tool):
    desk.work(first := again(desk, tool), TIMED_OUT)
    desk.runs.cancel(desk.run(first).id, tenant=None)
    messages = desk.run(first).messages
    retry = desk.calls.retry(first, tenant=None)
    assert desk.calls.retry(first, tenant=None).id == retry.id
    assert (retry.retry_of, retry.idempotency_key) == (first, desk.call(first).idempotency_key)
    assert desk.redis.ttl(f"tr:run:{retry.run_id}") == -1

    desk.work(retry.id)
    assert desk.call(first).resolution.happened
    assert desk.run(first).messages == messages
    assert desk.claim(again(desk, tool)).status == "succeeded"


def test_a_retry_that_does_nothing_leaves_the_doubt_standing(desk):
    desk.work(first := again(desk, PAY), TIMED_OUT)
    desk.work(desk.calls.retry(first, tenant=None).id, REFUSED)
    assert desk.call(first).in_doubt
    keys = desk.bid(later := again(desk, PAY)).keys
    assert desk.claim(later, keys=keys._replace(fingerprint="other", alike=None)).in_doubt


@pytest.mark.parametrize("tool", [spec(), PAY], ids=["plain", "dedupe"])
@pytest.mark.parametrize(
    ("happened", "status"), [(None, "timed_out"), (True, "succeeded"), (False, "running")]
)
def test_a_retry_in_doubt_that_did_not_happen_leaves_the_first_call_to_answer_repeats(
    desk, tool, happened, status
):
    desk.work(first := again(desk, tool), TIMED_OUT)
    desk.work(retry := desk.calls.retry(first, tenant=None).id, TIMED_OUT)
    if happened is not None:
        desk.calls.resolve(first, tenant=None, happened=happened, by="ana")
    desk.calls.resolve(retry, tenant=None, happened=False, by="ana")
    desk.claim(later := again(desk, tool))
    assert (desk.call(later).status, desk.call(later).in_doubt) == (status, happened is None)


def test_the_same_call_is_held_back_until_each_of_several_doubts_is_resolved(desk):
    twins = [again(desk, spec()) for _ in range(3)]
    for twin in twins:
        desk.claim(twin)
    for twin in twins:
        desk.finish(twin, TIMED_OUT)
    for twin in (twins[1], twins[2], twins[0]):
        assert desk.claim(again(desk, spec())).in_doubt
        desk.calls.resolve(twin, tenant=None, happened=False, by="ana")
    assert isinstance(desk.claim(again(desk, spec())), Grant)


def test_a_call_awaits_approval_while_its_sibling_runs(desk):
    asked, sibling = desk.start(ASK, spec())
    assert desk.claim(asked).status == "awaiting_approval"
    desk.work(sibling)
    assert (desk.run(asked).status, desk.call(asked).preview) == ("awaiting_approval", "May I?")
    desk.calls.decide(asked, tenant="acme", approved=True, by="ana", arguments={"n": 2})
    assert desk.run(asked).status == "running"
    assignment = desk.attempts.read(asked, {"ask": "1"})
    assert (assignment.arguments, assignment.edited) == ('{"n":2}', True)
    assert desk.work(asked).status == "succeeded"


@pytest.mark.parametrize("approved", [True, False])
def test_the_first_decision_wins(desk, approved):
    (id,) = desk.start(ASK)
    desk.claim(id)
    for by in ("ana", "bo"):
        assert desk.calls.decide(id, tenant=None, approved=approved, by=by).decided_by == "ana"
    for contrary in ({"approved": not approved}, {"approved": True, "arguments": {"n": 2}}):
        with pytest.raises(Conflict):
            desk.calls.decide(id, tenant=None, by="bo", **contrary)
    assert desk.types(id).count("call.decided") == 1


def test_an_edit_sent_again_is_the_same_decision_whatever_the_order_of_its_keys(desk):
    (id,) = desk.start(ASK)
    desk.claim(id)
    approval = {"tenant": None, "approved": True, "by": "ana"}
    for arguments in ({"b": 1, "a": 2}, {"a": 2, "b": 1}):
        assert list(desk.calls.decide(id, arguments=arguments, **approval).arguments) == ["b", "a"]
    for other in (None, {"a": 2, "b": 2}):
        with pytest.raises(Conflict, match="other arguments"):
            desk.calls.decide(id, arguments=other, **approval)


def test_twins_are_each_asked_about_and_run_once(desk):
    first, second = desk.start(*[spec(dedupe=True, approval=True)] * 2)
    for id in (first, second):
        assert desk.claim(id).waiting_for == "approval"
    for id in (first, second):
        desk.calls.decide(id, tenant=None, approved=True, by="ana")
    desk.work(first)
    assert desk.claim(second).status == "succeeded"
    assert (desk.call(second).duplicate_of, desk.call(second).attempts) == (first, [])


def test_a_claim_read_before_a_decision_cannot_undo_it(desk):
    (id,) = desk.start(ASK)
    slow = desk.bid(id)
    desk.claim(id)
    desk.calls.decide(id, tenant=None, approved=True, by="ana")
    assert desk.attempts.claim(slow).stale


def test_silence_is_a_denial(desk):
    (id,) = desk.start(ASK)
    desk.claim(id)
    desk.fire("call", id)
    assert (desk.call(id).status, desk.call(id).error.type) == ("denied", "approval_timeout")


def test_dedupe_comes_before_approval_and_approval_before_limits(desk):
    tool = spec(dedupe=True, approval=True)
    desk.catalog.set_paused("work", paused=True)
    first = again(desk, tool)
    assert desk.claim(first).waiting_for == "approval"
    desk.calls.decide(first, tenant=None, approved=True, by="ana")
    assert desk.claim(first).waiting_for == "limit"
    desk.catalog.set_paused("work", paused=False)
    desk.work(first)
    assert desk.claim(again(desk, tool), refusal=REFUSED).status == "succeeded"


def test_another_tenant_finds_nothing(desk):
    (id,) = desk.start(ASK)
    desk.claim(id)
    run_id = desk.run(id).id
    for attempt in (
        lambda: desk.calls.read(id, tenant="globex"),
        lambda: desk.calls.decide(id, tenant="globex", approved=True, by="x"),
        lambda: desk.calls.cancel(id, tenant="globex", by="x"),
        lambda: desk.runs.read(run_id, tenant="globex"),
        lambda: desk.runs.trace(run_id, tenant="globex"),
        lambda: desk.runs.history(run_id, tenant="globex"),
        lambda: desk.runs.cancel(run_id, tenant="globex"),
    ):
        with pytest.raises(NotFound):
            attempt()
    assert desk.list_calls(tenant="globex").calls == desk.list_runs(tenant="globex").runs == []


def test_a_repeat_of_a_failure_is_told_why_and_runs_once_an_operator_has_cleared_it(desk):
    first, repeat, later = desk.start(*[spec(dedupe=True)] * 3)
    desk.work(first, CRASHED)
    desk.claim(repeat)
    told = desk.call(repeat)
    assert (told.status, told.attempts, told.duplicate_of) == ("tool_error", [], first)
    for text in (told.content, told.error.message):
        assert "may have taken effect" in text
        assert f"toolrelay resolve {repeat} --did-not-happen" in text

    desk.calls.resolve(repeat, tenant=None, happened=False, by="ops")
    assert desk.work(later).status == "succeeded"


def test_an_idempotent_tool_whose_result_cannot_be_kept_is_not_run_again(desk):
    (id,) = desk.start(spec(idempotent=True))
    assert desk.work(id, replace(CRASHED, final=True)).status == "failed"


@pytest.mark.parametrize("first", [TIMED_OUT, CRASHED, RETRY], ids=lambda each: each.error_type)
@pytest.mark.parametrize("then", ["does nothing", "expires", "is cancelled", "succeeds"])
def test_a_call_whose_retry_did_nothing_still_says_that_it_had_started(desk, first, then):
    [id] = desk.start(spec(idempotent=True, max_attempts=2))
    desk.work(id, first)
    desk.fire("call", id)
    if then == "expires":
        desk.plant(id, queued_at=0)
        desk.fire("call", id)
    elif then == "is cancelled":
        desk.calls.cancel(id, tenant=None, by="operator")
    else:
        desk.work(id, DONE if then == "succeeds" else RETRY)

    call = desk.call(id)
    assert call.ended
    assert ("An earlier attempt" in call.content) == (first is not RETRY and then != "succeeds")
