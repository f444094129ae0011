"""Real MCP servers, unmodified, from an `mcpServers` file."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from platformdirs import user_cache_path

from tests.waiting import wait_for
from toolrelay.testing import LocalStack

pytestmark = pytest.mark.timeout(600)

BIN = Path(sys.executable).parent
OLD = ("mcp-server-sqlite==2025.4.25", "mcp==1.30.*")


@pytest.fixture(scope="module")
def old_server():
    """It speaks protocol 2025-11-25, and needs an older SDK than ours."""
    venv = user_cache_path("toolrelay") / f"mcp-server-sqlite-{sys.implementation.cache_tag}"
    if not (venv / "complete").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", *OLD], check=True)
        (venv / "complete").touch()
    return venv / "bin/mcp-server-sqlite"


@pytest.fixture
def repo(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path / "repo"], check=True)
    (tmp_path / "repo/a.txt").write_text("A")
    return tmp_path / "repo"


@pytest.fixture
def servers(tmp_path, repo, old_server):
    listed = {
        "git": {"command": str(BIN / "mcp-server-git"), "args": ["--repository", str(repo)]},
        "time": {"command": str(BIN / "mcp-server-time"), "args": ["--local-timezone", "UTC"]},
        "sqlite": {"command": str(old_server), "args": ["--db-path", str(tmp_path / "db")]},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": listed}))
    return tmp_path / "mcp.json"


@pytest.mark.parametrize("pool", ["async", "prefork"])
def test_they_work_and_one_that_is_killed_in_a_call_repeats_nothing(servers, repo, pool):
    def call(name, max_wait=None, **arguments):
        calls = [{"id": "1", "function": {"name": name, "arguments": json.dumps(arguments)}}]
        run = stack.client.call_tools(calls, tools=["*"], conversation_id="c", max_wait=max_wait)
        return run.calls[0]

    with LocalStack(servers, workers=0) as stack:
        options = {"max_tasks_per_child": 1} if pool == "prefork" else {}
        worker = stack.start_worker(pool=pool, concurrency=2, **options)
        assert stack.client.workers()[0].problems == []
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
        assert "T21:00:00+09:00" in call("convert_time", time="12:00", **zones).content
        assert call("get_current_time").status == "invalid"
        assert call("get_current_time", timezone="Mars/Base").status == "failed"
        call("create_table", query="CREATE TABLE t AS SELECT 41 + 1 AS n")
        assert "42" in call("read_query", query="SELECT n FROM t").content
        git = {"repo_path": str(repo)}
        assert call("git_add", files=["a.txt"], **git).status == "succeeded"

        hook, entered = repo / ".git/hooks/post-commit", repo.parent / "entered"
        hook.write_text(f"#!/bin/sh\necho $PPID >> {entered}\nsleep 5\n")
        hook.chmod(0o755)
        commit = call("git_commit", max_wait=0, message="Only once", **git)
        psutil.Process(int(wait_for(lambda: entered.exists() and entered.read_text()))).kill()
        commit = stack.client.wait(commit.run_id).calls[0]
        assert (commit.status, commit.in_doubt, len(commit.attempts)) == ("lost", True, 1)
        assert call("git_commit", message="Only once", **git).duplicate_of == commit.id
        assert call("git_log", **git).content.count("Only once") == 1

        children = psutil.Process(worker.pid).children()
        worker.kill()
        assert psutil.wait_procs(children, 30)[1] == []


def test_publish_lists_their_tools_and_a_shared_name_is_refused(servers, redis_url):
    def publish():
        command = [sys.executable, "-m", "toolrelay", "publish", servers]
        env = {"TOOLRELAY_REDIS_URL": redis_url, "PATH": "/usr/bin:/bin"}
        return subprocess.run(command, env=env, capture_output=True, text=True, cwd=servers.parent)

    assert "git_status" in publish().stdout
    listed = json.loads(servers.read_text())["mcpServers"]
    servers.write_text(json.dumps({"mcpServers": {"a": listed["time"], "b": listed["time"]}}))
    assert "Give one server a prefix" in publish().stderr
