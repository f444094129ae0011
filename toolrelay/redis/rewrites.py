"""Has Redis rewrite its files after an erasure, since they still hold what was deleted.

A rewrite forks Redis and writes all of its data. So the fleet pauses after each one, and the
erasures that come meanwhile share the next.
"""

import asyncio
import time
from typing import NamedTuple

import structlog
from redis import exceptions

from ..errors import ToolrelayError
from .connection import Send, SharedConnection
from .errors import Unavailable
from .health import read_config, read_info
from .replicas import connect_to_replicas
from .replies import Script
from .scripts import Scripts, ms

log = structlog.get_logger()

_MIN_PAUSE_SECONDS = 5
_PAUSE_FACTOR = 10
"""The pause is this many times as long as the rewrite took."""
_HOLD_SECONDS = 60
"""After this long, a rewrite that failed or whose orchestrator died is tried again."""
_MAX_SECONDS = 900
_ERASURE_WAITS_SECONDS = 5
_CATCH_UP_SECONDS = 10
_POLL_SECONDS = 0.1


class _Turn(NamedTuple):
    owed: str | None = None
    """The count of erasures that this rewrite covers. None unless it is the caller's turn."""


_CLAIM_REWRITE = Script("claim_rewrite", _Turn)


class Rewrites:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts
        self._rewriting: asyncio.Task[None] | None = None

    async def close(self) -> None:
        if self._rewriting:
            self._rewriting.cancel()
            await asyncio.wait([self._rewriting])

    async def after_erasure(self) -> None:
        """Returns with the files rewritten, unless that takes long or must wait for the pause."""
        await self._scripts.run("owe_rewrite")
        if rewriting := await self._start():
            await asyncio.wait([rewriting], timeout=_ERASURE_WAITS_SECONDS)

    async def catch_up(self) -> None:
        """Call this now and then, for the erasures that came during a pause."""
        await self._start()

    async def _start(self) -> asyncio.Task[None] | None:
        if self._rewriting and not self._rewriting.done():
            return None
        turn = await self._scripts.run(_CLAIM_REWRITE, hold=ms(_HOLD_SECONDS))
        if turn.owed is None:
            return None
        self._rewriting = asyncio.create_task(self._rewrite_all(turn.owed))
        return self._rewriting

    async def _rewrite_all(self, owed: str) -> None:
        started = time.monotonic()
        try:
            async with asyncio.timeout(_MAX_SECONDS):
                failed = await self._rewrite_each()
            pause = max((time.monotonic() - started) * _PAUSE_FACTOR, _MIN_PAUSE_SECONDS)
            await self._scripts.run(
                "finish_rewrite",
                owed=None if failed else owed,
                pause=ms(max(pause, _HOLD_SECONDS) if failed else pause),
            )
        except (ToolrelayError, TimeoutError) as error:
            _log_failure(self._scripts.primary.address, error)

    async def _rewrite_each(self) -> bool:
        """Whether any failed. One server at a time, so that they are never all slow at once."""
        primary = self._scripts.redis
        info = await read_info(primary.send, "replication")
        offset = int(info.get("master_repl_offset", 0))
        replicas = connect_to_replicas(self._scripts, info)
        servers: dict[str, SharedConnection] = {self._scripts.primary.address: primary, **replicas}
        failed = False
        try:
            for address, server in servers.items():
                try:
                    if server is not primary:
                        await _wait_for_offset(server.send, offset)
                    await _rewrite(server.send)
                except exceptions.ResponseError as refusal:  # Asking again would not help.
                    log.warning(
                        "redis.rewrite_refused",
                        address=address,
                        detail=f"Redis's files keep what was erased until it next rewrites them "
                        f"({refusal}). If you can, grant this user `+bgrewriteaof +bgsave`.",
                    )
                except (Unavailable, TimeoutError) as error:
                    _log_failure(address, error)
                    failed = True
        finally:
            for replica in replicas.values():
                await replica.close()
        return failed


def _log_failure(address: str, error: Exception) -> None:
    why = str(error) or "It took too long."
    log.warning("redis.rewrite_failed", address=address, detail=f"{why} It will be tried again.")


async def _wait_for_offset(send: Send, offset: int) -> None:
    """A replica that lags would write the erased data out again."""
    async with asyncio.timeout(_CATCH_UP_SECONDS):
        while True:
            info = await read_info(send, "replication")
            if int(info.get("slave_repl_offset", offset)) >= offset:
                return
            await asyncio.sleep(_POLL_SECONDS)


async def _rewrite(send: Send) -> None:
    """Only the files that this server keeps anyway."""
    if (await read_info(send, "persistence")).get("aof_enabled") != "0":
        await _in_background(send, "BGREWRITEAOF", "aof_last_bgrewrite_status")
    if await read_config(send, "save"):
        await _in_background(send, "BGSAVE", "rdb_last_bgsave_status")


async def _in_background(send: Send, command: str, status: str) -> None:
    await _wait_until_idle(send)  # One that is under way may have begun before the erasure.
    try:
        await send(command)
    except exceptions.ResponseError as error:
        if isinstance(error, exceptions.NoPermissionError) or "unknown command" in str(error):
            raise
        raise Unavailable(f"Redis did not start {command}: {str(error).rstrip('.')}.") from None
    if (await _wait_until_idle(send)).get(status) == "err":
        raise Unavailable(f"{command} failed: see Redis's log.")


async def _wait_until_idle(send: Send) -> dict[str, str]:
    busy = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
    while True:
        info = await read_info(send, "persistence")
        if not any(info.get(name) == "1" for name in busy):
            return info
        await asyncio.sleep(_POLL_SECONDS)
