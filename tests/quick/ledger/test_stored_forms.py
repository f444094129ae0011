"""The shortcuts in how runs are stored and read change nothing that anyone can see."""

import json
import re
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, REFUSED, spec
from toolrelay.history import whole_runs
from toolrelay.ledger.codec import NewCall, Turn
from toolrelay.orchestrator.engine.archiver import Archiver
from toolrelay.redis.library import LUA
from toolrelay.redis.scripts import Scripts

TEXT = 'A "quoted" line / é \u2028 \U0001f600\n\0'
RESULTS = [
    (TEXT, TEXT, '"'),
    ("=", "=", '"'),
    ('"', '"', '"'),
    (
        '{"big":12345678901234567890123,"none":[]}',
        {"big": 12345678901234567890123, "none": []},
        "=",
    ),
    ("Rendered.", "=", None),
    ("\0toolrelay:5 a/b/c", "\0toolrelay:5 a/b/c", None),
]


def succeeded(content, value):
    result = json.dumps(value, separators=(",", ":"))
    return replace(DONE, content=content, result=result)


@pytest.mark.parametrize(("content", "value", "sign"), RESULTS)
def test_a_result_that_is_the_models_text_is_stored_once_and_reads_the_same(
    desk, content, value, sign
):
    tool, outcome = spec(dedupe=True), succeeded(content, value)
    first, repeat = desk.start(tool, tool, conversation_id="talk")
    desk.work(first, outcome)
    desk.claim(repeat)
    run_id, _, key = first.partition(".")
    assert desk.redis.hget(f"tr:run:{run_id}", f"result:{key}") == (sign or outcome.result)
    desk.end_runs()
    before = desk.run(first)
    assert [call.result for call in before.calls] == [value, value]
    assert before.calls[0].content == content != before.calls[1].content

    desk.archive()
    assert desk.run(first) == before
    (late,) = desk.start(tool, conversation_id="talk")
    desk.claim(late)
    desk.archive_requests.serve_some()
    assert desk.call(late).result == value


def test_a_fork_gets_a_result_that_was_stored_once(desk):
    (first,) = desk.start(spec())
    desk.work(first, succeeded(TEXT, TEXT))
    desk.end_runs()
    (again,) = desk.start(spec(), forked_from=first.partition(".")[0])
    desk.claim(again)
    assert (desk.call(again).duplicate_of, desk.call(again).result) == (first, TEXT)


def test_a_script_sees_what_redis_holds_and_not_what_it_last_wrote(desk):
    (id,) = desk.start(spec())
    key, field = f"tr:run:{id.partition('.')[0]}", "call:c0"
    queued = desk.redis.hget(key, field)
    desk.claim(id)
    desk.redis.hset(key, field, queued)  # As when a failover undoes the claim.
    assert desk.finish(id).unclaimed
    desk.redis.hset(key, field, queued)
    assert desk.claim(id).attempt == 1
    assert "unclaimed" not in desk.stored(id)


def test_an_event_keeps_any_id_and_name_that_a_model_makes_up(desk):
    run_id = desk.runs.create(desk.new_run())
    call = NewCall(tool_call_id=TEXT, tool=TEXT, arguments="{}", spec=None, refusal=REFUSED)
    turn = Turn(message={"role": "assistant", "tool_calls": [{"id": TEXT}]}, calls=[call])
    desk.turns.commit(desk.turns.claim(1).runs[0], turn=turn)
    event = desk.events(run_id)[-1]
    assert (event.type, event.tool_call_id, event.details["tool"]) == ("call.finished", TEXT, TEXT)


def ended_run(desk, width=2):
    ids = desk.start(*[spec()] * width, metadata={"a": 1}, secrets={"key": "x" * 20})
    for id in ids:
        desk.work(id, CRASHED if id == ids[0] else DONE)
    desk.end_runs()
    return ids[0]


def copy_of(desk, id):
    async def read():
        head = await desk.ledger.outbox.head(id.partition(".")[0])
        return [piece async for piece in desk.ledger.outbox.pieces(head)]

    return [
        (kind, sorted(values) if kind in ("fields", "transcript") else values)
        for kind, values in desk.wait(read())
        if values
    ]


def test_a_small_run_reads_the_same_whole_as_through_the_scripts(desk, monkeypatch):
    id = ended_run(desk, width=100)
    desk.work(desk.calls.retry(id, tenant=None, secrets={"key": "y" * 20}).id)
    desk.redis.config_resetstat()
    run, copy = desk.run(id), copy_of(desk, id)
    assert desk.redis.info("commandstats")["cmdstat_hmget"]["calls"] < 10
    assert [kind for kind, _ in copy].count("events") > 1

    async def refused(*_):
        return None

    monkeypatch.setattr(Scripts, "read_keys", refused)
    assert (desk.run(id), copy_of(desk, id)) == (run, copy)


@pytest.mark.parametrize("meanwhile", ["archived", "retried", "damaged"])
def test_a_run_that_changes_between_the_two_reads_is_read_again(desk, monkeypatch, meanwhile):
    id, read_keys = ended_run(desk), Scripts.read_keys
    run_id = id.partition(".")[0]

    async def late(scripts, *arguments):
        monkeypatch.undo()
        if meanwhile == "archived":
            desk.redis.zadd("tr:outbox", {run_id: 0})
            await Archiver(desk.ledger, desk.ledger.archive).copy_some()
        elif meanwhile == "retried":
            await desk.ledger.calls.retry(id, tenant=None, secrets={})
        else:
            desk.redis.set(f"tr:transcript:{run_id}", "a string", ex=60)
        return await read_keys(scripts, *arguments)

    monkeypatch.setattr(Scripts, "read_keys", late)
    run = desk.run(id)
    assert len(run.calls) == 2 + (meanwhile == "retried")
    assert (run.messages is None) == (meanwhile == "damaged")


def test_both_readers_keep_the_same_fields_out_of_the_archive():
    script = (LUA / "runs/queries/read_fields.lua").read_text()
    assert set(re.findall(r"(\w+) = true", script)) == whole_runs._NOT_COPIED
