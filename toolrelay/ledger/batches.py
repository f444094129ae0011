"""Gathering calls into a batch. See lua/batches/."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..records.policy import BatchPolicy
from ..redis.replies import Script
from ..redis.scripts import Scripts, ms

_POLL_SECONDS = 0.025
"""How soon a worker finds that its batch is full."""


class _Gathered(NamedTuple):
    wait: int | None = None
    others: list[str] | None = None


_GATHER_BATCH = Script("gather_batch", _Gathered)


async def gather(
    scripts: Scripts,
    call_id: str,
    policy: BatchPolicy,
    *,
    token: str,
    worker: str,
    is_leaving: Callable[[], bool],
) -> Sequence[str]:
    """The other calls of the batch that this call leads, once it is full or has waited enough."""
    while True:
        reply = await scripts.run_until_available(
            _GATHER_BATCH,
            id=call_id,
            token=token,
            worker=worker,
            max_size=1 if is_leaving() else policy.max_size,
            max_wait=ms(policy.max_wait),
        )
        if not reply.wait:
            return reply.others or ()
        await asyncio.sleep(min(reply.wait / 1000, _POLL_SECONDS))
