"""Dedupe between customers, secrets, usage, the audit log and erasure."""

import csv
import io
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select

from tests.quick.ledger.desk import CRASHED, DONE, STOPPED, TIMED_OUT, messages_of, spec
from tests.quick.ledger.test_storage import upload
from toolrelay import Dedupe
from toolrelay.history.archive import tables
from toolrelay.history.copies import Copy
from toolrelay.ledger.turns import Ending, Response
from toolrelay.ledger.work import Grant
from toolrelay.records import Customer, RunStatus, Usage, UsageRow
from toolrelay.redis.errors import Conflict, NotFound
from toolrelay.spreadsheets import as_csv
from toolrelay.store.names import Owner

PAY = spec("pay", dedupe=True)
MARK = "ANA-PRIVATE"


@pytest.fixture
def keeper(either_database):
    return either_database


def pay(desk, customer, outcome=DONE, tool=PAY, arguments="{}", **claim):
    (id,) = desk.start(tool, customer=customer, conversation_id="talk", arguments=arguments)
    if isinstance(desk.claim(id, **claim), Grant):
        desk.finish(id, outcome)
    desk.archive_requests.serve_some()
    return desk.call(id)


@pytest.mark.parametrize(("tool", "outcome"), [(PAY, DONE), (spec(), TIMED_OUT)])
def test_dedupe_and_doubts_stay_with_their_customer_unless_there_was_none(desk, tool, outcome):
    first, other, again = (pay(desk, who, outcome, tool) for who in ("ana", "ben", "ana"))
    assert (other.duplicate_of, again.duplicate_of) == (None, first.id)
    common = pay(desk, None, outcome, tool)
    assert common.duplicate_of is None
    assert pay(desk, "cy", outcome, tool).duplicate_of == common.id


@pytest.mark.parametrize("outcome", [DONE, CRASHED])
def test_another_customers_repeat_of_a_shared_key_is_not_shown_the_result(desk, outcome):
    private = replace(outcome, content=MARK, result=f'"{MARK}"', error_message=MARK)
    key = {"dedupe": Dedupe(arguments=[], per_customer=False, seconds=60)}
    first, other, own = (pay(desk, who, private, **key) for who in ("ana", "ben", "ana"))
    assert (other.duplicate_of, other.status, other.attempts) == (first.id, "tool_error", [])
    assert MARK not in other.model_dump_json()
    assert (MARK in own.content) == (outcome is DONE)


def everywhere(desk, folder):
    """Every key, table and stored file, as text."""
    read = {"string": "GET", "hash": "HGETALL", "set": "SMEMBERS"}
    ranges = {"list": ("LRANGE", 0, -1), "zset": ("ZRANGE", 0, -1), "stream": ("XRANGE", "-", "+")}
    found = []
    for key in desk.redis.keys():  # noqa: SIM118
        kind = desk.redis.type(key)
        command, *rest = ranges.get(kind) or [read[kind]]
        found.append((key, desk.redis.execute_command(command, key, *rest)))
    for table in tables.metadata.tables.values():
        found.append(
            desk.wait(desk.ledger.archive.read(lambda c, t=table: c.execute(select(t)).all()))
        )
    found += [
        path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "upload"
    ]
    return "\n".join(repr(list(map(tuple, it)) if isinstance(it, list) else it) for it in found)


def test_secrets_reach_attempts_and_are_gone_when_the_run_and_its_calls_have_ended(
    keeper, tmp_path
):
    desk = keeper
    desk.register("w1", spec(), spec("later"), slots=2)
    plain, later = desk.start(spec(), spec("later", background=True), secrets={"token": MARK})
    assert desk.messages() == [plain, later]
    assert MARK not in str(desk.redis.lrange(messages_of("w1"), 0, -1))
    assert desk.attempts.read(plain, {"work": "1"}).secrets == {"token": MARK}
    desk.work(plain, CRASHED)
    desk.end_runs()
    desk.runs.set_secrets(run_id := plain.partition(".")[0], {"token": f"{MARK}-2"}, tenant="acme")
    assert desk.attempts.read(later, {"later": "1"}).secrets == {"token": f"{MARK}-2"}
    desk.work(later)
    desk.archive()
    assert MARK not in everywhere(desk, tmp_path)
    with pytest.raises(Conflict, match="keeps no secrets"):
        desk.runs.set_secrets(run_id, {}, tenant="acme")
    with pytest.raises(Conflict, match="new `secrets`"):
        desk.calls.retry(plain, tenant=None)
    retry = desk.calls.retry(plain, tenant=None, secrets={"token": MARK}).id
    assert desk.attempts.read(retry, {"work": "1"}).secrets == {"token": MARK}
    desk.work(retry)
    assert MARK not in everywhere(desk, tmp_path)


def test_usage_is_exact_is_taken_once_and_outlives_its_runs(keeper):
    desk, odd = keeper, "=a\0'é"
    for customer, cost in ((odd, "0.1"), (odd, "0.2"), (odd, "9000000.000000000001"), (None, None)):
        run_id = desk.runs.create(desk.new_run(customer=customer))
        turn, (id,) = desk.turn(run_id, spec())
        used = Usage(
            prompt_tokens=7, completion_tokens=3, total_tokens=10, cached_tokens=2, cost=cost
        )
        run = desk.turns.claim(1).runs[0]
        for _ in range(2):  # The second is a replay.
            desk.turns.commit(
                run, turn=turn, response=Response(duration_ms=1, usage=used, finish_reason=None)
            )
        desk.work(id)
        desk.turns.commit(desk.turns.claim(1).runs[0], ending=Ending(status=RunStatus.COMPLETED))
        desk.fire("purge", run_id)
    entries = desk.script("read_journal")[1]
    for part in (entries[:3], entries, entries):  # As if the first two copiers had died.
        desk.wait(desk.ledger.archive.take_journal(part))

    began = datetime.now(UTC)
    page = desk.journal.usage(viewer=None, group_by=["customer", "model", "day"])
    assert page.complete_until > began - timedelta(seconds=1)
    nobody, theirs = page.usage
    assert (nobody.customer, nobody.runs, nobody.cost) == (None, 1, None)
    assert theirs.model_dump(exclude={"tool_seconds", "day"}, exclude_defaults=True) == {
        "tenant": "acme",
        "customer": odd,
        "model": "scripted",
        "runs": 3,
        "calls": 3,
        "prompt_tokens": 21,
        "completion_tokens": 9,
        "total_tokens": 30,
        "cached_tokens": 6,
        "cost": "9000000.300000000001",
    }
    first = desk.journal.usage(viewer=Customer("acme", odd), group_by=["tool"], limit=1)
    second = desk.journal.usage(viewer=Customer("acme", odd), group_by=["tool"], cursor=first.next)
    assert [(row.tool, row.calls) for row in first.usage + second.usage] == [(None, 0), ("work", 3)]
    for none in ({"viewer": "other"}, {"viewer": None, "since": began + timedelta(days=1)}):
        assert desk.journal.usage(**none).usage == [UsageRow()]
    assert desk.redis.xlen("tr:journal") == 0
    desk.wait(desk.ledger.archive.expire_journal(began + timedelta(days=402), 400))
    assert desk.journal.usage(viewer=None, group_by=["day"]).usage == []


@pytest.mark.parametrize(
    "name", ["=1+1", "+1", "-1", "@a", "\t=1", " =1", "007", "1e5", "TRUE", "Mar-1"]
)
def test_a_spreadsheet_takes_every_name_for_text(name):
    text = as_csv([UsageRow(customer=name, tool='é,"\n', cost="0.5")], UsageRow).decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(text, newline=""))
    assert (row["customer"], row["tool"], row["cost"]) == (f"'{name}", 'é,"\n', "0.5")


def test_each_decision_is_audited_once_and_outlives_its_run(keeper):
    desk, asks = keeper, spec(approval=True)
    approved, denied, cancelled = desk.start(asks, asks, asks, customer="ana")
    for id in (approved, denied):
        desk.claim(id)
    who = {"tenant": None, "by": "desk"}
    for _ in range(2):
        desk.calls.decide(approved, approved=True, person="Bo", revision=1, reason="Fine.", **who)
        desk.calls.decide(denied, approved=False, **who)
        desk.calls.cancel(cancelled, **who)
    desk.work(approved, TIMED_OUT)
    for _ in range(2):
        desk.calls.resolve(approved, happened=False, note="Not found.", **who)
        retry = desk.calls.retry(approved, **who)
        desk.runs.cancel(retry.run_id, **who)
        desk.catalog.set_paused("other", paused=True, by="desk", tenant="ops")
    desk.work(retry.id)
    desk.fire("purge", retry.run_id)

    first = desk.list_audit(limit=4)
    entries = (first.entries + desk.list_audit(cursor=first.next).entries)[::-1]
    assert [entry.action for entry in entries] == [
        "approve",
        "deny",
        "cancel",
        "resolve",
        "retry",
        "cancel",
        "pause",
    ]
    assert entries[0].model_dump(exclude={"at"}, exclude_none=True) == {
        "action": "approve",
        "by": "desk",
        "person": "Bo",
        "tenant": "acme",
        "customer": "ana",
        "tool": "work",
        "run_id": retry.run_id,
        "call_id": approved,
        "revision": 1,
        "preview": "May I?",
        "reason": "Fine.",
    }
    assert desk.list_audit(viewer="acme", action="resolve").entries == [entries[3]]
    assert desk.list_audit(viewer=Customer("acme", "ben")).entries == []


def test_an_erased_customer_leaves_no_content_and_their_payment_is_not_repeated(keeper, tmp_path):
    desk, text = keeper, json.dumps({"note": MARK})
    large = replace(DONE, content=MARK, result=json.dumps(MARK * 5000))
    theirs = {"customer": "ana", "context": {"name": MARK}, "metadata": {"m": MARK}, "title": MARK}

    expired = pay(desk, "ana", large, arguments=text)
    (asked,) = desk.start(spec(approval=True), **theirs)
    desk.claim(asked, preview=MARK)
    desk.calls.decide(asked, tenant=None, approved=False, by="desk", reason=MARK)
    desk.end_runs()
    for id in (expired.id, asked):
        desk.fire("purge", id.partition(".")[0])
    given = upload(desk, tmp_path, MARK.encode(), Owner.of_upload("acme", None))
    upload(desk, tmp_path, MARK.encode(), Owner.of_upload("acme", "ana"))
    (archived,) = desk.start(spec(), arguments=text, files=[given], **theirs)
    desk.work(archived, large)
    others = [pay(desk, "ben"), desk.call(*desk.start(spec(), customer="ana", tenant="other"))]
    desk.end_runs()
    desk.archive()
    (copied,) = desk.start(spec(), arguments=text, **theirs)
    desk.work(copied)
    desk.end_runs()
    head = desk.outbox.head(copied.partition(".")[0])

    async def read():
        return [piece async for piece in desk.ledger.outbox.pieces(head)]

    in_flight = Copy(head.row, head.expires_at, None, desk.wait(read()))
    background = spec("later", background=True)
    running, stalled, _ = desk.start(
        background, spec(idempotent=True), spec(), arguments=text, **theirs
    )
    desk.claim(running)
    desk.claim(stalled)
    desk.fire("call", stalled)
    assert MARK in everywhere(desk, tmp_path)

    erasure = desk.erase(customer="ana")
    assert (erasure.status, desk.renew(running).cancelled) == ("running", {desk.tokens[running]})
    desk.finish(running, large)
    erasure = desk.go_on(erasure)
    assert (erasure.status, erasure.runs, erasure.files) == ("completed", 3, 2)
    desk.wait(desk.ledger.archive.save([in_flight]))
    desk.finish(stalled, large)
    assert MARK not in everywhere(desk, tmp_path)

    repeat = pay(desk, "ana", arguments=text)
    assert (repeat.duplicate_of, repeat.attempts) == (expired.id, [])
    assert repeat.error.type == "already_done"
    assert [desk.call(call.id) for call in others] == others
    assert desk.journal.usage(viewer="acme", customer="ana").usage[0].runs == 6
    audited = desk.list_audit(customer="ana").entries
    assert [(e.action, e.by, e.tool) for e in audited] == [
        ("erase", "privacy", None),
        ("deny", "desk", "work"),
    ]
    assert desk.stats.damaged() == []


def test_erasing_a_run_reaches_its_forks_and_continuations_and_no_others(keeper, tmp_path):
    desk, shared = keeper, upload(keeper, tmp_path, b"terms")

    def ended(**fields):
        run_id = desk.runs.create(desk.new_run(files=[shared], **fields))
        desk.end_runs()
        return run_id

    first = ended(conversation_id="talk")
    second = ended(previous_run_id=first, conversation_id="talk")
    third = ended(previous_run_id=second)
    desk.archive()
    fork = ended(forked_from=third)
    (queued,) = desk.start(spec(), arguments=json.dumps({"a": MARK}), forked_from=fork)
    assert desk.erase(run_id=second).runs == 4
    assert MARK not in everywhere(desk, tmp_path)
    assert [run.id for run in desk.list_runs().runs] == [first]
    with pytest.raises(NotFound):
        desk.runs.create(desk.new_run(forked_from=queued.partition(".")[0]))
    assert desk.files.find(shared.id, tenant=None) == shared
    assert desk.erase(conversation_id="talk").files == 1


def test_erasing_by_age_frees_a_redis_and_cancels_nothing(desk):
    old = pay(desk, None, replace(DONE, content=MARK))
    desk.end_runs()
    (running,) = desk.start(spec())
    desk.claim(running)
    assert desk.erase(older_than=3600).runs == 0
    assert desk.erase(older_than=0).runs == 1
    assert (desk.in_redis(old.id), desk.renew(running).cancelled) == (False, set())
    assert MARK not in pay(desk, None).content
    desk.finish(running, STOPPED)
