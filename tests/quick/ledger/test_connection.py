import asyncio
import re

import pytest
from pydantic import SecretStr

from tests.quick.ledger.desk import Desk, spec
from tests.waiting import wait_for
from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError
from toolrelay.local.redis_server import RedisServer
from toolrelay.redis import library, signals
from toolrelay.redis.errors import Unavailable


def test_thousands_of_tasks_share_one_connection(desk):
    async def crowd():
        return await asyncio.gather(*(desk.ledger.catalog.workers() for _ in range(2000)))

    before = desk.redis.info()["total_connections_received"]
    assert desk.wait(crowd()) == [[]] * 2000
    assert desk.redis.info()["total_connections_received"] == before


@pytest.mark.parametrize("blow", [("CLIENT", "KILL", "TYPE", "normal"), ("FUNCTION", "FLUSH")])
def test_a_cut_connection_or_flushed_scripts_go_unnoticed(desk, blow):
    desk.redis.execute_command(*blow)
    assert desk.work(*desk.start(spec())).status == "succeeded"


def test_while_redis_is_away_a_read_fails_and_a_holder_waits(redis_server):
    with Desk(redis_server.url) as desk:
        # After a restart, any other call first waits for a comparison with the archive.
        (id,) = desk.start(spec(idempotent=True))
        bid = desk.bid(id)
        redis_server.kill()
        with pytest.raises(Unavailable, match=r"Cannot reach Redis at 127\.0\.0\.1"):
            desk.call(id)

        async def claim_across_the_restart():
            claim = asyncio.create_task(desk.ledger.attempts.claim(bid))
            await asyncio.to_thread(redis_server.start)
            return await claim

        assert desk.wait(claim_across_the_restart()).attempt == 1


def test_an_unusable_url_is_named_without_its_password():
    with pytest.raises(ToolrelayError, match="TOOLRELAY_REDIS_URL") as raised:
        Desk("redis://:hunter/2@127.0.0.1:1/0")
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ({}, None),
        ({"appendfsync": "everysec"}, "appendfsync everysec"),
        ({"appendonly": "no"}, "no append-only file"),
        ({"maxmemory-policy": "allkeys-lru"}, "maxmemory-policy noeviction"),
    ],
)
def test_settings_that_void_the_promise_are_warned_of(tmp_path, config, warning):
    with RedisServer(tmp_path, config) as server, Desk(server.url) as desk:
        warnings = desk.wait(desk.ledger.durability()).warnings
    assert [warning in text for text in warnings] == ([True] if warning else [])


def test_only_admission_is_refused_by_a_full_redis():
    scripts = library.LUA.glob("*/commands/*.lua")
    assert [p.stem for p in scripts if "allow-oom" not in library.flags(p)] == ["create_run"]


def test_a_process_can_join_a_full_redis_and_finish_its_calls(redis_url):
    with Desk(redis_url) as desk:
        (id,) = desk.start(spec())
        desk.redis.config_set("maxmemory", 1)
    with Desk(redis_url) as latecomer:
        latecomer.specs = desk.specs
        assert latecomer.work(id).status == "succeeded"


def test_waiters_hear_from_a_redis_too_full_to_take_a_subscription(redis_url):
    async def wait_through_it(desk):
        bells = signals.Signals(Settings(redis_url=SecretStr(redis_url)))
        listening = asyncio.create_task(bells.listen())
        with bells.attention("run") as ended:
            await ended.wait()
            desk.redis.config_set("maxmemory", 1)
            with bells.events("run") as grown:
                await grown.wait()
                ended.clear()
                desk.redis.publish(signals._ATTENTION, "run")
                await ended.wait()

                desk.redis.config_set("maxmemory", 0)
                channels = await asyncio.to_thread(
                    wait_for, lambda: len(found := desk.redis.pubsub_channels()) == 3 and found
                )
        listening.cancel()
        return channels

    with Desk(redis_url) as desk:
        channels = desk.wait(asyncio.wait_for(wait_through_it(desk), 30))
    assert set(channels) == {signals._READY, signals._ATTENTION, signals._EVENTS + "run"}


def test_a_redis_too_full_to_load_the_scripts_is_named_as_such(redis_url):
    with Desk(redis_url) as desk:
        desk.redis.function_flush()
        desk.redis.config_set("maxmemory", 1)
        with pytest.raises(Unavailable, match="raise its maxmemory"):
            desk.turns.sweep()


def test_python_listens_where_the_scripts_publish():
    published = re.findall(r"_signal = '(.+)'", (library.LUA / "core/keys.lua").read_text())
    assert published == [signals._READY, signals._ATTENTION, signals._EVENTS]
