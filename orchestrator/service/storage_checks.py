"""What `doctor` says of the store, the archive, and how long Redis's memory will last."""

import time

from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError
from toolrelay.ledger import Ledger
from toolrelay.records import Check
from toolrelay.redis.scripts import ADMIT_BELOW_MEMORY_SHARE
from toolrelay.store.base import Store

_RATE_SECONDS = 600
_MAX_BEHIND_SECONDS = 60
_MB = 2**20
_EMPTY_REDIS_BYTES = 3 * _MB


async def check_storage(settings: Settings, ledger: Ledger) -> list[Check]:
    storage = ledger.storage
    checks = [
        Check(name="storage", status="warning", detail=text) for text in storage.not_taken_up()
    ]
    if ledger.store and storage.is_in_use("store"):
        checks.append(await _check_store(ledger.store))
    if storage.is_in_use("database"):
        checks.append(await _check_archive(ledger))
    if not (storage.is_in_use("store") and storage.is_in_use("database")):
        checks += await _forecast(settings, ledger)
    return checks


async def _check_store(store: Store) -> Check:
    started = time.monotonic()
    try:
        await store.try_out()
    except ToolrelayError as error:
        return Check(name="store", status="failed", detail=f"{error} Workers keep their results.")
    took = (time.monotonic() - started) * 1000
    return Check(name="store", status="ok", detail=f"Wrote to {store.address} in {took:,.0f} ms.")


async def _check_archive(ledger: Ledger) -> Check:
    assert ledger.archive is not None
    growth = await ledger.stats.growth()
    waiting = f"Runs that wait in Redis to be copied: {growth.waiting:,}"
    try:
        await ledger.archive.try_out()
    except ToolrelayError as error:
        return Check(name="database", status="failed", detail=f"{error} {waiting}.")
    if growth.behind_seconds > _MAX_BEHIND_SECONDS:
        detail = f"{waiting}, the oldest for {growth.behind_seconds:,.0f} s."
        return Check(name="database", status="warning", detail=detail)
    return Check(name="database", status="ok", detail=f"{ledger.archive.address} is up to date.")


async def _forecast(settings: Settings, ledger: Ledger) -> list[Check]:
    if (memory := await ledger.memory()) is None:
        return []
    used, limit = memory[0], memory[1] * ADMIT_BELOW_MEMORY_SHARE
    archived = ledger.storage.is_in_use("database")
    kept = "large results and files" if archived else "ended runs"
    if not (archived or ledger.storage.is_in_use("store")):
        kept = "ended runs, with their results and files,"
    detail = f"Redis holds {kept} and uses {used / _MB:,.0f} of its {memory[1] / _MB:,.0f} MB."
    window = min(_RATE_SECONDS, settings.retention_seconds)
    growth = await ledger.stats.growth(recent_seconds=round(window))
    each = max(used - _EMPTY_REDIS_BYTES, 0) / max(growth.runs, 1)
    per_second = 0 if archived else each * growth.recent_runs / window
    if used < limit and per_second * settings.retention_seconds < limit:
        return [
            Check(name="memory", status="ok", detail=f"{detail} At the present rate, it lasts.")
        ]
    hours = (limit - used) / per_second / 3600 if used < limit else 0
    when = f"At the rate of the last {window:,.0f} s, it will refuse new runs in {hours:,.1f} hours"
    remedy = "Set TOOLRELAY_DATABASE_URL and TOOLRELAY_STORE_URL, or give it more memory."
    detail = f"{detail} {when if used < limit else 'It is refusing new runs'}. {remedy}"
    return [Check(name="memory", status="warning", detail=detail)]
