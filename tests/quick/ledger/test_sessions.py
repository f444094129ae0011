"""Which worker has a session, the order of its calls, and what is said when it has gone."""

import json
from collections import Counter
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, RETRY, spec
from tests.quick.ledger.fleet import Fleet
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.ledger.work import Grant
from toolrelay.orchestrator.engine.sessions import with_expected_sessions
from toolrelay.records import CallStatus
from toolrelay.records.outcome import Outcome
from toolrelay.records.policy import SessionPolicy

TAB = SessionPolicy(name="tab", idle=900, per_worker=2)
SERVER = SessionPolicy(name="server", idle=900, per_worker=2, parallel=True)
CLICK, READ = spec("click", session=TAB), spec("read", session=TAB, idempotent=True)
PAY = spec("pay", session=TAB, approval=True)
QUERY = spec("query", session=SERVER, idempotent=True)
PLAIN = spec("plain")
TOOLS = (CLICK, READ, PAY, QUERY, PLAIN)


@pytest.fixture
def fleet(desk):
    return Fleet(desk)


def join(fleet, *names, slots=3):
    for name in names:
        fleet.join(name, *TOOLS, slots=slots)


def sweep(desk):
    """Twice, since placing calls at the end of one may leave work for the next."""
    while desk.turns.sweep().next_in == 0 or desk.turns.sweep().next_in == 0:
        pass


def use(fleet, tool=CLICK, outcome=DONE, **who):
    """One call in a run of its own, which then ends. Gives the call."""
    [id] = fleet.start(tool, **who)
    if id in fleet.take():
        fleet.finish(id, outcome)
    fleet.desk.end_runs()
    return fleet.desk.call(id)


def sessions(desk):
    return desk.sessions.page(viewer=None, limit=100).sessions


def session_of(desk, call):
    return desk.stored(call.id)["attempts"][-1]["session"]["id"]


def let_time_pass(desk, seconds):
    for key in desk.redis.zrange("tr:open-sessions", 0, -1):
        record = json.loads(desk.redis.get(f"tr:session:{key}"))
        record["used_at"] -= seconds * 1000
        desk.redis.set(f"tr:session:{key}", json.dumps(record))
        desk.redis.zincrby(f"tr:idle-sessions:{record['name']}", -seconds * 1000, key)
    for timer in desk.redis.zrange("tr:deadlines", 0, -1):
        if timer.startswith(("session:", "newcomers:")):
            desk.redis.zadd("tr:deadlines", {timer: 0})
    sweep(desk)


def ending(call):
    return call.status, call.error and call.error.type


def ask(fleet, run_id, *tools):
    """The model's next turn in a run. Gives the calls' ids."""
    desk = fleet.desk
    [run] = [run for run in desk.turns.claim(100).runs if run.id == run_id]
    arguments = json.dumps({"turn": run.iterations})
    turn, ids = desk.turn(run_id, *tools, first=run.call_count, arguments=arguments)
    calls = with_expected_sessions(turn.calls, run.transcript, {tool.name: tool for tool in TOOLS})
    desk.turns.commit(run, turn=replace(turn, calls=calls))
    return ids


def new_run(desk, **fields):
    desk.runs.create(run := desk.new_run(**fields))
    return run.id


def after_a_call(name, *, failed=False):
    """The plan of a run whose input has one call to this tool."""
    call = {"id": "old", "type": "function", "function": {"name": name, "arguments": "{}"}}
    said = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "old", "content": "done"},
    ]
    return Plan(tools=["*"], model="scripted", input=said, input_failures=["old"] * failed)


def finish_all(fleet):
    while ids := fleet.take() or list(fleet.running):
        for id in ids:
            fleet.finish(id)


def test_a_conversations_calls_go_to_one_worker_one_at_a_time_in_order(desk, fleet):
    join(fleet, "w1", "w2")
    ids = fleet.start(CLICK, READ, CLICK, conversation_id="c")
    ids += fleet.start(READ, conversation_id="c")
    assert [desk.call(id).waiting_for for id in ids] == [None, "session", "session", "session"]
    for id in ids:
        assert fleet.take() == [id]
        fleet.finish(id)
    assert len({desk.call(id).attempts[0].worker for id in ids}) == 1
    assert len({session_of(desk, desk.call(id)) for id in ids}) == 1


def test_a_retry_and_a_wait_for_approval_keep_their_place_in_the_order(desk, fleet):
    join(fleet, "w1", "w2")
    read, pay, click = fleet.start(READ, PAY, CLICK)
    assert fleet.take() == [read]
    worker = fleet.running[read]
    fleet.finish(read, CRASHED)
    assert fleet.take() == []
    desk.fire("call", read)
    assert (fleet.take(), fleet.running[read]) == ([read], worker)
    fleet.finish(read)
    assert (fleet.take(), desk.call(pay).status) == ([], "awaiting_approval")
    desk.calls.cancel(pay, tenant=None, by="ana")
    assert fleet.take() == [click]


def test_each_tenant_customer_conversation_and_fork_has_its_own(desk, fleet):
    join(fleet, "w1", "w2", "w3")
    mine = {"tenant": "acme", "customer": "ana", "conversation_id": "c"}
    changes = [{}, {"tenant": "bolt"}, {"customer": "ben"}, {"conversation_id": "d"}]
    changes += [{"branch": "run_1"}, {"customer": None}]
    first = [session_of(desk, use(fleet, **mine | change)) for change in changes]
    assert len(set(first)) == len(changes)
    assert [session_of(desk, use(fleet, **mine | change)) for change in changes] == first
    assert Counter(session.worker for session in sessions(desk)) == {"w1": 2, "w2": 2, "w3": 2}


def test_a_call_that_names_no_conversation_is_told_which_header_to_send(desk, fleet):
    join(fleet, "w1")
    refused = use(fleet, scope="key")
    assert (refused.error.type, refused.attempts) == ("missing_conversation", [])
    assert "X-Toolrelay-Conversation-Id" in refused.content


def test_only_the_owner_can_claim(desk, fleet):
    join(fleet, "w1")
    use(fleet, conversation_id="c")
    join(fleet, "w2")
    [id] = fleet.start(CLICK, conversation_id="c")
    assert desk.claim(id, worker="w2").stale
    assert (fleet.take(), fleet.running) == ([id], {id: "w1"})


def test_a_call_whose_owner_is_full_holds_up_no_other_and_gets_its_next_slot(desk, fleet):
    join(fleet, "w1", slots=1)
    use(fleet, conversation_id="c")
    [busy] = fleet.start(PLAIN)
    join(fleet, "w2", slots=1)
    [mine], [other] = fleet.start(CLICK, conversation_id="c"), fleet.start(PLAIN)
    assert set(fleet.take()) == {busy, other}
    fleet.finish(other)
    assert fleet.take() == []
    fleet.finish(busy)
    assert (fleet.take(), fleet.running) == ([mine], {mine: "w1"})


def test_a_customer_with_many_calls_does_not_keep_their_workers_slots_from_another(desk, fleet):
    join(fleet, "w1")
    many = fleet.start(*[QUERY] * 30, customer="ana")
    assert fleet.take() == many[:3]
    [one] = fleet.start(QUERY, customer="ben")
    fleet.finish(many[0])
    assert fleet.take() == [one]


def test_after_a_workers_death_nothing_runs_until_the_model_has_been_told(desk, fleet):
    join(fleet, "w1")
    run = new_run(desk)
    running, *behind = ask(fleet, run, READ, CLICK, PAY)
    fleet.take()
    join(fleet, "w2")
    fleet.crash("w1")
    sweep(desk)
    calls = [desk.call(id) for id in (running, *behind)]
    assert [ending(call) for call in calls] == [("failed", "session_lost")] * 3
    assert ([len(call.attempts) for call in calls], fleet.take()) == ([1, 0, 0], [])
    assert not any(call.in_doubt for call in calls)

    [again] = ask(fleet, run, CLICK)
    assert (fleet.take(), fleet.running) == ([again], {again: "w2"})
    fleet.finish(again)
    retry = desk.calls.retry(behind[0], tenant=None, by="ana")
    sweep(desk)
    assert (ending(desk.call(retry.id)), fleet.take()) == (("failed", "session_lost"), [])


def test_a_loss_between_turns_fails_the_whole_next_turn_and_no_later_one(desk, fleet):
    join(fleet, "w1")
    run = new_run(desk)
    ask(fleet, run, CLICK)
    finish_all(fleet)
    let_time_pass(desk, 899)
    assert desk.sessions.on_worker("w1") != []
    let_time_pass(desk, 2)
    assert desk.sessions.on_worker("w1") == []
    told = [ending(desk.call(id)) for id in ask(fleet, run, CLICK, READ)]
    assert told == [("tool_error", "session_lost")] * 2
    assert ask(fleet, run, CLICK) == fleet.take()


def test_a_run_is_told_of_a_loss_although_another_in_its_conversation_was_told_first(desk, fleet):
    join(fleet, "w1")
    run = new_run(desk, conversation_id="c")
    [claimed] = desk.turns.claim(1).runs
    use(fleet, conversation_id="c")
    let_time_pass(desk, 901)
    assert ending(use(fleet, conversation_id="c")) == ("tool_error", "session_lost")
    assert use(fleet, conversation_id="c").status == "succeeded"
    turn, [late] = desk.turn(run, CLICK)
    desk.turns.commit(claimed, turn=turn)
    assert ending(desk.call(late)) == ("tool_error", "session_lost")


@pytest.mark.parametrize("why", ["a fork does not inherit it", "closed long ago"])
def test_a_model_is_told_once_of_a_session_that_only_its_messages_know(desk, fleet, why):
    join(fleet, "w1")
    first = use(fleet, conversation_id="c")
    link = {}
    if "fork" in why:
        link = {"forked_from": first.run_id, "branch": "run_fork"}
    else:
        let_time_pass(desk, 901)
        desk.redis.delete(*desk.redis.keys("tr:session:*"))
    run = new_run(desk, conversation_id="c", plan=after_a_call("click"), **link)
    told = [desk.call(id) for id in ask(fleet, run, READ, CLICK)]
    assert [ending(call) for call in told] == [("tool_error", "session_lost")] * 2
    assert why in told[0].content
    assert ask(fleet, run, CLICK) == fleet.take()


def test_a_model_is_told_of_no_session_that_is_open_or_that_it_never_had(desk, fleet):
    join(fleet, "w1", "w2", "w3")
    use(fleet, conversation_id="open")
    for conversation, plan, tool in [
        ("open", after_a_call("click"), READ),
        ("refused", after_a_call("click", failed=True), CLICK),
        ("other tool", after_a_call("plain"), CLICK),
        ("odd", after_a_call(["click"]), CLICK),
        ("parallel", after_a_call("query"), QUERY),
    ]:
        run = new_run(desk, conversation_id=conversation, plan=plan)
        assert ask(fleet, run, tool) == fleet.take()


def test_a_background_call_tells_the_model_of_a_loss_in_place_of_being_accepted(desk, fleet):
    later = spec("later", session=TAB, background=True)
    fleet.join("w1", later, CLICK)
    use(fleet, conversation_id="c")
    let_time_pass(desk, 901)
    told = use(fleet, later, conversation_id="c")
    assert (told.error.type, told.background) == ("session_lost", False)
    assert use(fleet, later, conversation_id="c").status == "succeeded"


def test_a_detached_calls_loss_does_not_let_through_what_the_model_asked_meanwhile(desk, fleet):
    slow = spec("slow", session=TAB, idempotent=True, detach_after=60)
    fleet.join("w1", slow, CLICK)
    [first] = ask(fleet, run := new_run(desk), slow)
    fleet.take()
    desk.fire("detach", first)
    [thinking] = desk.turns.claim(1).runs
    fleet.crash("w1")
    sweep(desk)
    turn, [second] = desk.turn(run, CLICK, first=1)
    desk.turns.commit(thinking, turn=turn)
    assert [ending(desk.call(id)) for id in (first, second)] == [("failed", "session_lost")] * 2


def test_a_running_call_is_not_idle_but_one_that_waits_for_a_person_is(desk, fleet):
    join(fleet, "w1")
    click, pay = fleet.start(CLICK, PAY)
    fleet.take()
    let_time_pass(desk, 901)
    assert len(sessions(desk)) == 1
    fleet.finish(click)
    fleet.take()
    let_time_pass(desk, 901)
    assert (sessions(desk), desk.call(pay).error.type) == ([], "session_lost")


def test_a_first_call_that_waits_for_a_person_holds_no_place(desk, fleet):
    join(fleet, "w1")
    for _ in range(3):
        fleet.start(PAY)
        fleet.take()
    assert use(fleet).status == "succeeded"


def test_a_newcomer_counts_in_demand_and_gets_only_a_quiet_sessions_place(desk, fleet):
    join(fleet, "w1")
    use(fleet, conversation_id="quiet")
    use(fleet, conversation_id="thinking")
    new_run(desk, conversation_id="thinking")
    [first], [second], [plain] = (fleet.start(tool) for tool in (CLICK, CLICK, PLAIN))
    assert fleet.take() == [plain]
    fleet.finish(plain)
    let_time_pass(desk, 59)
    assert (fleet.take(), desk.stats.queues()[0].demand) == ([], 2)
    let_time_pass(desk, 2)
    assert fleet.take() == [first]
    let_time_pass(desk, 61)
    assert fleet.take() == []
    assert desk.call(fleet.start(CLICK, conversation_id="quiet")[0]).error.type == "session_lost"

    join(fleet, "w2")
    let_time_pass(desk, 0)
    assert (fleet.take(), fleet.running[second]) == ([second], "w2")


def test_newcomers_take_turns_between_tenants_and_expire_like_other_calls(desk, fleet):
    join(fleet, "w1")
    use(fleet), use(fleet)
    crowd = [fleet.start(CLICK, tenant="crowd")[0] for _ in range(10)]
    [one] = fleet.start(CLICK, tenant="one")
    let_time_pass(desk, 61)
    assert set(fleet.take()) == {crowd[0], one}
    desk.plant(crowd[1], queued_at=1)
    desk.fire("call", crowd[1])
    assert (desk.call(crowd[1]).status, desk.stats.queues()[0].depth) == ("expired", 8)


def test_a_newcomer_gives_up_its_place_under_a_limit_to_the_open_sessions(desk, fleet):
    single = spec("single", session=SERVER, max_concurrency=1)
    fleet.join("w1", single, slots=3)
    [first], [second] = (fleet.start(single, customer=name) for name in "ab")
    [third] = fleet.start(single, customer="a")
    assert fleet.take() == [first]
    # While it waits for the limit, b's session goes, and c's takes its place.
    desk.script("erase_sessions", tenant="acme", customer="b", before="9" * 16, cursor="+inf")
    [fourth] = fleet.start(single, customer="c")
    fleet.take()
    fleet.finish(first)
    sweep(desk)
    assert len(started := fleet.take()) == 1
    assert started[0] in (third, fourth)
    assert desk.call(second).status == "queued"


def test_a_session_that_could_not_be_opened_is_tried_on_another_worker(desk, fleet):
    join(fleet, "w1", "w2")
    [id] = fleet.start(CLICK)
    fleet.take()
    unopened = Outcome(status=RETRY.status, content="no", harmless=True, session="unopened")
    fleet.finish(id, unopened)
    desk.fire("call", id)
    assert fleet.take() == [id]
    assert len({attempt.worker for attempt in desk.call(id).attempts}) == 2


def test_a_worker_that_finds_a_session_gone_tells_the_model_once(desk, fleet):
    join(fleet, "w1")
    before = use(fleet, conversation_id="c")
    gone = Outcome(
        status=CallStatus.TOOL_ERROR, content="Gone", error_type="session_lost", session="gone"
    )
    use(fleet, outcome=gone, conversation_id="c")
    assert session_of(desk, use(fleet, conversation_id="c")) != session_of(desk, before)


def test_a_session_is_lost_when_its_worker_lacks_a_newer_tool(desk, fleet):
    fleet.join("old", READ)
    use(fleet, READ, conversation_id="c")
    join(fleet, "new")
    [id] = fleet.start(CLICK, conversation_id="c")
    sweep(desk)
    assert ending(desk.call(id)) == ("tool_error", "session_lost")
    assert use(fleet, conversation_id="c").attempts[0].worker == "new"


def test_a_call_that_its_draining_owner_cannot_run_does_not_wait_out_the_drain(desk, fleet):
    fleet.join("old", READ)
    use(fleet, READ, conversation_id="c")
    join(fleet, "new")
    desk.catalog.drain("old", by="ana", tenant="acme")
    [id] = fleet.start(CLICK, conversation_id="c")
    desk.attempts.put_back(desk.pop("old"), "old")
    sweep(desk)
    assert ending(desk.call(id)) == ("tool_error", "session_lost")
    assert use(fleet, conversation_id="c").attempts[0].worker == "new"


def test_a_call_goes_to_its_owner_although_another_worker_has_its_version(desk, fleet):
    join(fleet, "old")
    use(fleet, conversation_id="c")
    fleet.join("new", newer := spec("click", version="2", session=TAB))
    [id] = fleet.start(newer, conversation_id="c")
    assert (desk.messages("old"), desk.messages("new")) == ([id], [])


def test_a_call_that_was_made_before_its_tool_had_a_session_joins_one(desk, fleet):
    join(fleet, "w1")
    owner = use(fleet, conversation_id="c")
    [id] = fleet.start(spec("click"), conversation_id="c")
    desk.specs[id] = CLICK
    assert fleet.take() == [id]
    assert session_of(desk, desk.call(id)) == session_of(desk, owner)


def test_a_customers_calls_run_side_by_side_and_go_on_after_a_loss_with_a_note(desk, fleet):
    def restarted(conversation):
        [id] = fleet.start(QUERY, customer="ana", conversation_id=conversation)
        grant = desk.claim(desk.pop("w2"), worker="w2")
        desk.finish(id)
        return grant.session.restarted

    join(fleet, "w1")
    use(fleet, QUERY, customer="ana", conversation_id="c")
    ids = fleet.start(*[QUERY] * 120, customer="ana", conversation_id="d")
    join(fleet, "w2")
    assert (fleet.take(), set(fleet.running.values())) == (ids[:3], {"w1"})
    fleet.crash("w1")
    sweep(desk)
    finish_all(fleet)
    assert {desk.call(id).status for id in ids} == {"succeeded"}
    assert [restarted(each) for each in "cce"] == [True, False, False]


def test_a_session_that_holds_nothing_makes_room_at_once(desk, fleet):
    join(fleet, "w1")
    stateless = Outcome(status=CallStatus.SUCCEEDED, content="done", session="stateless")
    use(fleet, QUERY, stateless, customer="ana")
    use(fleet, QUERY, customer="ben")
    ids = fleet.start(QUERY, QUERY, customer="cy")
    sweep(desk)
    assert set(fleet.take()) == set(ids)
    assert {session.customer for session in sessions(desk)} == {"ben", "cy"}


def test_a_draining_worker_serves_its_sessions_until_they_are_quiet(desk, fleet):
    join(fleet, "w1", slots=1)
    use(fleet, conversation_id="c")
    desk.catalog.drain("w1", by="ana", tenant="acme")
    ids = fleet.start(CLICK, conversation_id="c") + fleet.start(QUERY)
    assert fleet.take() == ids[:1]
    fleet.finish(ids[0])
    desk.end_runs()
    desk.sessions.close_quiet("w1")
    assert len(desk.sessions.on_worker("w1")) == 1
    let_time_pass(desk, 16)
    desk.sessions.close_quiet("w1")
    assert desk.sessions.on_worker("w1") == []
    assert ending(use(fleet, conversation_id="c")) == ("tool_error", "session_lost")


@pytest.mark.parametrize("by", ["customer", "conversation_id", "run_id"])
def test_an_erasure_closes_the_sessions_that_it_covers(desk, fleet, by):
    join(fleet, "w1", "w2")
    mine = {"customer": "ana", "conversation_id": "talk"}
    run_id = fleet.start(CLICK, QUERY, **mine)[0].partition(".")[0]
    finish_all(fleet)
    use(fleet, customer="ben", conversation_id="other")
    use(fleet, tenant="bolt", **mine)
    desk.archive()
    assert desk.erase(**{by: mine.get(by, run_id)}).status == "completed"
    left = {(session.tenant, session.customer) for session in sessions(desk)}
    assert left == {("acme", "ben"), ("bolt", "ana")}
    assert use(fleet, **mine).status == ("tool_error" if by == "run_id" else "succeeded")


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize(
    ("by", "link"),
    [
        ("run_id", {"conversation_id": "talk"}),
        ("run_id", {"conversation_id": "talk", "branch": "run_1"}),
        ("conversation_id", {"conversation_id": "renamed"}),
    ],
)
def test_an_erasure_closes_the_sessions_of_the_runs_that_go_with_it(
    desk, fleet, by, link, is_archived
):
    join(fleet, "w1", "w2")
    first = use(fleet, conversation_id="talk").run_id
    assert use(fleet, previous_run_id=first, **link).status == "succeeded"
    use(fleet, conversation_id="other")
    if is_archived:
        desk.archive()
    erasure = desk.erase(**{by: first if by == "run_id" else "talk"})
    assert (erasure.status, erasure.runs) == ("completed", 2)
    assert [session.conversation_id for session in sessions(desk)] == ["other"]


def test_a_closed_session_leaves_only_keys_that_expire_and_name_nobody(desk, fleet):
    join(fleet, "w1")
    for number in range(3):
        fleet.start(CLICK, READ, QUERY, customer=f"anastasia{number}", conversation_id="secret")
    for _ in range(2):
        finish_all(fleet)
        desk.end_runs()
        let_time_pass(desk, 901)
    keys = desk.redis.keys("tr:*session*") + desk.redis.keys("tr:newcomer*")
    assert len(keys) == 6
    assert all(desk.redis.ttl(key) > 0 for key in keys)
    assert not any(word in desk.redis.get(key) for key in keys for word in ("anastasia", "secret"))
    assert not any(t.startswith("session") for t in desk.redis.zrange("tr:deadlines", 0, -1))


def test_a_replayed_claim_names_the_same_new_session(desk, fleet):
    join(fleet, "w1")
    bid = desk.bid(fleet.start(CLICK)[0])
    grant = desk.attempts.claim(bid)
    assert isinstance(grant, Grant)
    assert (grant.session.is_new, desk.attempts.claim(bid)) == (True, grant)


def test_sessions_are_listed_in_pages_to_those_who_may_see_them(desk, fleet):
    join(fleet, "w1", "w2")
    for name in "abc":
        use(fleet, customer=name)
    first = desk.sessions.page(viewer=None, limit=2)
    rest = desk.sessions.page(viewer=None, limit=2, cursor=first.next)
    assert [each.customer for each in first.sessions + rest.sessions] == ["c", "b", "a"]
    own = desk.sessions.page(viewer=("acme", "b"), limit=9)
    assert ([each.customer for each in own.sessions], rest.next) == (["b"], None)
    assert sum(worker.sessions for worker in desk.catalog.workers()) == 3
