"""The faults. Each waits until there is work for it to hit, and only then strikes.

A fault to one process heals in the background, so the next may fall on top of it. Some are
only load, such as a slow link or busy tools. Those record no hit, so they excuse no lost call.
"""

import asyncio
import itertools
import math
import os
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress

import psutil

from .cluster import LEASE
from .evidence import Span
from .kinds import NothingToHit, fault
from .message_faults import MessageFaults
from .storage_faults import StorageFaults

_WORKERS = ("async", "prefork")
_GIVE_UP_SECONDS = 120
# One worker's results, at 1 MB each, take longer than a lease to cross it.
_SLOW_LINK_BITS_PER_SECOND = 20e6
# What only one kind of script, or a popped message, holds.
_WORKER_REPLIES = [b'"limits"', b'"lingering":false', b'"delivery_tag"']
_ORCHESTRATOR_REPLIES = [b'"max_backlog"', b'"claimant"', b'"response"']


class Faults(MessageFaults, StorageFaults):
    def __init__(self, cluster, callers, model, journal, seed, tasks):
        self.struck = Counter()
        self.damage = Counter()
        self.outages = []
        self.storage_outages = []
        self.hits = defaultdict(list)
        self.throttles = defaultdict(list)
        self.bad_exits = []
        self._cluster = cluster
        self._callers = callers
        self._model = model
        self._journal = journal
        self._dice = random.Random(seed)
        self._tasks = tasks
        self._healing = []

    async def strike(self, kind):
        await getattr(self, kind)()
        self.struck[kind] += 1

    async def healed(self):
        await asyncio.gather(*self._healing)

    @fault
    async def kill_worker(self):
        self._kill(await self._busy_worker())

    @fault
    async def kill_worker_alone(self):
        """Its children are left to notice, as when the kernel kills it for its memory."""
        member = await self._busy_worker()
        children = psutil.Process(member.process.pid).children(recursive=True)

        async def outlive_and_replace():
            deadline = time.monotonic() + _GIVE_UP_SECONDS
            while (left := list(filter(_is_alive, children))) and time.monotonic() < deadline:
                await asyncio.sleep(0.1)
            self.bad_exits += [f"{member.name} was killed, and left {child}" for child in left]
            await self._cluster.replace(member)

        self._hit(member)
        member.process.signal(signal.SIGKILL)
        self._heal(member, outlive_and_replace())

    @fault
    async def kill_orchestrator(self):
        self._kill(await self._busy_orchestrator())

    @fault
    async def kill_prefork_child(self):
        def kill_a_busy_one():
            for worker in self._healthy("prefork"):
                busy = {line["pid"] for line in self._journal.running(worker.name)}
                with suppress(psutil.NoSuchProcess):
                    for child in psutil.Process(worker.process.pid).children():
                        if child.pid in busy:
                            # A call may be handed to the child before its death is noticed.
                            self._hit(worker, LEASE)
                            child.kill()
                            return True
            return False

        await self._until(kill_a_busy_one)

    @fault
    async def kill_redis(self):
        redis = self._cluster.redis
        async with self._outage(redis.kill):
            await asyncio.to_thread(redis.start)

    @fault
    async def drain_worker(self):
        self._drain(await self._busy_worker())

    @fault
    async def drain_orchestrator(self):
        self._drain(await self._busy_orchestrator())

    @fault
    async def stop_worker(self):
        self._stop(await self._busy_worker())

    @fault
    async def stop_worker_group(self):
        member = await self._busy_worker()
        group = os.getpgid(member.process.pid)
        self._stop(member, lambda number: os.killpg(group, number))

    @fault
    async def stop_orchestrator(self):
        self._stop(await self._busy_orchestrator())

    @fault
    async def stop_redis(self):
        redis = psutil.Process(self._cluster.redis.pid)
        async with self._outage(redis.suspend):
            redis.resume()

    @fault
    async def partition_worker(self):
        self._partition(await self._busy_worker())

    @fault
    async def partition_orchestrator(self):
        self._partition(await self._busy_orchestrator())

    @fault
    async def cut_connections(self):
        for _ in range(3):
            await self._until(self._journal.running)
            self.damage["connections cut"] += sum(m.proxy.cut() for m in self._cluster.live())
            await asyncio.sleep(0.2)

    @fault
    async def lose_worker_replies(self):
        await self._lose_replies(await self._busy_worker(), _WORKER_REPLIES)

    @fault
    async def lose_orchestrator_replies(self):
        await self._lose_replies(await self._busy_orchestrator(), _ORCHESTRATOR_REPLIES)

    @fault
    async def model_429(self):
        await self._storm(429)

    @fault
    async def model_500(self):
        await self._storm(500)

    @fault
    async def throttle_worker(self):
        """Large calls keep coming until some are placed on this worker."""
        member, start = await self._busy_worker(), time.time()

        def has_large_results():
            effects = (e for e in self._journal.effects() if e.worker == member.name)
            return sum(e.size > 500_000 and e.at > start for e in effects) >= 2

        async with self._throttled(member):
            while not has_large_results():
                if time.time() > start + _GIVE_UP_SECONDS:
                    raise NothingToHit
                self._callers.submit(12, "bulky")
                await asyncio.sleep(LEASE)

    @fault
    async def throttle_orchestrator(self):
        async with self._throttled(await self._busy_orchestrator()):
            self._callers.submit(12, "bulky")

    @fault
    async def busy_tools(self):
        self._callers.submit(7, "busy")
        await self._until(lambda: any(_is_long_crunch(line) for line in self._journal.running()))

    @fault
    async def cancel_parent(self):
        def doomed():
            keys = {line["label"].partition("/")[0] for line in self._journal.running()}
            return [key for key in keys & self._callers.accepted.keys() if key.startswith("doomed")]

        self._callers.submit(3, "doomed")
        await self._until(doomed)
        await asyncio.gather(*map(self._callers.cancel, doomed()))

    @fault
    async def hang_thread(self):
        """The worker must exit by itself, with code 1, and is then restarted."""

        def hung():
            lines = [line for line in self._journal.running() if line["tool"] == "hang"]
            names = {line["worker"] for line in lines}
            return next((m for m in self._healthy("async") if m.name in names), None)

        await self.healed()  # Or another fault could end the worker first.
        self._callers.submit(1, "hung")
        await self._until(hung)
        self._hit(member := hung())
        self._heal(member, self._replace_on_exit(member, codes=[1]))

    def _hit(self, member, seconds=math.inf):
        self.hits[member.name].append(Span(time.time(), time.time() + seconds))

    @asynccontextmanager
    async def _throttled(self, member):
        """Its links are slow during the block, and for four leases after it."""
        start = time.time()

        async def lift():
            await asyncio.sleep(4 * LEASE)
            for proxy in proxies:
                proxy.bits_per_second = None
            self.throttles[member.name].append(Span(start, time.time()))

        proxies = list(filter(None, (member.proxy, member.store_proxy)))
        for proxy in proxies:
            proxy.bits_per_second = _SLOW_LINK_BITS_PER_SECOND
        yield
        self._heal(member, lift())

    def _kill(self, member):
        self._hit(member)
        member.process.kill()
        self._heal(member, self._cluster.replace(member))

    def _drain(self, member):
        self._hit(member)
        member.process.signal(signal.SIGTERM)
        # A server that has drained may end by raising the signal again.
        self._heal(member, self._replace_on_exit(member, codes=[0, -signal.SIGTERM]))

    async def _replace_on_exit(self, member, codes):
        with suppress(TimeoutError):
            await asyncio.to_thread(member.process.wait, _GIVE_UP_SECONDS)
        if (code := member.process.returncode) not in codes:
            self.bad_exits.append(f"{member.name} was to exit with {codes[0]}, and has {code}")
        await self._cluster.replace(member)

    def _stop(self, member, send=None):
        send = send or member.process.signal
        self._hit(member, 2 * LEASE)
        send(signal.SIGSTOP)
        self._heal(member, self._past_a_lease(lambda: send(signal.SIGCONT)))

    def _partition(self, member):
        self._hit(member, 2 * LEASE)
        member.proxy.partitioned = True
        self.damage["connections cut"] += member.proxy.cut()
        self._heal(member, self._past_a_lease(lambda: setattr(member.proxy, "partitioned", False)))

    async def _past_a_lease(self, undo):
        await asyncio.sleep(2 * LEASE)
        undo()

    def _heal(self, member, cure):
        member.afflicted = True
        self._healing.append(healing := self._tasks.create_task(cure))
        healing.add_done_callback(lambda _: setattr(member, "afflicted", False))

    @asynccontextmanager
    async def _outage(self, begin):
        """Three leases without Redis. The block ends it."""
        async with self._cluster.redis_up:
            await self._until(self._journal.running)
            begin()
            start = time.time()
            await asyncio.sleep(3 * LEASE)
            self.outages.append(Span(start, time.time()))
            yield

    async def _lose_replies(self, member, markers):
        for marker in markers * 2:  # One at a time, or the first would hide the rest of its batch.
            member.proxy.to_lose.append(marker)
            await self._until(lambda: not member.proxy.to_lose)
            self.damage["replies lost after Redis had acted"] += 1

    async def _storm(self, status):
        self._model.storm += [status] * 15
        await self._until(lambda: not self._model.storm)

    async def _busy_worker(self):
        """One that is running both an idempotent tool and another."""

        def is_busy(worker):
            running = self._journal.running(worker.name)
            return len({line["tool"].startswith("lookup") for line in running}) == 2

        return await self._victim(_WORKERS, is_busy)

    async def _busy_orchestrator(self):
        return await self._victim(["orchestrator"], lambda it: self._model.thinking[it.name])

    async def _victim(self, roles, is_busy):
        # One of each kind is always left, so that there is someone to take over.
        while len(healthy := self._healthy(*roles)) < 2:
            await asyncio.sleep(0.05)
        victim = self._dice.choice(healthy)
        await self._until(lambda: is_busy(victim))
        return victim

    def _healthy(self, *roles):
        return [member for member in self._cluster.live(*roles) if not member.afflicted]

    async def _until(self, condition):
        deadline, polls = time.monotonic() + _GIVE_UP_SECONDS, itertools.count(1)
        while not condition():
            await self._pause(next(polls), deadline)

    async def _pause(self, poll, deadline):
        if time.monotonic() > deadline:
            raise NothingToHit
        if poll % 150 == 0:  # The work that was meant for this fault may be over.
            self._callers.submit(30)
        await asyncio.sleep(0.01)


def _is_long_crunch(line):
    return line["tool"] == "crunch" and line["seconds"] > LEASE


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
