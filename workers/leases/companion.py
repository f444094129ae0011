"""The companion process: it renews a worker's leases for as long as the worker can run.

It runs none of the user's code and sends no arguments or results, so neither can delay it.
"""

import asyncio
import gc
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

import structlog

from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.redis.errors import Outdated
from toolrelay.telemetry.logs import configure_logging

from .. import framing, processes
from ..timing import Timing
from .renewal import renew_all
from .table import LeaseTable

log = structlog.get_logger()

# Ctrl-C and systemd signal the whole group, and the worker needs its companion while it drains.
_BLOCKED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_REPLACEMENT = f"from {__name__} import main; main()"


class Brief(NamedTuple):
    """The one message that a worker sends to its companion."""

    settings: Settings
    worker: str
    worker_pid: int
    scratch: str
    """The directory for its calls' files. Whichever of the two lives longer deletes it."""


class Companion:
    """A companion, as its worker sees it. The companion writes `News` to `link`."""

    def __init__(self, brief: Brief, table: LeaseTable, start: Callable[[int, int], int]) -> None:
        self.brief, self.table = brief, table
        self.link, theirs = socket.socketpair()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED)  # It inherits this, and keeps it.
        try:
            self._pid: int | None = start(theirs.fileno(), table.descriptor)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        self.link.sendall(framing.encode(brief))

    @classmethod
    def fork(cls, settings: Settings, worker: str, *, slots: int) -> "Companion":
        """Start the first one. Call this before importing the user's code or starting a thread.

        A fork is ready at once, and shares most of its memory with the worker.
        """
        table = LeaseTable.create(rows=slots)
        scratch = f"{tempfile.gettempdir()}/toolrelay-files-{secrets.token_hex(8)}"
        return cls(Brief(settings, worker, os.getpid(), scratch), table, _fork)

    def replace(self) -> "Companion":
        """Start another in a fresh interpreter, since the worker is no longer safe to fork."""
        return Companion(self.brief, self.table, _spawn)

    def end(self) -> None:
        # A process that a tool forked has a copy of this object, and runs `atexit` too.
        if self._pid is not None and os.getpid() == self.brief.worker_pid:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)
            self._pid = None


def _fork(link: int, table: int) -> int:
    if (pid := os.fork()) == 0:
        gc.freeze()  # Or the collector would copy every page that is shared with the worker.
        _serve(link, table)
    return pid


def _spawn(link: int, table: int) -> int:
    command = [sys.executable, "-P", "-c", _REPLACEMENT, str(link), str(table)]
    os.set_inheritable(link, True)
    os.set_inheritable(table, True)
    try:
        return os.posix_spawn(sys.executable, command, os.environ)
    finally:
        os.set_inheritable(table, False)


def main() -> NoReturn:
    _serve(*map(int, sys.argv[1:]))


def _serve(link: int, table: int) -> NoReturn:
    try:
        asyncio.run(_accompany(socket.socket(fileno=link), LeaseTable(table)))
    except Exception:
        log.exception("worker.companion_failed")
    finally:
        os._exit(0)


async def _accompany(link: socket.socket, table: LeaseTable) -> NoReturn:
    reader, writer = await asyncio.open_unix_connection(sock=link)
    brief: Brief = await framing.receive(reader)
    configure_logging(brief.settings)
    async with asyncio.TaskGroup() as tasks:
        # Apart from the renewals, which wait for as long as Redis is away.
        tasks.create_task(_watch(brief, table))
        await _renew(brief, table, writer)


async def _renew(brief: Brief, table: LeaseTable, news: asyncio.StreamWriter) -> NoReturn:
    ledger = Ledger(brief.settings)  # It connects when there is first something to renew.
    interval = Timing(brief.settings.lease_seconds).renewal
    while True:
        began = time.monotonic()
        if _can_run(brief, table, interval):
            try:
                found = await renew_all(ledger, table, brief.settings, brief.worker)
            except Outdated:
                pass  # The worker stands in for this renewal, meets the same error, and drains.
            except Exception:
                log.exception("worker.renewal_failed")
            else:
                table["renewed_at"] = time.monotonic()
                if any(found) and not news.transport.get_write_buffer_size():
                    news.write(framing.encode(found))
        await asyncio.sleep(began + interval - time.monotonic())


def _can_run(brief: Brief, table: LeaseTable, interval: float) -> bool:
    """A silent worker may only be waiting for the GIL, so ask the system whether it is frozen."""
    if os.getppid() != brief.worker_pid:
        return False
    heard_lately = time.monotonic() - table["worker_seen"] < interval * 0.6
    return heard_lately or not processes.is_stopped(brief.worker_pid)


async def _watch(brief: Brief, table: LeaseTable) -> NoReturn:
    """Exit when the worker has, and kill a worker that will not recover.

    One C call that keeps the GIL silences the whole worker. That is allowed while any tool is
    within its timeout. After that, nothing else could free the worker's slots and results.
    """
    timing = Timing(brief.settings.lease_seconds)
    pause = timing.renewal / 4
    seen, silence = 0.0, 0.0  # Counted in turns: the clock also runs while the group is frozen.
    while os.getppid() == brief.worker_pid:
        await asyncio.sleep(pause)
        silence = silence + pause if table["worker_seen"] == seen else 0.0
        seen = table["worker_seen"]
        if silence >= timing.renewal and _is_excused(brief, table):
            silence = 0.0
        elif silence >= timing.give_up:
            log.error(
                "worker.unresponsive",
                worker=brief.worker,
                remedy="Run tools that hold the GIL for long under --pool prefork.",
            )
            os.kill(brief.worker_pid, signal.SIGKILL)
            break
    shutil.rmtree(brief.scratch, ignore_errors=True)
    os._exit(0)


def _is_excused(brief: Brief, table: LeaseTable) -> bool:
    rows, now = table.rows(), time.monotonic()
    starting_or_leaving = not rows and not table["listed"]
    in_time = any(row.times_out_at > now for row in rows)
    return starting_or_leaving or in_time or processes.is_stopped(brief.worker_pid)
