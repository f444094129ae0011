"""Webhook deliveries that are owed. The scripts that cause them create them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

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


class _Due(NamedTuple):
    id: str
    url: str
    host: str
    attempt: int
    event: str


_CLAIM_WEBHOOKS = Script("claim_webhooks", list[_Due])


class Webhooks:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    async def claim(self, *, per_host: int, busy: Mapping[str, int], hold: float) -> list[Delivery]:
        """Take due deliveries, up to `per_host` for each host less those that it is `busy` with.

        One that is not finished within `hold` seconds is due again.
        """
        rows = await self._scripts.run(
            _CLAIM_WEBHOOKS, per_host=per_host, busy=dict(busy), hold=ms(hold)
        )
        return [
            Delivery(
                id=due.id,
                run_id=due.id.rpartition("_")[0],
                url=due.url,
                host=due.host,
                attempt=due.attempt,
                event=Event.model_validate_json(due.event),
            )
            for due in rows
        ]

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
