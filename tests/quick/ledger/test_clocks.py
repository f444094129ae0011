"""A process whose clock is wrong deletes nothing, and a step of Redis's clock ends no call."""

import time
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from tests.quick.ledger.desk import DONE, spec
from toolrelay.history import journal
from toolrelay.orchestrator.engine.archiver import Archiver


@pytest.mark.parametrize("days", [8, 500])
def test_an_orchestrator_whose_clock_is_ahead_expires_nothing(keeper, monkeypatch, days):
    class Ahead(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=days)

    (id,) = keeper.start(spec())
    keeper.work(id)
    keeper.end_runs()
    keeper.journal.copy_some()
    keeper.archive()
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + days * 86400)
    monkeypatch.setattr(journal, "datetime", Ahead)
    assert not keeper.wait(Archiver(keeper.ledger, keeper.ledger.archive).expire_some())
    keeper.journal.expire()
    assert keeper.call(id).status == "succeeded"
    assert keeper.journal.usage(viewer=None).usage[0].calls == 1


def step_clock(desk, call_id, minutes):
    """Move the call's past back, which is how a step forward looks. The lease is an hour."""
    step = minutes * 60_000
    desk.turns.sweep()
    attempts = desk.stored(call_id)["attempts"]
    for attempt in attempts:
        attempt |= {name: attempt[name] - step for name in attempt if name.endswith("_at")}
    desk.plant(call_id, attempts=attempts)
    desk.redis.zincrby("tr:deadlines", -step, f"call:{call_id}")
    desk.redis.hincrby("tr:sweep", "at", -step)


def end_the_grace(desk):
    desk.redis.hset("tr:sweep", "safe_until", 0)


@pytest.mark.parametrize("renews_first", [False, True])
def test_a_running_call_outlives_a_step_past_its_timeout(desk, renews_first):
    (id,) = desk.start(spec(timeout=60))
    desk.claim(id)
    step_clock(desk, id, 600)
    if renews_first:
        desk.renew(id)
    desk.turns.sweep()
    desk.renew(id)
    end_the_grace(desk)
    desk.turns.sweep()
    assert desk.finish(id).status == "succeeded"


def test_a_call_whose_worker_dies_after_a_step_is_lost_and_not_timed_out(desk):
    (id,) = desk.start(spec(timeout=60))
    desk.claim(id)
    step_clock(desk, id, 600)
    desk.turns.sweep()
    end_the_grace(desk)
    desk.fire("call", id)
    assert desk.call(id).status == "lost"


@pytest.mark.parametrize(("minutes", "waits"), [(600, True), (10, False)])
def test_a_job_keeps_the_time_that_a_gap_took_from_it(desk, minutes, waits):
    """Ten minutes is less than a third of this lease, and so is no gap."""
    (id,) = desk.start(spec(deferred=300))
    desk.work(id, replace(DONE, result=None, deferred=True))
    step_clock(desk, id, minutes)
    desk.turns.sweep()
    assert (desk.call(id).waiting_for == "completion") is waits
    if waits:
        assert 240_000 < desk.deadline("call", id) - desk.wait(desk.ledger.now()) <= 301_000
