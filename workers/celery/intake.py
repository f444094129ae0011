"""Celery's consumer, on a thread of its own: it blocks whenever it reconnects."""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

import structlog
from celery.app.utils import filter_hidden_settings
from celery.utils.serialization import jsonify
from celery.worker import state
from celery.worker.consumer import Consumer
from celery.worker.control import Panel, control_command, inspect_command
from celery.worker.request import Request
from redis.exceptions import AuthenticationError, ResponseError

from toolrelay.config.settings import Settings
from toolrelay.ledger.work import TASK_NAME, worker_queue

from .config import create_app
from .forking import run_task

log = structlog.get_logger()

_UNHEEDED_COMMANDS = {
    "revoke": "`toolrelay cancel`",
    "revoke_by_stamped_headers": "`toolrelay cancel`",
    "terminate": "`toolrelay cancel`",
    "rate_limit": "the tool's rate_limit, or `toolrelay pause`",
    "time_limit": "the tool's timeout",
    "add_consumer": "`toolrelay worker --queues`",
    "cancel_consumer": "`toolrelay pause`, or stop the worker",
}

RECONNECT_SECONDS = 0.25


class CeleryPool(Protocol):
    """`InProcess` or `Forking`."""

    pool_class: type

    def attach(self, pool: Any, hub: Any) -> None:
        """Take charge of Celery's instance of `pool_class`, before Celery starts it."""


def _refuse_command(name: str, remedy: str) -> None:
    """Celery's own handler would answer "ok", though the ledger decides what runs."""

    def refuse(_state: object, **_: object) -> Any:
        return {"error": f"toolrelay's workers do not take {name}. Use {remedy}."}

    Panel.data[name] = refuse


class Intake:
    """Takes a message only when the pool can start it."""

    def __init__(
        self,
        settings: Settings,
        pool: CeleryPool,
        *,
        name: str,
        concurrency: int,
        capacity: Callable[[], int],
        under_way: Callable[[], int],
        drain: Callable[[str, int], None],
    ) -> None:
        self.consuming = asyncio.Event()
        self._capacity = capacity
        self._under_way = under_way
        self._drain = drain
        self._loop = asyncio.get_running_loop()
        self._closing = False
        self._closed = asyncio.Event()

        app = create_app(settings, [worker_queue(name)])
        app.conf.broker_transport_options["vacancies"] = self._vacancies
        app.task(name=TASK_NAME, Request=_Request, shared=False)(run_task)
        control_command(name="shutdown")(self._on_shutdown_command)
        for command, remedy in _UNHEEDED_COMMANDS.items():
            _refuse_command(command, remedy)
        inspect_command(name="stats")(self._on_stats_command)
        self._celery: Any = app.WorkController(
            hostname=name,
            concurrency=concurrency,
            pool_cls=pool.pool_class,
            consumer_cls=_Consumer,
            ready_callback=lambda _: self._loop.call_soon_threadsafe(self.consuming.set),
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        pool.attach(self._celery.pool, self._celery.hub)

    def start(self) -> None:
        threading.Thread(target=self._run, name="celery", daemon=True).start()

    def wake(self) -> None:
        """Have the free slots counted again."""
        self._celery.hub.call_soon(_nothing)

    async def close(self) -> None:
        """Take no more. Returns when every message that was taken has become an attempt."""
        self._closing = True
        self.wake()
        await self._closed.wait()

    def _vacancies(self) -> int:
        # Celery forgets, when it reconnects, a message that a child has not yet acknowledged.
        taken = max(len(state.reserved_requests), under_way := self._under_way())
        if not self._closing:
            return self._capacity() - taken
        if taken == under_way and not self._closed.is_set():
            self._loop.call_soon_threadsafe(self._closed.set)
        return 0

    def _run(self) -> None:
        try:
            self._celery.start()
        finally:
            self._loop.call_soon_threadsafe(self._drain, "Celery's consumer stopped", 1)

    def _on_shutdown_command(self, _state: object, **_: object) -> Any:
        self._loop.call_soon_threadsafe(self._drain, "celery control shutdown", 0)
        return {"ok": "draining"}

    def _on_stats_command(self, _state: object, **_: object) -> Any:
        """Celery's own answer has the transport's options: the password, and a function."""
        stats = filter_hidden_settings(self._celery.stats())
        return jsonify(stats, unknown_type_filter=lambda value: type(value).__name__)


def _nothing() -> None:
    pass


class _Consumer(Consumer):
    _last_error = ""

    def ensure_connected(self, conn: Any) -> Any:
        """Try again at a short, even pace. Celery's pause grows to 30 s, with an error for each."""
        if self.restart_count:
            # Without a pause, Celery logs a traceback when it restarts five times in a second.
            time.sleep(RECONNECT_SECONDS)
        conn.ensure_connection(
            self._on_failed_try, interval_start=RECONNECT_SECONDS, interval_step=0
        )
        if self.restart_count:
            log.info("worker.reconnected")
        return conn

    def _on_failed_try(self, exc: Exception, _pause: float) -> None:
        """A Redis that is back but refuses may need a person, so say each new reason once."""
        if isinstance(exc, ResponseError | AuthenticationError) and str(exc) != self._last_error:
            self._last_error = str(exc)
            log.warning("worker.refused", error=self._last_error)

    def on_connection_error_after_connected(self, exc: BaseException) -> None:
        self._last_error = str(exc)
        log.warning("worker.disconnected", error=self._last_error)
        connection: Any = self.connection
        self.connection = None
        connection.collect(socket_timeout=RECONNECT_SECONDS)


class _Request(Request):
    def acknowledge(self) -> None:
        """Redis forgot the message when it was popped, so this is only Kombu's bookkeeping."""
        self.message.ack()
        self.acknowledged = True

    def on_failure(self, *_: Any, **__: Any) -> None:
        """A child died. The attempt has heard so already, and has told the ledger."""
        state.task_ready(self)
