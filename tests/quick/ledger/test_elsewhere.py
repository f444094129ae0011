"""Calls that end elsewhere: with a job's report, a person's answer or a sub-agent's run."""

from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, RETRY, TIMED_OUT, spec
from toolrelay.history.erasures import ErasureFilter
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.ledger.turns import Ending
from toolrelay.ledger.work import Grant
from toolrelay.records import RunStatus, Usage
from toolrelay.records.outcome import Asking, Delegation
from toolrelay.redis.errors import Conflict, NotFound

JOB = spec("job", deferred=60)
AGENT = spec("agent", agent=True)
STARTED = replace(DONE, result=None, deferred=True)
ASKED = replace(DONE, result=None, question=Asking("Which?", ("a", "b"), 60))
OTHER = replace(DONE, content="other", result='"other"')


def complete(desk, call_id, outcome=DONE):
    return desk.completions.complete(desk.completions.find(call_id, tenant=None), outcome, by=None)


def late_results(desk, call_id):
    return [event.content for event in desk.events(call_id) if event.type == "call.late_result"]


def test_a_refused_report_is_traced_once_and_the_timeout_tells_of_it(desk):
    (call,) = desk.start(JOB)
    desk.work(call, STARTED)
    for reason in ["0", *map(str, range(20))]:
        desk.completions.refuse(desk.completions.find(call, tenant=None), reason)
    traced = [event.reason for event in desk.events(call) if event.type == "call.report_refused"]
    assert (traced, desk.call(call).waiting_for) == (list("0123456789"), "completion")
    desk.fire("call", call)
    assert "its report was refused" in desk.call(call).error.message


def test_a_deferred_call_waits_without_a_slot_and_its_first_report_wins(desk):
    (call,) = desk.start(JOB)
    with pytest.raises(Conflict, match="has started"):
        complete(desk, call)
    assert desk.work(call, STARTED).waiting_for == "completion"
    assert desk.stats.queues()[0].demand == 0
    reports = [complete(desk, call, outcome).result for outcome in (DONE, DONE, OTHER, OTHER)]
    assert reports == ["done"] * 4
    assert late_results(desk, call) == ["other"]
    assert "cmp_" not in str(desk.redis.hgetall(f"tr:run:{call.partition('.')[0]}"))


@pytest.mark.parametrize("outcome", [STARTED, CRASHED, RETRY, TIMED_OUT, OTHER, None])
def test_a_report_that_comes_before_the_function_has_returned_is_the_result(desk, outcome):
    (call,) = desk.start(JOB)
    desk.claim(call)
    assert complete(desk, call).status == "running"
    desk.finish(call, outcome) if outcome else desk.fire("call", call)
    ended = desk.call(call)
    assert (ended.status, ended.result, ended.in_doubt) == ("succeeded", "done", False)


def test_every_attempt_has_the_same_token_and_every_call_its_own(desk):
    first, second = desk.start(JOB, JOB)
    token = desk.claim(first).completion_token
    desk.finish(first, RETRY)
    desk.fire("call", first)
    assert desk.claim(first).completion_token == token
    assert desk.claim(second).completion_token.partition(".")[0] != token.partition(".")[0]


def test_a_deferred_call_whose_worker_is_lost_waits_for_its_job(desk):
    (call,) = desk.start(JOB)
    desk.claim(call)
    desk.fire("call", call)
    assert (desk.call(call).waiting_for, desk.ready()) == ("completion", [])
    assert complete(desk, call).status == "succeeded"


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("status", ["timed_out", "cancelled"])
def test_a_deferred_call_that_is_cut_off_is_in_doubt_and_keeps_a_late_report(
    desk, status, idempotent
):
    (call,) = desk.start(spec(deferred=60, idempotent=idempotent))
    desk.work(call, STARTED)
    desk.fire("call", call) if status == "timed_out" else desk.calls.cancel(
        call, tenant=None, by=""
    )
    ended = complete(desk, call)
    assert (ended.status, ended.in_doubt) == (status, not idempotent)
    assert late_results(desk, call) == ["done"]


def test_a_report_reaches_an_archived_call_and_only_ten_are_kept(keeper):
    (call,) = keeper.start(JOB)
    keeper.work(call, STARTED)
    complete(keeper, call)
    keeper.end_runs()
    keeper.archive()
    for number in range(30):
        complete(keeper, call, replace(DONE, content=str(number)))
    assert late_results(keeper, call) == list("012345678")


@pytest.mark.parametrize(("outcome", "is_held"), [(STARTED, True), (ASKED, False)])
def test_a_job_keeps_its_place_under_a_limit_and_a_question_does_not(desk, outcome, is_held):
    first, second = desk.start(*[spec(deferred=60, max_concurrency=1)] * 2)
    desk.work(first, outcome)
    assert isinstance(desk.claim(second), Grant) != is_held
    if is_held:
        complete(desk, first)
        assert isinstance(desk.claim(second), Grant)


def test_a_repeat_waits_for_the_job_of_its_twin(desk):
    first, second = desk.start(*[spec(deferred=60, dedupe=True)] * 2)
    desk.work(first, STARTED)
    assert desk.claim(second).waiting_for == "duplicate"
    complete(desk, first)
    desk.claim(second)
    assert (desk.call(second).result, desk.call(second).duplicate_of) == ("done", first)


def test_a_question_stops_the_runs_clock_until_its_one_answer(desk):
    (call,) = desk.start(spec(), run_timeout=60)
    desk.work(call, ASKED)
    run = desk.run(call)
    assert (run.status, desk.deadline("timeout", run.id)) == ("awaiting_input", None)
    assert [(c.preview, c.choices) for c in run.awaiting] == [("Which?", ["a", "b"])]
    assert desk.stats.totals().awaiting_input == 1
    for _ in range(2):
        assert desk.completions.answer(call, DONE, by="app", person="Ana").decided_by == "app"
    with pytest.raises(Conflict, match="not waiting for an answer"):
        desk.completions.answer(call, OTHER, by="app", person=None)
    assert desk.deadline("timeout", run.id)
    assert desk.list_runs(status="awaiting_input").runs == []


def test_silence_denies_a_question_and_is_no_doubt(desk):
    (call,) = desk.start(spec())
    desk.work(call, ASKED)
    desk.fire("call", call)
    assert (desk.call(call).status, desk.call(call).in_doubt) == ("denied", False)


def delegate(desk, call, **fields):
    """Start the call's sub-agent, and give its id."""
    child = Delegation(tool="agent", task="Do it", instructions="", tools=[], model="m", **fields)
    desk.work(call, replace(DONE, result=None, child=child))
    return desk.call(call).child_run_id


def take(desk, run_id):
    runs = {run.id: run for run in desk.turns.claim(1000).runs}
    for other in runs.keys() - {run_id}:
        desk.turns.release(runs[other])
    return runs[run_id]


def call_in(desk, run_id, *tools, **more):
    turn, ids = desk.turn(run_id, *tools)
    desk.turns.commit(take(desk, run_id), turn=turn, **more)
    return ids


def answer(desk, run_id, **more):
    ending = Ending(status=RunStatus.COMPLETED, output="done", for_parent=DONE)
    desk.turns.commit(take(desk, run_id), ending=ending, **more)


def test_a_call_has_one_child_however_often_its_report_is_sent(desk):
    (call,) = desk.start(AGENT, customer="ana", low_priority=True, conversation_id="talk")
    child_id = delegate(desk, call)
    desk.finish(
        call, replace(DONE, child=Delegation(tool="a", instructions="", tools=[], model="m"))
    )
    parent = desk.run(call)
    [child] = desk.list_runs(tenant="acme", parent_run_id=parent.id).runs
    assert (child.id, child.parent_run_id) == (child_id, parent.id)
    assert (child.customer, child.priority, child.conversation_id) == ("ana", "low", "talk")
    answer(desk, child_id)
    assert desk.call(call).result == "done"


def test_a_worker_lost_before_the_child_was_made_leaves_no_doubt(desk):
    (call,) = desk.start(AGENT)
    desk.claim(call)
    desk.fire("call", call)
    assert delegate(desk, call)
    assert [attempt.outcome for attempt in desk.call(call).attempts] == ["lost", "succeeded"]


def test_lists_leave_children_out_unless_asked_in_redis_and_in_the_archive(keeper):
    (call,) = keeper.start(AGENT)
    child, parent = delegate(keeper, call), keeper.run(call).id
    fork = keeper.runs.create(keeper.new_run(forked_from=parent))
    answer(keeper, child)
    keeper.end_runs()
    for _ in range(2):
        wanted = ({}, {"children": True}, {"parent_run_id": parent})
        pages = [keeper.list_runs(**filters).runs for filters in wanted]
        listed = [[run.id for run in page] for page in pages]
        assert listed == [[fork, parent], [fork, child, parent], [child]]
        keeper.archive()
    assert not keeper.in_redis(child)


def test_usage_and_limits_on_tokens_reach_through_every_level(desk):
    plan = Plan(tools=["*"], model="m", max_total_tokens=100)
    top = desk.runs.create(desk.new_run(plan=plan))
    spent = Usage(total_tokens=30, cost="0.0000001")
    child = delegate(desk, *call_in(desk, top, AGENT, usage=spent))
    grandchild = delegate(desk, *call_in(desk, child, AGENT, usage=spent))
    claimed = take(desk, grandchild)
    assert claimed.tokens_left == 40
    desk.turns.release(claimed)
    answer(desk, grandchild, usage=spent)
    usages = [desk.run(id).usage for id in (top, child, grandchild)]
    assert [usage.total_tokens for usage in usages] == [90, 60, 30]
    assert usages[0].cost == "0.0000003"


def test_a_grandchilds_approval_shows_in_every_run_above_and_stops_their_clocks(desk):
    (call,) = desk.start(AGENT, run_timeout=60)
    top, child = desk.run(call).id, delegate(desk, call)
    grandchild = delegate(desk, *call_in(desk, child, AGENT))
    (pay,) = call_in(desk, grandchild, spec(approval=True))
    desk.claim(pay)
    for id in (top, child, grandchild):
        assert [each.id for each in desk.run(id).awaiting] == [pay]
    assert (desk.run(top).status, desk.deadline("timeout", top)) == ("running", None)
    desk.calls.decide(pay, tenant=None, approved=True, by="app")
    assert desk.run(top).awaiting == []
    assert desk.deadline("timeout", top)


def test_secrets_last_until_a_childs_background_call_has_ended(desk):
    (call,) = desk.start(AGENT, secrets={"token": "old"})
    top, child = desk.run(call).id, delegate(desk, call)
    (later,) = call_in(desk, child, spec(background=True))
    answer(desk, child)
    desk.end_runs()
    desk.runs.set_secrets(top, {"token": "new"}, tenant=None)
    assert desk.attempts.read(later, {"work": "1"}).secrets == {"token": "new"}
    desk.work(later)
    assert desk.redis.hget(f"tr:run:{top}", "secrets") is None


def test_cancelling_descends_and_no_call_below_starts(desk):
    (call,) = desk.start(AGENT)
    child = delegate(desk, call)
    grandchild = delegate(desk, *call_in(desk, child, AGENT))
    (email,) = call_in(desk, grandchild, spec())
    desk.runs.cancel(desk.run(call).id, tenant=None)
    assert desk.claim(email).stale
    for _ in range(3):
        desk.turns.sweep()
    assert [desk.run(id).status for id in (call, child, grandchild)] == ["cancelled"] * 3
    assert (desk.call(email).status, desk.call(email).attempts) == ("cancelled", [])


def test_a_tree_has_at_most_a_thousand_runs_at_once(desk):
    first, second = desk.start(AGENT, AGENT)
    desk.plant(desk.run(first).id, tree=998)
    assert delegate(desk, first)
    assert delegate(desk, second) is None
    assert desk.call(second).error.type == "too_many_agents"


@pytest.mark.parametrize("ending", ["answers", "is cancelled", "times out", "is lost"])
def test_a_sub_agent_leaves_room_in_its_tree_however_it_ends(desk, ending):
    (call,) = desk.start(AGENT)
    top, child = desk.run(call).id, delegate(desk, call, run_timeout=60)
    assert desk.stored(top)["tree"] == 1
    if ending == "answers":
        answer(desk, child)
    elif ending == "is lost":
        desk.redis.delete(*(f"tr:{kind}:{child}" for kind in ("run", "transcript", "events")))
        desk.fire("call", call)
    else:
        call_in(desk, child, spec())
        if ending == "times out":
            desk.fire("timeout", child)
        else:
            desk.runs.cancel(child, tenant=None)
    assert desk.call(call).ended
    assert desk.stored(top)["tree"] == 0


def test_a_call_whose_childs_record_is_gone_ends_in_doubt(desk):
    (call,) = desk.start(AGENT)
    child = delegate(desk, call)
    desk.redis.delete(*(f"tr:{kind}:{child}" for kind in ("run", "transcript", "events")))
    desk.fire("call", call)
    assert (desk.call(call).status, desk.call(call).in_doubt) == ("lost", True)


def test_erasing_a_run_erases_its_sub_agents(keeper):
    (call,) = keeper.start(AGENT)
    top, child = keeper.run(call).id, delegate(keeper, call)
    call_in(keeper, child, spec())
    erasure = keeper.erasures.create(ErasureFilter(tenant="acme", run_id=top), by="app")
    for _ in range(3):
        keeper.go_on(erasure)
        keeper.turns.sweep()
    for id in (top, child):
        with pytest.raises(NotFound):
            keeper.run(id)
