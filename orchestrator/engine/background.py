"""An orchestrator's background work."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import structlog

from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.redis.errors import Outdated, Unavailable
from toolrelay.redis.signals import Signals
from toolrelay.ticks import next_tick

from ..alerts.receivers import Receiver
from ..alerts.watcher import Watcher
from ..providers import Models
from .archiver import Archiver
from .runner import Runner
from .step import Stepper
from .sweeper import sweep_forever
from .webhooks import WebhookSender

log = structlog.get_logger()

_FIRST_COMPARISON_SECONDS = 3

Routine = Callable[[], Coroutine[None, None, None]]
Chore = Callable[[], Awaitable[bool | None]]
"""Does a bounded piece of work, and says whether there may be more to do at once."""


@asynccontextmanager
async def run_engine(
    settings: Settings,
    ledger: Ledger,
    signals: Signals,
    models: Models,
    webhook_secrets: Mapping[str, bytes],
    alert_receivers: Sequence[Receiver],
) -> AsyncIterator[None]:
    # If Redis was restored, do not ask a model again for a run that has since ended.
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_FIRST_COMPARISON_SECONDS):
            await ledger.catch_up.compare()
    with signals.runs_ready() as ready:
        runner = Runner(settings, ledger, Stepper(settings, ledger, models), models.policy, ready)
        jobs: dict[str, Routine] = {
            "signals": signals.listen,
            "runs": runner.take_runs,
            "leases": runner.renew_leases,
            "sweep": partial(sweep_forever, settings, ledger, models, ready),
        }
        archiver = Archiver(ledger, ledger.archive)
        expire_every = min(settings.retention_seconds / 2, 30)
        chores: dict[str, tuple[Chore, float]] = {
            "comparison": (ledger.catch_up.compare, 0.5),
            "storage waits": (ledger.outages.wake_some, 0.5),
            "folders": (ledger.folders.delete_unused, 1),
            "archive requests": (ledger.archive_requests.serve_some, 0.2),
            "erasures": (ledger.eraser.erase_some, 0.5),
            "archive": (archiver.copy_some, 0.5),
            "expiry": (archiver.expire_some, expire_every),
            "journal": (ledger.journal.copy_some, 1),
            "journal's expiry": (ledger.journal.expire, 3600),
            "failures' expiry": (ledger.error_groups.expire_some, expire_every),
            "minutes": (ledger.long_stats.close_minutes, 30),
            "hours": (ledger.long_stats.close_hours, 30),
            "attempts' minutes": (ledger.attempt_stats.close_minute, 30),
            "builds": (ledger.builds.judge, 0.2),
        }
        if ledger.store:
            chores["store's probe"] = ledger.store.try_again, settings.lease_seconds / 3
        jobs |= {name: partial(_repeat, *chore) for name, chore in chores.items()}
        jobs |= Watcher(settings, ledger, alert_receivers).jobs()
        if settings.webhook_hosts:
            jobs["webhooks"] = WebhookSender(settings, ledger, webhook_secrets).deliver_forever
        tasks = [asyncio.create_task(_keep_running(name, job)) for name, job in jobs.items()]
        try:
            yield
        finally:
            await runner.drain()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def _repeat(chore: Chore, period: float) -> None:
    while True:
        with suppress(Unavailable):  # Whoever noticed the outage has logged it.
            while await chore():
                pass
        await next_tick(period)


async def _keep_running(name: str, job: Routine) -> None:
    """An orchestrator that answers HTTP while one of its jobs is dead would look healthy."""
    while True:
        try:
            return await job()
        except Outdated:
            return None  # The server has seen it too, and is stopping.
        except Exception:
            log.exception("job.crashed", job=name)
            await asyncio.sleep(1)
