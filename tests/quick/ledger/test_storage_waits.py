"""Runs and calls that are parked until the store or the database is back."""

import asyncio
import json
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import DONE, RETRY, spec
from toolrelay.config.models import ModelConfig
from toolrelay.errors import StorageUnavailable
from toolrelay.ledger.model_waits import ModelPolicy
from toolrelay.ledger.work import Grant
from toolrelay.store import watch
from toolrelay.workers.attempt import waiting_results

LARGE = json.dumps({"text": "x" * 40_000})


def let_pauses_end(desk):
    for line in desk.redis.keys("tr:storage-line:*"):
        desk.redis.zadd(line, dict.fromkeys(desk.redis.zrange(line, 0, -1), 0))


def parked_run(desk, kind="store", **claiming):
    desk.runs.create(desk.new_run())
    (run,) = desk.turns.claim(1, **claiming).runs
    desk.turns.park(run, kind)
    return run


@pytest.mark.parametrize("limit", [{"max_concurrency": 1}, {"rate_limit": "1/h"}])
def test_a_parked_run_gives_its_place_at_the_model_to_the_next(keeper, limit):
    policy = ModelPolicy(
        models={"scripted": ModelConfig(name="scripted", model="m", server=None, **limit)}
    )
    first, second = (keeper.runs.create(keeper.new_run()) for _ in range(2))
    (run,) = keeper.turns.claim(2, policy=policy).runs
    (other,) = {first, second} - {run.id}
    assert keeper.run(other).waiting_for == "model"
    keeper.turns.park(run, "store")
    assert [run.id for run in keeper.turns.claim(2, policy=policy).runs] == [other]
    assert keeper.run(run.id).waiting_because.type == "store_unavailable"


def test_a_run_is_woken_only_once_what_it_waits_for_answers(keeper, tmp_path):
    parked_run(keeper, "store")
    (tmp_path / "store").rename(tmp_path / "unmounted")
    for_database = parked_run(keeper, "database")
    let_pauses_end(keeper)
    keeper.outages.wake_some()
    assert [run.id for run in keeper.turns.claim(9).runs] == [for_database.id]
    (tmp_path / "unmounted").rename(tmp_path / "store")
    keeper.outages.wake_some()
    (run,) = keeper.turns.claim(9).runs
    assert keeper.run(run.id).waiting_for is None
    assert keeper.redis.keys("tr:storage-line:*") == []


def test_a_run_whose_own_value_cannot_be_read_waits_longer_each_time(keeper):
    run, pauses = parked_run(keeper), []
    for _ in range(4):
        parked_at = keeper.events(run.id)[-1].at.timestamp() * 1000
        pauses.append(round(keeper.redis.zscore("tr:storage-line:store", run.id) - parked_at))
        let_pauses_end(keeper)
        keeper.outages.wake_some()
        keeper.turns.park(keeper.turns.claim(1).runs[0], "store")
    assert pauses == [250, 500, 1000, 2000]


def test_a_parked_run_leaves_its_line_when_it_is_cancelled_or_looked_at_again(keeper):
    keeper.runs.cancel(parked_run(keeper).id, tenant=None)
    keeper.fire("wait", (run := parked_run(keeper)).id)
    assert keeper.redis.keys("tr:storage-line:*") == []
    assert [again.id for again in keeper.turns.claim(9).runs] == [run.id]


@pytest.fixture
def parked_call(keeper, tmp_path):
    (id,) = keeper.start(spec(), arguments=LARGE)
    (tmp_path / "store").rename(tmp_path / "unmounted")
    assert keeper.claim(id) is None
    (tmp_path / "unmounted").rename(tmp_path / "store")
    assert keeper.stored(id)["waiting_for"] == "storage"
    return id


def test_a_call_whose_arguments_are_away_waits_and_loses_no_attempt(keeper, parked_call):
    assert keeper.stats.queues()[0].demand == 0
    let_pauses_end(keeper)
    keeper.outages.wake_some()
    assert keeper.claim(parked_call).attempt == 1


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
def test_a_parked_call_can_be_cancelled_and_expires_in_the_end(keeper, parked_call, ending):
    if ending == "cancelled":
        keeper.runs.cancel(parked_call.partition(".")[0], tenant=None)
    else:
        keeper.plant(parked_call, queued_at=0)
        keeper.fire("call", parked_call)
        assert "needed the store" in keeper.call(parked_call).content
    assert keeper.call(parked_call).status == ending
    assert keeper.redis.keys("tr:storage-line:*") == []


def test_an_attempt_whose_files_stopped_coming_does_not_count(keeper):
    (id,) = keeper.start(spec(max_attempts=1))
    assert keeper.work(id, replace(RETRY, error_type="store_unavailable")).waiting_for == "backoff"
    keeper.fire("call", id)
    assert keeper.work(id, RETRY).status == "failed"


def test_a_result_that_waits_gives_up_its_slot_and_its_permit_and_keeps_its_lease(keeper):
    tool = spec(max_concurrency=1)
    keeper.register("w1", tool, slots=1)
    first, second = keeper.start(tool, tool)
    keeper.claim(first)
    assert "placed_on" not in keeper.stored(second)
    keeper.attempts.free_slot(first, keeper.tokens[first], DONE)
    assert not keeper.renew(first).revoked
    assert keeper.stored(second)["placed_on"] == "w1"
    assert isinstance(keeper.claim(second), Grant)
    assert keeper.finish(first).status == "succeeded"
    assert keeper.redis.zrange("tr:slots:w1", 0, -1) == [second]


@pytest.mark.parametrize("limit", ["MAX_WAITING_RESULTS", "_MAX_CHARS"])
def test_only_so_many_results_wait_without_a_slot(monkeypatch, limit):
    monkeypatch.setattr(waiting_results, limit, 2 if limit == "MAX_WAITING_RESULTS" else 25)
    waiting = waiting_results.WaitingResults()
    assert [waiting.admit(token, DONE) for token in "abc"] == [True, True, False]
    waiting.discard("a")
    assert waiting.admit("c", DONE)


def test_a_failed_write_in_one_process_shows_in_every_other(keeper, tmp_path):
    (tmp_path / "store" / "taken").touch()
    assert keeper.outages.read_up() == {"store": True, "database": True}
    with pytest.raises(StorageUnavailable):
        keeper.wait(keeper.ledger.store.write("taken/value", b"value"))
    assert keeper.outages.read_up() == {"store": False, "database": True}
    assert 0 < keeper.redis.ttl("tr:failed-write:store") <= 3600


@pytest.mark.parametrize("answers", [True, False])
def test_a_slow_read_is_given_up_only_if_the_store_answers_nothing_else(monkeypatch, answers):
    monkeypatch.setattr(watch, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(watch, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(watch, "_MIN_PATIENCE_SECONDS", 60 if answers else 0)

    async def read_slowly():
        asked, back = asyncio.Semaphore(0), asyncio.Event()

        async def ask():
            await (asyncio.sleep(0) if answers else back.wait())
            asked.release()

        watching = watch.Watch(ask, lambda: StorageUnavailable("Silent.", "store"))
        try:
            async with watching.over_read():
                for _ in range(3):
                    await asked.acquire()
        except StorageUnavailable:
            with pytest.raises(StorageUnavailable):
                await watching.over_read().__aenter__()
            back.set()
            await asked.acquire()
            assert not watching.is_down
            return False
        finally:
            watching.close()
        return True

    assert asyncio.run(read_slowly()) is answers
