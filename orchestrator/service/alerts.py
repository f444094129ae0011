"""The alerts that are firing or have ended, and testing their receivers."""

import asyncio
from datetime import UTC, datetime

import structlog

from toolrelay.ledger import Ledger
from toolrelay.records import Alert, Check
from toolrelay.stats.alerts import StoredAlert

from ..alerts.receivers import Receivers
from ..alerts.tracking import new_alert_id
from .caller import WATCHERS, Caller, requires
from .errors import Conflict

log = structlog.get_logger()


class Alerts:
    def __init__(self, ledger: Ledger, receivers: Receivers) -> None:
        self._ledger = ledger
        self._receivers, self._dashboard = receivers

    @requires(*WATCHERS)
    async def recent(self, caller: Caller, *, relative_links: bool = False) -> list[Alert]:
        """Those that are firing, and then those that have ended, newest first."""
        found = await self._ledger.alerts.read(ended=True)
        address = "" if relative_links else self._dashboard
        anonymous = caller.viewer is not None
        return [a.shown(address, anonymous=anonymous) for a in found.firing + found.ended]

    @requires(*WATCHERS)
    async def receiver_count(self, caller: Caller) -> int:
        return len(self._receivers)

    @requires("operate")
    async def test(self, caller: Caller) -> list[Check]:
        """One attempt for each receiver, from this orchestrator. Nothing is stored."""
        if not self._receivers:
            raise Conflict(
                "Alerts are sent nowhere: set TOOLRELAY_ALERT_URLS for the orchestrators."
            )
        now = datetime.now(UTC)
        alert = StoredAlert(
            id=new_alert_id(),
            name="ToolrelayTest",
            severity="warning",
            labels={},
            since=now,
            fired_at=now,
            text="This is a test of toolrelay's alerts. Nothing is wrong.",
        )
        sent = await asyncio.gather(*(receiver.send(alert) for receiver in self._receivers))
        log.info("alert.tested", by=caller.name, delivered=sum(each.delivered for each in sent))
        return [
            Check(name=to.name, status="ok" if each.delivered else "failed", detail=each.detail)
            for to, each in zip(self._receivers, sent, strict=True)
        ]
