"""After an erasure, Redis's files no longer hold what was erased."""

import asyncio
from dataclasses import replace

from tests.quick.ledger.desk import DONE, Desk, spec
from tests.replication import SentinelDesk
from tests.sentinel import ReplicatedRedis
from tests.waiting import wait_for
from toolrelay.history.erasures import ErasureFilter
from toolrelay.local.redis_server import RedisServer

PLAIN = {"rdbcompression": "no"}


def serve(desk, customer):
    secret = f"the diagnosis of {customer}"
    desk.work(*desk.start(spec(), customer=customer), replace(DONE, content=secret))
    desk.end_runs()
    return secret


def erase(desk, customer):
    erasure = desk.erasures.create(ErasureFilter(tenant="acme", customer=customer), by="privacy")
    desk.eraser.erase_some()
    assert desk.erasures.read(erasure.id, viewer="acme").status == "completed"


def files_with(text, folder):
    try:
        files = [path for path in folder.rglob("*") if not path.is_dir()]
        return {path.suffix for path in files if text.encode() in path.read_bytes()}
    except FileNotFoundError:  # Redis has just replaced it.
        return files_with(text, folder)


def finish_rewriting(desk):
    def is_done():
        desk.eraser.erase_some()
        desk.wait(asyncio.sleep(0.05))
        return not desk.redis.exists("tr:rewrite-owed")

    wait_for(is_done)


def test_the_append_only_file_and_the_snapshot_lose_only_what_was_erased(tmp_path):
    with RedisServer(tmp_path, {**PLAIN, "save": "3600 1"}) as server, Desk(server.url) as desk:
        erased, kept = serve(desk, "ana"), serve(desk, "ben")
        desk.redis.save()
        assert files_with(erased, tmp_path) == {".aof", ".rdb"}
        erase(desk, "ana")
        finish_rewriting(desk)
        assert not files_with(erased, tmp_path)
        assert files_with(kept, tmp_path)


def test_many_erasures_share_one_rewrite_even_if_their_orchestrator_has_gone(tmp_path):
    with RedisServer(tmp_path, PLAIN) as server:
        with Desk(server.url) as desk:
            first, *others = [serve(desk, f"customer-{n:02}") for n in range(20)]
            erase(desk, "customer-00")
            finish_rewriting(desk)
            assert not files_with(first, tmp_path)
            assert desk.redis.pexpire("tr:rewrite-pause", 600_000)
            for n in range(1, 20):
                erase(desk, f"customer-{n:02}")
            assert desk.redis.info()["aof_rewrites"] == 1
        with Desk(server.url) as desk:
            desk.redis.delete("tr:rewrite-pause")
            finish_rewriting(desk)
            assert desk.redis.info()["aof_rewrites"] == 2
    assert not any(files_with(text, tmp_path) for text in others)


def test_a_rewrite_that_began_before_the_erasure_does_not_count(tmp_path):
    with RedisServer(tmp_path, PLAIN) as server, Desk(server.url) as desk:
        secret = serve(desk, "ana")
        desk.redis.config_set("rdb-key-save-delay", 50_000)
        desk.redis.bgrewriteaof()
        desk.redis.config_set("rdb-key-save-delay", 0)
        erase(desk, "ana")
        finish_rewriting(desk)
        assert not files_with(secret, tmp_path)


def test_a_redis_without_files_is_given_none(tmp_path):
    with RedisServer(tmp_path, {"appendonly": "no"}) as server, Desk(server.url) as desk:
        serve(desk, "ana")
        erase(desk, "ana")
        finish_rewriting(desk)
    assert [path.name for path in tmp_path.iterdir()] == ["redis.log"]


def test_a_redis_that_refuses_a_rewrite_holds_up_no_erasure(redis_server):
    with Desk(redis_server.url) as admin:
        admin.redis.execute_command("ACL SETUSER u on >p ~* &* +@all -bgrewriteaof")
    with Desk(redis_server.url.replace("//", "//u:p@")) as desk:
        serve(desk, "ana")
        erase(desk, "ana")
        finish_rewriting(desk)
        assert desk.redis.info()["aof_rewrites"] == 0


def test_under_sentinel_the_replicas_files_are_rewritten_too(tmp_path):
    with ReplicatedRedis(tmp_path) as redis, SentinelDesk(redis) as desk:
        for node in redis.nodes:
            node.client.config_set("rdbcompression", "no")
        secret = serve(desk, "ana")
        wait_for(lambda: all(files_with(secret, node.folder) for node in redis.nodes))
        erase(desk, "ana")
        finish_rewriting(desk)
        assert not files_with(secret, tmp_path)
