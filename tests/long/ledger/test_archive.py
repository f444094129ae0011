"""Runs on their way to the archive, in it, and back from it."""

import asyncio
import time
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.quick.ledger.desk import CRASHED, DONE, REFUSED, spec
from tests.quick.ledger.history import ended, rows, sql
from toolrelay.history.archive import tables
from toolrelay.history.copies import Copy
from toolrelay.ledger.new_run import Idempotency
from toolrelay.ledger.runs import AbridgedRun
from toolrelay.ledger.toolsets import Toolset
from toolrelay.ledger.turns import SentRequest
from toolrelay.orchestrator.engine.archiver import Archiver
from toolrelay.redis.errors import Conflict, KeyReused, NotFound

AWKWARD = "a\0b 'é' \\ \"\U0001f600\" %_"


@pytest.fixture
def desk(either_database):
    return either_database


def every_page(read, name, **filters):
    found, cursor = [], None
    while True:
        page = read(**{"limit": 3, **filters}, cursor=cursor)
        found += getattr(page, name)
        if not (cursor := page.next):
            return found


def test_the_revisions_make_the_tables_that_the_code_uses(desk):
    def differences(connection):
        options = {"version_table": tables.VERSION_TABLE}
        return compare_metadata(
            MigrationContext.configure(connection, opts=options), tables.metadata
        )

    assert sql(desk, differences) == []


def test_every_read_and_filter_gives_the_same_before_during_and_after_the_move(desk):
    failure = replace(CRASHED, error_type=AWKWARD, content=AWKWARD, traceback=AWKWARD)
    ids = []
    for n in range(6):
        fields = {"tenant": "ab"[n % 2], "customer": AWKWARD if n < 3 else None}
        fields |= {"conversation_id": AWKWARD[: 2 + n % 3], "metadata": {"n": 2**70, "x": AWKWARD}}
        ids += ended(desk, DONE, failure, REFUSED, tool=spec("xy"[n // 4]), **fields)
        time.sleep(0.002)  # So that the runs differ in `created_at`.
    desk.work(retry := desk.calls.retry(ids[1], tenant=None).id)
    middle = desk.run(ids[9]).created_at
    shared = [{}, {"tenant": "a"}, {"customer": AWKWARD}, {"since": middle}, {"until": middle}]
    of_runs = [{"status": "completed"}, {"conversation_id": AWKWARD[:3]}]
    of_calls = [
        *({"tool": "y"}, {"status": "tool_error"}, {"failed": True}, {"failed": False}),
        *({"failed": True, "tool": "x"}, {"error_type": AWKWARD}, {"tool_call_id": "c1"}),
        {"in_doubt": False},
    ]

    def everything():
        lists = [every_page(desk.list_runs, "runs", **f) for f in shared + of_runs]
        lists += [every_page(desk.list_calls, "calls", **f) for f in shared + of_calls]
        assert all(lists)
        run_id = ids[0].partition(".")[0]
        stored = desk.runs.stored(run_id, tenant="a")
        return (
            lists,
            [(desk.run(id), desk.call(id), desk.events(id)) for id in [*ids, retry]],
            (stored.summary, stored.context, stored.transcript.messages()),
            [desk.runs.trace(run_id, tenant="a", after=after) for after in (4, 1000)],
            desk.runs.cancel(run_id, tenant="a"),
        )

    before = everything()
    assert [len(found) for found in before[0][:5]] == [6, 3, 3, 3, 3]
    later = desk.redis.zrange("tr:outbox", 0, -1)[::2]
    desk.redis.zrem("tr:outbox", *later)
    desk.archive()
    assert sum(map(desk.in_redis, ids)) == 9
    assert everything() == before
    desk.redis.zadd("tr:outbox", dict.fromkeys(later, 0))
    desk.archive()
    assert not any(map(desk.in_redis, ids))
    assert everything() == before
    for read in (desk.calls.read, desk.calls.retry):
        with pytest.raises(NotFound):
            read(ids[0], tenant="b")
    assert not desk.in_redis(ids[0])


def test_an_archived_run_leaves_only_its_dedupe_entry_and_its_idempotency_key(desk):
    ended(desk, DONE)
    desk.turns.sweep()
    desk.archive()
    before = set(desk.redis.keys())
    once, large = Idempotency("order-1", "request"), replace(DONE, result=f'"{"x" * 50_000}"')
    (id,) = ended(desk, DONE, tool=spec(dedupe=True), idempotency=once, conversation_id="c")
    ended(desk, large, idempotency=Idempotency("made up", "request", automatic=True), customer="c")
    desk.archive()
    desk.journal.catch_up()

    left = {key for key in desk.redis.keys() if key not in before and not key.startswith("tr:by-")}  # noqa: SIM118
    assert sorted(key.split(":")[1] for key in left) == ["dedupe", "idempotency", "idempotency"]
    assert not desk.redis.exists("tr:index:runs", "tr:index:calls", "tr:deadlines")
    keys = [key for key in left if "idempotency" in key]
    assert [round(desk.redis.ttl(key) / 60) for key in keys] == [60, 60]
    assert desk.redis.memory_usage(keys[1]) < 200
    assert desk.runs.create(desk.new_run(idempotency=once)) == id.partition(".")[0]
    with pytest.raises(KeyReused):
        desk.runs.create(desk.new_run(idempotency=once._replace(request="another")))
    (repeat,) = desk.start(spec(dedupe=True), conversation_id="c")
    desk.claim(repeat)
    desk.archive_requests.serve_some()
    assert desk.call(repeat).duplicate_of == id


def test_an_archived_call_is_retried_once_however_many_ask_at_once(desk):
    failed, other = ended(desk, CRASHED, DONE, arguments='{"text": "%s"}' % ("x" * 50_000))
    desk.archive()

    async def together():
        return await asyncio.gather(*(desk.ledger.calls.retry(failed, tenant=None) for _ in "abcd"))

    (retry,) = {call.id for call in desk.wait(together())}
    listed = {call.id: call for call in every_page(desk.list_calls, "calls")}
    assert list(listed) == [retry, other, failed]
    assert listed[failed].retried_by == retry
    assert listed[retry].arguments == listed[failed].arguments
    desk.archive()
    assert desk.in_redis(failed)
    desk.work(retry)
    desk.archive()
    assert not desk.in_redis(failed)
    assert [call.status for call in desk.run(failed).calls] == ["failed", "succeeded", "succeeded"]
    assert [event.id for event in desk.events(failed)] == list(range(1, 12))
    assert desk.calls.retry(failed, tenant=None).id == retry
    with pytest.raises(Conflict, match="already ended"):
        desk.calls.cancel(other, tenant=None, by="ops")


def test_resolving_a_repeat_reaches_the_archived_call_that_it_repeats(desk):
    pay = spec(dedupe=True)
    (first,) = ended(desk, CRASHED, tool=pay, conversation_id="c")
    (repeat,) = desk.start(pay, conversation_id="c")
    desk.claim(repeat)
    desk.end_runs()
    desk.archive()
    desk.calls.resolve(repeat, tenant=None, happened=False, by="ops")
    desk.archive()
    assert desk.call(first).resolution.happened is False
    assert desk.work(*desk.start(pay, conversation_id="c")).status == "succeeded"


def test_a_run_that_changes_while_it_is_copied_stays_and_an_older_copy_never_wins(desk):
    (id,) = ended(desk, CRASHED)
    run_id = id.partition(".")[0]
    head = desk.outbox.head(run_id)

    async def read():
        return [piece async for piece in desk.ledger.outbox.pieces(head)]

    stale = Copy(head.row, head.expires_at, None, desk.wait(read()))
    desk.work(desk.calls.retry(id, tenant=None).id)
    desk.wait(desk.ledger.archive.save([stale]))
    desk.outbox.drop([(run_id, head.version, True)])
    assert desk.in_redis(id)
    desk.archive()
    desk.wait(desk.ledger.archive.save([stale]))
    assert not desk.in_redis(id)
    assert len(desk.run(id).calls) == 2


def test_a_runs_tools_outlive_its_stay_in_redis(desk, url):
    toolset, run_id = Toolset({"work": spec()}), desk.runs.create(desk.new_run())
    desk.turns.commit(desk.turns.claim(1).runs[0], request=SentRequest(how="{}", toolset=toolset))
    desk.end_runs()
    desk.archive()
    desk.ledger.toolsets._known.clear()
    assert not desk.redis.keys("tr:toolset:*")
    assert desk.toolsets.read(desk.runs.stored(run_id, tenant=None).toolset).tools == toolset.tools


def test_a_large_run_is_copied_read_and_restored_in_pieces(desk):
    # Tracebacks and failures stay in the ledger, as all values did before there was a store.
    bulky = replace(CRASHED, content="x" * 30_000, traceback="y" * 16_000)
    ids = ended(desk, *[bulky] * 300)
    before = desk.run(ids[0])
    assert isinstance(before, AbridgedRun)
    assert desk.call(ids[-1]).content == bulky.content
    desk.archive()
    assert not desk.in_redis(ids[0])
    assert desk.run(ids[0]) == before
    assert [call.id for call in every_page(desk.list_calls, "calls", limit=200)] == ids[::-1]
    pages = desk.runs.trace(before.id, tenant=None)
    assert pages.more
    desk.calls.retry(ids[-1], tenant=None)
    assert desk.run(ids[0]).messages == before.messages
    assert desk.runs.trace(before.id, tenant=None).events == pages.events


def test_a_run_that_cannot_be_stored_holds_up_no_other(desk):
    (bad,), (good,) = ended(desk, DONE), ended(desk, DONE)
    desk.plant(bad, position="soon")
    desk.archive()
    assert (desk.in_redis(bad), desk.in_redis(good)) == (True, False)


def test_a_run_leaves_the_archive_and_the_store_when_its_retention_ends(desk, tmp_path):
    (id,) = ended(desk, replace(DONE, result=f'"{"x" * 50_000}"'))
    desk.redis.zadd("tr:deadlines", {f"purge:{id.partition('.')[0]}": 1000})
    desk.archive()
    desk.folders.reconsider(folders := [desk.workspaces[id].owner.folder])
    desk.redis.zadd("tr:folder-holds", dict.fromkeys(folders, 0))
    desk.folders.delete_unused()
    assert len(desk.call(id).result) == 50_000

    assert desk.wait(Archiver(desk.ledger, desk.ledger.archive).expire_some())
    desk.redis.zadd("tr:folder-holds", dict.fromkeys(folders, 0), xx=True)
    desk.folders.delete_unused()
    assert {rows(desk, t) for t in (tables.runs, tables.calls, tables.pieces, tables.folders)} == {
        0
    }
    assert list(tmp_path.glob("store/*/*")) == []
