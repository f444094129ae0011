"""Keeping a call's checkpoint, and which attempts count."""

from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, TIMED_OUT, spec
from tests.quick.ledger.fleet import Fleet
from toolrelay.records import CallStatus
from toolrelay.records.outcome import Outcome

JOB = spec(idempotent=True, max_attempts=1)
SHUT_DOWN = Outcome(status=CallStatus.LOST, content="Cut off.", error_type="worker_shutdown")
DRAINED = replace(SHUT_DOWN, drained=True)
MARK = '"a-cursor-with-a-token"'


def save(desk, id, text, **options):
    return desk.attempts.checkpoint(id, desk.tokens[id], text, **options)


def is_in_redis(desk, id):
    return any(MARK in text for text in desk.redis.hvals(f"tr:run:{id.partition('.')[0]}"))


def test_the_next_attempt_gets_the_last_checkpoint_and_a_revoked_one_cannot_replace_it(desk):
    id, other = desk.start(JOB, JOB)
    assert desk.claim(id).checkpoint is None
    first = desk.tokens[id]
    save(desk, id, "1")
    save(desk, id, "2")
    desk.fire("call", id)
    save(desk, id, "3")
    assert desk.claim(id).checkpoint == "2"
    desk.attempts.checkpoint(id, first, "4")
    desk.finish(id, DRAINED)
    assert [desk.claim(each).checkpoint for each in (id, other)] == ["2", None]


@pytest.mark.parametrize(("edit", "left"), [(None, "7"), ({"document": "another"}, None)])
def test_a_call_whose_arguments_are_edited_starts_from_the_beginning(desk, edit, left):
    old, new = (spec(version=version, idempotent=True, approval=True) for version in "12")
    (id,) = desk.start(old)
    desk.claim(id)
    desk.calls.decide(id, tenant=None, approved=True, by="ana")
    desk.claim(id)
    save(desk, id, "7")
    desk.finish(id, DRAINED)
    desk.claim(id, new)
    asked = desk.call(id).revision
    desk.calls.decide(id, tenant=None, approved=True, by="ana", revision=asked, arguments=edit)
    assert desk.claim(id, new).checkpoint == left


def test_a_lost_attempt_with_a_new_checkpoint_is_excused_twenty_times(desk):
    (id,) = desk.start(JOB)
    while desk.claim(id):
        save(desk, id, str(len(desk.call(id).attempts)))
        desk.fire("call", id)
    assert (desk.call(id).status, len(desk.call(id).attempts)) == ("lost", 21)


@pytest.mark.parametrize(
    ("text", "ending"), [("1", SHUT_DOWN), (None, SHUT_DOWN), ("2", CRASHED), ("2", TIMED_OUT)]
)
def test_an_attempt_counts_if_it_saved_nothing_new_or_was_not_lost(desk, text, ending):
    (id,) = desk.start(JOB)
    desk.claim(id)
    save(desk, id, "1")
    desk.finish(id, SHUT_DOWN)
    desk.claim(id)
    save(desk, id, text)
    assert desk.finish(id, ending).status == ending.status


@pytest.mark.parametrize(("advances", "crashes"), [(False, 2), (True, 12)])
def test_a_job_that_makes_progress_is_slow_to_become_a_crash_suspect(desk, advances, crashes):
    fleet, tool = Fleet(desk), spec(idempotent=True, max_attempts=3)
    [id] = fleet.start(tool)
    for number in range(crashes):
        assert "group" not in desk.stored(id)
        fleet.join(name := f"w{number}", tool, slots=5)
        assert fleet.take() == [id]
        if advances:
            save(desk, id, str(number))
        fleet.crash(name)
    assert desk.stored(id)["group"] == 1


def test_a_drained_attempt_never_counts_nor_lengthens_a_backoff(desk):
    (id,) = desk.start(spec(idempotent=True, max_attempts=2))
    for _ in range(25):
        desk.work(id, DRAINED)
    assert desk.work(id, CRASHED).waiting_for == "backoff"
    assert desk.events(id)[-1].details["delay"] <= 0.5
    desk.fire("call", id)
    assert desk.work(id, CRASHED).status == "failed"


def test_a_drained_call_that_is_not_idempotent_is_in_doubt_and_keeps_no_checkpoint(desk):
    desk.register("other", spec())
    (id,) = desk.start(spec())
    desk.claim(id)
    assert not save(desk, id, MARK, leaving=True)
    assert not is_in_redis(desk, id)
    assert desk.finish(id, DRAINED).in_doubt


def test_a_thread_that_lingers_may_still_save(desk):
    (id,) = desk.start(JOB)
    desk.claim(id)
    desk.finish(id, DRAINED, lingering=True)
    save(desk, id, "7")
    desk.attempts.release(id, desk.tokens[id], DRAINED)
    assert desk.claim(id).checkpoint == "7"


def test_a_call_moves_only_with_a_checkpoint_and_another_worker_that_has_its_tool(desk):
    desk.register("w1", JOB, slots=2)
    id, without = desk.start(JOB, JOB)
    desk.claim(id), desk.claim(without)
    assert not save(desk, id, "1", leaving=True)
    desk.register("unrelated", spec("other"))
    desk.register("leaving too", JOB)
    for name in ("w1", "leaving too"):
        desk.catalog.drain(name, by="ana", tenant="acme")
    assert not save(desk, id, None, leaving=True)
    desk.register("new", spec(version="2", idempotent=True))
    assert [save(desk, each, None, leaving=True) for each in (id, without)] == [True, False]
    assert not save(desk, id, "2")


@pytest.mark.parametrize("ending", ["succeeds", "fails", "is cancelled", "is erased"])
def test_a_checkpoint_ends_with_its_call(desk, ending):
    (id,) = desk.start(JOB, customer="ana")
    desk.claim(id)
    save(desk, id, MARK)
    assert is_in_redis(desk, id)
    if ending in ("succeeds", "fails"):
        desk.finish(id, DONE if ending == "succeeds" else CRASHED)
    else:
        desk.finish(id, DRAINED, lingering=True)
        if ending == "is erased":
            desk.erase(customer="ana")
        else:
            desk.calls.cancel(id, tenant=None, by="ana")
    save(desk, id, MARK)
    assert not is_in_redis(desk, id)


def test_a_checkpoint_is_shown_to_nobody_and_never_archived(keeper, tmp_path):
    (id,) = keeper.start(JOB.model_copy(update={"background": True}))
    keeper.claim(id)
    save(keeper, id, MARK)
    keeper.end_runs()
    keeper.archive()
    assert is_in_redis(keeper, id)
    archived = b"".join(file.read_bytes() for file in tmp_path.glob("db*")).decode("latin-1")
    assert id in archived
    assert "a-cursor" not in f"{archived} {keeper.run(id)!r} {keeper.events(id)!r}"
