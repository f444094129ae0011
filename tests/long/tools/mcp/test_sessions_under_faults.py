"""Two tenants' conversations use a stateful MCP server, while workers are killed and drained.

SESSION_CONVERSATIONS=200 SESSION_WORKERS=8 runs it at full size.
"""

import asyncio
import json
import os
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.waiting import wait_for
from toolrelay import Client
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

CONVERSATIONS = int(os.environ.get("SESSION_CONVERSATIONS", "24"))
WORKERS = int(os.environ.get("SESSION_WORKERS", "3"))
NOTEBOOK = Path(__file__).with_name("notebook.py")
TENANTS = ("acme", "bolt")
LINES, A_TURN = 9, 3


class Writer:
    """Writes nine lines, three in a turn, and starts again when it is told of a loss."""

    def __init__(self):
        self.may_end = False

    async def __call__(self, request):
        await asyncio.sleep(0.3)
        start, take = 0, 0
        for result in request.results:
            if not result.startswith("["):
                take += "opens a new session" in result
                start = 0 if "opens a new session" in result else start
            else:
                start = len(json.loads(result))
        if start >= LINES and self.may_end:
            return "Done."
        # Until the faults are over, it goes on. `take` keeps a call from repeating one in doubt.
        mark = f"{request.question}/{take}.{request.turn}"
        await asyncio.sleep(max(2, CONVERSATIONS / 25) if start >= LINES else 0)
        return [ToolCall("write", {"line": f"{mark}/{n}"}) for n in range(A_TURN)]


def processes_in(folder):
    found = []
    for process in psutil.Process(1).children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * (str(folder) in " ".join(process.cmdline()))
    return found


def check(run, title):
    """Each result is the whole notebook: this run's own lines since the last loss, in order."""
    assert (run.status, run.output) == ("completed", "Done.")
    expected, told_in, may_be_lost = [], 0, False
    for call in run.calls:
        if call.status == "succeeded":
            assert (call.iteration > told_in, may_be_lost) == (True, False), call.id
            expected.append(call.arguments["line"])
            assert json.loads(call.content) == expected, call.id
        elif call.error.type == "session_lost":
            expected, told_in, may_be_lost = [], call.iteration, False
        else:
            assert (call.status, call.in_doubt) == ("lost", True), call.id
            may_be_lost = True
    assert len(expected) >= LINES
    assert all(line.startswith(f"{title}/") for line in expected)


@pytest.mark.timeout(1200)
def test_every_conversation_finishes_with_its_own_state_and_hears_of_every_loss(tmp_path):
    options = {"session": "conversation", "per_worker": 2 * CONVERSATIONS // WORKERS}
    server = {"command": sys.executable, "args": ["-S", str(NOTEBOOK), str(tmp_path)]}
    config = tmp_path / "mcp.json"
    config.write_text(json.dumps({"mcpServers": {"notebook": {**server, "toolrelay": options}}}))
    (keys := tmp_path / "keys.toml").write_text(
        "".join(
            f'[[keys]]\nname = "{name}"\nkey = "{name * 8}"\ntenant = "{name}"\nscopes = ["run"]\n'
            for name in TENANTS
        )
    )
    env = {"TOOLRELAY_KEYS_FILE": str(keys), "TOOLRELAY_API_KEY": "owner" * 8}
    writer = Writer()

    with (
        LocalStack(config, workers=0, model=ScriptedModel(writer), env=env) as stack,
        Client(stack.url, api_key=TENANTS[0] * 8) as acme,
        Client(stack.url, api_key=TENANTS[1] * 8) as bolt,
    ):

        def start_worker():
            pool = "prefork" if len(stack.workers) % 3 == 2 else "async"
            stack.start_worker(pool=pool, concurrency=4, drain_timeout=10)

        def busiest():
            counts = {each.name: each.sessions for each in stack.client.workers()}
            alive = [each for each in stack.workers if each not in hit and counts.get(each.name)]
            return max(alive, key=lambda each: counts[each.name], default=None)

        hit, started = [], {}
        for _ in range(WORKERS):
            start_worker()
        for number in range(CONVERSATIONS):
            # The two tenants use the same names.
            client, talk = (acme, bolt)[number % 2], f"talk{number // 2}"
            started[f"run{number}"] = (
                client,
                client.start(
                    f"run{number}",
                    tools=["*"],
                    customer="ana",
                    conversation_id=talk,
                    max_iterations=500,
                ),
            )
        for number in range(max(2, WORKERS // 2)):
            hit.append(wait_for(busiest, interval=0.5))
            hit[-1].signal(signal.SIGTERM if number % 2 else signal.SIGKILL)
            start_worker()
        assert [each.wait(120) for each in hit[:2]] == [-signal.SIGKILL, 0]
        writer.may_end = True

        runs = {title: client.wait(run.id) for title, (client, run) in started.items()}
        for title, run in runs.items():
            check(run, title)
        calls = [call for run in runs.values() for call in run.calls]
        endings = Counter((str(call.status), call.error and call.error.type) for call in calls)
        print(dict(endings))
        assert endings["failed", "session_lost"]
        assert endings["tool_error", "session_lost"]

        for worker in stack.workers:
            worker.signal(signal.SIGTERM)
        assert {each.wait(120) for each in stack.workers} == {0, -signal.SIGKILL}
        wait_for(lambda: not processes_in(tmp_path), interval=0.5)
