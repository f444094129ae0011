"""Redis's memory is level under load in which every run has its own idempotency key.

LEVEL_SECONDS and LEVEL_RUNS_PER_SECOND set the load. With `-s`, pytest shows the figures.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import pytest
from redis import Redis

from tests.waiting import wait_for
from toolrelay import tool
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

SECONDS = float(os.environ.get("LEVEL_SECONDS", "40"))
RATE = float(os.environ.get("LEVEL_RUNS_PER_SECOND", "10"))
KEY_SECONDS = 5
SAMPLES = 20
STATISTICS = ("tr:by-second:", "tr:by-minute:", "tr:attempt-")
"""These grow for the first 18 minutes, whatever the load. They are measured apart."""


@tool(idempotent=True)
async def echo(text: str) -> str:
    """Say it back."""
    return text


def script(request):
    return "Done." if request.turn else ToolCall("echo", {"text": request.question})


def measure(redis):
    """The bytes of the statistics, the bytes of all other keys, and `used_memory`."""
    keys, sizes = redis.keys(), redis.pipeline(transaction=False)
    for key in keys:
        sizes.memory_usage(key, samples=0)
    found = [(key, size or 0) for key, size in zip(keys, sizes.execute(), strict=True)]
    statistics = sum(size for key, size in found if key.startswith(STATISTICS))
    others = sum(size for _, size in found) - statistics
    return statistics, others, redis.info("memory")["used_memory"]


@pytest.mark.timeout(3 * SECONDS + 300)
def test_memory_is_level_and_every_key_still_gives_its_run():
    env = {"TOOLRELAY_IDEMPOTENCY_CACHE_SECONDS": str(KEY_SECONDS)}
    count = int(SECONDS * RATE)
    with (
        LocalStack(__file__, model=ScriptedModel(script), env=env) as stack,
        Redis.from_url(stack.redis_url, decode_responses=True) as redis,
        ThreadPoolExecutor(16) as threads,
    ):
        client = stack.client

        def run(number):
            done = client.run(f"Order {number}", tools=["echo"], idempotency_key=f"order-{number}")
            assert done.status == "completed"
            return done.id

        def at_rest():
            wait_for(lambda: not (redis.keys("tr:run:*") + redis.keys("tr:idempotency:*")), 120)
            return measure(redis)[1]

        run(-1)
        before, began, started, samples = at_rest(), time.monotonic(), [], []
        for number in range(count):
            time.sleep(max(began + number / RATE - time.monotonic(), 0))
            started.append(threads.submit(run, number))
            if (number + 1) % (count // SAMPLES) == 0:
                samples.append((*measure(redis), len(redis.keys("tr:idempotency:*"))))
        run_ids = [future.result() for future in started]
        after = at_rest()

        print(f"\n{count} runs in {SECONDS:.0f} s. At rest: {before} bytes, and then {after}.")
        print("Quarter: statistics, other keys and used_memory in bytes; idempotency keys")
        for quarter in range(4):
            some = samples[quarter * SAMPLES // 4 : (quarter + 1) * SAMPLES // 4]
            print(
                f"{quarter + 1}:", *(f"{mean(column):,.0f}" for column in zip(*some, strict=True))
            )
        # One key takes over 150 bytes. A tool's counters gain a few fields as its timings spread.
        assert after - before < 10_000
        assert samples[-1][3] < count / 2
        assert len(set(run_ids)) == count
        assert list(threads.map(run, range(count))) == run_ids
