"""Take Redis's primary away again and again, under real sentinels, and check the promises.

No worker is harmed, so the checker allows no lost call at all.
"""

import argparse
import asyncio
import itertools
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import uvloop

from tests.sentinel import ReplicatedRedis

from .checker import check, repeated_effects
from .cluster import LEASE, Cluster
from .driver import Ordeal, gather_evidence, traffic
from .evidence import question_of
from .journal import Journal
from .model import Model
from .report import Report

# The answer to a decision that got 503, took effect all the same, and was sent again.
_ALREADY_DECIDED = re.compile(r"(approve|deny)\(.*: 409 ")


class Failovers:
    """Each fault ends with three servers again, one of them a new primary."""

    def __init__(self, redis):
        self.named_at = []
        self._redis = redis

    def kill_primary(self):
        old = self._redis.primary
        old.process.kill()
        self._redis.start_node(old, self._successor_of(old))

    def freeze_primary(self):
        """It comes back, with commands that it had not yet read, and believes that it leads."""
        old = self._redis.primary
        old.freeze()
        self._successor_of(old)
        old.thaw()

    def cut_off_primary(self):
        """Workers and orchestrators still reach it, and it takes their writes."""
        old = self._redis.primary
        old.cut_off("sentinel", *(replica.name for replica in self._redis.replicas))
        self._successor_of(old)
        old.reconnect()

    def freeze_replicas_and_kill_primary(self):
        old, replicas = self._redis.primary, self._redis.replicas
        old.cut_off(*(replica.name for replica in replicas))  # Or the kernel would keep its data.
        for replica in replicas:
            replica.freeze()
        time.sleep(2 * LEASE)
        old.process.kill()
        for replica in replicas:
            replica.thaw()
        self._redis.start_node(old, self._successor_of(old))

    def promote_a_replica_that_lags(self):
        """The primary and the replica that kept up are lost together."""
        old, (lagging, other) = self._redis.primary, self._redis.replicas
        old.cut_off(lagging.name)
        time.sleep(LEASE)
        for node in (old, other):
            node.process.kill()
        new = self._redis.successor_of(old)
        for node in (old, other):
            self._redis.start_node(node, new)

    def _successor_of(self, old):
        new = self._redis.successor_of(old)
        self.named_at.append(time.time())
        time.sleep(1.5 * LEASE)  # Work must go on without the old one.
        return new


_WITH_ONE = [
    "cut_off_primary",
    "kill_primary",
    "freeze_primary",
    "freeze_replicas_and_kill_primary",
]
PROMISED = {0: ["cut_off_primary"], 1: _WITH_ONE, 2: ["promote_a_replica_that_lags", *_WITH_ONE]}
"""For each TOOLRELAY_REDIS_WAIT_REPLICAS, the faults that it must survive. At 0, one it cannot."""


async def run_failovers(folder, *, wait, count, seed, runs_per_second):
    journal, model = Journal(folder / "effects.jsonl"), Model(seed, LEASE, heavy=False)
    redis = ReplicatedRedis(folder)
    env = {} if wait == 1 else {"TOOLRELAY_REDIS_WAIT_REPLICAS": str(wait)}  # 1 is the default.
    started, struck, faults = time.monotonic(), Counter(), Failovers(redis)
    async with Cluster(
        folder, model, journal, drain_timeout=LEASE, env=env, storage=wait > 0, redis=redis
    ) as cluster:
        await cluster.start()
        async with traffic(cluster, seed) as (callers, tasks):
            callers.watch_every = 1
            submitting = tasks.create_task(callers.submit_forever(runs_per_second))
            for kind in itertools.islice(itertools.cycle(PROMISED[wait]), count):
                await asyncio.sleep(LEASE)
                while not journal.running():
                    await asyncio.sleep(0.01)
                await asyncio.to_thread(getattr(faults, kind))
                await asyncio.to_thread(redis.settle)
                struck[kind] += 1
                print(
                    f"{time.monotonic() - started:4.0f} s  {struck.total():3}  {kind}", flush=True
                )
            submitting.cancel()
        evidence = await gather_evidence(cluster, callers, model, journal)
        logs = "".join(member.process.logs() for member in cluster.members)

    damage = Counter(
        {
            "model turns undone by a failover, or taken over": forget_undone(evidence),
            "results with no claim, logged": logs.count("call.unclaimed_result"),
        }
    )
    marks = {"times that a process found too few replicas": logs.count("redis.too_few_replicas")}
    marks["endings that were read at once, and compared at the end"] = len(evidence.told)
    if wait and damage["results with no claim, logged"]:
        evidence.crashes.append("a worker logged call.unclaimed_result")
    return Ordeal(evidence, struck, damage), marks, pauses(evidence, faults.named_at)


def forget_undone(evidence):
    """A failover may undo a turn on which nothing has relied, and the calls that it asked for."""
    kept = {question_of(run): str(run.messages) for run in evidence.runs}
    replies = [ask for ask in evidence.asks if ask.reply]
    evidence.asks = [ask for ask in replies if ask.reply in kept.get(ask.key, "")]
    evidence.crashes = [line for line in evidence.crashes if not _ALREADY_DECIDED.match(line)]
    return len(replies) - len(evidence.asks)


def pauses(evidence, named_at):
    """From each naming of a primary until a tool next took effect."""
    times = [effect.at for effect in evidence.effects]
    return [
        min((at for at in times if at > named), default=float("inf")) - named for named in named_at
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.failover", description=__doc__)
    parser.add_argument(
        "--wait",
        type=int,
        choices=PROMISED,
        default=1,
        help="TOOLRELAY_REDIS_WAIT_REPLICAS. At 0, it passes only if an effect is repeated",
    )
    parser.add_argument("--failovers", type=int, default=16)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs-per-second", type=float, default=4)
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="toolrelay-chaos-"))
    print(f"Waiting for {options.wait} of 2 replicas. If it fails, logs stay in {folder}.")
    ordeal, marks, waits = uvloop.run(
        run_failovers(
            folder,
            wait=options.wait,
            count=options.failovers,
            seed=options.seed,
            runs_per_second=options.runs_per_second,
        )
    )
    violations = check(ordeal.evidence)
    print(report := Report().add(ordeal, marks, violations))
    if not options.wait:
        if not violations[repeated_effects.title]:
            sys.exit("\nFAILED: the checker saw no repeated effect without the wait.")
        print("\nPassed: without the wait, the checker found a repeated effect.")
    else:
        if options.wait == 1:  # At 2, they wait for the lost server to come back.
            print(f"\nCalls flowed at most {max(waits):.1f} s after a new primary was named.")
        report.exit_unless_passed()
        print("\nPassed.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
