"""Keeps the ledger's deadlines served. Every orchestrator does, and none leads."""

import asyncio
import logging
from contextlib import suppress

import structlog

from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.records import FAILURES, Event, EventType
from toolrelay.redis.errors import Unavailable
from toolrelay.ticks import next_tick

from ..providers import Models
from ..telemetry.spans import close_run_span

log = structlog.get_logger()


async def sweep_forever(
    settings: Settings, ledger: Ledger, models: Models, runs_ready: asyncio.Event
) -> None:
    # The ledger takes a pause of a third of a lease for an outage, so stay well under that.
    interval = min(0.1, settings.lease_seconds / 10)
    reachable, damaged, address = True, None, ledger.address
    while True:
        asked = ledger.address
        try:
            sweep = await ledger.turns.sweep()
        except Unavailable as error:
            if reachable:
                log.error("redis.unavailable", detail=str(error))
            reachable = False
            await asyncio.sleep(interval)
            continue
        if not reachable or address != asked:
            log.info("redis.available", address=(address := ledger.address))
        reachable = True

        for run_id, event in sweep.events:
            _log(run_id, event)
        ended = [run_id for run_id, event in sweep.events if event.type == EventType.RUN_FINISHED]
        await asyncio.gather(*(close_run_span(ledger.runs, models, run_id) for run_id in ended))
        if damaged is not None and sweep.damaged > damaged:
            await _log_damage(ledger, sweep.damaged - damaged)
        damaged = sweep.damaged
        if sweep.runs_ready:  # In case the signal was missed.
            runs_ready.set()
        if sweep.next_in is not None and sweep.next_in < interval:
            await asyncio.sleep(sweep.next_in)
        else:
            await next_tick(interval)


async def _log_damage(ledger: Ledger, count: int) -> None:
    with suppress(Unavailable):
        for report in (await ledger.stats.damaged())[:count]:
            log.error("ledger.damaged", record=report.record, detail=report.error)


def _log(run_id: str, event: Event) -> None:
    level = logging.WARNING if event.details.get("status") in FAILURES else logging.INFO
    fields = event.model_dump(exclude={"id", "type", "at", "call_id"}, exclude_none=True)
    log.log(level, event.type, run_id=run_id, **fields)
