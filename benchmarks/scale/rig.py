"""What the scenarios share: a fresh, warm toolrelay, and ways to hold it still."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from redis import Redis

from toolrelay.testing import LocalStack

from ..http_api import HttpApi, http_api
from ..load import AT_ONCE, Load, drive
from ..model_server import ModelServer
from ..results import Section
from ..stack import pids_of, redis_version, toolrelay_stack
from ..usage import CpuMeter
from ..workload import BenchmarkError, Plan, checked_run

_PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Rig:
    stack: LocalStack
    api: HttpApi
    redis: Redis
    model: ModelServer

    def meter(self) -> CpuMeter:
        return CpuMeter({"caller": os.getpid(), **pids_of(self.stack), "model": self.model.pid})

    async def work(self, load: Load) -> int:
        """The comparison's runs. Gives the number of calls made."""
        return len(await drive(lambda: checked_run(self.api.ask), load)) * Plan().calls

    async def queue(self, field: str, name: str = "default") -> int:
        return int((await self.api.request("GET", f"/v1/queues/{name}"))[field])

    async def held(self, tool: str) -> int:
        tools = (await self.api.request("GET", "/v1/tools"))["tools"]
        return next(int(each["held"]) for each in tools if each["name"] == tool)

    @asynccontextmanager
    async def workers_busy(self) -> AsyncIterator[None]:
        """Fill every slot, so that calls made inside the block stay on their queue."""
        slots = await self.queue("capacity")
        stalled = await self.api.submit("stall", slots)
        await reaches("running calls", lambda: self.queue("running"), slots)
        yield
        for run in stalled:
            await self.api.request("POST", f"/v1/runs/{run['id']}/cancel", json={})


@dataclass(frozen=True)
class Trial:
    """One repeat of a scenario, which puts what it finds in `section`."""

    model: ModelServer
    size: float
    section: Section

    def sized(self, count: int) -> int:
        return max(1, round(count * self.size))

    @asynccontextmanager
    async def rig(
        self,
        *,
        fsync: bool = False,
        concurrency: int | None = None,
        env: Mapping[str, str] | None = None,
        more_tools: Sequence[str] = (),
    ) -> AsyncIterator[Rig]:
        with (
            toolrelay_stack(
                self.model.url, fsync=fsync, concurrency=concurrency, env=env, more_tools=more_tools
            ) as stack,
            Redis.from_url(stack.redis_url) as redis,
        ):
            self.section.versions |= redis_version(stack)
            async with http_api(stack.url) as api:
                rig = Rig(stack, api, redis, self.model)
                await rig.work(Load(AT_ONCE, seconds=1))
                yield rig


async def reaches(what: str, read: Callable[[], Awaitable[int]], count: int) -> None:
    """Wait until the state that a scenario claims to measure really holds."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (found := await read()) < count:
        if time.monotonic() > deadline:
            raise BenchmarkError(f"There are {found} {what}, and the scenario needs {count}.")
        await asyncio.sleep(0.1)


async def gauge(api: HttpApi, name: str) -> float:
    text = await (await api.session.get("/metrics")).text()
    return float(text.split(f"\ntoolrelay_{name} ")[1].split()[0])


async def until_archived(api: HttpApi) -> None:
    async def is_empty() -> int:
        return await gauge(api, "runs_in_redis") == 0

    await reaches("an empty ledger", is_empty, 1)
