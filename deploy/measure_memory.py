"""Measure how much Redis memory an ended run takes: `python deploy/measure_memory.py`."""

from concurrent.futures import ThreadPoolExecutor

from redis import Redis

from toolrelay import tool
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

RUNS = 300
SHAPES = [(0, 0, 0), (1, 1, 100), (3, 4, 100), (3, 4, 2000)]
"""Iterations, calls in each, and bytes in each result."""


@tool
async def fetch(size: int) -> str:
    """Return this many bytes."""
    return "x" * size


async def script(request):
    iterations, calls, size = map(int, request.question.split()[:3])
    if request.turn == iterations:
        return "a" * 200
    return [ToolCall("fetch", {"size": size}) for _ in range(calls)]


def bytes_per_run(stack, redis, shape):
    def run(_):
        question = " ".join(map(str, shape)).ljust(200, " ")
        assert stack.client.run(question, tools=["fetch"]).status == "completed"

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, range(20)))  # What is allocated only once must not count.
        before = redis.info("memory")["used_memory"]
        list(pool.map(run, range(RUNS)))
    return (redis.info("memory")["used_memory"] - before) / RUNS


def main():
    with (
        LocalStack(__file__, model=ScriptedModel(script)) as stack,
        Redis.from_url(stack.redis_url) as redis,
    ):
        print("Redis {redis_version}, {mem_allocator}".format_map(redis.info()))
        for shape in SHAPES:
            kilobytes = bytes_per_run(stack, redis, shape) / 1000
            print(
                "{} iterations of {} calls of {} bytes:".format(*shape), f"{kilobytes:.1f} kB a run"
            )


if __name__ == "__main__":
    main()
