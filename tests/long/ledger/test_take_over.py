"""A database belongs with one Redis, until an operator gives it to another."""

import os
import subprocess
import sys

import pytest

from tests.quick.ledger.desk import Desk, spec
from toolrelay.errors import Outdated
from toolrelay.history.archive import schema, tables


@pytest.fixture(params=["sqlite", "postgresql"])
def first(request, url, storage):
    if request.param == "postgresql":
        storage["database_url"] = request.getfixturevalue("postgresql").new_database()
    with Desk(url, **storage) as desk:
        yield desk


def archived_call(desk):
    (id,) = desk.start(spec())
    desk.work(id)
    desk.end_runs()
    desk.journal.copy_some()
    desk.archive()
    return id


def calls_billed(desk):
    return desk.journal.usage(viewer=None).usage[0].calls


def assert_refused(url, storage):
    desk = Desk(url, **storage)
    with pytest.raises(Outdated, match=r"belongs with another Redis.*migrate --take-over"):
        desk.__enter__()
    desk.__exit__()


def migrate(url, storage, *options):
    settings = {"redis_url": url, "redis_allow_data_loss": "true", **storage}
    env = {f"TOOLRELAY_{name.upper()}": value for name, value in settings.items()}
    command = [sys.executable, "-m", "toolrelay", "migrate", *options]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


@pytest.mark.parametrize("state", ["unused", "used", "used by an earlier release"])
def test_a_second_fleet_is_refused_and_the_first_goes_on(first, redis_url, storage, state):
    if state != "unused":
        archived_call(first)
    if state == "used by an earlier release":
        owner = tables.meta.delete().where(tables.meta.c.name == "ledger")
        first.wait(first.ledger.archive.write(lambda connection: connection.execute(owner)))
    assert_refused(redis_url, storage)
    assert_refused(redis_url, storage)
    assert first.call(archived_call(first)).status == "succeeded"


def test_a_new_redis_takes_over_the_history_and_the_old_fleet_stops(first, redis_url, storage):
    before = archived_call(first)
    ahead = "9999999999999-0"  # As if the old Redis's clock had been ahead.
    first.wait(first.ledger.archive.write(schema.write_meta, "journal_taken", ahead))
    assert "--take-over" in migrate(redis_url, storage).stderr
    assert migrate(redis_url, storage, "--take-over").returncode == 0
    with Desk(redis_url, **storage) as second:
        second.storage.check(take_over=True)  # Again, which changes nothing.
        second.catch_up.compare()
        assert second.call(before).status == "succeeded"
        archived_call(second)
        with pytest.raises(Outdated, match="is not the one"):
            archived_call(first)
        with pytest.raises(Outdated, match="is not the one"):
            first.storage.check()
        first.redis.flushall()
        with pytest.raises(Outdated, match="belongs with another Redis"):
            first.storage.check()
        assert calls_billed(second) == 2


def test_a_fleet_that_sees_its_own_redis_emptied_keeps_its_database(first, url, storage):
    before = archived_call(first)
    with Desk(url, **storage) as colleague:
        first.redis.flushall()
        first.storage.check()
        colleague.storage.check()
        assert colleague.call(before).status == "succeeded"
    with Desk(url, **storage) as newcomer:
        archived_call(newcomer)
        assert calls_billed(newcomer) == 2
