"""The archive's URLs, timeouts and connections, on databases that lock, fail over or differ."""

import asyncio
import sqlite3
from dataclasses import replace
from urllib.parse import urlsplit

import psycopg
import pytest
from sqlalchemy import text

from tests.quick.ledger.desk import DONE, Desk, spec
from tests.servers import PostgreSQL
from toolrelay.errors import Outdated, ToolrelayError, Unavailable
from toolrelay.history.archive import database
from toolrelay.local.ports import HOST, ReservedPort

JAPANESE = "東京の天気 \U0001f600"


def ended(desk, content="done"):
    (id,) = desk.start(spec())
    desk.work(id, replace(DONE, content=content))
    desk.end_runs()
    return id


def archives(desk, content="done"):
    id = ended(desk, content)
    desk.archive()
    return not desk.in_redis(id) and desk.call(id).content == content


def administer(database_url, *statements):
    server, _, name = database_url.rpartition("/")
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement.format(name=name))


def set_read_only(database_url, value):
    """Like a failover, it leaves the connections that are open afterwards as they are."""
    administer(database_url, f"ALTER DATABASE {{name}} SET default_transaction_read_only = {value}")


def disconnect_all(database_url):
    others = "FROM pg_stat_activity WHERE datname = '{name}'"
    administer(database_url, f"SELECT pg_terminate_backend(pid, 5000) {others}")


@pytest.mark.parametrize("table", ["toolrelay_usage", "toolrelay_audit"])
def test_reads_and_writes_that_wait_on_a_locked_table_do_not_stop_archiving(
    url, postgresql, table, monkeypatch
):
    monkeypatch.setattr(database, "READ_TIMEOUTS", database.Timeouts(statement=0, lock=0))
    database_url = postgresql.new_database()
    with Desk(url, database_url=database_url) as desk, psycopg.connect(database_url) as locker:
        locker.execute(f"LOCK TABLE {table}")
        archive, id = desk.ledger.archive, ended(desk)
        waiting = (
            f"SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = '{table}'::regclass"
        )

        async def fill_every_connection():
            count, empty = text(f"SELECT count(*) FROM {table}"), text(f"DELETE FROM {table}")
            reads = [archive.read(lambda c: c.scalar(count)) for _ in range(8)]
            reads = asyncio.gather(*reads)
            while locker.execute(waiting).fetchone()[0] < 6:
                await asyncio.sleep(0.01)
            return reads, asyncio.create_task(archive.write(lambda c: c.execute(empty)))

        reads, write = desk.wait(fill_every_connection())
        with pytest.raises(Unavailable, match="lock timeout"):
            desk.wait(asyncio.wait_for(write, 60))
        desk.archive()
        assert not desk.in_redis(id)
        assert not reads.done()
        locker.rollback()
        assert desk.wait(asyncio.wait_for(reads, 60)) == [0] * 8


@pytest.mark.parametrize("cause", ["lock", "statement", "sqlite"])
def test_a_read_that_takes_too_long_is_stopped_in_the_database(
    request, url, storage, cause, monkeypatch
):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n"
    if cause != "sqlite":
        storage["database_url"] = request.getfixturevalue("postgresql").new_database()
    with Desk(url, **storage) as desk, monkeypatch.context() as patch:
        patch.setattr(database, "READ_TIMEOUTS", database.Timeouts(statement=0.5, lock=0.1))
        query, words = {
            "lock": ("SELECT count(*) FROM toolrelay_runs", "lock timeout"),
            "statement": ("SELECT pg_sleep(600)", "statement timeout"),
            "sqlite": (endless, "interrupted"),
        }[cause]
        if locker := cause == "lock" and psycopg.connect(storage["database_url"]):
            locker.execute("LOCK TABLE toolrelay_runs")
        with pytest.raises(Unavailable, match=words):
            desk.wait(desk.ledger.archive.read(lambda c: c.scalar(text(query))))
        if locker:
            locker.close()
        patch.undo()
        assert archives(desk)


def test_archiving_recovers_once_a_read_only_database_takes_writes_again(url, postgresql):
    database_url = postgresql.new_database()
    with Desk(url, database_url=database_url) as desk:
        before = ended(desk)
        desk.archive()
        set_read_only(database_url, "on")
        disconnect_all(database_url)
        during = ended(desk)
        for write in (desk.archive, desk.journal.copy_some):
            with pytest.raises(Unavailable, match="read-only"):
                write()
        assert desk.call(before).content == "done"
        set_read_only(database_url, "off")
        desk.archive()
        assert not desk.in_redis(during)
        assert desk.journal.usage(viewer=None).usage[0].calls == 2


def test_an_sqlite_error_for_a_read_only_file_is_known_as_such(tmp_path):
    sqlite3.connect(tmp_path / "a.db").close()
    error = Exception()
    try:
        sqlite3.connect(f"file:{tmp_path}/a.db?mode=ro", uri=True).execute("CREATE TABLE t (c)")
    except sqlite3.OperationalError as refusal:
        error.orig = refusal
    assert database.is_read_only(error)
    assert not database.is_read_only(Exception())


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://test@{host}:{other},{host}:{port}/{name}",
        "postgres://test:a%2Cb,c@{host}:{other},{host}:{port}/{name}?target_session_attrs=primary",
        "postgresql://test@/{name}?host={host},{host}&port={other},{port}",
        "postgresql+psycopg://test@/{name}?host={host}:{other}&host={host}:{port}",
    ],
)
def test_a_url_with_two_hosts_uses_the_one_that_is_up(url, postgresql, form):
    name, closed = urlsplit(postgresql.new_database()).path[1:], ReservedPort()
    given = form.format(host=HOST, other=closed.number, port=postgresql.port, name=name)
    with Desk(url, database_url=given) as desk:
        assert archives(desk)
        assert desk.ledger.archive.address.count(HOST) == 2
    closed.release()


def test_of_two_hosts_the_one_that_takes_writes_is_used(url, postgresql):
    name = urlsplit(postgresql.new_database()).path[1:]
    with PostgreSQL() as standby:
        first = f"postgresql://test@{HOST}:{standby.port}"
        administer(f"{first}/{name}", "CREATE DATABASE {name}")
        set_read_only(f"{first}/{name}", "on")
        with Desk(url, database_url=f"{first},{HOST}:{postgresql.port}/{name}") as desk:
            assert archives(desk)


def test_several_hosts_may_be_ipv6_or_have_no_port():
    engine = database.open_engine("postgresql://u:p@[::1]:6432,db.example/name")
    _, options = engine.dialect.create_connect_args(engine.url)
    assert (options["host"], options["port"]) == ("::1,db.example", "6432,")
    with pytest.raises(ToolrelayError, match="must look like") as refusal:
        database.open_engine("postgresql://u:s3cret@a:port,b/name")
    assert "s3cret" not in str(refusal.value)


def test_a_tilde_is_the_home_folder(url, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    with Desk(url, database_url="sqlite:///~/a.db", store_url="file:///~/store") as desk:
        assert archives(desk)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert {"a.db", "store"} <= {path.name for path in (tmp_path / "home").iterdir()}


def encoded(postgresql, encoding):
    database_url = postgresql.new_database()
    create = f"CREATE DATABASE {{name}} ENCODING '{encoding}' TEMPLATE template0"
    administer(database_url, "DROP DATABASE {name}", create)
    return database_url


@pytest.mark.parametrize("encoding", ["LATIN1", "WIN1252", "EUC_JP"])
def test_a_database_that_cannot_hold_all_text_is_refused_untouched(url, postgresql, encoding):
    database_url = encoded(postgresql, encoding)
    desk = Desk(url, database_url=database_url)
    with pytest.raises(Outdated, match=f"encoding {encoding}.*ENCODING 'UTF8'"):
        desk.__enter__()
    with pytest.raises(Outdated, match=encoding):  # As before an upgrade.
        desk.storage.check_unchanged({})
    desk.__exit__()
    with psycopg.connect(database_url) as connection:
        assert connection.execute("SELECT to_regclass('toolrelay_runs')").fetchone() == (None,)


@pytest.mark.parametrize("encoding", ["UTF8", "SQL_ASCII"])
def test_a_database_that_can_hold_all_text_does(url, postgresql, encoding):
    with Desk(url, database_url=encoded(postgresql, encoding)) as desk:
        assert archives(desk, JAPANESE)
