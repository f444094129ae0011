"""Checks the conditions, on one orchestrator at a time. Each watches Redis itself."""

import asyncio
import socket
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.records import FAILURES
from toolrelay.records.ids import new_token
from toolrelay.redis.errors import Unavailable
from toolrelay.stats.alerts import Change, CheckTurn, StoredAlert
from toolrelay.stats.causes import contrast, describe, find_suspects
from toolrelay.ticks import next_tick

from .figures import FigureReader
from .receivers import Receiver
from .sending import Sender
from .tracking import Decision, decide, new_alert_id
from .wording import without_markup

log = structlog.get_logger()

REDIS_DOWN = "ToolrelayDown"

_TICK_SECONDS = 2
_MAX_REST_SECONDS = 10
_STORAGE_EVERY_SECONDS = 10
_CAUSE_WINDOW_SECONDS = 900


class Watcher:
    def __init__(self, settings: Settings, ledger: Ledger, receivers: Sequence[Receiver]) -> None:
        self._ledger = ledger
        self._receivers = [receiver.id for receiver in receivers]
        self._senders = [Sender(ledger, receiver) for receiver in receivers]
        self._reader = FigureReader(ledger, min(settings.lease_seconds, _STORAGE_EVERY_SECONDS))
        self._name = new_token()
        self._hold = min(max(settings.lease_seconds, 3 * _TICK_SECONDS), 30)
        self._down_after = min(2 * settings.lease_seconds, 60)
        """Long enough for a failover or a restart of Redis."""

    def jobs(self) -> dict[str, Callable[[], Coroutine[None, None, None]]]:
        jobs = {"alerts": self._check_forever, "Redis's alert": self._watch_redis_forever}
        for number, sender in enumerate(self._senders, 1):
            jobs[f"alerts to address {number}"] = sender.deliver_forever
            jobs[f"Redis's alert to address {number}"] = sender.deliver_own_forever
        return jobs

    async def _check_forever(self) -> None:
        alerts, due = self._ledger.alerts, 0.0
        while True:
            with suppress(Unavailable):
                turn = await alerts.claim_check(self._name, self._receivers, hold=self._hold)
                if turn and (began := time.monotonic()) >= due:
                    await self.check(turn)
                    # With many tools in trouble, checking must not add to the load.
                    now = time.monotonic()
                    due = now + min(5 * (now - began), _MAX_REST_SECONDS)
            await next_tick(_TICK_SECONDS)

    async def check(self, turn: CheckTurn) -> None:
        figures = await self._reader.read(turn)
        changes = await asyncio.gather(*map(self._with_cause, decide(figures)))
        if await self._ledger.alerts.save_check(turn, changes, figures.replicas_seen):
            for kind, alert in changes:
                if kind in ("firing", "resolved"):
                    _log(alert)

    async def _with_cause(self, decision: Decision) -> Change:
        (kind, alert), finding = decision
        if kind != "firing" or not (finding and finding.explain):
            return decision.change
        tool, statuses = alert.labels["tool"], finding.explain
        evidence = await self._ledger.causes.gather(tool, _CAUSE_WINDOW_SECONDS, statuses)
        suspects = find_suspects(evidence.parts) if evidence else None

        def text(*, anonymous: bool) -> str:
            if evidence and statuses == FAILURES:
                return without_markup(describe(evidence, anonymous=anonymous) or finding.text)
            if suspects:
                where = contrast(suspects, "calls", anonymous=anonymous)
                return without_markup(f"{finding.text} It is {where}.")
            return alert.text

        named = suspects.parts[0].name if suspects and suspects.kind == "customer" else None
        texts = {"text": text(anonymous=False), "anonymous_text": text(anonymous=True)}
        return Change(kind, alert.model_copy(update=texts | {"named_customer": named}))

    async def _watch_redis_forever(self) -> None:
        while True:
            while await self._redis_answers():
                await next_tick(_TICK_SECONDS)
            since, began, alert = datetime.now(UTC), time.monotonic(), None
            while not await self._redis_answers():
                if alert is None and time.monotonic() - began >= self._down_after:
                    self._announce(alert := _redis_down(since))
                await asyncio.sleep(_TICK_SECONDS / 4)
            if alert:
                self._announce(ended := alert.model_copy(update={"resolved_at": datetime.now(UTC)}))
                with suppress(Unavailable):
                    await self._ledger.alerts.keep_ended(ended)

    async def _redis_answers(self) -> bool:
        try:
            await self._ledger.ping()
        except Unavailable:
            return False
        return True

    def _announce(self, alert: StoredAlert) -> None:
        _log(alert)
        for sender in self._senders:
            sender.send_without_redis(alert)


def _redis_down(since: datetime) -> StoredAlert:
    text = (
        f"Redis is down, or the orchestrator on {socket.gethostname()} cannot write to it, since "
        f"{since:%H:%M} UTC. It accepts no run. toolrelay doctor says why."
    )
    return StoredAlert(
        id=new_alert_id(),
        name=REDIS_DOWN,
        severity="critical",
        labels={},
        since=since,
        fired_at=datetime.now(UTC),
        text=without_markup(text),
        page="/",
    )


def _log(alert: StoredAlert) -> None:
    write = log.info if alert.resolved_at else log.warning
    text = alert.anonymous_text or alert.text
    write(f"alert.{alert.kind}", alert=alert.name, alert_id=alert.id, detail=text)
