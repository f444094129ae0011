"""One Redis connection, shared by all the tasks of an event loop."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

from redis import exceptions

from ..errors import ToolrelayError
from .errors import TooFewReplicas, Unavailable
from .primary import Primary
from .transfer import Wire, Word

Send = Callable[..., Awaitable[Any]]
"""Sends one command, given as its words, and gives Redis's reply."""

REPLAY_SECONDS = 1
"""After this long, a command is not sent again, since its run could have left for the archive."""
_MAX_BATCH_BYTES = 2**20
# One command holds Redis until it ends, so only so much is joined into one.
_MAX_JOINED = 32
_MAX_JOINED_BYTES = 256 * 1024
_MIN_BYTES = 4096
"""What any call counts as, for its reply."""
_NO_FUNCTION = "Function not found"
# WAIT counts only what its own connection has sent to the replicas, and a replay that changes
# nothing has sent nothing. This always goes to them, costs no fsync, and is taken by a full Redis.
_REPLICATED: list[Word] = ["PUBLISH", "tr:signal:replicas", ""]


class Wait(NamedTuple):
    """How many replicas must have each batch before it is answered, and how long they get."""

    replicas: int
    milliseconds: int


@dataclass(slots=True)
class _Command:
    words: list[Word]
    replies: list[asyncio.Future[Any]]
    size: int
    function: str | None = None
    """For an FCALL, which has one argument and one reply for each of its callers."""

    def answer(self, value: object) -> None:
        values = value if self.function and isinstance(value, list) else repeat(value)
        for reply, own in zip(self.replies, values, strict=False):
            if reply.done():
                continue
            if isinstance(own, Exception):
                reply.set_exception(own)
            else:
                reply.set_result(own)

    def has_room_for(self, function: str, size: int) -> bool:
        return (
            self.function == function
            and len(self.replies) < _MAX_JOINED
            and self.size + size <= _MAX_JOINED_BYTES
        )


class SharedConnection:
    """Sends the commands of concurrent tasks together, in the order in which they were given.

    A batch costs one round trip and, under `appendfsync always`, one fsync. It connects at its
    first command, and calls `prepare` on each new connection.
    """

    def __init__(
        self,
        primary: Primary,
        prepare: Callable[[Send], Awaitable[None]] | None = None,
        wait: Wait | None = None,
    ) -> None:
        self._primary = primary
        self._prepare = prepare
        self._wait = wait
        self._replicated_until = 0
        """Redis's time at the last WAIT that succeeded since this connected."""
        self._url: str | None = None
        self._wire: Wire | None = None
        self._waiting: deque[_Command] = deque()
        self._joinable: _Command | None = None
        self._sender: asyncio.Task[None] | None = None

    def send(self, *words: Word, reply_bytes: int = 0) -> asyncio.Future[Any]:
        """Every command must be safe to replay: one whose connection broke is sent once more."""
        reply = asyncio.get_running_loop().create_future()
        self._add(_Command(list(words), [reply], max(reply_bytes, _MIN_BYTES)))
        return reply

    def call(self, function: str, argument: bytes, reply_bytes: int = 0) -> asyncio.Future[Any]:
        """Like `send`, for one of the library's functions. Neighbours become one command."""
        command, size = self._joinable, max(len(argument), reply_bytes, _MIN_BYTES)
        if not command or not command.has_room_for(function, size):
            self._add(command := _Command(["FCALL", function, 0], [], 0, function))
        command.words.append(argument)
        command.size += size
        command.replies.append(reply := asyncio.get_running_loop().create_future())
        return reply

    def _add(self, command: _Command) -> None:
        self._waiting.append(command)
        self._joinable = command
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_waiting())

    async def close(self) -> None:
        if self._sender is not None:
            self._sender.cancel()
            await asyncio.wait([self._sender])
        self._fail_waiting(Unavailable("The connection to Redis was closed."))
        await self._disconnect()

    async def _disconnect(self) -> None:
        wire, self._wire = self._wire, None
        if wire:
            await wire.close()

    def _has_moved(self) -> bool:
        return self._url != self._primary.url()

    async def _connect(self) -> Wire:
        await self._disconnect()
        self._replicated_until = 0  # It may be another server now.
        self._url = await self._primary.find()
        self._wire = wire = Wire(self._url, self._has_moved)
        try:
            await wire.open()
            if self._prepare:
                await self._prepare(partial(_send_alone, wire))
        except BaseException:
            await self._disconnect()
            raise
        return wire

    async def _send_waiting(self) -> None:
        replayed, sent_at = False, 0.0
        while self._waiting:
            wire = self._wire
            reused = wire if wire and wire.is_open and not self._has_moved() else None
            try:
                wire = reused or await self._connect()
                if replayed and time.monotonic() > sent_at + REPLAY_SECONDS:
                    raise ConnectionError("the connection broke")
                sent_at, batch = time.monotonic(), self._next_batch()
                if self._wait:
                    await self._exchange_and_wait(wire, batch, self._wait)
                else:
                    await wire.exchange(batch, self._answer_next)
            except ToolrelayError as error:
                replayed = False
                self._fail_waiting(error)
            except (exceptions.RedisError, OSError) as error:
                await self._disconnect()
                # A connection that died while idle says nothing about Redis as it is now.
                if reused and not replayed and not isinstance(error, TimeoutError):
                    replayed = True
                else:
                    replayed = False
                    self._fail_waiting(self._primary.explain(error))
            else:
                replayed = False

    def _next_batch(self) -> list[list[Word]]:
        self._joinable = None
        batch: list[list[Word]] = []
        size = 0
        for command in self._waiting:
            size += command.size
            if batch and size > _MAX_BATCH_BYTES:
                break
            batch.append(command.words)
        return batch

    def _answer_next(self, reply: object) -> None:
        _check_connection(reply)
        self._waiting.popleft().answer(reply)

    async def _exchange_and_wait(self, wire: Wire, batch: list[list[Word]], wait: Wait) -> None:
        commands: list[list[Word]] = [*batch, ["TIME"], _REPLICATED, ["WAIT", *wait]]
        *values, now, marked, replicas = await _ask(wire, commands)
        for reply in (now, marked, replicas):
            if isinstance(reply, Exception):
                raise reply
        if replicas < wait.replicas:
            why = (
                f"Redis at {self._primary.address} has {replicas} of the {wait.replicas} replicas "
                "that each change waits for: bring the others back, or lower "
                "TOOLRELAY_REDIS_WAIT_REPLICAS if they are gone for good."
            )
            values = [
                [TooFewReplicas(why, reply, self._replicated_until) for reply in value]
                if isinstance(value, list)
                else TooFewReplicas(why)
                for value in values
            ]
        else:
            self._replicated_until = int(now[0]) * 1000 + int(now[1]) // 1000
        for value in values:
            self._waiting.popleft().answer(value)

    def _fail_waiting(self, why: Exception) -> None:
        self._joinable = None
        while self._waiting:
            self._waiting.popleft().answer(why)


def _check_connection(reply: object) -> None:
    """Raise a reply that calls for a new connection, as from a Redis that is demoted or flushed."""
    if isinstance(reply, Exception) and (
        not isinstance(reply, exceptions.ResponseError)
        or isinstance(reply, exceptions.ReadOnlyError)
        or str(reply) == _NO_FUNCTION
    ):
        raise reply


async def _ask(wire: Wire, commands: list[list[Word]]) -> list[Any]:
    replies: list[Any] = []

    def keep(reply: object) -> None:
        _check_connection(reply)
        replies.append(reply)

    await wire.exchange(commands, keep)
    return replies


async def _send_alone(wire: Wire, *words: Word) -> Any:
    [reply] = await _ask(wire, [list(words)])
    if isinstance(reply, Exception):
        raise reply
    return reply
