"""Calls a second with the real model, with batches and without: python measure.py."""

import asyncio
import sys
import time
from pathlib import Path
from statistics import median

import psutil
from library import PARAGRAPHS
from ranking import lifespan, relevance

from toolrelay import AsyncClient, ToolContext, tool
from toolrelay.testing import LocalStack, ScriptedModel, ScriptedRequest, ToolCall

__all__ = ["lifespan", "relevance", "relevance_alone"]

CONVERSATIONS = 300
PASSAGES = PARAGRAPHS[:3]
CALLS = CONVERSATIONS * len(PASSAGES)
ROUNDS = 3


@tool(queue="ranking", idempotent=True)
def relevance_alone(question: str, passage: str, ctx: ToolContext) -> float:
    """The same as `relevance`, with one inference for each call."""
    return float(ctx.state.similarities([question], [passage])[0])


async def script(request: ScriptedRequest) -> str | list[ToolCall]:
    passages = [] if request.turn else PASSAGES
    arguments = [{"question": request.question, "passage": passage} for passage in passages]
    return [ToolCall(request.tools[0], each) for each in arguments] or "Done."


async def calls_a_second(url: str, name: str) -> float:
    async with AsyncClient(url, api_key="") as client:
        began = time.monotonic()
        runs = await asyncio.gather(
            *(
                client.run(f"What do bees do on day {n}?", tools=[name])
                for n in range(CONVERSATIONS)
            )
        )
        took = time.monotonic() - began
    calls = [call for run in runs for call in run.calls]
    if failed := [call for call in calls if call.status != "succeeded"]:
        sys.exit(f"A call ended as {failed[0].status}: {failed[0].error}")
    return len(calls) / took


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


if __name__ == "__main__":
    rounds: dict[str, list[tuple[float, float]]] = {"relevance_alone": [], "relevance": []}
    with LocalStack(Path(__file__), model=ScriptedModel(script)) as stack:
        worker = stack.workers[0].pid
        for _ in range(ROUNDS):
            for name, measured in rounds.items():
                before = cpu_seconds(worker)
                rate = asyncio.run(calls_a_second(stack.url, name))
                measured.append((rate, (cpu_seconds(worker) - before) / CALLS * 1000))
    for name, measured in rounds.items():
        rates, costs = zip(*measured, strict=True)
        print(
            f"{name}: {median(rates):.0f} calls/s ({min(rates):.0f} to {max(rates):.0f}), "
            f"{median(costs):.1f} ms of the worker's CPU for each"
        )
