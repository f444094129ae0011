"""Replace a release's processes with today's under load, and check the promises.

It tries two orders: the new processes start once the old ones have drained, or start beside them
and wait. Processes of format 1 must be stopped first, since they do not notice that the format has
changed. Later ones have an archive and a store.

No process is killed and every drain has time enough, so the checker allows no lost call at all.
"""

import argparse
import asyncio
import shutil
import signal
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import uvloop

from tests.released.releases import RELEASES, NoHistory, install
from tests.waiting import wait_for
from toolrelay.local.process import START_SECONDS, wait_until_ready

from .checker import check
from .cluster import LEASE, Cluster
from .driver import Ordeal, gather_evidence, traffic
from .journal import Journal
from .model import Model
from .report import Report

_WORKERS = ("async", "prefork")
_DRAIN_SECONDS = 60


async def drain(member):
    member.process.signal(signal.SIGTERM)
    await asyncio.to_thread(member.process.wait, 2 * _DRAIN_SECONDS)
    print(f"{member.name} has drained", flush=True)


async def stop_then_start(cluster):
    everyone = cluster.live()
    for roles in (_WORKERS, ["orchestrator"]):
        await asyncio.gather(*map(drain, cluster.live(*roles)))
    await _take_over(everyone, await _start_successors(cluster, everyone))


async def start_then_stop(cluster):
    everyone = cluster.live()
    new = await _start_successors(cluster, everyone)
    for process in new:
        await asyncio.to_thread(wait_for, partial(_is_waiting, process), START_SECONDS)
    await asyncio.sleep(LEASE)  # The old fleet works on.
    await asyncio.gather(*map(drain, everyone))
    await _take_over(everyone, new)


async def _start_successors(cluster, everyone):
    """All at once, as a supervisor would, so that they race to migrate."""
    for old in everyone:
        await cluster.add(old.role, wait=False)
    return [member.process for member in cluster.live() if member not in everyone]


async def _take_over(everyone, new):
    for old in everyone:
        old.retired = True  # Not sooner: callers need an address to try during the pause.
    await asyncio.to_thread(wait_until_ready, new)
    await asyncio.sleep(LEASE)


def _is_waiting(process):
    return "upgrade.waiting" in process.logs()


ORDERS = {"stop-first": stop_then_start, "start-first": start_then_stop}


def orders_for(release):
    return ["stop-first"] if release.ledger_format == 1 else list(ORDERS)


async def run_upgrade(folder, released, order, *, seed, runs_per_second):
    journal, model = Journal(folder / "effects.jsonl"), Model(seed, LEASE, heavy=False)
    options = {"drain_timeout": _DRAIN_SECONDS, "storage": released.ledger_format > 1}
    async with Cluster(folder, model, journal, **options) as cluster:
        await cluster.start(released)
        old = cluster.live()
        async with traffic(cluster, seed) as (callers, tasks):
            submitting = tasks.create_task(callers.submit_forever(runs_per_second))
            await asyncio.sleep(2 * LEASE)
            await ORDERS[order](cluster)
            submitting.cancel()

        evidence = await gather_evidence(cluster, callers, model, journal)
        for member in old:
            if code := member.process.returncode:
                evidence.crashes.append(f"{member.name} ended its drain with {code}")
        replaced = Counter(f"replace_{member.role}" for member in old)
        return Ordeal(evidence, replaced, Counter()), crossings(evidence, {m.name for m in old})


def crossings(evidence, old_names):
    """The work that both versions had a hand in. Without any, the checks would prove nothing."""
    askers, workers = {}, {}
    for ask in evidence.asks:
        askers.setdefault(ask.key, set()).add(ask.orchestrator in old_names)
    for run in evidence.runs:
        attempts = [attempt for call in run.calls for attempt in call.attempts]
        workers[run.metadata["key"]] = {attempt.worker in old_names for attempt in attempts}
    return {
        "runs that both versions' orchestrators drove": sum(len(v) == 2 for v in askers.values()),
        "runs that both versions' workers served": sum(len(v) == 2 for v in workers.values()),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.upgrade", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs-per-second", type=float, default=20)
    parser.add_argument("--order", choices=ORDERS, help="by default, each in turn")
    options = parser.parse_args()

    for release in RELEASES:
        try:
            released = install(release)
        except NoHistory as absent:
            print(f"Skipped. {absent}", file=sys.stderr)
            continue
        for order in orders_for(release):
            if options.order not in (None, order):
                continue
            folder = Path(tempfile.mkdtemp(prefix="toolrelay-chaos-"))
            print(f"\nFrom {release.commit}, {order}. If it fails, logs stay in {folder}.")
            load = {"seed": options.seed, "runs_per_second": options.runs_per_second}
            ordeal, marks = uvloop.run(run_upgrade(folder, released, order, **load))
            print(report := Report().add(ordeal, marks, check(ordeal.evidence)))
            report.exit_unless_passed()
            print("\nPassed.")
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
