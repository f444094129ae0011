"""Which Redis a process starts on, and for how many replicas it waits when nobody has said."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis

from tests.quick.ledger.desk import Desk, spec
from tests.replication import SentinelDesk, frozen, replica_of
from tests.sentinel import ReplicatedRedis
from tests.waiting import wait_for
from toolrelay.ledger.work import Load
from toolrelay.local.redis_server import RedisServer
from toolrelay.local.storage import database_in
from toolrelay.orchestrator.telemetry.metrics import read_metrics
from toolrelay.redis.errors import TooFewReplicas, Unfit
from toolrelay.testing import LocalStack

STOCK = {"appendonly": "no", "appendfsync": "everysec"}
LINES = ["maxmemory-policy noeviction", "appendonly yes", "appendfsync always"]


def refusal(url, kind=Desk, **settings):
    """What start-up says, or None if it starts. The alert must agree."""
    with kind(url, **settings) as desk:
        text = "".join(desk.wait(read_metrics(desk.ledger)).lines())
        metrics = {m.name: m.samples for m in text_string_to_metric_families(text)}
        alerts = metrics["toolrelay_redis_unsafe_settings"][0].value > 0
        try:
            desk.wait(desk.ledger.require_durable())
        except Unfit as error:
            assert alerts
            return str(error)
        assert not alerts
        return None


def wanted(url, **settings):
    with Desk(url, **settings) as desk:
        return desk.wait(desk.ledger.durability()).wanted_replicas


def as_user(server, grants):
    with Redis.from_url(server.url) as client:
        client.execute_command("ACL", "SETUSER", "u", "on", ">p", "~*", "&*", "+@all", *grants)
    return server.url.replace("//", "//u:p@")


@pytest.mark.parametrize("command", [["serve", "--port", "0"], ["worker", "toolrelay.demo.tools"]])
def test_a_stock_redis_is_refused_with_every_line_to_paste(tmp_path, command):
    with RedisServer(tmp_path, {**STOCK, "maxmemory-policy": "volatile-lru"}) as server:
        ended = subprocess.run(
            [sys.executable, "-m", "toolrelay", *command],
            env={**os.environ, "TOOLRELAY_REDIS_URL": server.url, **database_in(tmp_path)},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert ended.returncode == 1
        lines = ended.stderr.splitlines()
        assert set(LINES) <= set(lines)
        assert "TOOLRELAY_REDIS_ALLOW_DATA_LOSS=true" in ended.stderr

        with Redis.from_url(server.url) as client:
            for line in lines:
                if line.startswith("redis-cli "):
                    client.execute_command(*line.split()[1:])
        assert refusal(server.url) is None


def test_a_local_stack_takes_any_redis_that_it_is_asked_for_and_doctor_still_tells():
    with LocalStack(redis_config=STOCK) as stack:
        [check] = [check for check in stack.client.doctor() if check.name == "durability"]
    assert check.status == "warning"
    assert "appendonly yes" in check.detail


@pytest.mark.parametrize(
    ("config", "grants", "missing"),
    [
        ({}, [], None),
        ({"appendfsync": "everysec"}, [], ["appendfsync always"]),
        ({"appendonly": "no"}, [], ["appendonly yes"]),
        ({"maxmemory-policy": "allkeys-lru"}, [], ["maxmemory-policy noeviction"]),
        ({"appendfsync": "everysec"}, ["-config"], None),
        (STOCK, ["-config"], ["appendonly yes", "appendfsync always"]),
        (STOCK, ["-info"], ["appendonly yes", "appendfsync always"]),
        (STOCK, ["-info", "-config"], None),
    ],
)
def test_only_what_redis_shows_is_held_against_it(tmp_path, config, grants, missing):
    with RedisServer(tmp_path, config) as server:
        said = refusal(as_user(server, grants))
    assert (said and [line for line in said.splitlines() if line in LINES]) == missing


def test_a_replica_to_wait_for_stands_in_for_fsync_but_not_for_eviction(tmp_path):
    with RedisServer(tmp_path / "primary", STOCK) as server:
        assert "appendonly yes" in refusal(server.url)
        assert "appendonly yes" in refusal(server.url, redis_wait_replicas=1)
        with replica_of(server, tmp_path / "replica"), Redis.from_url(server.url) as client:
            assert refusal(server.url, redis_wait_replicas=1) is None
            assert "appendonly yes" in refusal(server.url, redis_wait_replicas=0)
            client.config_set("maxmemory-policy", "volatile-lru")
            assert "noeviction" in refusal(server.url, redis_wait_replicas=1)


def test_with_one_replica_the_user_must_choose(redis_server, tmp_path):
    with replica_of(redis_server, tmp_path):
        said = refusal(redis_server.url)
        for choice in (0, 1):
            assert f"TOOLRELAY_REDIS_WAIT_REPLICAS={choice}" in said
            assert refusal(redis_server.url, redis_wait_replicas=choice) is None


def test_two_replicas_raise_the_wait_of_a_running_process_for_good(redis_server, tmp_path):
    url = redis_server.url
    with Desk(url, lease_seconds=2) as desk:
        desk.wait(desk.ledger.require_durable())
        desk.register("w1", spec())

        def listed_as_waiting():
            desk.wait(asyncio.sleep(0.05))
            desk.catalog.heartbeat("w1", Load(1))
            return desk.catalog.workers()[0].wait_replicas

        assert not listed_as_waiting()
        with replica_of(redis_server, tmp_path / "a"), replica_of(redis_server, tmp_path / "b"):
            assert wait_for(listed_as_waiting) == 1
            assert desk.work(*desk.start(spec())).status == "succeeded"
        with pytest.raises(TooFewReplicas):
            desk.start(spec())

    redis_server.kill()
    redis_server.start()
    assert (wanted(url), refusal(url), wanted(url, redis_wait_replicas=0)) == (1, None, 0)


def test_a_backup_that_is_being_copied_is_no_replica(redis_server, tmp_path):
    url = redis_server.url

    def start_backup():
        copying = backups.enter_context(socket.create_connection(("127.0.0.1", redis_server.port)))
        copying.sendall(b"SYNC\r\n")  # As `redis-cli --rdb` does.

    with ExitStack() as backups, Redis.from_url(url) as client:
        start_backup()
        wait_for(lambda: client.info()["connected_slaves"] == 1)
        assert refusal(url) is None
        backups.close()
        wait_for(lambda: client.info()["connected_slaves"] == 0)
        with replica_of(redis_server, tmp_path):
            start_backup()
            wait_for(lambda: client.info()["connected_slaves"] == 2)
            assert wanted(url) == 0


def test_under_sentinel_changes_wait_by_default_and_replicas_may_not_evict(tmp_path):
    with ReplicatedRedis(tmp_path) as redis:
        first, second = redis.replicas
        assert refusal(redis, SentinelDesk) is None
        first.client.config_set("maxmemory-policy", "allkeys-lru")
        assert f"{first.port} has maxmemory-policy allkeys-lru" in refusal(redis, SentinelDesk)
        with (
            SentinelDesk(redis, lease_seconds=2) as desk,
            frozen(first.process),
            frozen(second.process),
            pytest.raises(TooFewReplicas),
        ):
            desk.start(spec())
