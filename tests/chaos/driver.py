"""Runs the traffic, and gathers the evidence. It judges nothing."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager
from typing import NamedTuple

from redis import Redis

from tests.audit import keys_without_expiry

from .callers import Callers
from .cluster import LEASE
from .evidence import Evidence
from .tools import SPECS

_STUCK_SECONDS = 15 * LEASE


class Ordeal(NamedTuple):
    evidence: Evidence
    struck: Counter
    """Faults, by kind."""
    damage: Counter


@asynccontextmanager
async def traffic(cluster, seed, first=0):
    """Callers, and a group for tasks. On leaving, wait until their runs have ended or are stuck."""
    async with asyncio.TaskGroup() as tasks:
        callers = Callers(cluster, seed, tasks, first)
        deciding = tasks.create_task(callers.decide_forever())
        watching = tasks.create_task(callers.watch_forever())
        yield callers, tasks
        await callers.settle(_STUCK_SECONDS)
        deciding.cancel()
        watching.cancel()


async def gather_evidence(cluster, callers, model, journal, earlier=frozenset()):
    """`earlier` has the ids of the runs that have been checked already."""
    in_redis = await _left_in_redis(cluster) if cluster.database else None
    listed, runs, traces = await callers.read_everything(earlier)
    usage = await callers.read_usage() if cluster.database else None
    await callers.close()
    silences = {m.name: m.proxy.silences() for m in cluster.members if m.proxy}
    with Redis.from_url(cluster.redis.url, socket_timeout=60) as redis:
        leaked_keys = keys_without_expiry(redis)
    return Evidence(
        lease=LEASE,
        tools=SPECS,
        accepted=callers.accepted,
        runs=runs,
        traces=traces,
        vanished=earlier - listed,
        told=callers.told,
        in_redis=in_redis,
        usage=usage,
        effects=journal.effects(),
        asks=model.asks,
        approvals=callers.approvals,
        silences=silences,
        requests=callers.errands.requests,
        messages=callers.messages,
        leaked_keys=leaked_keys,
        crashes=[*cluster.crashes(), *callers.refusals, *callers.errands.refusals],
    )


async def _left_in_redis(cluster):
    """The ids of the runs that are still there once the archive has caught up, or is stuck."""
    deadline = time.monotonic() + 4 * _STUCK_SECONDS
    with Redis.from_url(cluster.redis.url, socket_timeout=60, decode_responses=True) as redis:
        while redis.exists("tr:outbox") and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        return {key.removeprefix("tr:run:") for key in redis.keys("tr:run:*")}
