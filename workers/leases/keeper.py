"""The worker's side of keeping leases, on its control loop."""

import asyncio
import shutil
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import closing, suppress
from typing import Any, NamedTuple, Protocol

import structlog

from toolrelay.ledger import Ledger
from toolrelay.ledger.work import Lease
from toolrelay.records import Progress
from toolrelay.redis.errors import Outdated

from .. import framing
from ..timing import Timing
from .companion import Companion
from .renewal import News, load_in, renew_all
from .table import Stage

log = structlog.get_logger()

_MAX_FAILED_COMPANIONS = 3


class Holder(Protocol):
    """An attempt, as its lease sees it."""

    def take_progress(self) -> Progress | None: ...

    def on_cancelled(self) -> None: ...

    def on_revoked(self) -> None: ...


class _Held(NamedTuple):
    call_id: str
    holder: Holder
    place: int


class Leases:
    def __init__(
        self,
        ledger: Ledger,
        companion: Companion,
        *,
        register: Callable[[], Awaitable[None]],
        give_up: Callable[[str], None],
        on_draining: Callable[[], None],
    ) -> None:
        self._ledger = ledger
        self._companion = companion
        self._table = companion.table
        self._register = register
        self._give_up = give_up
        self._on_draining = on_draining
        self._interval = Timing(companion.brief.settings.lease_seconds).renewal
        self._held: dict[str, _Held] = {}
        self._sending: dict[str, asyncio.Future[None]] = {}
        self._unlisted = False
        self._slots_changed = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        self._launch(self._follow_companions())
        # One loop for each, because any that talks to Redis may wait for long.
        self._launch(self._repeat(self._interval / 2, self._show_life))
        self._launch(self._repeat(self._interval / 2, self._stand_in))
        self._launch(self._repeat(self._interval / 2, self._list_again))
        self._launch(self._repeat(0, self._send_slots))
        self._launch(self._repeat(self._interval, lambda: self.send_progress(self._held)))

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._companion.end()
        shutil.rmtree(self._companion.brief.scratch, ignore_errors=True)

    def keep_listed(self, listed: bool) -> None:
        self._table["listed"] = listed

    def report_slots(self, *, capacity: int, stuck: int) -> None:
        """The ledger hears of a change at once, since it places calls by these."""
        if (capacity, stuck) != (self._table["capacity"], self._table["stuck"]):
            self._table["capacity"], self._table["stuck"] = capacity, stuck
            self._slots_changed.set()

    def hold(self, call_id: str, token: str, holder: Holder) -> None:
        """Have this token renewed until it is dropped."""
        self._held[token] = _Held(call_id, holder, self._table.add(call_id, token))

    def set_timeout(self, token: str, timeout: float) -> None:
        self._table.set_timeout(self._held[token].place, time.monotonic() + timeout)

    def mark(self, token: str, stage: Stage) -> None:
        """From any thread, so that a tool's return is recorded without the control loop."""
        if held := self._held.get(token):
            self._table.mark(held.place, stage)

    def drop(self, token: str) -> None:
        self._sending.pop(token, None)
        if held := self._held.pop(token, None):
            self._table.remove(held.place)

    async def confirm(self, token: str) -> None:
        """Ask the ledger about one lease now, and stop its holder if it has been taken away."""
        await self._renew([Lease(self._held[token].call_id, token)])

    async def send_progress(self, tokens: Iterable[str]) -> None:
        """Progress is the user's text, so it goes over the worker's own connection."""
        held = {token: self._held[token] for token in tokens if token in self._held}
        # A report that is still on its way could otherwise arrive after its call has ended.
        if earlier := {s for token in held if (s := self._sending.get(token)) and not s.done()}:
            await asyncio.wait(earlier)
        reports = [
            Lease(lease.call_id, token, progress)
            for token, lease in held.items()
            if (progress := lease.holder.take_progress())
        ]
        if reports:
            sending = asyncio.ensure_future(self._renew(reports))
            self._sending.update((r.token, sending) for r in reports if r.token in self._held)
            await sending

    def hurry_progress(self, token: str) -> None:
        self._launch(self.send_progress([token]))

    async def _renew(self, leases: list[Lease]) -> None:
        renewal = await self._ledger.attempts.renew(leases)
        self._act_on(News(renewal.cancelled, renewal.revoked))

    def _act_on(self, news: News) -> None:
        self._unlisted |= news.unlisted
        if news.draining:
            self._on_draining()
        for token in news.revoked & self._held.keys():
            self._held[token].holder.on_revoked()
        for token in news.cancelled & self._held.keys():
            self._held[token].holder.on_cancelled()

    async def _show_life(self) -> None:
        self._table["worker_seen"] = time.monotonic()

    async def _stand_in(self) -> None:
        """Renew from here while the companion is late: dead, frozen, or cut off from Redis."""
        if time.monotonic() - self._table["renewed_at"] > 1.5 * self._interval:
            settings, worker, *_ = self._companion.brief
            self._act_on(await renew_all(self._ledger, self._table, settings, worker))

    async def _send_slots(self) -> None:
        await self._slots_changed.wait()
        self._slots_changed.clear()
        if self._table["listed"]:
            load = load_in(self._table, busy=len(self._held))
            await self._ledger.catalog.heartbeat(self._companion.brief.worker, load)

    async def _list_again(self) -> None:
        if self._unlisted and self._table["listed"]:
            await self._register()
            self._unlisted = False

    async def _follow_companions(self) -> None:
        failures = 0
        while failures < _MAX_FAILED_COMPANIONS:
            started_at = time.monotonic()
            await self._listen()
            self._companion.end()
            log.warning("worker.companion_died")
            failures = 0 if self._table["renewed_at"] > started_at else failures + 1
            try:
                self._companion = self._companion.replace()
            except OSError:
                log.exception("worker.companion_failed")
                break
        self._give_up("the process that renews its leases cannot be kept running")

    async def _listen(self) -> None:
        """Act on the companion's news, until it dies."""
        reader, writer = await asyncio.open_unix_connection(sock=self._companion.link)
        with closing(writer), suppress(EOFError, OSError):
            while True:
                self._act_on(await framing.receive(reader))

    async def _repeat(self, seconds: float, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await work()
            except Outdated as error:
                self._give_up(str(error))
            except Exception:  # The calls under way depend on the next try.
                log.exception("worker.renewal_failed")
            await asyncio.sleep(seconds)

    def _launch(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
