"""Connecting to SQLite or PostgreSQL, and the few things that differ between them."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic_core import to_json
from sqlalchemy import Connection, Engine, Table, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError

from ...errors import ToolrelayError

CONNECTIONS = 6
WRITE_LOCK = 0x746F6F6C72656C61
_POSTGRESQL_DEFAULTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "30000",
    "keepalives_idle": "30",
    "application_name": "toolrelay",
    "client_encoding": "utf8",
}


def open_engine(given: str) -> Engine:
    """This connects to nothing yet."""
    # Parameters are users' data, and must not reach a log in an error's text.
    pool = {"pool_size": CONNECTIONS, "max_overflow": 0, "pool_timeout": 5, "hide_parameters": True}
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgresql", "postgres"):
        url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_DEFAULTS, **url.query})
        # No prepared statements: the best index depends on the filter's value, and PgBouncer works.
        options = {"prepare_threshold": None}
        return create_engine(url, pool_pre_ping=True, connect_args=options, **pool)
    if (
        url
        and url.drivername == "sqlite"
        and not url.host
        and url.database not in (None, "", ":memory:")
    ):
        path = Path(url.database or "").absolute()
        options_for_sqlite = {"timeout": 30, "isolation_level": None}
        engine = create_engine(url.set(database=str(path)), connect_args=options_for_sqlite, **pool)
        event.listen(engine, "connect", _set_up_sqlite)
        return engine
    raise ToolrelayError(
        "TOOLRELAY_DATABASE_URL must look like postgresql://user:password@host/database, or like "
        "sqlite:///relative/path.db or sqlite:////absolute/path.db."
    )


def address_of(engine: Engine) -> str:
    url = engine.url
    port = f":{url.port}" if url.port else ""
    return f"{url.host}{port}/{url.database}" if url.host else url.database or "localhost"


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")


@contextmanager
def writing(engine: Engine) -> Iterator[Connection]:
    """A transaction that is durable when it ends, and that no other writer overlaps."""
    with engine.begin() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            # The timeout frees the lock if this process freezes.
            connection.exec_driver_sql(
                "SELECT set_config('idle_in_transaction_session_timeout', '30s', true), "
                "CASE current_setting('synchronous_commit') WHEN 'off' "
                "THEN set_config('synchronous_commit', 'on', true) END, "
                f"pg_advisory_xact_lock({WRITE_LOCK})"
            )
        yield connection


def insert_all(
    connection: Connection,
    table: Table,
    rows: Sequence[Mapping[str, object]],
    on_conflict: str = "",
) -> None:
    """As one parameter. Row by row, this thread would wait for the busy event loop at each."""
    if not rows:
        return
    names = [column.name for column in table.columns]
    if connection.engine.name == "sqlite":
        values = ", ".join(f"json_extract(value, '$.{name}')" for name in names)
        source = f"SELECT {values} FROM json_each(:rows)"
    else:
        records = f"json_populate_recordset(NULL::{table.name}, CAST(:rows AS json))"
        source = f"SELECT {', '.join(names)} FROM {records}"
    statement = text(
        f"INSERT INTO {table.name} ({', '.join(names)}) {source} WHERE true {on_conflict}"
    )
    connection.execute(statement, {"rows": to_json(rows).decode()})
