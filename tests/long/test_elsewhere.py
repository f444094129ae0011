"""Calls that end elsewhere, in great numbers."""

import asyncio
import json

import aiohttp
import pytest
import redis

from tests.waiting import wait_for
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

pytestmark = pytest.mark.timeout(600)

TOOLS = """
import os
from toolrelay import ToolContext, agent_tool, tool

@tool(deferred=3600)
async def job(ctx: ToolContext) -> None:
    "Start a job."
    with open(os.environ["TOKENS"], "a") as file:
        print(ctx.completion_token, file=file)

agents = [
    agent_tool(name=f"level{n}", description="Helps.", instructions="Help.", tools=["*"])
    for n in (1, 2, 3)
]
"""
WIDTHS = (4, 4, 5)
"""4, 16 and 80 sub-agents: a hundred in all."""


@pytest.fixture
def stack(tmp_path):
    (tmp_path / "shop.py").write_text(TOOLS)
    env = {"TOKENS": str(tmp_path / "tokens")}
    with LocalStack(tmp_path / "shop.py", model=ScriptedModel(script), workers=0, env=env) as stack:
        yield stack


def script(request):
    level, then = json.loads(request.question)
    if request.turn:
        return str(1 + sum(map(int, request.results)))
    if level == 3:
        return ToolCall("job") if then == "wait" else "1"
    return [ToolCall(f"level{level + 1}", {"task": json.dumps([level + 1, then])})] * WIDTHS[level]


def family(stack):
    return stack.client.runs(children=True, limit=200).runs


def test_a_hundred_sub_agents_three_deep_finish_on_one_slot_and_their_usage_adds_up(stack):
    stack.start_worker(concurrency=1)
    top = stack.client.run('[0, "answer"]', tools=["*"])
    runs = family(stack)
    assert (top.output, [run.status for run in runs]) == ("101", ["completed"] * 101)
    events = [event for run in runs for event in stack.client.trace(run.id)]
    spent = [event.total_tokens for event in events if event.type == "model.responded"]
    assert top.usage.total_tokens == sum(spent) > 0


def test_cancelling_the_top_run_stops_all_hundred(stack, tmp_path):
    stack.start_worker(concurrency=1)
    top = stack.client.start('[0, "wait"]', tools=["*"])
    tokens = tmp_path / "tokens"
    wait_for(lambda: tokens.exists() and len(tokens.read_text().split()) == 80)
    stack.client.cancel_run(top.id)
    wait_for(lambda: [run.status for run in family(stack)] == ["cancelled"] * 101)
    wait_for(lambda: not stack.client.calls(status="queued").calls)


def commands_in_100_sweeps(url):
    """Counted by sweeps and not by the clock, so that a slow machine gives the same figure."""
    with redis.Redis.from_url(url, socket_timeout=60) as client, client.monitor() as monitor:
        count, sweeps = 0, 0
        while sweeps < 100:
            command = monitor.next_command()["command"]
            count, sweeps = count + 1, sweeps + (command.startswith("FCALL") and "sweep" in command)
    return count


def test_ten_thousand_deferred_calls_cost_nothing_and_survive_a_restart_of_everything(
    stack, tmp_path
):
    stack.start_worker(concurrency=50)
    idle = commands_in_100_sweeps(stack.redis_url)
    calls = [{"id": str(n), "function": {"name": "job", "arguments": "{}"}} for n in range(100)]
    runs = [stack.client.call_tools(calls, tools=["job"], max_wait=0) for _ in range(100)]
    wait_for(lambda: stack.client.get_queue("default").demand == 0, timeout=300, interval=0.5)
    tokens = (tmp_path / "tokens").read_text().split()
    assert len(set(tokens)) == len(tokens) == 10_000
    waiting = commands_in_100_sweeps(stack.redis_url)
    print(f"Redis commands in 100 sweeps: {idle} idle, {waiting} with 10,000 waiting")
    assert waiting < 1.2 * idle

    for process in (*stack.workers, *stack.orchestrators, stack.redis):
        process.kill()
    stack.redis.start()
    url = stack.start_orchestrator().url

    async def complete_all():
        async with aiohttp.ClientSession(url) as http:

            async def complete(token):
                async with http.post(f"/v1/completions/{token}", json=token.partition(".")[2]) as r:
                    return r.status

            return await asyncio.gather(*map(complete, tokens))

    assert set(asyncio.run(complete_all())) == {204}
    for run in runs:
        ended = stack.client.wait(run.id)
        assert [call.result for call in ended.calls] == [call.id for call in run.calls]
