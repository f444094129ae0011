"""Taking Celery's messages on the control loop, for a pool that runs calls in this process.

Celery's consumer would cost as much as the rest of a short call, so here it only answers commands.
"""

import asyncio
import itertools
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import orjson
import structlog
from celery.concurrency.base import BasePool
from celery.worker import state
from celery.worker.control import inspect_command
from redis.exceptions import ResponseError

from toolrelay.config.settings import Settings
from toolrelay.ledger.work import (
    ASSIGNMENT_HEADER,
    BROKER_PREFIX,
    TASK_NAME,
    InlineAssignment,
    worker_queue,
)
from toolrelay.redis.connection import SharedConnection
from toolrelay.redis.errors import Unavailable
from toolrelay.redis.primary import primary_at

from .broker import MAX_POPPED, POP_SECONDS
from .intake import RECONNECT_SECONDS, Intake

log = structlog.get_logger()

Take = Callable[[str, InlineAssignment | None, Callable[[], None]], None]
"""Gets a call's id, its assignment if the message had one, and what to call when it is over."""


class InProcess:
    """A Celery pool that is given nothing. Each message goes to `take`."""

    pool_class: type = BasePool

    def __init__(self, take: Take) -> None:
        self.take = take

    def attach(self, pool: Any, hub: Any) -> None:
        pass


class InProcessIntake(Intake):
    def __init__(self, settings: Settings, pool: InProcess, *, name: str, **options: Any) -> None:
        super().__init__(settings, pool, name=name, **options)
        self._take = pool.take
        self._queue = worker_queue(name)
        self._redis = SharedConnection(primary_at(settings.redis_url.get_secret_value()))
        self._look_again = asyncio.Event()
        self._numbers = itertools.count()
        self._active: dict[int, tuple[str, float]] = {}
        self._popping: asyncio.Task[None] | None = None
        self._refusal = ""
        inspect_command(name="active", alias="dump_active")(self._on_active_command)

    def start(self) -> None:
        super().start()
        self._popping = asyncio.create_task(self._pop_until_closed())

    def wake(self) -> None:
        self._look_again.set()

    async def close(self) -> None:
        self._closing = True
        self.wake()
        if self._popping:
            await asyncio.wait([self._popping])

    def _vacancies(self) -> int:
        """For Celery's consumer."""
        return 0

    async def _pop_until_closed(self) -> None:
        try:
            while not self._closing:
                if (count := min(self._capacity() - self._under_way(), MAX_POPPED)) > 0:
                    for message in await self._pop(count):
                        self._deliver(message)
                else:
                    self._look_again.clear()
                    await self._look_again.wait()
        except Exception:
            log.exception("worker.intake_failed")
            self._drain("it can take no messages", 1)
        await self._redis.close()

    async def _pop(self, count: int) -> list[str]:
        try:
            reply = await self._redis.send(
                "BLMPOP", POP_SECONDS, 1, BROKER_PREFIX + self._queue, "RIGHT", "COUNT", count
            )
        except (Unavailable, ResponseError) as error:
            # Celery's consumer logs a connection that is lost or refused.
            if isinstance(error, ResponseError) and str(error) != self._refusal:
                self._refusal = str(error)
                log.warning("worker.refused", error=self._refusal)
            await asyncio.sleep(RECONNECT_SECONDS)
            return []
        self._refusal = ""
        return reply[1] if reply else []

    def _deliver(self, message: str) -> None:
        match _parsed(message):
            case {"headers": {"task": task, "id": str(call_id)} as headers} if task == TASK_NAME:
                number = next(self._numbers)
                self._active[number] = call_id, time.time()
                state.total_count[TASK_NAME] += 1
                self._take(call_id, headers.get(ASSIGNMENT_HEADER), partial(self._on_done, number))
            case _:
                log.warning("worker.message_unreadable", queue=self._queue)

    def _on_done(self, number: int) -> None:
        del self._active[number]
        self._look_again.set()

    def _on_active_command(self, _state: object, **_: object) -> Any:
        """On Celery's thread. The fields are those of Celery's own answer."""
        alike = {
            "name": TASK_NAME,
            "type": TASK_NAME,
            "kwargs": {},
            "hostname": self._celery.hostname,
            "acknowledged": True,
            "delivery_info": {"exchange": "", "routing_key": self._queue},
            "worker_pid": os.getpid(),
        }
        return [
            {"id": call_id, "args": [call_id], "time_start": taken_at, **alike}
            for call_id, taken_at in self._active.copy().values()
        ]


def _parsed(message: str) -> Any:
    try:
        return orjson.loads(message)
    except ValueError:
        return None
