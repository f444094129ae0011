import socket
import subprocess
import sys

import pytest
from redis import AuthenticationError, Redis

from toolrelay import ToolrelayError
from toolrelay.local import redis_binary
from toolrelay.local.redis_server import RedisServer


def test_it_is_durable_never_evicts_and_listens_on_loopback_only(redis_url):
    with Redis.from_url(redis_url, decode_responses=True) as redis:
        assert redis.config_get("appendonly", "appendfsync", "maxmemory-policy", "bind") == {
            "appendonly": "yes",
            "appendfsync": "always",
            "maxmemory-policy": "noeviction",
            "bind": "127.0.0.1",
        }


def test_after_a_kill_it_comes_back_on_the_same_port_with_its_data(redis_server):
    url, pid = redis_server.url, redis_server.pid
    with Redis.from_url(url) as redis:
        redis.set("kept", "yes")

    redis_server.kill()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", redis_server.port))
    redis_server.start()

    assert redis_server.pid != pid
    with Redis.from_url(url) as redis:
        assert redis.get("kept") == b"yes"


@pytest.mark.skipif(sys.platform != "linux", reason="Ports are held only on Linux.")
def test_its_port_stays_taken_while_it_is_down(redis_server):
    redis_server.kill()
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(("127.0.0.1", redis_server.port))


def test_the_url_carries_a_configured_password(tmp_path):
    with RedisServer(tmp_path / "a folder", {"requirepass": "p@ss /word"}) as server:
        with Redis.from_url(server.url) as redis:
            assert redis.ping()
        with pytest.raises(AuthenticationError):
            Redis.from_url(f"redis://127.0.0.1:{server.port}").ping()


def test_a_bad_setting_fails_the_start_with_what_redis_said(tmp_path):
    with pytest.raises(ToolrelayError, match=r"(?s)redis ended with code 1.*no-such-setting"):
        RedisServer(tmp_path, {"no-such-setting": 1}).__enter__()


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    """An empty PATH and an empty cache. Gives a function that puts a server on that PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(redis_binary, "user_cache_path", lambda _: tmp_path / "cache")

    def install(name, version):
        program = tmp_path / name
        program.write_text(f"#!/bin/sh\necho 'Server v={version} bits=64'\n")
        program.chmod(0o755)
        return program

    return install


def test_an_old_redis_on_path_is_passed_over_for_valkey(bare_machine):
    bare_machine("redis-server", "6.2.14")
    valkey = bare_machine("valkey-server", "8.1.0")
    assert redis_binary.find_redis() == valkey


def test_with_no_redis_and_no_way_to_fetch_one_the_error_gives_both_remedies(
    bare_machine, monkeypatch
):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(ToolrelayError, match=r"apt install redis-server.*toolrelay\[local\]"):
        redis_binary.find_redis()


def test_a_fetch_that_broke_off_is_not_taken_for_a_server(bare_machine, monkeypatch):
    async def break_off(prefix, downloads):
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "redis-server").touch()
        raise RuntimeError("connection reset\nmore detail")

    monkeypatch.setattr(redis_binary, "_install", break_off)
    for _ in range(2):
        with pytest.raises(ToolrelayError, match=r"failed \(connection reset\): install Redis"):
            redis_binary.find_redis()


FETCHING = """
import asyncio, pathlib, sys
from toolrelay.local import redis_binary

async def install(prefix, downloads):
    print("fetched")
    downloads.mkdir()
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin" / "redis-server").write_text("half")
    await asyncio.sleep(0.2)
    (prefix / "bin" / "redis-server").write_text("whole")

redis_binary._install = install
input("waiting\\n")
print(redis_binary._fetched(pathlib.Path(sys.argv[1])).read_text())
"""


def test_processes_that_need_a_server_at_once_fetch_it_once(tmp_path):
    command = [sys.executable, "-c", FETCHING, str(tmp_path)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    children = [subprocess.Popen(command, **pipes) for _ in range(3)]
    assert [child.stdout.readline() for child in children] == ["waiting\n"] * 3
    for child in children:
        child.stdin.write("\n")

    said = sorted(child.communicate()[0] for child in children)
    assert said == ["fetched\nwhole\n", "whole\n", "whole\n"]
