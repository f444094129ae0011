"""Placements that are lost, doubled or stale. Each fault takes messages from workers' queues."""

import asyncio
import itertools
import time

from redis.asyncio import Redis

from toolrelay.ledger.work import BROKER_PREFIX, worker_queue
from toolrelay.workers.timing import TAKE_UP_SECONDS

from .kinds import fault

_GIVE_UP_SECONDS = 120
_MESSAGES_PER_FAULT = 20


class MessageFaults:
    @fault
    async def delete_messages(self):
        async def delete(redis, queue, message):
            pass

        self.damage["messages deleted"] += await self._intercept(delete)

    @fault
    async def duplicate_messages(self):
        """Every worker gets a copy, and they race to claim. The call's own worker gets two."""

        async def duplicate(redis, queue, message):
            for other in [*await _queues(redis), queue]:
                await redis.rpush(other, message)

        self.damage["messages duplicated"] += await self._intercept(duplicate)

    @fault
    async def delay_messages(self):
        """Each arrives about when the ledger places its call again, or when that has begun."""

        async def delay(redis, queue, message):
            await asyncio.sleep(TAKE_UP_SECONDS + self._dice.uniform(0, 0.5))
            if queue in await _queues(redis):
                await redis.rpush(queue, message)

        self.damage["messages delayed"] += await self._intercept(delay)

    async def _intercept(self, handle):
        """Wait on every worker's queue, as the worker does. Gives how many messages it took."""
        deadline, polls, taken = time.monotonic() + _GIVE_UP_SECONDS, itertools.count(1), []
        async with Redis.from_url(self._cluster.redis.url, socket_timeout=60) as redis:
            while len(taken) < _MESSAGES_PER_FAULT:
                queues = await _queues(redis)
                if queues and (popped := await redis.brpop(queues, timeout=0.05)):
                    taken.append(asyncio.create_task(handle(redis, *popped)))
                await self._pause(next(polls), deadline)
            await asyncio.gather(*taken)
        return len(taken)


async def _queues(redis):
    names = await redis.hkeys("tr:workers")
    return [(BROKER_PREFIX + worker_queue(name.decode())).encode() for name in names]
