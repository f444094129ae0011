"""Taking over a ledger of an earlier format.

Setting the format cannot be undone, and an old worker can report nothing afterwards. So a process
first checks that it can serve, and then changes nothing until the old workers have gone.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, TypeVar

import structlog

from ...display import count
from ...redis.durability import refuse_flaws
from ...redis.errors import NotUpgraded, Unavailable, Unfit
from ...redis.library import FORMAT
from ...redis.replicas import note_replicas
from ...redis.replies import Script
from ...redis.scripts import Scripts
from ...store.storage import Storage
from .migrations import migrate

log = structlog.get_logger()

_Result = TypeVar("_Result")

_LOOK_SECONDS = 0.5
_REMIND_SECONDS = 30
_ORCHESTRATOR_DRAIN_SECONDS = 30
_NAMES_LOGGED = 20


class _Ledger(NamedTuple):
    earlier_format: int | None
    """None if there is nothing to migrate."""
    has_begun: bool
    storage: dict[str, str]
    listed: list[str]
    running: int
    ms_since_sweep: int

    @property
    def seconds_since_sweep(self) -> float:
        return self.ms_since_sweep / 1000


class _Leases(NamedTuple):
    holders: list[str]
    lapsed: int
    runs: int
    after: str | None


_READ_FORMAT = Script("read_format", _Ledger)
_FIND_LEASES = Script("find_leases", _Leases)
_BEGIN_MIGRATION = Script("begin_migration", bool)


class _Wait(NamedTuple):
    what: str
    """It names no worker, since /readyz shows it to anyone."""
    workers: frozenset[str] = frozenset()


class Upgrade:
    def __init__(self, scripts: Scripts, storage: Storage) -> None:
        self._scripts = scripts
        self._storage = storage
        self._lease = scripts.settings.lease_seconds
        self._quiet_since = self._told_at = time.monotonic()
        self.status = "Checking the settings before upgrading the stored data."
        """What it is doing or waiting for, in a sentence."""

    async def is_due(self) -> bool:
        return (await self._read()).earlier_format is not None

    async def run(self) -> None:
        """For a process that serves. It waits for as long as an old worker runs."""
        await self._run(math.inf, spare_orchestrators=False)

    async def run_if_stopped(self) -> None:
        """For a command, which must stop nobody. It waits only for leases to run out."""
        await self._run(2 * self._lease, spare_orchestrators=True)

    async def _run(self, seconds: float, *, spare_orchestrators: bool) -> None:
        ledger = await self._read()
        if ledger.earlier_format is None:
            return
        await self._retry(partial(refuse_flaws, self._scripts))
        await self._retry(partial(self._storage.check_unchanged, ledger.storage))

        self._quiet_since = time.monotonic()
        give_up_at = self._quiet_since + seconds
        while wait := await self._try_to_begin(spare_orchestrators):
            if time.monotonic() >= give_up_at:
                raise NotUpgraded(
                    f"This Redis holds a ledger in format {ledger.earlier_format}, and an earlier "
                    "release may still be using it, so nothing was changed. Stop that release's "
                    "workers and orchestrators, and try again."
                )
            self._tell(wait)
            await asyncio.sleep(_LOOK_SECONDS)

        self.status = "Upgrading the stored data."
        log.info("upgrade.migrating", from_format=ledger.earlier_format, to_format=FORMAT)
        await migrate(self._scripts.run_until_available, ledger.earlier_format)
        await self._retry(partial(note_replicas, self._scripts))
        log.info("upgrade.done", format=FORMAT)

    async def _try_to_begin(self, spare_orchestrators: bool) -> _Wait | None:
        try:
            ledger = await self._read()
            if ledger.has_begun or ledger.earlier_format is None:
                return None
            if wait := await self._find_old_work(ledger, spare_orchestrators):
                return wait
        except Unfit:
            raise
        except Unavailable:
            self._quiet_since = time.monotonic()
            return _Wait("Redis to answer")
        # The archive first. Its revisions only add, so the old release still runs if this fails.
        self.status = "Upgrading the stored data."
        await self._retry(partial(self._storage.upgrade, ledger.storage))
        begin = partial(self._scripts.run, _BEGIN_MIGRATION, running=ledger.running)
        return None if await self._retry(begin) else _Wait("an old worker to stop")

    async def _find_old_work(self, ledger: _Ledger, spare_orchestrators: bool) -> _Wait | None:
        holders: list[str] = []
        lapsed, runs, after = 0, 0, None
        while not ledger.listed:
            holders, more_lapsed, more_runs, after = await self._scripts.run(
                _FIND_LEASES, after=after
            )
            lapsed, runs = lapsed + more_lapsed, runs + more_runs
            if holders or not after:
                break
        if workers := frozenset(ledger.listed or holders):
            self._quiet_since = time.monotonic()
            some = count(len(workers), "old worker")
            return _Wait(f"{some} to {'stop' if ledger.listed else 'finish draining'}", workers)

        quiet = time.monotonic() - self._quiet_since
        # If Redis has just been away, a live worker renews within a tenth of a lease.
        if lapsed and quiet < self._lease / 5:
            return _Wait("an old worker that may yet renew its leases")
        # Not for ever: an old orchestrator may be kept until a new one is ready.
        if runs and quiet < _ORCHESTRATOR_DRAIN_SECONDS:
            return _Wait("the old orchestrators' model requests to end")
        if spare_orchestrators and ledger.seconds_since_sweep < self._lease / 2:
            return _Wait("the old orchestrators to stop")
        return None

    async def _read(self) -> _Ledger:
        return await self._scripts.run(_READ_FORMAT)

    def _tell(self, wait: _Wait) -> None:
        status = f"Waiting for {wait.what}, before upgrading the stored data to format {FORMAT}."
        if status != self.status or time.monotonic() >= self._told_at + _REMIND_SECONDS:
            self.status, self._told_at = status, time.monotonic()
            names = {"workers": sorted(wait.workers)[:_NAMES_LOGGED]} if wait.workers else {}
            log.warning("upgrade.waiting", detail=status, **names)

    async def _retry(self, step: Callable[[], Awaitable[_Result]]) -> _Result:
        """Redis and the database may be restarting as part of the same deploy."""
        give_up_at = time.monotonic() + self._scripts.settings.redis_start_seconds
        while True:
            try:
                return await step()
            except Unavailable as error:
                if isinstance(error, Unfit) or time.monotonic() >= give_up_at:
                    raise
            self._tell(_Wait("Redis, the database and the store to be usable"))
            await asyncio.sleep(_LOOK_SECONDS)
