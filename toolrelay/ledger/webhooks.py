"""Webhook deliveries that are owed. The scripts that cause them create them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..history.finder import History
from ..records import Event
from ..redis.replies import Script
from ..redis.scripts import Scripts, ms


@dataclass(frozen=True, slots=True, kw_only=True)
class Delivery:
    id: str
    """The same for every attempt."""
    run_id: str
    url: str
    host: str
    attempt: int
    event: Event
    """What happened."""


@dataclass(frozen=True, slots=True)
class Dormant:
    """A delivery whose run is not in Redis. `Webhooks.resume` makes it ready to send."""

    id: str
    host: str


class _Due(NamedTuple):
    id: str
    host: str
    url: str = ""
    """This and the rest are missing if its run is not in Redis."""
    attempt: int = 0
    event: str = ""

    def delivery(self) -> Delivery:
        return Delivery(
            id=self.id,
            run_id=_run_id(self.id),
            url=self.url,
            host=self.host,
            attempt=self.attempt,
            event=Event.model_validate_json(self.event),
        )


_CLAIM_WEBHOOKS = Script("claim_webhooks", list[_Due])
_RESUME_WEBHOOK = Script("resume_webhook", list[_Due])


class Webhooks:
    def __init__(self, scripts: Scripts, history: History) -> None:
        self._scripts = scripts
        self._history = history

    async def claim(
        self, *, per_host: int, busy: Mapping[str, int], hold: float
    ) -> list[Delivery | Dormant]:
        """Take due deliveries, up to `per_host` for each host less those that it is `busy` with.

        One that is not finished within `hold` seconds is due again.
        """
        rows = await self._scripts.run(
            _CLAIM_WEBHOOKS, per_host=per_host, busy=dict(busy), hold=ms(hold)
        )
        return [due.delivery() if due.url else Dormant(due.id, due.host) for due in rows]

    async def resume(self, dormant: Dormant, *, hold: float) -> Delivery | None:
        """Restore its run from the archive. None if there is nothing to send now."""
        found = await self._history.restore_if_kept(_run_id(dormant.id))
        rows = await self._scripts.run(
            _RESUME_WEBHOOK, id=dormant.id, host=dormant.host, hold=ms(hold), gone=not found
        )
        return rows[0].delivery() if rows else None

    async def finish(
        self, delivery: Delivery, *, delivered: bool, detail: str, retry_in: float | None = None
    ) -> None:
        """Trace an attempt. A failure with no `retry_in` gives the delivery up."""
        await self._scripts.run_until_available(
            "finish_webhook",
            id=delivery.id,
            attempt=delivery.attempt,
            about=delivery.event.type,
            delivered=delivered,
            detail=detail,
            retry_in=ms(retry_in),
        )


def _run_id(delivery_id: str) -> str:
    return delivery_id.rpartition("_")[0]
