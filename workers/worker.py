"""A worker's life on the control loop: start, stay listed, drain."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog

from toolrelay.config.settings import Settings
from toolrelay.gc_tuning import tune_gc
from toolrelay.ledger import Ledger
from toolrelay.ledger.work import InlineAssignment
from toolrelay.records import WorkerInfo
from toolrelay.redis.errors import Outdated, Unavailable
from toolrelay.tools.loading import Toolbox

from .attempt.inbox import TURN_SECONDS
from .attempt.runner import AttemptRunner
from .attempt.stops import Stop
from .attempt.worker_state import WorkerState
from .celery.broker import POP_SECONDS
from .celery.in_process import InProcessIntake
from .celery.intake import Intake
from .health import mark_listed
from .leases.companion import Companion
from .leases.keeper import Leases
from .offer import Offer
from .pools.async_pool import AsyncPool
from .pools.interface import ChildLimits, Job, Pool
from .pools.prefork import PreforkPool
from .probe import with_probe
from .processes import kill_own_programs
from .sessions.homes import find_homes
from .sessions.keeper import SessionKeeper
from .stopping import Drain, Resident
from .timing import LIFESPAN_EXIT_SECONDS, TAKE_UP_SECONDS, Timing

log = structlog.get_logger()

_STORAGE_CHECK_SECONDS = 2.0
_IDLE_CHECK_SECONDS = 0.25
_FAREWELL_SECONDS = 2.0
"""How long a leaving worker waits for each answer from Redis, which may be down."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The command's options, with their defaults filled in."""

    name: str
    build: str
    queues: Sequence[str]
    pool: str
    concurrency: int
    child_limits: ChildLimits
    drain_timeout: float | None
    exit_when_idle: float | None


class Worker:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        toolbox: Toolbox,
        companion: Companion,
        options: Options,
    ) -> None:
        name, queues = options.name, options.queues
        self._catalog = ledger.catalog
        self._storage = ledger.storage
        self._health_file = settings.health_file
        self._drain = Drain(options.drain_timeout)
        self._exit_when_idle = options.exit_when_idle
        self._timing = timing = Timing(settings.lease_seconds)
        self._offer = offer = Offer(toolbox, queues, max_result_bytes=settings.max_result_bytes)
        self._attempts: dict[AttemptRunner, asyncio.Task[None]] = {}
        self._slots_held = 0
        self._changed = asyncio.Event()
        self._residents: list[Resident] = []
        self._busy_at = 0.0
        self._stuck = 0

        self._leases = Leases(
            ledger,
            companion,
            register=self._register,
            give_up=self._retire,
            on_draining=self._on_drain_requested,
        )
        self._worker_state = WorkerState(
            worker=name,
            specs=offer.specs,
            versions=offer.versions,
            ledger=ledger.attempts,
            leases=self._leases,
            timing=timing,
            scratch=companion.brief.scratch,
            start=self._start_attempt,
            batch_job=lambda job: self._pool.batch_job(job),
            on_lingering=self._on_lingering,
            on_hung=lambda tool: self._retire(f"a call of {tool} will not stop"),
        )
        self._pool: Pool
        intake: type[Intake]
        if options.pool == PreforkPool.name:
            intake = Intake
            self._pool = PreforkPool(
                self,
                with_probe(toolbox, name),
                concurrency=options.concurrency,
                max_result_bytes=settings.max_result_bytes,
                limits=options.child_limits,
                other_loops=[offer.mcp.runtime.loop] if offer.mcp else [],
            )
        else:
            intake = InProcessIntake
            self._pool = AsyncPool(
                self,
                with_probe(toolbox, name),
                concurrency=options.concurrency,
                max_result_bytes=settings.max_result_bytes,
                hook_timeout=timing.hook_timeout,
            )
        self._sessions = None
        if home_of := find_homes(toolbox, self._pool, offer.mcp, settings.max_result_bytes):
            self._sessions = SessionKeeper(
                name, ledger.sessions, home_of, timing=timing, drain_timeout=options.drain_timeout
            )
            self._residents.append(self._sessions)
        self._intake = intake(
            settings,
            self._pool.celery,
            name=name,
            concurrency=self._pool.concurrency,
            capacity=lambda: self._pool.capacity,
            under_way=lambda: self._slots_held,
            drain=self.drain,
        )
        self._info = WorkerInfo(
            name=name,
            build=options.build,
            queues=list(queues),
            pool=self._pool.name,
            concurrency=self._pool.concurrency,
            tools=[],
            started_at=datetime.now(UTC),
        )

    async def run(self) -> int:
        """Serve until told to drain, and give the exit code."""
        tune_gc()
        self._leases.start()
        following = asyncio.create_task(self._follow_storage())
        if mcp := self._offer.mcp:
            mcp.runtime.start()
        try:
            await _first(self._start(), self._drain.begun.wait())
            await _first(self._follow_offer(), self._leave_when_idle(), self._drain.begun.wait())
            await self._wind_down()
        finally:
            following.cancel()
            if self._sessions:
                await self._sessions.stop()
            stops = [self._pool.stop, *([mcp.stop] if mcp else [])]
            await asyncio.gather(*(stop(LIFESPAN_EXIT_SECONDS) for stop in stops))
            if self._attempts:  # Their permits are about to lapse, so their programs must end.
                kill_own_programs()
            self._leases.close()
            mark_listed(self._health_file, 0)
        log.info("worker.stopped", worker=self._info.name, exit_code=self._drain.exit_code)
        return self._drain.exit_code

    def take(
        self,
        call_id: str,
        job: Job,
        done: Callable[[], object],
        inline: InlineAssignment | None = None,
    ) -> None:
        def free_slot() -> None:
            self._slots_held -= 1
            done()

        self._slots_held += 1
        own = self._sessions.beside(job) if self._sessions else job
        attempt = AttemptRunner(call_id, inline, own, self._worker_state, free_slot, job)
        self._start_attempt(call_id, attempt)

    def _start_attempt(self, call_id: str, attempt: AttemptRunner) -> None:
        self._attempts[attempt] = asyncio.create_task(self._attempt(call_id, attempt))

    def on_capacity(self) -> None:
        self._report_slots()
        self._intake.wake()

    def drain(self, reason: str, code: int) -> None:
        """Take no more calls, and exit with `code`, which is 0 unless the worker is broken."""
        self._stop_taking_calls(reason, code)
        self._drain.start_clock(faulty=code != 0)
        self._worker_state.stops_routinely = self._drain.is_routine

    def on_signal(self, name: str) -> None:
        self._drain.note_signal()
        self.drain(name, 0)

    def _on_drain_requested(self) -> None:
        if not self._drain.begun.is_set():
            self.drain("requested", 0)

    def _retire(self, reason: str) -> None:
        """Exit to be restarted. The running calls are healthy, so they get all their time."""
        self._stop_taking_calls(reason, 1)

    def _stop_taking_calls(self, reason: str, code: int) -> None:
        if not self._drain.begun.is_set():
            say = log.error if code else log.info
            say("worker.draining", reason=reason, calls=len(self._attempts))
            self._worker_state.draining, self._info.state = True, "draining"
            self._drain.exit_code = code
            self._drain.begun.set()

    async def _start(self) -> None:
        if self._offer.mcp:
            await self._offer.mcp.listed()
        self._intake.start()
        await self._pool.start()
        await self._intake.consuming.wait()
        self.on_capacity()
        await self._warn_of_namesake()
        await self._register()
        self._leases.keep_listed(True)
        info = self._info
        log.info(
            "worker.ready",
            worker=info.name,
            build=info.build,
            queues=info.queues,
            pool=info.pool,
            concurrency=info.concurrency,
            tools=len(self._offer.published),
        )

    async def _warn_of_namesake(self) -> None:
        """Only a warning, since one that has just been killed is still listed."""
        with suppress(Unavailable, Outdated):
            listed = await self._catalog.workers()
            if any(each.name == self._info.name and each.state != "draining" for each in listed):
                log.warning(
                    "worker.name_in_use",
                    worker=self._info.name,
                    advice="Unless the other has just died, give each its own --name. Two workers "
                    "of one name count as one, and lose their sessions.",
                )

    async def _follow_offer(self) -> None:
        while await self._offer.changed.wait() and not self._drain.begun.is_set():
            await self._register()

    async def _leave_when_idle(self) -> None:
        if (seconds := self._exit_when_idle) is None:
            await self._drain.begun.wait()
            return None
        self._busy_at = time.monotonic()
        while True:
            await asyncio.sleep(_IDLE_CHECK_SECONDS)
            if self._attempts or not all(resident.is_idle for resident in self._residents):
                self._busy_at = time.monotonic()
            elif time.monotonic() - self._busy_at >= seconds:
                with suppress(Outdated):  # The next heartbeat meets it too.
                    if await self._catalog.begin_drain(self._info, if_idle=True):
                        return self.drain(f"idle for {seconds:g} s", 0)

    async def _follow_storage(self) -> None:
        """`toolrelay migrate` takes effect without a restart."""
        while True:
            await asyncio.sleep(min(self._timing.lease / 2, _STORAGE_CHECK_SECONDS))
            try:
                with suppress(Unavailable):
                    await self._storage.check()
            except Outdated as error:
                return self._retire(str(error))

    async def _register(self) -> None:
        self._offer.changed.clear()
        self._info.problems = self._offer.problems
        try:
            withdrawn = await self._catalog.register(
                self._info, self._offer.published, capacity=self._capacity, take_up=TAKE_UP_SECONDS
            )
        except Outdated as error:
            self._retire(str(error))
        else:
            mark_listed(self._health_file, 0 if withdrawn else self._timing.lease)

    async def _attempt(self, call_id: str, attempt: AttemptRunner) -> None:
        try:
            await attempt.run()
        except Outdated as error:  # The sweep sends the call again, for a newer worker.
            self._retire(str(error))
        except Exception:  # The sweep recovers the call, as if this worker had died.
            log.exception("worker.attempt_failed", call_id=call_id)
            if attempt.has_slot:
                attempt.kill()
        del self._attempts[attempt]
        self._busy_at = time.monotonic()
        self._changed.set()
        if attempt.has_slot:
            attempt.free_slot()

    def _on_lingering(self) -> None:
        self._changed.set()
        self._stuck = len({each.batch or each for each in self._attempts if each.lingering})
        self._report_slots()
        if self._stuck >= self._pool.concurrency:
            self.drain("every slot is held by a tool that will not stop", 1)

    @property
    def _capacity(self) -> int:
        return max(self._pool.capacity - self._stuck, 0)

    def _report_slots(self) -> None:
        self._leases.report_slots(capacity=self._capacity, stuck=self._stuck)

    async def _wind_down(self) -> None:
        time_up = self._drain.time_up.wait
        announcing = asyncio.create_task(self._announce_drain())
        await _first(asyncio.gather(*(each.wind_down() for each in self._residents)), time_up())
        closing = asyncio.gather(asyncio.shield(announcing), self._intake.close())
        await _first(closing, timeout=POP_SECONDS + _FAREWELL_SECONDS)
        # A call that outlasts this has ended, and cannot be reported, as when Redis is down.
        longest = max(spec.timeout for spec in self._offer.specs.values())
        await _first(self._all_reported(), time_up(), timeout=longest + self._timing.give_up)
        for attempt in self._attempts:
            attempt.stop(Stop.DRAINED if self._drain.is_routine else Stop.SHUTDOWN)
        await _first(self._all_reported(), self._reports_stall())
        announcing.cancel()
        await _first(self._deregister(), timeout=_FAREWELL_SECONDS)

    async def _announce_drain(self) -> None:
        with suppress(Outdated):
            await self._catalog.begin_drain(self._info)

    async def _reports_stall(self) -> None:
        """Returns when no attempt has ended for a while. Over a slow link, they end one by one."""
        left = None
        while left != (left := len(self._attempts)):
            for _ in range(math.ceil((self._timing.grace + _FAREWELL_SECONDS) / TURN_SECONDS)):
                await asyncio.sleep(TURN_SECONDS)

    async def _deregister(self) -> None:
        self._leases.keep_listed(False)
        with suppress(Unavailable, Outdated):  # The listing then lapses within a lease.
            await self._catalog.deregister(self._info.name, self._info.started_at)

    async def _all_reported(self) -> None:
        while not all(attempt.lingering for attempt in self._attempts):
            self._changed.clear()
            await self._changed.wait()


async def _first(*awaitables: Awaitable[object], timeout: float | None = None) -> None:
    """Wait until one is done or the time is up, and cancel the others."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    done, pending = await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)
    for task in done:
        task.result()
