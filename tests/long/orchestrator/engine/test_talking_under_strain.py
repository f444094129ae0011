"""Messages and detached calls, under races and crashes."""

import asyncio
from collections import Counter

from tests.quick.orchestrator.engine.test_talking import (
    CANCEL,
    begin,
    calls,
    client,
    hold,
    model,
    replies,
    results,
    stack,
    started,
    year,
)
from tests.waiting import wait_for
from toolrelay import AsyncClient

__all__ = ["begin", "client", "hold", "model", "stack", "started"]


def test_a_thousand_messages_race_with_the_ends_of_their_runs(stack):
    async def converse(client, number):
        first = await client.start("Hello", tools=[])

        async def write(writer):
            run = first
            for count in range(5):
                # Every other message follows a reply, and the rest do not wait for one.
                text, wait = f"m{number}.{writer}.{count}", None if count % 2 else 0
                run = await client.send_message(run.id, text, max_wait=wait)
            await client.wait(run.id)

        await asyncio.gather(*map(write, range(4)))
        last = await client.send_message(first.id, "Bye")
        runs = (await client.runs(conversation_id=first.id)).runs
        assert [run.previous_run_id for run in runs] == [*(run.id for run in runs[1:]), None]
        return last.messages, len(runs)

    async def race():
        async with AsyncClient(stack.url, api_key="") as client:
            return [
                each
                for start in range(0, 50, 5)
                for each in await asyncio.gather(*(converse(client, start + n) for n in range(5)))
            ]

    outcomes = asyncio.run(race())
    for role in ("user", "assistant"):
        texts = [m["content"] for said, _ in outcomes for m in said if m["role"] == role]
        counts = Counter(part for text in texts for part in text.split(" | ") if part[0] == "m")
        assert (len(counts), set(counts.values())) == (1000, {1})
    # Some messages have started a continuation, and some have reached an inbox.
    assert 100 < sum(runs for _, runs in outcomes) < 1100


def test_each_message_and_result_comes_once_though_every_process_is_killed(
    stack, begin, hold, tmp_path, started
):
    prefix, asked, go_on = hold
    runs = [
        begin(calls(year("report", "2024")), model=a) for a in ("chat", "responses", "anthropic")
    ]
    wait_for(lambda: len(started()) == 3)
    for run in runs:
        stack.client.send_message(run.id, prefix + "Why?", max_wait=0)
    assert asked.wait(30)
    for process in (*stack.orchestrators, *stack.workers):
        process.kill()
    stack.redis.kill()
    go_on.set()
    stack.redis.start()
    stack.start_orchestrator()
    stack.start_worker()

    client = stack.client
    change = calls([CANCEL, {"tool_call_id": "report_2024"}], year("report", "2025"))
    for run in runs:
        assert client.wait(run.id, until_reply=True).output == prefix + "Why?"
        client.send_message(run.id, change)
    (tmp_path / "2025").touch()
    for run in runs:
        ended = client.wait(run.id)
        assert [call.status for call in ended.calls] == ["cancelled", "succeeded"]
        assert (ended.output, results(ended).count("Report 2025")) == ("Report 2025", 1)
        assert replies(client, run).count(prefix + "Why?") == 1
    assert started().count("2025") == 3
