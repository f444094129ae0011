import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, Desk, spec
from toolrelay.jsontext import digest
from toolrelay.ledger import turns
from toolrelay.ledger.new_run import Idempotency, Webhook
from toolrelay.ledger.turns import Ending
from toolrelay.records import RunStatus
from toolrelay.records.ids import call_key
from toolrelay.redis.errors import Backlogged, Full, KeyReused, NotFound

ANSWERED = Ending(status=RunStatus.COMPLETED, stop_reason="answer", output="Bye")


def take(desk):
    return desk.turns.claim(10).runs


def end(desk):
    for run in take(desk):
        desk.turns.commit(run, ending=ANSWERED)


def test_replaying_a_claim_of_runs_gives_the_same_runs(desk, monkeypatch):
    first = desk.runs.create(desk.new_run())
    monkeypatch.setattr(turns, "new_token", lambda: "same")
    assert [run.id for run in take(desk)] == [first]
    desk.runs.create(desk.new_run())
    assert [run.id for run in take(desk)] == [first]


def test_committing_a_turn_enqueues_its_calls_once_and_the_last_result_readies_the_run(desk):
    run_id = desk.runs.create(desk.new_run())
    (run,) = take(desk)
    turn, ids = desk.turn(run_id, spec(), spec())
    assert desk.turns.commit(run, turn=turn)
    assert not desk.turns.commit(run, turn=turn)
    assert desk.ready() == ids

    desk.work(ids[1], replace(DONE, content="second"))
    assert take(desk) == []
    desk.work(ids[0], replace(DONE, content="first"))
    (run,) = take(desk)
    assert [message["content"] for message in run.transcript.history()[2:]] == ["first", "second"]


def test_a_turn_with_only_background_calls_is_ready_at_once_and_they_outlive_the_run(desk):
    (id,) = desk.start(spec(background=True))
    end(desk)
    assert "background" in desk.run(id).messages[0]["content"]
    assert desk.redis.ttl(f"tr:run:{desk.run(id).id}") == -1
    desk.work(id)
    assert desk.call(id).content == "done"
    assert "background" in desk.run(id).messages[0]["content"]


def test_a_run_whose_orchestrator_vanished_is_taken_over_and_fails_the_third_time(desk):
    run_id = desk.runs.create(desk.new_run())
    for _ in range(3):
        (run,) = take(desk)
        desk.fire("run", run_id)
        assert desk.turns.renew([run]) == {(run_id, run.token)}
        assert not desk.turns.commit(run, ending=ANSWERED)
    assert desk.run(run_id).error.type == "orchestrator_lost"


def test_takeovers_are_forgiven_by_progress_and_giving_a_run_back_is_not_one(desk):
    run_id = desk.runs.create(desk.new_run())
    for iteration in range(4):
        desk.turns.release(*take(desk))
        take(desk)
        desk.fire("run", run_id)
        turn, ids = desk.turn(run_id, spec(), first=iteration)
        desk.turns.commit(*take(desk), turn=turn)
        desk.work(*ids)
    assert desk.run(run_id).status == "running"


def test_ending_a_run_cancels_waiting_calls_flags_running_ones_and_answers_each(desk):
    running, queued, asking, background = desk.start(
        spec(), spec(), spec("ask", approval=True), spec("later", background=True)
    )
    desk.claim(running)
    desk.claim(asking)
    assert desk.runs.cancel(desk.run(running).id, tenant="acme")
    run = desk.run(running)
    assert [call.status for call in run.calls] == ["running", *["cancelled"] * 3]
    assert [message["tool_call_id"] for message in run.messages] == ["c0", "c1", "c2", "c3"]
    assert desk.renew(running).cancelled
    assert desk.claim(queued) is desk.claim(background) is None
    assert desk.finish(running).status == "succeeded"
    assert take(desk) == []


def test_a_failure_readies_a_run_that_asked_to_fail_without_waiting_for_siblings(desk):
    failing, _ = desk.start(spec(), spec(), fail_fast=True)
    desk.work(failing, CRASHED)
    assert failing in take(desk)[0].failure


def test_a_runs_clock_stands_still_while_it_waits_for_a_person(desk):
    (id,) = desk.start(spec(approval=True), run_timeout=60)
    run_id = desk.run(id).id
    desk.claim(id)
    assert desk.deadline("timeout", run_id) is None
    desk.calls.decide(id, tenant=None, approved=True, by="ana")
    desk.fire("timeout", run_id)
    assert (desk.run(id).status, desk.run(id).stop_reason) == ("incomplete", "run_timeout")


def test_an_idempotency_key_gives_its_first_run_within_one_tenant(desk):
    once = Idempotency("key", "request")
    first = desk.runs.create(desk.new_run(idempotency=once))
    assert desk.runs.create(desk.new_run(idempotency=once)) == first
    assert desk.runs.create(desk.new_run(idempotency=once, tenant="globex")) != first
    with pytest.raises(KeyReused):
        desk.runs.create(desk.new_run(idempotency=Idempotency("key", "another")))


def test_past_the_backlog_a_new_run_is_refused_until_work_ends(url):
    with Desk(url, max_backlog=2) as desk:
        (id,) = desk.start(spec())
        with pytest.raises(Backlogged):
            desk.start(spec())
        desk.work(id)
        desk.start(spec())


@pytest.mark.parametrize("share", [1.1, 0.5], ids=["nearly", "over"])
def test_a_full_redis_admits_nothing_and_finishes_what_it_has(redis_url, share):
    with Desk(redis_url) as desk:
        (id,) = desk.start(spec())
        desk.redis.config_set("maxmemory", int(desk.redis.info()["used_memory"] * share))
        with pytest.raises(Full):
            desk.start(spec())
        desk.work(id)
        end(desk)
        assert desk.run(id).status == "completed"


def test_users_json_comes_back_as_it_went_in(desk):
    value = {"big": 2**80 + 1, "empty": [], "tiny": 1e-300, "text": 'a\x00"\\/é😀', "none": None}
    (id,) = desk.start(spec(), arguments=json.dumps(value), context=value, metadata=value)
    assert desk.attempts.read(id, {"work": "1"}).context == value
    desk.work(id, replace(DONE, result=json.dumps(value), content="half a pair: \ud83d"))
    call = desk.call(id)
    assert call.arguments == call.result == desk.run(id).metadata == value
    assert call.content == "half a pair: ?"


@pytest.mark.parametrize("id", ["", ".", "run_x", "run_x.", "{}", "a|b", "x\n.y"])
def test_no_id_names_anything_but_its_own_record(desk, id):
    (real,) = desk.start(spec())
    with pytest.raises(NotFound):
        desk.calls.read(id, tenant=None)
    for run_id in (id, real):
        with pytest.raises(NotFound):
            desk.runs.read(run_id, tenant=None)


def test_an_id_unfit_for_a_url_is_replaced_by_a_digest():
    assert call_key("functions.find:0") == "functions.find:0"
    assert {len(call_key(id)) for id in ("a/b", "a b", "é", "x" * 65, "~x", "a\n")} == {33}


def test_retention_waits_for_webhooks_and_the_purge_leaves_nothing_of_the_run(desk):
    hook = Webhook("http://127.0.0.1:1/", "127.0.0.1:1")
    done, failed = desk.start(spec(), spec(), webhook=hook, idempotency=Idempotency("k", "r"))
    run_id = desk.run(done).id
    desk.work(done)
    desk.work(failed, CRASHED)
    desk.work(desk.calls.retry(failed, tenant=None).id)
    end(desk)
    assert desk.deadline("purge", run_id) is None
    for delivery in desk.webhooks.claim(per_host=5, busy={}, hold=60):
        desk.webhooks.finish(delivery, delivered=True, detail="200")

    desk.fire("purge", run_id)
    assert desk.finish(done).status is None
    assert desk.redis.keys(f"*{run_id}*") == desk.redis.keys("tr:idempotency:*") == []
    assert desk.redis.exists("tr:index:runs", "tr:index:calls", "tr:deadlines") == 0


def test_a_long_run_is_purged_in_several_goes(desk):
    run_id = desk.runs.create(desk.new_run())
    for iteration in range(12):
        turn, _ = desk.turn(run_id, *[spec()] * 100, first=iteration * 100)
        refused = [replace(call, refusal=replace(CRASHED, status="invalid")) for call in turn.calls]
        desk.turns.commit(*take(desk), turn=replace(turn, calls=refused))
    end(desk)
    desk.fire("purge", run_id)
    assert desk.redis.zcard("tr:index:calls") > 0
    assert desk.list_calls().calls == []
    desk.turns.sweep()
    assert desk.redis.exists("tr:index:calls", f"tr:run:{run_id}") == 0


def test_a_webhook_is_due_again_until_it_is_delivered_and_hosts_do_not_share_a_line(desk):
    for host in ("slow:80", "slow:80", "quick:80"):
        desk.runs.create(desk.new_run(webhook=Webhook(f"http://{host}/", host)))
    end(desk)
    (first,) = desk.webhooks.claim(per_host=2, busy={"slow:80": 2}, hold=0)
    (second,) = desk.webhooks.claim(per_host=2, busy={"slow:80": 2}, hold=60)
    assert (second.id, second.attempt, second.event.type) == (first.id, 2, "run.finished")
    desk.webhooks.finish(first, delivered=False, detail="from a sender that was replaced")
    desk.webhooks.finish(second, delivered=False, detail="500", retry_in=0)
    (third,) = desk.webhooks.claim(per_host=2, busy={"slow:80": 2}, hold=60)
    desk.webhooks.finish(third, delivered=True, detail="200")
    assert desk.types(first.run_id)[-2:] == ["webhook.retrying", "webhook.delivered"]


def test_pages_give_every_match_once_newest_first_past_the_bound_of_one_scan(desk):
    rare = desk.start(spec(), spec())
    desk.work(rare[0])
    desk.work(rare[1], CRASHED)
    many = [id for _ in range(6) for id in desk.start(*[spec()] * 100)]

    def listed(**filters):
        ids, cursor = [], None
        while True:
            page = desk.list_calls(tenant="acme", limit=200, cursor=cursor, **filters)
            ids += [call.id for call in page.calls]
            if (cursor := page.next) is None:
                return ids
            assert cursor.isdigit()  # It may stand at another tenant's record, so it names none.

    assert listed() == (rare + many)[::-1]
    assert listed(status="succeeded") == rare[:1]
    assert listed(tool="work", failed=True, error_type="ValueError") == rare[1:]
    assert listed(tool_call_id="c99") == many[::-100]
    assert listed(since=datetime.now(UTC) + timedelta(hours=1)) == []
    assert desk.list_calls(status="succeeded").calls[0].id == rare[0]


@pytest.mark.parametrize(
    ("first", "again"), [('"abc"', "abc"), ("abc", '"abc"'), ('a"b', r'"a\"b"')]
)
def test_an_idempotency_key_is_the_same_with_or_without_quotes(desk, first, again):
    run_id = desk.runs.create(desk.new_run(idempotency=Idempotency(first, "request")))
    # As the first release stored it, so that its keys still match.
    assert desk.redis.hget(f"tr:idempotency:{digest('acme', first)}", "run") == run_id
    assert desk.runs.create(desk.new_run(idempotency=Idempotency(again, "request"))) == run_id
    assert desk.runs.find("acme", Idempotency(again, "request")) == run_id
