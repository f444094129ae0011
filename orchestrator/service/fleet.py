"""Queues, workers, models, and the health of the whole fleet."""

import structlog

from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError
from toolrelay.ledger import Ledger
from toolrelay.records import Check, QueueInfo, SessionPage, WorkerInfo
from toolrelay.stats.models import ModelState
from toolrelay.stats.reader import Damage, QueueUser, Totals

from ..providers import Models
from ..telemetry.metrics import FleetMetrics, StorageState, read_metrics, read_storage
from .caller import WATCHERS, Caller, requires
from .doctor import Doctor
from .errors import NotFound
from .waiting import LongPolls

log = structlog.get_logger()


class Fleet:
    def __init__(
        self, settings: Settings, ledger: Ledger, models: Models, polls: LongPolls
    ) -> None:
        self._ledger = ledger
        self._models = models
        self._doctor = Doctor(settings, ledger, models, polls)

    async def is_ready(self) -> bool:
        """Whether Redis would take a write now. Anyone may ask, so this does not say why not."""
        try:
            await self._ledger.ping()
        except ToolrelayError:
            return False
        return True

    @requires("run")
    async def models(self, caller: Caller) -> list[str]:
        """The models file's names, or TOOLRELAY_MODEL, or else those that the server lists."""
        return await self._models.names()

    @requires("run")
    async def default_model(self, caller: Caller) -> str | None:
        return self._models.default

    @requires(*WATCHERS)
    async def troubled_models(self, caller: Caller) -> list[ModelState]:
        """The models that are down, or that runs wait for."""
        return [model for model in await self._ledger.stats.models() if model.down or model.waiting]

    @requires(*WATCHERS)
    async def queues(self, caller: Caller) -> list[QueueInfo]:
        return await self._ledger.stats.queues()

    @requires(*WATCHERS)
    async def queue(self, caller: Caller, name: str) -> QueueInfo:
        for queue in await self._ledger.stats.queues():
            if queue.name == name:
                return queue
        raise NotFound("There is no such queue: /v1/queues lists them.")

    @requires("operate")
    async def queue_users(self, caller: Caller, name: str) -> list[QueueUser]:
        users = await self._ledger.stats.queue_users(name)
        return [user for user in users if caller.viewer in (None, user[:2])]

    @requires("operate")
    async def forget_queue(self, caller: Caller, name: str) -> None:
        await self._ledger.catalog.forget(name)
        log.info("queue.forgotten", queue=name, by=caller.name)

    @requires(*WATCHERS)
    async def workers(self, caller: Caller) -> list[WorkerInfo]:
        return await self._ledger.catalog.workers()

    @requires("operate")
    async def sessions(
        self, caller: Caller, *, limit: int, worker: str | None = None, cursor: str | None = None
    ) -> SessionPage:
        return await self._ledger.sessions.page(
            viewer=caller.viewer, limit=limit, worker=worker, cursor=cursor
        )

    @requires("operate")
    async def drain_worker(self, caller: Caller, name: str) -> WorkerInfo:
        catalog = self._ledger.catalog
        worker = next((worker for worker in await catalog.workers() if worker.name == name), None)
        if not (worker and await catalog.drain(name, by=caller.name, tenant=caller.tenant)):
            raise NotFound("There is no such worker: `toolrelay workers` lists them.")
        log.info("worker.drain_requested", worker=name, by=caller.name)
        return worker.model_copy(update={"state": "draining"})

    @requires(*WATCHERS)
    async def totals(self, caller: Caller) -> Totals:
        return await self._ledger.stats.totals()

    @requires("operate")
    async def damaged(self, caller: Caller) -> list[Damage]:
        """The last few damaged records that were found within a day, newest first."""
        return await self._ledger.stats.damaged()

    @requires(*WATCHERS)
    async def storage(self, caller: Caller) -> StorageState:
        return await read_storage(self._ledger)

    @requires(*WATCHERS)
    async def metrics(self, caller: Caller) -> FleetMetrics:
        return await read_metrics(self._ledger)

    @requires("operate")
    async def doctor(self, caller: Caller) -> list[Check]:
        return await self._doctor.run_checks()
