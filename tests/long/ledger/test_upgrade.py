"""When a process may take over a ledger of an earlier format. tests/released has real old workers.

Listings and leases are stored alike in every format, so today's scripts play the old processes.
"""

import asyncio
import sqlite3
from contextlib import closing, contextmanager

import psycopg
import pytest
from alembic import command, config

from tests.quick.ledger.desk import STOPPED, Desk, spec
from tests.quick.ledger.test_formats import starting
from tests.servers import PostgreSQL
from toolrelay.errors import ToolrelayError
from toolrelay.history import archive
from toolrelay.history.archive.database import open_engine
from toolrelay.history.archive.tables import REVISION, VERSION_TABLE
from toolrelay.redis.errors import NotUpgraded, Unavailable, Unfit
from toolrelay.redis.library import FORMAT

EARLIER = str(FORMAT - 1)


def everything(desk):
    return {key: desk.redis.dump(key) for key in desk.redis.scan_iter()}


@contextmanager
def newcomer(old, url, **settings):
    """A process of today's, on `old`'s ledger as the last format would have left it."""
    old.redis.set("tr:format", EARLIER)
    desk = starting(url, **{"lease_seconds": 0.5, "redis_start_seconds": 0, **settings})
    try:
        desk.wait(desk.ledger.__aenter__())
        yield desk
    finally:
        desk.__exit__()


def waits_for(desk, words):
    """Start an upgrade, see it wait with this status, and stop it."""

    async def watch():
        upgrading = asyncio.create_task(desk.ledger.upgrade.run())
        while not (upgrading.done() or words in desk.ledger.upgrade.status):
            await asyncio.sleep(0.01)
        assert not upgrading.done(), upgrading.result()
        upgrading.cancel()
        await asyncio.wait([upgrading])

    before = everything(desk)
    desk.wait(watch())
    assert everything(desk) == before


def listed(desk):
    desk.register("old", spec())
    return "worker:old", "1 old worker to stop"


def draining(desk):
    (id,) = desk.start(spec())
    desk.claim(id)
    return f"call:{id}", "1 old worker to finish draining"


def draining_behind_other_deadlines(desk):
    desk.redis.zadd("tr:deadlines", {f"purge:run_{n}": n // 7 for n in range(1500)})
    return draining(desk)


def lingering(desk):
    (id,) = desk.start(spec())
    desk.claim(id)
    desk.finish(id, STOPPED, lingering=True)
    return f"linger:{id}", "1 old worker to finish draining"


def asking_a_model(desk):
    id = desk.runs.create(desk.new_run())
    desk.turns.claim(1)
    return f"run:{id}", "model requests to end"


@pytest.mark.parametrize(
    "work", [listed, draining, draining_behind_other_deadlines, lingering, asking_a_model]
)
def test_nothing_changes_until_a_listing_or_lease_runs_out_with_nobody_to_sweep_it(desk, url, work):
    deadline, words = work(desk)
    with newcomer(desk, url) as new:
        waits_for(new, words)
        desk.redis.zadd("tr:deadlines", {deadline: 1})
        new.upgrade.run()
        assert new.redis.get("tr:format") == str(FORMAT)
        assert new.catalog.workers() == []


def test_calls_that_only_wait_are_not_waited_for(desk, url):
    queued, asking = desk.start(spec(queue_timeout=60), spec("pay", approval=True))
    desk.claim(asking)
    with newcomer(desk, url) as new:
        new.upgrade.run()
    assert desk.work(queued).status == "succeeded"


def test_a_lease_that_ran_out_while_redis_was_away_has_a_moment_to_be_renewed(desk, url):
    deadline, _ = draining(desk)
    desk.redis.zadd("tr:deadlines", {deadline: 1})
    with newcomer(desk, url, lease_seconds=3600) as new:
        waits_for(new, "may yet renew")


@pytest.mark.parametrize("work", [listed, draining])
def test_a_worker_that_turns_up_at_the_last_moment_keeps_the_format(desk, url, work):
    work(desk)
    with newcomer(desk, url) as new:
        assert not new.script("begin_migration", running=0)
        assert new.redis.get("tr:format") == EARLIER


@pytest.mark.parametrize("work", [listed, lambda desk: desk.turns.sweep()])
def test_a_command_shuts_out_no_process(desk, url, work):
    work(desk)
    if desk.redis.exists("tr:sweep"):  # As if it went on sweeping.
        desk.redis.hincrby("tr:sweep", "at", 3_600_000)
    with newcomer(desk, url) as new:
        before = everything(desk)
        with pytest.raises(NotUpgraded, match="Stop that release's workers and orchestrators"):
            new.upgrade.run_if_stopped()
        assert everything(desk) == before

        desk.redis.delete("tr:sweep", "tr:workers")
        new.upgrade.run_if_stopped()
        assert new.redis.get("tr:format") == str(FORMAT)


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"redis_allow_data_loss": False}, Unfit, "can forget writes"),
        ({"store_url": None}, ToolrelayError, "TOOLRELAY_STORE_URL is not set"),
        ({"database_url": "sqlite:///{}/other"}, ToolrelayError, "is not the one"),
        ({"store_url": "file://{}/other"}, ToolrelayError, "is not the one"),
        ({"database_url": "sqlite:///{}/db/in-a-file"}, Unavailable, "cannot write to"),
    ],
)
def test_a_bad_setting_changes_nothing(keeper, url, storage, tmp_path, settings, kind, words):
    settings = {name: value and value.format(tmp_path) for name, value in settings.items()}
    with newcomer(keeper, url, **storage | settings) as new:
        before = everything(keeper), set(tmp_path.iterdir())
        with pytest.raises(kind, match=words):
            new.upgrade.run()
        assert (everything(keeper), set(tmp_path.iterdir())) == before


def make_earlier_archive(database_url, desk):
    engine = open_engine(database_url)
    with engine.begin() as connection:
        alembic = config.Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", f"{archive.__path__[0]}/revisions")
        command.upgrade(alembic, str(int(REVISION) - 1))
        archive.schema.write_meta(connection, "id", "ours")
    engine.dispose()
    desk.redis.hset("tr:storage", "database", "ours")


def test_the_archive_waits_too(desk, url, tmp_path):
    def revision():
        with closing(sqlite3.connect(tmp_path / "db")) as connection:
            return int(connection.execute(f"SELECT * FROM {VERSION_TABLE}").fetchone()[0])

    _, words = listed(desk)
    make_earlier_archive(database_url := f"sqlite:///{tmp_path}/db", desk)
    with newcomer(desk, url, database_url=database_url) as new:
        waits_for(new, words)
        assert revision() == int(REVISION) - 1
        desk.redis.hdel("tr:workers", "old")
        new.upgrade.run()
        assert revision() == int(REVISION)


def test_a_postgresql_that_cannot_be_upgraded_is_refused_before_the_wait(desk, url):
    listed(desk)
    with PostgreSQL() as server:
        make_earlier_archive(owners := server.new_database(), desk)
        with psycopg.connect(owners) as connection:
            connection.execute("CREATE ROLE writer IN ROLE pg_read_all_data, pg_write_all_data")
        for bad, words in {
            f"{owners}?options=-crole%3Dwriter": "its user must own them",
            f"{owners}?options=-cdefault_transaction_read_only%3Don": "it is read-only",
            f"{owners}_gone": "does not exist",
        }.items():
            with newcomer(desk, url, database_url=bad) as new:
                with pytest.raises(Unavailable, match=words):
                    new.upgrade.run()
                assert new.redis.get("tr:format") == EARLIER
        with newcomer(desk, url, database_url=owners) as new:
            waits_for(new, "1 old worker to stop")


def test_an_emptied_redis_needs_no_upgrade(desk):
    desk.redis.flushall()
    assert desk.work(*desk.start(spec())).status == "succeeded"
    assert desk.redis.get("tr:format") == str(FORMAT)


def test_an_earlier_backup_under_a_running_process_is_refused(url):
    with Desk(url) as desk:
        desk.redis.set("tr:format", EARLIER)
        with pytest.raises(NotUpgraded, match="upgrades it when it starts"):
            desk.storage.check()
