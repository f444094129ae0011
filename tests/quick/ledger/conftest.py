import os
from pathlib import Path

import pytest
import redis

from tests.audit import keys_without_expiry
from tests.quick.ledger.checked_moves import build_checked
from tests.quick.ledger.desk import Desk
from tests.quick.ledger.reply_types import fits
from toolrelay.history.archive import Archive
from toolrelay.local.redis_server import RedisServer
from toolrelay.redis import library, scripts
from toolrelay.redis.replies import Script

if folder := os.environ.get("LEDGER_LUA"):  # A copy from which mutants.py has cut a check.
    library.LUA = Path(folder)


@pytest.fixture(scope="package", autouse=True)
def calls_make_only_allowed_moves():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "build", build_checked)
        library.library.cache_clear()
        yield
    library.library.cache_clear()


@pytest.fixture(autouse=True)
def replies_have_their_types(monkeypatch):
    misfits, read, ask = {}, scripts._read, Archive.ask

    def checked(script, value):
        if isinstance(script, Script) and not fits(value, script.reply_type):
            misfits[script] = value
        return value

    async def ask_checked(archive, query, /, **arguments):
        return checked(query, await ask(archive, query, **arguments))

    monkeypatch.setattr(scripts, "_read", lambda script, raw: checked(script, read(script, raw)))
    monkeypatch.setattr(Archive, "ask", ask_checked)
    yield
    assert misfits == {}


@pytest.fixture(scope="package")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), {"appendfsync": "no"}) as server:
        yield server


@pytest.fixture
def url(shared_redis):
    with redis.Redis.from_url(shared_redis.url, socket_timeout=60) as client:
        client.flushall()
        yield shared_redis.url
        assert keys_without_expiry(client) == []


@pytest.fixture
def desk(url):
    with Desk(url) as desk:
        yield desk


@pytest.fixture
def storage(tmp_path):
    return {"store_url": (tmp_path / "store").as_uri(), "database_url": f"sqlite:///{tmp_path}/db"}


@pytest.fixture
def keeper(url, storage):
    """A desk with a store, whose archive is in the same folder."""
    with Desk(url, **storage) as desk:
        yield desk


@pytest.fixture(params=["sqlite", "postgresql"])
def either_database(request, url, storage):
    """Like `keeper`, once on each kind of database."""
    if request.param == "postgresql":
        storage["database_url"] = request.getfixturevalue("postgresql").new_database()
    with Desk(url, **storage) as desk:
        yield desk
