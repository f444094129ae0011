"""Holds back each reply on which something outside will rely, until the replicas have it too.

Replicas take changes in order, so waiting for one change also covers all that came before it.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import structlog

from .connection import Send, SharedConnection, Wait
from .errors import TooFewReplicas
from .primary import Primary

log = structlog.get_logger()

RELIED_ON = frozenset(
    {
        # A tool starts. An idempotent one too: a turn that is asked again gives it another key.
        *("claim_call",),
        # A worker lets go of a result.
        *("finish_call", "release_call"),
        # A caller is told that it is done.
        *("create_run", "find_run", "cancel_run", "set_secrets", "pause_tool", "write_stored"),
        *("decide_call", "answer_call", "complete_call", "cancel_call", "retry_call"),
        *("resolve_call", "erase_run", "adopt_storage", "send_message"),
        # The database, the store or a webhook is given something, or something is deleted there.
        *("read_fields", "read_journal", "claim_webhooks", "hold_folders", "release_folder"),
        *("find_unused_folders", "condemn_folders", "name_ledger", "compare_marks"),
        *("resume_webhook", "read_ended_minutes"),
    }
)
# Refused, these would still run later, and again for each caller who then tried once more.
# A webhook would stay claimed, and so be late.
_STARTS_WORK = frozenset({"create_run", "send_message", "retry_call", "claim_webhooks"})


class Replicated:
    """It has connections of its own, since a WAIT holds up all that is behind it."""

    def __init__(
        self,
        primary: Primary,
        prepare: Callable[[Send], Awaitable[None]],
        replicas: int,
        lease: float,
    ) -> None:
        # Short, since asking again is what keeps a claim's lease from running out.
        wait = Wait(replicas, round(min(1, lease / 4) * 1000))
        self._small = SharedConnection(primary, prepare, wait)
        self._bulk = SharedConnection(primary, prepare, wait)
        self._lacking = False

    async def close(self) -> None:
        await self._small.close()
        await self._bulk.close()

    async def call(
        self, script: str, function: str, argument: bytes, *, bulk: bool, reply_bytes: int
    ) -> Any:
        try:
            if self._lacking and script in _STARTS_WORK:
                await self._small.send("PING")
            reply = await (self._bulk if bulk else self._small).call(
                function, argument, reply_bytes
            )
        except TooFewReplicas as error:
            if not self._lacking:
                log.error("redis.too_few_replicas", detail=str(error))
            self._lacking = True
            raise
        if self._lacking:
            log.info("redis.enough_replicas")
        self._lacking = False
        return reply
