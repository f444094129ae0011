"""What `doctor` says of the store, the archive, and Redis's memory."""

import time

from toolrelay.errors import ToolrelayError
from toolrelay.ledger import Ledger
from toolrelay.records import Check
from toolrelay.redis.scripts import ADMIT_BELOW_MEMORY_SHARE
from toolrelay.store.base import Store

_MAX_BEHIND_SECONDS = 60
_MB = 2**20


async def check_storage(ledger: Ledger) -> list[Check]:
    storage = ledger.storage
    checks = [
        Check(name="storage", status="warning", detail=text) for text in storage.adoption_warnings()
    ]
    if ledger.store and storage.is_in_use("store"):
        checks.append(await _check_store(ledger.store))
    checks.append(await _check_archive(ledger))
    if not storage.is_in_use("store"):
        checks += await _check_memory(ledger)
    return checks


async def _check_store(store: Store) -> Check:
    started = time.monotonic()
    try:
        await store.probe()
    except ToolrelayError as error:
        return Check(name="store", status="failed", detail=f"{error} Workers keep their results.")
    took = (time.monotonic() - started) * 1000
    return Check(name="store", status="ok", detail=f"Wrote to {store.address} in {took:,.0f} ms.")


async def _check_archive(ledger: Ledger) -> Check:
    growth = await ledger.stats.growth()
    waiting = f"Runs that wait in Redis to be copied: {growth.waiting:,}"
    try:
        await ledger.archive.probe()
    except ToolrelayError as error:
        return Check(name="database", status="failed", detail=f"{error} {waiting}.")
    if growth.behind_seconds > _MAX_BEHIND_SECONDS:
        detail = f"{waiting}, the oldest for {growth.behind_seconds:,.0f} s."
        return Check(name="database", status="warning", detail=detail)
    return Check(name="database", status="ok", detail=f"{ledger.archive.address} is up to date.")


async def _check_memory(ledger: Ledger) -> list[Check]:
    """Without a store, files stay in Redis for as long as their runs are kept."""
    if (memory := await ledger.memory()) is None:
        return []
    used, limit = memory
    detail = f"Redis also holds files, and uses {used / _MB:,.0f} of its {limit / _MB:,.0f} MB."
    if used < limit * ADMIT_BELOW_MEMORY_SHARE:
        return [Check(name="memory", status="ok", detail=detail)]
    remedy = "It is refusing new runs. Set TOOLRELAY_STORE_URL, or give it more memory."
    return [Check(name="memory", status="warning", detail=f"{detail} {remedy}")]
