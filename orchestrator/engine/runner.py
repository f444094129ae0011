"""Takes ready runs from the ledger, and holds their leases while each makes one step."""

import asyncio
from contextlib import suppress

import structlog

from toolrelay.config.settings import Settings
from toolrelay.errors import StorageUnavailable
from toolrelay.ledger import Ledger
from toolrelay.ledger.model_waits import ModelPolicy
from toolrelay.ledger.snapshot import Snapshot
from toolrelay.ledger.turns import ClaimedRun
from toolrelay.redis.errors import NotFound, Outdated, Unavailable
from toolrelay.ticks import next_tick

from .step import Stepper

log = structlog.get_logger()

# Small enough that a burst is shared among orchestrators, and that workers get the first runs'
# calls while the later runs are still being asked for.
_CLAIM_BATCH = 8
_MAX_ENDINGS = 64
_DRAIN_SECONDS = 5


class Runner:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        stepper: Stepper,
        policy: ModelPolicy,
        ready: asyncio.Event,
    ) -> None:
        """`ready` is set whenever there may be a run to take."""
        self._concurrency = settings.model_concurrency
        self._renew_every = min(1.0, settings.lease_seconds / 4)
        self._ledger = ledger
        self._stepper = stepper
        self._policy = policy
        self._ready = ready
        self._asking = 0
        """How many of the steps ask a model. Only those need one of its slots."""
        self._steps: dict[asyncio.Task[None], ClaimedRun] = {}
        self._draining = False

    async def take_runs(self) -> None:
        while await self._ready.wait():
            self._ready.clear()
            asking = min(self._concurrency - self._asking, _CLAIM_BATCH)
            endings = min(_MAX_ENDINGS - len(self._steps) + self._asking, _CLAIM_BATCH)
            if self._draining or max(asking, endings) <= 0:
                continue
            claims = await self._ledger.turns.claim(asking, endings=endings, policy=self._policy)
            catalog = await self._ledger.catalog.as_of(claims.catalog_revision)
            for run in claims.runs:
                step = asyncio.create_task(self._step(run, catalog))
                self._steps[step] = run
                self._asking += run.asking is not None
                step.add_done_callback(self._forget)
            if claims.more:
                self._ready.set()

    async def renew_leases(self) -> None:
        """Also how a step learns that its run was cancelled, timed out or taken over."""
        while True:
            await next_tick(self._renew_every)
            if held := dict(self._steps):
                lost = await self._ledger.turns.renew(list(held.values()))
                for step, run in held.items():
                    if (run.id, run.token) in lost and not self._stepper.is_committing(run):
                        step.cancel()

    async def drain(self) -> None:
        """Let the steps under way finish for a moment, and give the slow ones' runs back."""
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await asyncio.sleep(0.05)  # A claim that is in flight.
                while self._steps:
                    await asyncio.wait(list(self._steps))
        unfinished = dict(self._steps)
        for step in unfinished:
            step.cancel()
        with suppress(Unavailable, Outdated):  # Their leases lapse instead.
            await asyncio.gather(*map(self._ledger.turns.release, unfinished.values()))

    async def _step(self, run: ClaimedRun, catalog: Snapshot) -> None:
        structlog.contextvars.bind_contextvars(run_id=run.id, iteration=run.iterations + 1)
        try:
            try:
                await self._stepper.step(await self._ledger.turns.load(run), catalog)
            except StorageUnavailable as error:
                log.info("run.waiting", waiting_for=error.kind)
                await self._ledger.turns.park(run, error.kind)
        except (Outdated, NotFound):  # A newer orchestrator, or the sweep, will see to the run.
            log.info("run.lease_lost")
        except Exception:
            log.exception("run.crashed")
            why = "toolrelay met an error of its own: the orchestrator's log has the traceback."
            await self._stepper.fail(run, "internal_error", why)

    def _forget(self, step: asyncio.Task[None]) -> None:
        if self._asking >= self._concurrency or len(self._steps) - self._asking >= _MAX_ENDINGS:
            self._ready.set()
        self._asking -= self._steps.pop(step).asking is not None
