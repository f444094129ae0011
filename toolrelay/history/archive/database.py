"""Connecting to SQLite or PostgreSQL, and the few things that differ between them."""

import re
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError

from ...errors import ToolrelayError
from ...jsontext import to_bytes

WRITE_LOCK = 0x746F6F6C72656C61
_POSTGRESQL_DEFAULTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "30000",
    "keepalives_idle": "30",
    "application_name": "toolrelay",
    "client_encoding": "utf8",
}
_SEVERAL_HOSTS = re.compile(
    r"(?P<before>\w[\w+]*://(?:[^@]*@)?+)(?P<hosts>[^/?]*,[^/?]*)(?P<after>.*)"
)
_SQLITE_STEPS_PER_CHECK = 1_000_000
_SQLITE_ROWS_PER_INSERT = 100


class Timeouts(NamedTuple):
    """In seconds. Zero means no limit."""

    statement: float
    lock: float
    """For a table or a row that something else has locked."""


READ_TIMEOUTS = Timeouts(statement=10, lock=3)
# A writer holds WRITE_LOCK while it waits for a table, and so holds up writers to other tables.
WRITE_TIMEOUTS = Timeouts(statement=60, lock=1)
NO_TIMEOUTS = Timeouts(statement=0, lock=0)


def open_engine(given: str, connections: int = 1) -> Engine:
    """This connects to nothing yet."""
    # Parameters are users' data, and must not reach a log in an error's text.
    pool = {"pool_size": connections, "max_overflow": 0, "pool_timeout": 5, "hide_parameters": True}
    with suppress(ArgumentError, ValueError, RuntimeError):  # Their text may quote the password.
        if given.startswith("postgres"):
            # No prepared statements: the best index depends on the filter's value, and PgBouncer
            # works.
            options = {"prepare_threshold": None}
            url = _postgresql_url(given)
            return create_engine(url, pool_pre_ping=True, connect_args=options, **pool)
        # A cached statement keeps its last values, and an insert has a hundred rows of them.
        options_for_sqlite = {"timeout": 30, "isolation_level": None, "cached_statements": 16}
        engine = create_engine(_sqlite_url(given), connect_args=options_for_sqlite, **pool)
        event.listen(engine, "connect", _set_up_sqlite)
        return engine
    raise ToolrelayError(
        "TOOLRELAY_DATABASE_URL must look like postgresql://user:password@host/database, or like "
        "sqlite:///relative/path.db or sqlite:////absolute/path.db."
    )


def _postgresql_url(given: str) -> URL:
    """SQLAlchemy reads several hosts only from the query. libpq also has them before the path."""
    if several := _SEVERAL_HOSTS.fullmatch(given):
        places = [urlsplit(f"//{place}") for place in several["hosts"].split(",")]
        url = make_url(several["before"] + several["after"]).update_query_dict(
            {
                "host": ",".join(unquote(place.hostname or "") for place in places),
                "port": ",".join(str(place.port or "") for place in places),
            }
        )
    else:
        url = make_url(given)
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise ValueError
    defaults = dict(_POSTGRESQL_DEFAULTS)
    if "," in _hosts_in_query(url):  # Otherwise libpq takes the first that answers, even a standby.
        defaults["target_session_attrs"] = "read-write"
    return url.set(drivername="postgresql+psycopg", query={**defaults, **url.query})


def _sqlite_url(given: str) -> URL:
    url = make_url(given)
    if url.drivername != "sqlite" or url.host or not url.database or url.database == ":memory:":
        raise ValueError
    return url.set(database=str(Path(url.database).expanduser().absolute()))


def _hosts_in_query(url: URL) -> str:
    return ",".join(url.normalized_query.get("host", ()))


def address_of(engine: Engine) -> str:
    url = engine.url
    port = f":{url.port}" if url.port else ""
    host = _hosts_in_query(url) or url.host
    return f"{host}{port}/{url.database}" if host else url.database or "localhost"


def is_read_only(error: Exception) -> bool:
    """Whether a write failed because this connection cannot write."""
    cause = getattr(error, "orig", None)
    return getattr(cause, "sqlstate", None) == "25006" or getattr(
        cause, "sqlite_errorname", ""
    ).startswith("SQLITE_READONLY")


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")


@contextmanager
def reading(engine: Engine) -> Iterator[Connection]:
    """A connection whose statements time out, so that none outlasts whoever waited for it."""
    with engine.connect() as connection:
        if engine.name == "postgresql":
            connection.exec_driver_sql(
                f"SET LOCAL statement_timeout = '{READ_TIMEOUTS.statement}s'; "
                f"SET LOCAL lock_timeout = '{READ_TIMEOUTS.lock}s'"
            )
            yield connection
            return
        sqlite = connection.connection.driver_connection
        assert isinstance(sqlite, sqlite3.Connection)
        stop_at = time.monotonic() + READ_TIMEOUTS.statement
        sqlite.set_progress_handler(lambda: time.monotonic() > stop_at, _SQLITE_STEPS_PER_CHECK)
        try:
            yield connection
        finally:
            sqlite.set_progress_handler(None, 0)


@contextmanager
def writing(engine: Engine, timeouts: Timeouts = WRITE_TIMEOUTS) -> Iterator[Connection]:
    """A transaction that is durable when it ends, and that no other writer overlaps."""
    with engine.begin() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            # Settings last for the transaction only, since PgBouncer shares sessions.
            # The timeout for idling frees the lock if this process freezes.
            connection.exec_driver_sql(
                f"SET LOCAL statement_timeout = '{timeouts.statement}s'; "
                "SELECT set_config('idle_in_transaction_session_timeout', '30s', true), "
                "CASE current_setting('synchronous_commit') WHEN 'off' "
                "THEN set_config('synchronous_commit', 'on', true) END, "
                f"pg_advisory_xact_lock({WRITE_LOCK}); "
                f"SET LOCAL lock_timeout = '{timeouts.lock}s'"
            )
        yield connection


def insert_all(
    connection: Connection,
    table: Table,
    rows: Sequence[Mapping[str, object]],
    on_conflict: str = "",
) -> None:
    """Row by row, this thread would wait for the busy event loop at each, so it sends many."""
    names = [column.name for column in table.columns]
    insert = f"INSERT INTO {table.name} ({', '.join(names)})"
    if connection.engine.name == "sqlite":
        one_row = f"({', '.join('?' * len(names))})"
        for start in range(0, len(rows), _SQLITE_ROWS_PER_INSERT):
            some = rows[start : start + _SQLITE_ROWS_PER_INSERT]
            statement = f"{insert} VALUES {', '.join([one_row] * len(some))} {on_conflict}"
            values = tuple(chain.from_iterable(map(row.get, names) for row in some))
            connection.exec_driver_sql(statement, values)
    elif rows:
        records = f"json_populate_recordset(NULL::{table.name}, CAST(:rows AS json))"
        statement = f"{insert} SELECT {', '.join(names)} FROM {records} {on_conflict}"
        connection.execute(text(statement), {"rows": to_bytes(rows).decode()})
