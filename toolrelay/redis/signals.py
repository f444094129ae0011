"""Wakes this process's tasks when the ledger changes, over one subscription for all of them."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from ..config.settings import Settings
from .errors import Unavailable
from .primary import POLL_SECONDS, primary_at
from .transfer import TIMEOUT_SECONDS, new_connection

# The scripts publish on the same names: see core/keys.lua.
_READY = "tr:signal:ready"
_ATTENTION = "tr:signal:attention"
_EVENTS = "tr:signal:events:"

_PING_SECONDS = 2.0
_POLL_SECONDS = 0.5


class Signals:
    """A flag only says "look again". Clear it, then read the ledger, then wait on it.

    Every flag is also set when its channel is subscribed to, so nothing is missed in between,
    nor while Redis was away.
    """

    def __init__(self, settings: Settings) -> None:
        self._primary = primary_at(settings.redis_url.get_secret_value())
        self._flags: dict[str, dict[str, set[asyncio.Event]]] = {_READY: {}, _ATTENTION: {}}
        self._changed = asyncio.Event()

    def runs_ready(self) -> AbstractContextManager[asyncio.Event]:
        return self._watch(_READY, "")

    def attention(self, run_id: str) -> AbstractContextManager[asyncio.Event]:
        """Set when the run ends or needs a person."""
        return self._watch(_ATTENTION, run_id)

    def events(self, run_id: str) -> AbstractContextManager[asyncio.Event]:
        """Set when the run's trace grows."""
        return self._watch(_EVENTS + run_id, "")

    def expect_ready_run(self) -> None:
        """Call this just before making one: a claim then shares its round trip, and its fsync."""
        self._wake(_READY, None)

    def wake_all(self) -> None:
        for channel in self._flags:
            self._wake(channel, None)

    @contextmanager
    def _watch(self, channel: str, subject: str) -> Iterator[asyncio.Event]:
        if channel not in self._flags:
            self._changed.set()
        subjects = self._flags.setdefault(channel, {})
        flags = subjects.setdefault(subject, set())
        flags.add(flag := asyncio.Event())
        try:
            yield flag
        finally:
            flags.remove(flag)
            if not flags:
                del subjects[subject]
            if not subjects and channel.startswith(_EVENTS):
                del self._flags[channel]
                self._changed.set()

    def _wake(self, channel: str, subject: str | None) -> None:
        subjects = self._flags.get(channel, {})
        for flags in subjects.values() if subject is None else [subjects.get(subject, set())]:
            for flag in flags:
                flag.set()

    async def listen(self) -> None:
        """Serve the flags until cancelled."""
        while True:
            try:
                url = await self._primary.find()
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._listen_at(url))
                    tasks.create_task(self._fail_when_moved(url))
            except* (exceptions.OutOfMemoryError, exceptions.NoPermissionError):
                # A full Redis 8 refuses to subscribe, and so may a changed ACL. Runs go on: poll.
                self.wake_all()
                await asyncio.sleep(_POLL_SECONDS)
            except* (exceptions.RedisError, OSError, Unavailable):
                await asyncio.sleep(0.2)

    async def _fail_when_moved(self, url: str) -> None:
        while self._primary.sentinels:
            await asyncio.sleep(POLL_SECONDS)
            if self._primary.url() != url:
                raise ConnectionError

    async def _listen_at(self, url: str) -> None:
        redis = new_connection(url)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await redis.connect()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._receive(redis))
                tasks.create_task(self._subscribe(redis))
        finally:
            await redis.disconnect(nowait=True)

    async def _receive(self, redis: AbstractConnection) -> None:
        while True:
            async with asyncio.timeout(_PING_SECONDS + TIMEOUT_SECONDS):
                message = await redis.read_response()
            match message:
                case ["message", channel, subject]:
                    self._wake(channel, subject)
                case ["subscribe", channel, _]:
                    self._wake(channel, None)

    async def _subscribe(self, redis: AbstractConnection) -> None:
        subscribed: set[str] = set()
        while True:
            self._changed.clear()
            wanted = set(self._flags)
            commands = [("SUBSCRIBE", channel) for channel in wanted - subscribed]
            commands += [("UNSUBSCRIBE", channel) for channel in subscribed - wanted]
            # The ping's answer is how `_receive` tells a quiet connection from a dead one.
            await redis.send_packed_command(redis.pack_commands([*commands, ("PING",)]))
            subscribed = wanted
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_SECONDS):
                    await self._changed.wait()
