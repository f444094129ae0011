import asyncio
import json
import os
import subprocess
import sys
from contextlib import ExitStack

import httpx2
import pytest

from tests.long.local.processes import alive, descendants
from tests.waiting import wait_for
from toolrelay import ToolrelayError
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

TOOLS = '''
from toolrelay import tool
from toolrelay.config.settings import load_settings
import os

@tool
def surroundings() -> dict:
    """Say what this worker was told."""
    names = ["OPENAI_API_KEY", "OTEL_SERVICE_NAME", "GIVEN"]
    return {"lease": load_settings().lease_seconds, **{n: os.environ.get(n) for n in names}}
'''


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    (folder / "workers.py").write_text(TOOLS)
    (folder / ".env").write_text("TOOLRELAY_LEASE_SECONDS=99\n")
    return folder


@pytest.fixture(scope="module")
def stack(home):
    model = ScriptedModel(lambda r: r.results[0] if r.turn else ToolCall("surroundings"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.delenv("TOOLRELAY_ENV_FILE")
        patch.setenv("OPENAI_API_KEY", "a developer's own")
        patch.setenv("OTEL_SERVICE_NAME", "a developer's own")
        env = {"TOOLRELAY_API_KEY": "a-key-for-this-test-only", "GIVEN": "yes"}
        with LocalStack("workers.py", model=model, env=env) as stack:
            yield stack


def test_processes_get_the_given_variables_and_none_of_the_developers_settings(stack):
    run = stack.client.run("Where are you?", tools=["*"])
    assert json.loads(run.output) == {
        "lease": 10,
        "OPENAI_API_KEY": None,
        "OTEL_SERVICE_NAME": None,
        "GIVEN": "yes",
    }


def test_a_key_in_env_locks_the_api_and_the_stacks_client_has_it(stack):
    assert httpx2.get(f"{stack.url}/v1/runs").status_code == 401
    assert [tool.name for tool in stack.client.tools()] == ["surroundings"]


def test_a_module_that_raises_fails_the_start_with_its_traceback(stack, home):
    (home / "broken.py").write_text("raise RuntimeError('no database')\n")
    with pytest.raises(ToolrelayError, match=r"(?s)ended with code 1.*RuntimeError: no database"):
        stack.start_worker("broken.py")


def test_a_killed_workers_listing_does_not_pass_for_its_successor_even_in_an_event_loop(stack):
    (before,) = stack.client.workers()
    stack.workers[0].kill()

    async def start():
        stack.start_worker(name=before.name, queues=["default"], concurrency=3)

    asyncio.run(start())
    (after,) = stack.client.workers()
    assert (after.name, after.queues, after.concurrency) == (before.name, ["default"], 3)


def test_the_client_moves_on_to_an_orchestrator_that_is_still_running(stack):
    second = stack.start_orchestrator()
    stack.orchestrators[0].kill()
    assert stack.client.url == second.url
    assert stack.client.tools()


def test_an_exception_in_the_block_leaves_no_process():
    before = set(descendants(os.getpid()))
    with pytest.raises(ZeroDivisionError), LocalStack(orchestrators=0) as stack:  # noqa: PT012
        started = set(descendants(os.getpid())) - before
        stack.redis.kill()
        stack.redis.start()
        started |= set(descendants(os.getpid())) - before
        raise ZeroDivisionError
    assert len(started) == 4
    assert not alive(started)


HOLDING = """
from toolrelay.testing import LocalStack

with LocalStack(orchestrators=0) as stack:
    print(stack.start_worker("workers.py", pool="prefork", concurrency=2).pid, flush=True)
    input()
"""


def test_nothing_outlives_a_test_process_that_is_killed_not_even_prefork_children(home, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDING],
        cwd=home,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as parent:
        worker = int(parent.stdout.readline())
        wait_for(lambda: len(descendants(worker)) >= 2)
        family = descendants(parent.pid)
        parent.kill()
    wait_for(lambda: not alive(family))


def test_the_client_of_a_stack_without_a_key_does_not_send_the_developers(monkeypatch):
    monkeypatch.setenv("TOOLRELAY_API_KEY", "a developer's own")
    monkeypatch.setattr(LocalStack, "url", "http://127.0.0.1:1")
    stack = LocalStack()
    with ExitStack() as stack._cleanup:  # In place of starting it.
        assert stack.client._link._headers == {}
