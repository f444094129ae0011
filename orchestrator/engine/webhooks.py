"""Delivers the webhooks that are due: signed, at least once, and to allowed hosts only."""

import asyncio
import random
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx2
import structlog
from pydantic_core import to_json
from standardwebhooks.webhooks import Webhook as Signer

from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.ledger.webhooks import Delivery, Dormant
from toolrelay.net.hosts import unproxied
from toolrelay.records import EventType, RunSummary
from toolrelay.records.visibility import without_exception
from toolrelay.redis.errors import NotFound, Unavailable

from ..signed_posts import TIMEOUT_SECONDS, Sent, post

log = structlog.get_logger()

_PER_HOST = 16
_POLL_SECONDS = 0.2
_BACKOFF_SECONDS = (1, 2, 5, 15, 60, 300, 900, 1800, 3600, 7200, 14400, 28800, 28800)
"""Between attempts: about a day in all."""


def is_allowed_host(host: str, settings: Settings) -> bool:
    allowed = {name.lower() for name in settings.webhook_hosts}
    return host in allowed or host.rpartition(":")[0] in allowed


class WebhookSender:
    def __init__(self, settings: Settings, ledger: Ledger, secrets: Mapping[str, bytes]) -> None:
        """`secrets` has the signing secret of each tenant that may have webhooks."""
        self._settings = settings
        self._ledger = ledger
        self._signers = {tenant: Signer(secret) for tenant, secret in secrets.items()}
        self._busy: Counter[str] = Counter()
        self._hold = TIMEOUT_SECONDS + settings.lease_seconds
        """After this long, a delivery whose sender has died is due again."""

    async def deliver_forever(self) -> None:
        limits = httpx2.Limits(max_connections=None)  # Each host has a limit of its own.
        allowed = self._settings.webhook_hosts  # Each is a host, with or without a port.
        direct = unproxied([*allowed, *(name.rpartition(":")[0] for name in allowed)])
        client = httpx2.AsyncClient(
            timeout=None, limits=limits, follow_redirects=False, mounts=direct
        )
        async with client, asyncio.TaskGroup() as sending:
            while True:
                try:
                    due = await self._ledger.webhooks.claim(
                        per_host=_PER_HOST, busy=self._busy, hold=self._hold
                    )
                except Unavailable:
                    due = []
                for delivery in due:
                    self._busy[delivery.host] += 1
                    sending.create_task(self._deliver(client, delivery))
                await asyncio.sleep(_POLL_SECONDS / 20 if due else _POLL_SECONDS)

    async def _deliver(self, client: httpx2.AsyncClient, due: Delivery | Dormant) -> None:
        try:
            resume = partial(self._ledger.webhooks.resume, hold=self._hold)
            if (delivery := await resume(due) if isinstance(due, Dormant) else due) is None:
                return
            delivered, detail, final = await self._send(client, delivery)
            retry_in = None
            if not delivered and not final and delivery.attempt <= len(_BACKOFF_SECONDS):
                retry_in = _BACKOFF_SECONDS[delivery.attempt - 1] * random.uniform(0.8, 1.2)
            await self._ledger.webhooks.finish(
                delivery, delivered=delivered, detail=detail, retry_in=retry_in
            )
        except (Unavailable, NotFound):
            return  # It comes due again, unless its run is gone.
        finally:
            self._busy -= Counter([due.host])
        fields = {"run_id": delivery.run_id, "webhook_id": delivery.id, "attempt": delivery.attempt}
        if delivered:
            log.info("webhook.delivered", **fields)
        else:
            log.warning("webhook.retrying" if retry_in else "webhook.failed", **fields, why=detail)

    async def _send(self, client: httpx2.AsyncClient, delivery: Delivery) -> Sent:
        if not is_allowed_host(delivery.host, self._settings):
            return Sent(False, "The host is no longer in TOOLRELAY_WEBHOOK_HOSTS.")
        run, _ = await self._ledger.runs.summary(delivery.run_id)
        if (signer := self._signers.get(run.tenant)) is None:
            return Sent(False, "The run's tenant has no `webhook_secret` in the keys file.")
        body = to_json(await self._payload(delivery, run))
        return await post(client, delivery.url, delivery.id, body, signer)

    async def _payload(self, delivery: Delivery, run: RunSummary) -> dict[str, Any]:
        event = delivery.event
        data: dict[str, object] = {"run": run}
        if call_id := event.details.get("call_id"):
            call = await self._ledger.calls.read(call_id, tenant=None)
            data["call"] = without_exception(call)
        if event.type == EventType.RUN_REPLIED:
            data["text"] = await self._ledger.runs.reply_in(event)
        kind = "call.in_doubt" if event.details.get("in_doubt") else event.type
        return {"type": kind, "timestamp": event.at, "data": data}
