"""Runs the traffic and the faults, and gathers the evidence. It judges nothing."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from redis import Redis

from tests.audit import keys_without_expiry

from .callers import Callers
from .cluster import LEASE, Cluster
from .evidence import Evidence
from .faults import Faults, NothingToHit, schedule
from .journal import Journal
from .model import Model
from .tools import SPECS

_STUCK_SECONDS = 15 * LEASE


class Ordeal(NamedTuple):
    evidence: Evidence
    struck: Counter
    """Faults, by kind."""
    damage: Counter


async def run_chaos(folder, *, seed, runs, faults, env=None):
    """The tools' journal and each process's log are left in `folder`."""
    journal, model = Journal(folder / "effects.jsonl"), Model(seed, LEASE)
    async with Cluster(model, journal, env or {}) as cluster:
        try:
            await cluster.start()
            return await _drive(cluster, model, journal, seed, runs, schedule(seed, faults))
        finally:
            cluster.save_logs(folder)


async def _drive(cluster, model, journal, seed, run_count, kinds):
    started, stalls = time.monotonic(), []
    async with asyncio.TaskGroup() as tasks:
        callers = Callers(cluster, seed, tasks)
        faults = Faults(cluster, callers, model, journal, seed, tasks)
        deciding = tasks.create_task(callers.decide_forever())
        for number, kind in enumerate(kinds):
            callers.submit(len(range(number, run_count, len(kinds))))
            try:
                await faults.strike(kind)
            except NothingToHit:
                stalls.append(f"work had stopped when {kind} was due")
                break
            print(f"{time.monotonic() - started:4.0f} s  {number + 1:3}  {kind}", flush=True)
            await asyncio.sleep(LEASE / 2)
        await faults.healed()
        await callers.settle(_STUCK_SECONDS)
        deciding.cancel()

    runs, traces = await callers.read_everything()
    await callers.close()
    silences = {member.name: member.proxy.silences() for member in cluster.members}
    with Redis.from_url(cluster.redis.url, socket_timeout=60) as redis:
        leaked_keys = keys_without_expiry(redis)
    evidence = Evidence(
        lease=LEASE,
        tools=SPECS,
        accepted=callers.accepted,
        runs=runs,
        traces=traces,
        effects=journal.effects(),
        asks=model.asks,
        approvals=callers.approvals,
        silences=silences,
        outages=faults.outages,
        leaked_keys=leaked_keys,
        crashes=[*stalls, *cluster.crashes(), *faults.bad_drains, *callers.refusals],
    )
    return Ordeal(evidence, faults.struck, faults.damage)
