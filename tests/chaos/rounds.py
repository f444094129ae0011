"""Runs the traffic and the faults on one fleet, in rounds.

After each round the work comes to an end, and its evidence is handed over and forgotten. So the
memory that a run needs does not depend on its length. Redis, the archive and the store keep it all.
"""

import asyncio
import math
import time

from .cluster import LEASE, Cluster
from .driver import Ordeal, gather_evidence, traffic
from .faults import Faults
from .jobs import Jobs
from .journal import Journal
from .kinds import KINDS, NothingToHit, schedule
from .model import QUICK_CALLS, Model
from .plots import ERRANDS_FOR_EVERY_PLOT

_FAULTS_PER_ROUND = 4 * len(KINDS)
_NUMBERS_PER_ROUND = 1_000_000
_RUNS_PER_ERRAND = 8
# Quick runs that may be open when a fault strikes. Past that, the faults wait for the fleet.
_QUICK_BACKLOG = 24
_GIVE_UP_SECONDS = 120


async def run_chaos(folder, judge, *, seed, runs, faults, calls=0, storage, env=None):
    """Give `judge` each round's `Ordeal`. The journal and the logs are left in `folder`.

    Runs of quick calls are added to the usual mix until there have been `calls` in all.
    """
    journal, model = Journal(folder / "effects.jsonl"), Model(seed, LEASE, heavy=True)
    kinds, count = schedule(seed, faults, storage=storage), math.ceil(faults / _FAULTS_PER_ROUND)
    # The drain is short, so that it cuts the slow calls off.
    options = {"drain_timeout": LEASE / 4, "slots": 24 if calls else 8}
    async with Cluster(folder, model, journal, env=env, storage=storage, **options) as cluster:
        await cluster.start()
        rounds = _Rounds(cluster, model, journal, seed)
        for number in range(count):
            share = kinds[faults * number // count : faults * (number + 1) // count]
            quick_runs = math.ceil(max(0, calls) / (count - number) / QUICK_CALLS)
            ordeal = await rounds.play(number, share, math.ceil(runs / count), quick_runs)
            calls -= len(ordeal.evidence.calls)
            await asyncio.to_thread(judge, ordeal)  # The proxies must go on meanwhile.
            del ordeal


class _Rounds:
    def __init__(self, cluster, model, journal, seed):
        self._cluster = cluster
        self._model = model
        self._journal = journal
        self._seed = seed
        self._started = time.monotonic()
        self._struck = 0
        self._run_ids = set()
        self._usage = []

    async def play(self, number, kinds, runs, quick_runs):
        cluster, model, journal, seed = self._cluster, self._model, self._journal, self._seed
        jobs = Jobs(cluster, journal)
        reporting = asyncio.create_task(jobs.report_until_finished())
        async with traffic(cluster, seed, first=number * _NUMBERS_PER_ROUND) as (callers, tasks):
            faults = Faults(cluster, callers, model, journal, f"{seed}/{number}", tasks)
            stalls = await self._strike(faults, kinds, callers, runs, quick_runs)
            await faults.healed()
        jobs.finish()
        await reporting

        evidence = await gather_evidence(cluster, callers, model, journal, earlier=self._run_ids)
        evidence.outages, evidence.hits = faults.outages, faults.hits
        evidence.throttles, evidence.storage_outages = faults.throttles, faults.storage_outages
        evidence.reports, evidence.cancelled = jobs.acknowledged, callers.cancelled
        evidence.crashes += [*stalls, *faults.bad_exits, *jobs.refusals]
        evidence.earlier_usage, self._usage = self._usage, evidence.usage or []
        self._run_ids |= {run.id for run in evidence.runs}
        model.forget()
        journal.forget()
        return Ordeal(evidence, faults.struck, faults.damage)

    async def _strike(self, faults, kinds, callers, runs, quick_runs):
        """Spread the runs over the faults. Gives a complaint if the work stopped."""
        sent, errands = 0, max(runs // _RUNS_PER_ERRAND, 2 * ERRANDS_FOR_EVERY_PLOT)
        for number, kind in enumerate(kinds):
            callers.submit(len(range(number, runs, len(kinds))))
            callers.send_errands(len(range(number, errands, len(kinds))))
            callers.start_chats(len(range(number, errands, len(kinds))))
            callers.submit(quick := len(range(number, quick_runs, len(kinds))), "quick")
            sent += quick
            try:
                async with asyncio.timeout(_GIVE_UP_SECONDS):
                    while sent - len(self._model.quick_answered) > _QUICK_BACKLOG:
                        await asyncio.sleep(0.05)
                await faults.strike(kind)
            except (NothingToHit, TimeoutError):
                return [f"work had stopped when {kind} was due"]
            self._struck += 1
            print(
                f"{time.monotonic() - self._started:4.0f} s  {self._struck:4}  {kind}", flush=True
            )
            await asyncio.sleep(LEASE / 2)
        return []
