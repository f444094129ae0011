"""A process whose clock is wrong deletes nothing, and a step of Redis's clock ends no call."""

import time
from datetime import datetime, timedelta

import pytest

from tests.ledger.desk import spec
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
