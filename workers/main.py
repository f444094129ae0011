"""`toolrelay worker`: what concerns the process as a whole."""

import asyncio
import atexit
import faulthandler
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import structlog
import uvloop

from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError
from toolrelay.interrupts import finishes_uninterrupted
from toolrelay.ledger import Ledger
from toolrelay.open_files import raise_open_files_limit
from toolrelay.telemetry.logs import configure_logging
from toolrelay.telemetry.tracing import configure_tracing
from toolrelay.tools.loading import Toolbox, files_of, load_tools

from .build import check_build, default_build
from .celery.forking import usable_cpus
from .leases.companion import Companion
from .pools.inherited import load_for_forking
from .pools.interface import ChildLimits
from .pools.prefork import PreforkPool
from .pools.spans import name_worker
from .worker import Options, Worker

log = structlog.get_logger()

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_EXIT_SECONDS = 3.0
_ASYNC_CONCURRENCY = 100


def run_worker(
    settings: Settings,
    modules: Sequence[str],
    *,
    queues: list[str] | None = None,
    concurrency: int | None = None,
    pool: str = "async",
    drain_timeout: float | None = None,
    exit_when_idle: float | None = None,
    name: str | None = None,
    build: str | None = None,
    max_tasks_per_child: int | None = None,
    max_memory_per_child: int | None = None,
) -> int:
    """Serve until a signal, and give the exit code. The process must exit next, and soon will."""
    forks = pool == PreforkPool.name
    if not forks and (max_tasks_per_child or max_memory_per_child):
        option = "--max-tasks-per-child" if max_tasks_per_child else "--max-memory-per-child"
        raise ToolrelayError(
            f"{option} replaces child processes, and the {pool} pool has none: add "
            "--pool prefork, or leave it out."
        )
    # Not the pid, which is 1 in every container and again after each restart.
    name = name or f"{socket.gethostname()}-{secrets.token_hex(2)}"
    build = check_build(given) if (given := build or settings.build) else None
    concurrency = concurrency or (max(2, usable_cpus()) if forks else _ASYNC_CONCURRENCY)

    configure_logging(settings)
    faulthandler.enable()  # A segfault then says in which tool.
    raise_open_files_limit()
    companion = Companion.fork(settings, name, slots=concurrency)
    atexit.register(companion.end)  # For a worker that fails to start.
    ending = _Ending()
    toolbox = load_for_forking(modules) if forks else load_tools(modules)
    configure_tracing("toolrelay-worker")
    build = build or default_build(files_of(modules))
    name_worker(name, build)
    options = Options(
        name=name,
        build=build,
        queues=_queues_to_serve(toolbox, queues),
        pool=pool,
        concurrency=concurrency,
        child_limits=ChildLimits(calls=max_tasks_per_child, memory_kib=max_memory_per_child),
        drain_timeout=drain_timeout,
        exit_when_idle=exit_when_idle,
    )

    async def serve() -> int:
        async with Ledger(settings, wait=True, uses=["store"]) as ledger:
            await ledger.require_durable()
            if not await finishes_uninterrupted(ledger.upgrade.run()):
                ending.begin(0)
                return 0
            await ledger.storage.attach()
            worker = Worker(settings, ledger, toolbox, companion, options)
            _route_signals(worker)
            code = 1
            try:
                code = await worker.run()
            finally:
                ending.begin(code)
            return code

    # The loop is left open: threads that could not be stopped may still call into it.
    return uvloop.new_event_loop().run_until_complete(serve())


def _queues_to_serve(toolbox: Toolbox, wanted: list[str] | None) -> list[str]:
    used = sorted(toolbox.queues)
    for queue in wanted or ():
        if queue not in used:
            raise ToolrelayError(
                f"No tool in these modules uses the queue {queue!r}: give --queues one of "
                f"{', '.join(used)}, or leave it out."
            )
    return sorted(set(wanted or used))


def _route_signals(worker: Worker) -> None:
    loop = asyncio.get_running_loop()

    def handle(number: int, _frame: object) -> None:
        loop.call_soon_threadsafe(worker.on_signal, signal.Signals(number).name)

    def restore() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    # Not asyncio's handlers: a signal to a process that a tool forked would reach those too.
    for number in _SIGNALS:
        signal.signal(number, handle)
    os.register_at_fork(after_in_child=restore)


class _Ending:
    """Ends a process whose threads cannot all be joined, after the user's `atexit` handlers."""

    def __init__(self) -> None:
        self._code: int | None = None
        atexit.register(self._exit)  # Before the user's modules do, so that it runs after theirs.

    def begin(self, code: int) -> None:
        self._code = code
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [code])
        timer.daemon = True
        timer.start()

    def _exit(self) -> None:
        if self._code is not None:
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            os._exit(self._code)
