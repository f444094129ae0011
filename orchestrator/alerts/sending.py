"""Delivers alerts: at least once, and each alert's start before its end."""

import asyncio
import time
from contextlib import suppress

import structlog

from toolrelay.ledger import Ledger
from toolrelay.redis.errors import Unavailable
from toolrelay.stats.alerts import StoredAlert

from ..signed_posts import TIMEOUT_SECONDS
from .receivers import Receiver

log = structlog.get_logger()

_POLL_SECONDS = 0.5
_HOLD_SECONDS = 2 * TIMEOUT_SECONDS
"""After this long, a message whose sender has died is due again."""
_MAX_BACKOFF_SECONDS = 300
_GIVE_UP_SECONDS = 86400
_MAX_OWN_MESSAGES = 100


class Sender:
    """Sends to one receiver, so that a slow one delays no other."""

    def __init__(self, ledger: Ledger, receiver: Receiver) -> None:
        self._alerts = ledger.alerts
        self._receiver = receiver
        self._own: asyncio.Queue[StoredAlert] = asyncio.Queue(_MAX_OWN_MESSAGES)

    def send_without_redis(self, alert: StoredAlert) -> None:
        with suppress(asyncio.QueueFull):
            self._own.put_nowait(alert)

    async def deliver_own_forever(self) -> None:
        while True:
            alert, began = await self._own.get(), time.monotonic()
            while retry_in := await self._attempt(alert, time.monotonic() - began):
                await asyncio.sleep(retry_in)

    async def deliver_forever(self) -> None:
        receiver = self._receiver.id
        while True:
            with suppress(Unavailable):
                while due := await self._alerts.claim_message(receiver, hold=_HOLD_SECONDS):
                    retry_in = await self._attempt(*due)
                    await self._alerts.finish_message(receiver, due.alert, retry_in=retry_in)
            await asyncio.sleep(_POLL_SECONDS)

    async def _attempt(self, alert: StoredAlert, age: float) -> float | None:
        """Gives the seconds until the next attempt, if there is to be one."""
        sent = await self._receiver.send(alert)
        fields = {"alert": alert.name, "alert_id": alert.id, "to": self._receiver.name}
        if sent.delivered:
            log.info("alert.delivered", **fields)
        elif sent.final or age > _GIVE_UP_SECONDS:
            log.error("alert.not_delivered", **fields, why=sent.detail)
        else:
            log.warning("alert.retrying", **fields, why=sent.detail)
            return min(max(age / 2, 1), _MAX_BACKOFF_SECONDS)
        return None
