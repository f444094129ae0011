"""Keeping a system busy, and timing it."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

AT_ONCE = 32

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Load:
    """Each lane begins its next piece of work when its last one ends."""

    lanes: int
    seconds: float
    at_least: int = 1
    """Pieces of work for each lane, however long they take."""
    every: float = 0
    """The least time between two beginnings in one lane."""


async def drive(work: Callable[[], Awaitable[object]], load: Load) -> list[float]:
    """The seconds that each piece of work took. All that was begun is waited for."""
    latencies: list[float] = []
    deadline = time.perf_counter() + load.seconds

    async def lane(number: int) -> None:
        await asyncio.sleep(load.every * number / load.lanes)
        done = 0
        while (began := time.perf_counter()) < deadline or done < load.at_least:
            await work()
            latencies.append(time.perf_counter() - began)
            done += 1
            if load.every:
                await asyncio.sleep(load.every - latencies[-1])

    await asyncio.gather(*map(lane, range(load.lanes)))
    return latencies


async def each(work: Callable[[T], Awaitable[R]], items: Iterable[T]) -> list[R]:
    """`work` for every item, `AT_ONCE` at a time, with the results in order."""
    results: dict[int, R] = {}
    remaining = enumerate(items)

    async def lane() -> None:
        for index, item in remaining:
            results[index] = await work(item)

    await asyncio.gather(*(lane() for _ in range(AT_ONCE)))
    return [results[index] for index in range(len(results))]


def p95(values: Sequence[float]) -> float:
    return statistics.quantiles(values, n=20, method="inclusive")[-1]
