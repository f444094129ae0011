"""Other users of the machine cannot read what toolrelay stores."""

import asyncio
import os
import stat

import pytest

from tests.long.local.commands import GREETER, running
from tests.waiting import wait_for
from toolrelay.history.archive import Archive
from toolrelay.store.base import open_store


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_devs_folder_is_closed_and_keeps_nothing_that_was_erased(tmp_path):
    (tmp_path / "greeter.py").write_text(GREETER)
    (data := tmp_path / ".toolrelay").mkdir()
    call = {"id": "1", "function": {"name": "greet", "arguments": '{"name": "Ana Zyx"}'}}

    def holds_the_name():
        try:
            return any(b"Ana Zyx" in p.read_bytes() for p in data.rglob("*") if not p.is_dir())
        except FileNotFoundError:  # Redis is replacing its file.
            return True

    production = {"TOOLRELAY_REDIS_WAIT_REPLICAS": "1"}
    with (
        running("dev", "greeter.py", "--port", "0", cwd=tmp_path, env=production) as dev,
        dev.client() as client,
    ):
        assert mode(data) == 0o700
        run = client.call_tools([call], tools=["*"], customer="ana")
        assert run.calls[0].result == "Hello, Ana Zyx"
        assert holds_the_name()
        assert "redis.not_durable" not in dev.printed
        client.erase(customer="ana")
        wait_for(lambda: not holds_the_name())


@pytest.mark.parametrize(
    ("before", "after"),
    [(None, 0o700), (0o755, 0o700), (0o2775, 0o2770), (0o750, 0o750), (0o777, 0o777)],
)
def test_a_stores_folder_is_closed_unless_it_was_shared_on_purpose(tmp_path, before, after):
    folder = tmp_path / "store"
    if before:
        folder.mkdir()
        folder.chmod(before)
    asyncio.run(open_store(folder.as_uri()).identify(create=True))
    assert mode(folder) == after


def test_a_folder_that_is_no_store_is_left_alone(tmp_path):
    tmp_path.chmod(0o755)
    assert asyncio.run(open_store(tmp_path.as_uri()).identify(create=False)) is None
    assert mode(tmp_path) == 0o755


def test_an_sqlite_archive_is_closed_whether_it_is_new_or_old(tmp_path):
    private = dict.fromkeys(["a.db", "a.db-wal", "a.db-shm"], 0o600)
    first, second = (Archive(f"sqlite:///{tmp_path}/a.db") for _ in range(2))
    asyncio.run(first.identify(create=True))
    assert {path.name: mode(path) for path in tmp_path.iterdir()} == private
    for path in tmp_path.iterdir():
        path.chmod(0o644)
    asyncio.run(second.identify(create=False))
    assert {path.name: mode(path) for path in tmp_path.iterdir()} == private
    first.close()
    second.close()
