"""A Redis that toolrelay cannot use is refused in one sentence. One that is late is waited for."""

import asyncio

import pytest
import redis

from tests.docs import ROOT
from tests.quick.ledger.desk import Desk, spec
from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.local.ports import ReservedPort
from toolrelay.local.redis_server import RedisServer
from toolrelay.redis.errors import Unavailable, Unfit
from toolrelay.redis.refusals import ACL


def start(url, seconds=600):
    async def enter():
        async with Ledger(Settings(redis_url=url, redis_start_seconds=seconds), wait=True):
            pass

    asyncio.run(enter())


def as_user(server, grants):
    with redis.Redis.from_url(server.url) as client:
        client.execute_command("ACL", "SETUSER", "relay", "reset", "on", ">secret", *grants.split())
    return server.url.replace("//", "//relay:secret@")


@pytest.mark.parametrize(
    ("grants", "remedy"),
    [
        ("~* +@all", "grant it `&tr:*`"),
        ("~other:* &* +@all", ACL),
        ("~* &* +@all -@scripting", ACL),
    ],
)
def test_a_user_that_lacks_a_grant_is_refused_at_once(redis_server, grants, remedy):
    with pytest.raises(Unfit) as refusal:
        start(as_user(redis_server, grants))
    assert remedy in str(refusal.value)


@pytest.mark.parametrize("grants", [ACL, "~* &* +@all -@dangerous"])
def test_calls_run_without_the_dangerous_commands(redis_server, grants):
    with Desk(as_user(redis_server, grants)) as desk:
        assert desk.work(*desk.start(spec())).status == "succeeded"
        assert len(desk.wait(desk.ledger.durability()).warnings) == (0 if grants == ACL else 1)


def test_the_manual_gives_the_grants_that_are_tested():
    assert ACL in (ROOT / "docs/guides/set-up-storage.md").read_text()


def test_a_wrong_password_is_not_waited_out(redis_server):
    with pytest.raises(Unfit, match="refused the password"):
        start(as_user(redis_server, ACL).replace("secret", "wrong"))


def test_a_redis_without_functions_is_refused(tmp_path):
    (config := tmp_path / "more.conf").write_text('rename-command FUNCTION ""')
    with (
        RedisServer(tmp_path, {"include": str(config)}) as server,
        pytest.raises(Unfit, match="lacks the commands FUNCTION and FCALL"),
    ):
        start(server.url)


def test_a_cluster_is_refused(tmp_path):
    bus = ReservedPort()
    config = {"cluster-enabled": "yes", "cluster-port": bus.number}
    with RedisServer(tmp_path, config) as server:
        with pytest.raises(Unfit, match="cluster mode"):
            start(server.url)
        server.kill()  # It cannot be audited.
    bus.release()


def test_a_redis_that_is_not_up_yet_is_waited_for_but_not_for_ever(redis_server):
    redis_server.kill()
    with pytest.raises(Unavailable, match="Cannot reach Redis"):
        start(redis_server.url, seconds=0.3)

    async def start_both():
        waiting = asyncio.create_task(asyncio.to_thread(start, redis_server.url))
        await asyncio.wait([waiting], timeout=0.3)
        assert not waiting.done()
        await asyncio.to_thread(redis_server.start)
        await waiting

    asyncio.run(start_both())
