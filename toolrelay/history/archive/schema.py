"""Making the tables, bringing them up to date, and the database's id."""

import secrets
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, Engine, inspect, select, text

from ...errors import Outdated
from ...private import keep_private, require_writable
from .database import NO_TIMEOUTS, reading, writing
from .tables import REVISION, VERSION_TABLE, meta

_MAY_UPGRADE = text(
    "SELECT has_schema_privilege(current_schema(), 'CREATE') AND NOT EXISTS (SELECT FROM pg_class "
    "WHERE oid = to_regclass('toolrelay_runs') AND NOT pg_has_role(relowner, 'USAGE'))"
)


def prepare(engine: Engine, *, create: bool) -> str | None:
    """The database's id. None if it has no archive, and none is to be made."""
    if engine.name == "sqlite":
        path = Path(engine.url.database or "")
        if not (create or path.exists()):
            return None
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
        for suffix in ("", "-wal", "-shm"):  # SQLite gives new ones the database's mode.
            keep_private(Path(f"{path.resolve()}{suffix}"))
    with reading(engine) as connection:
        _require_unicode(connection)
        revision = _revision(connection)
    if not (revision or create):
        return None
    if revision < int(REVISION):
        with writing(engine, NO_TIMEOUTS) as connection:
            _upgrade(connection)
    with reading(engine) as connection:
        return read_meta(connection, "id")


def check_usable(engine: Engine) -> str | None:
    """The database's id, if it has an archive. Raises if `prepare` would be refused."""
    if engine.name == "sqlite":
        require_writable(path := Path(engine.url.database or ""))
        if not path.exists():
            return None
    with reading(engine) as connection:
        _require_unicode(connection)
        revision = _revision(connection)
        if engine.name == "postgresql":
            if connection.scalar(text("SHOW transaction_read_only")) == "on":
                raise PermissionError("it is read-only")
            if revision < int(REVISION) and not connection.scalar(_MAY_UPGRADE):
                raise PermissionError(
                    "to upgrade the tables, its user must own them and have CREATE on their schema"
                )
        return read_meta(connection, "id") if revision else None


def read_meta(connection: Connection, name: str) -> str | None:
    value: str | None = connection.scalar(select(meta.c.value).where(meta.c.name == name))
    return value


def write_meta(connection: Connection, name: str, value: object) -> None:
    connection.execute(meta.delete().where(meta.c.name == name))
    connection.execute(meta.insert().values(name=name, value=str(value)))


def _require_unicode(connection: Connection) -> None:
    if connection.engine.name != "postgresql":
        return
    encoding = connection.scalar(text("SHOW server_encoding"))
    if encoding not in ("UTF8", "SQL_ASCII"):  # SQL_ASCII keeps any bytes as they are.
        raise Outdated(
            f"The database in TOOLRELAY_DATABASE_URL has the encoding {encoding}, which cannot "
            "hold every language's text. Make one with `CREATE DATABASE toolrelay ENCODING 'UTF8' "
            "LOCALE 'C' TEMPLATE template0`. If this one has runs, copy them there with pg_dump."
        )


def _revision(connection: Connection) -> int:
    if not inspect(connection).has_table(VERSION_TABLE):
        return 0
    return int(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")) or 0)


def _upgrade(connection: Connection) -> None:
    from alembic import command, config

    if _revision(connection) >= int(REVISION):  # Another process had the lock first.
        return
    alembic = config.Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("revisions"))
    alembic.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(alembic, REVISION)
    if read_meta(connection, "id") is None:
        write_meta(connection, "id", secrets.token_hex(16))
