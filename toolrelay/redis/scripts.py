"""Runs the ledger's Lua scripts, each on the connection that suits its size."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, overload

import orjson
from pydantic_core import from_json
from redis import exceptions

from ..config.settings import Settings
from ..jsontext import dumps
from .connection import SharedConnection
from .errors import (
    Conflict,
    Full,
    NotUpgraded,
    Outdated,
    ScriptFailed,
    TooFewReplicas,
    Unavailable,
    not_found,
)
from .library import FORMAT, ensure_loaded, library
from .primary import primary_at
from .refusals import is_refusal
from .replicated import RELIED_ON, Replicated
from .replies import Reply, Script
from .shown import READS, latest_shown

FULL = (
    "Redis is near its memory limit. `toolrelay doctor` shows whether ended runs are reaching the "
    "database. Raise its `maxmemory`, or keep files out of it: set TOOLRELAY_STORE_URL."
)
ADMIT_BELOW_MEMORY_SHARE = 0.8
"""The rest is for the runs already accepted to finish in."""

# These carry no payloads, and have a connection to themselves, so that load cannot delay them.
_LEASE_SCRIPTS = {"renew_calls", "renew_runs", "renew_worker", "sweep"}
# An argument or a query's reply above these sizes goes on the connection for bulk.
_MAX_SMALL_ARGUMENT = 32 * 1024
_MAX_SMALL_REPLY = 64 * 1024
_BULK_REPLY = 256 * 1024
"""What a large reply counts as in a batch, since its size is not known beforehand."""

_Answer = TypeVar("_Answer")


def present(**fields: object) -> dict[str, object]:
    """Leave out what is None: in Lua, JSON's null is a true value."""
    return {name: value for name, value in fields.items() if value is not None}


def ms(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def _read(script: str, reply: Any) -> Any:
    return script.read(reply) if isinstance(script, Script) else reply


class Scripts:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.primary = primary = primary_at(settings.redis_url.get_secret_value())
        self.redis = SharedConnection(primary, ensure_loaded)
        self._leases = SharedConnection(primary, ensure_loaded)
        self._bulk = SharedConnection(primary, ensure_loaded)
        self._replicated: Replicated | None = None
        self.wanted_replicas = 0
        """How many replicas must have a change before it is relied on. replicas.py may raise it."""
        chosen = settings.redis_wait_replicas
        if wanted := (1 if primary.sentinels else 0) if chosen is None else chosen:
            self.wait_for_replicas(wanted)
        self._lease = ms(settings.lease_seconds)

    def wait_for_replicas(self, count: int) -> None:
        """Called at most once."""
        self.wanted_replicas = count
        self._replicated = Replicated(
            self.primary, ensure_loaded, count, self.settings.lease_seconds
        )

    async def close(self) -> None:
        for connection in (self.redis, self._leases, self._bulk, self._replicated):
            if connection:
                await connection.close()

    @overload
    async def run(self, script: Script[Reply], /, **arguments: object) -> Reply: ...
    @overload
    async def run(self, script: str, /, **arguments: object) -> object: ...
    async def run(self, script: str, /, **arguments: object) -> Any:
        """Run a script with named arguments. To use its reply, declare it: see replies.py."""
        return _read(script, await self._run(script, arguments, waits=script in RELIED_ON))

    @overload
    async def show(self, script: Script[Reply], /, **arguments: object) -> Reply: ...
    @overload
    async def show(self, script: str, /, **arguments: object) -> object: ...
    async def show(self, script: str, /, **arguments: object) -> Any:
        """Like `run`, for a reply that goes to a caller: an ending waits until replicas have it."""
        return _read(script, await self._show(script, arguments))

    async def read_keys(self, commands: Sequence[Sequence[str]], size: int) -> list[Any] | None:
        """Send plain commands, in order, whose replies come to at most about `size` bytes.

        None if Redis refuses one, as for a damaged key. A script knows what to make of that.
        """
        send = (self._bulk if size > _MAX_SMALL_REPLY else self.redis).send
        replies = [send(*words, reply_bytes=size // len(commands)) for words in commands]
        try:
            return await asyncio.gather(*replies)
        except exceptions.ResponseError:
            return None

    async def _show(self, script: str, arguments: dict[str, object]) -> Any:
        reply = await self._run(script, arguments, waits=script in RELIED_ON)
        if not (self._replicated and script in READS and latest_shown(reply)):
            return reply
        try:
            # Read again, since a WAIT on another connection might reach another primary.
            return await self._run(script, arguments, waits=True)
        except TooFewReplicas as error:
            if isinstance(error.reply, list) and latest_shown(error.reply) < error.replicated_until:
                return error.reply
            raise

    async def _run(self, script: str, arguments: dict[str, object], *, waits: bool) -> Any:
        max_reply = _MAX_SMALL_REPLY if script in library().queries else None
        try:
            try:
                reply = await self._send(script, self._encode(arguments, max_reply), waits)
            except exceptions.ResponseError as error:
                if not str(error).startswith("TOOLARGE"):
                    raise
                reply = await self._send(script, self._encode(arguments), waits, _BULK_REPLY)
        except exceptions.ResponseError as error:
            raise self._translate(script, error) from None
        if not isinstance(reply, str):
            return reply
        match answer := from_json(reply):
            case {"not_found": str(what)}:
                raise not_found(what)
            case {"conflict": str(why)}:
                raise Conflict(why)
        return answer

    @overload
    async def run_until_available(self, script: Script[Reply], /, **arguments: object) -> Reply: ...
    @overload
    async def run_until_available(self, script: str, /, **arguments: object) -> object: ...
    async def run_until_available(self, script: str, /, **arguments: object) -> Any:
        """Run a script until Redis answers: for whoever must not lose a lease or a result."""
        try:
            return _read(script, await self._run(script, arguments, waits=script in RELIED_ON))
        except Unavailable:
            pass
        return await self.retry_until_available(lambda: self.run(script, **arguments))

    async def retry_until_available(
        self, ask: Callable[[], Awaitable[_Answer]], unless: type[Unavailable] | None = None
    ) -> _Answer:
        pause = 0.02
        while True:
            try:
                return await ask()
            except Unavailable as error:
                if unless and isinstance(error, unless):
                    raise
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                # Well within the lease that holders are given to come back after an outage.
                pause = min(pause * 2, self.settings.lease_seconds / 10)

    def _send(
        self, script: str, encoded: bytes, waits: bool, reply_bytes: int = 0
    ) -> Awaitable[Any]:
        function = library().function(script)
        bulk = len(encoded) > _MAX_SMALL_ARGUMENT or reply_bytes > _MAX_SMALL_REPLY
        if script in _LEASE_SCRIPTS:
            return self._leases.call(function, encoded)
        if self._replicated and waits:
            return self._replicated.call(
                script, function, encoded, bulk=bulk, reply_bytes=reply_bytes
            )
        return (self._bulk if bulk else self.redis).call(function, encoded, reply_bytes)

    def _encode(self, arguments: dict[str, object], max_reply: int | None = None) -> bytes:
        given = {name: value for name, value in arguments.items() if value is not None}
        given["lease"] = self._lease
        if max_reply:
            given["max_reply"] = max_reply
        try:
            return orjson.dumps(given)
        except TypeError:
            # Lone surrogates, which JSON can spell and UTF-8 cannot, become question marks here.
            return dumps(given).encode(errors="replace")

    def _translate(self, script: str, error: exceptions.ResponseError) -> Exception:
        if isinstance(error, exceptions.OutOfMemoryError):
            return Full(FULL)
        if str(error).startswith("OLDFORMAT"):
            return NotUpgraded(
                f"This Redis holds a ledger in format {str(error).split()[1]}, and this toolrelay "
                f"reads format {FORMAT}. An orchestrator or a worker upgrades it when it starts."
            )
        if str(error).startswith("NEWFORMAT"):
            return Outdated(
                f"This Redis holds a ledger in format {str(error).split()[1]}, and this toolrelay "
                f"reads format {FORMAT}: upgrade toolrelay, or point TOOLRELAY_REDIS_URL elsewhere."
            )
        if is_refusal(error):
            return self.primary.explain(error)
        return ScriptFailed(f"The script {script} failed: {library().locate(str(error))}")
