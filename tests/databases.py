"""SQLite archives for tests that use the ledger directly. Each is a copy of one template."""

import secrets
import shutil
import sqlite3
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from toolrelay.history.archive.database import open_engine
from toolrelay.history.archive.schema import prepare

_folder = TemporaryDirectory(prefix="toolrelay-archives-")


@cache
def _template():
    path = Path(_folder.name, "template")
    engine = open_engine(f"sqlite:///{path}")
    prepare(engine, create=True)
    engine.dispose()
    return path


def database_for(redis_url):
    """The URL of the archive that this Redis has been given before, or else of a new one."""
    identity = secrets.token_hex(16)
    with (
        suppress(redis.RedisError, ValueError),  # Some tests are about a Redis that is unusable.
        redis.Redis.from_url(redis_url, retry=Retry(NoBackoff(), 0)) as client,
    ):
        identity = (client.hget("tr:storage", "database") or identity.encode()).decode()
    path = Path(_folder.name, identity)
    if not path.exists():
        shutil.copy(_template(), path)
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute("UPDATE toolrelay_meta SET value = ? WHERE name = 'id'", [identity])
    return f"sqlite:///{path}"
