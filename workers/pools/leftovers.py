"""The programs and threads that an async tool starts, which cancelling its task does not stop."""

import asyncio
import subprocess
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, NamedTuple

import uvloop

from .. import processes

_POLL_SECONDS = 0.02
_current: ContextVar["Leftovers | None"] = ContextVar("leftovers", default=None)


class _Program(NamedTuple):
    pid: int
    exit_code: Callable[[], int | None]


class Leftovers:
    """What one attempt has started, and may still be running."""

    def __init__(self) -> None:
        self._programs: set[_Program] = set()
        self._threads: set[Future[Any]] = set()

    def collect(self) -> None:
        """Count as this attempt's whatever the current context starts, in any of its tasks."""
        _current.set(self)

    def add_program(self, pid: int, exit_code: Callable[[], int | None]) -> None:
        self._forget_ended_programs()
        self._programs.add(_Program(pid, exit_code))

    def add_thread(self, work: Future[Any]) -> None:
        self._threads.add(work)
        work.add_done_callback(self._threads.discard)

    def kill(self) -> None:
        self._forget_ended_programs()
        for program in self._programs.copy():
            processes.kill_with_descendants(program.pid)

    async def end(self) -> None:
        """Kill the programs, and wait for them and for the threads, which cannot be killed."""
        killed: set[_Program] = set()
        self._forget_ended_programs()
        while self._programs or self._threads:
            for program in self._programs - killed:  # A thread may have started another.
                processes.kill_with_descendants(program.pid)
                killed.add(program)
            await asyncio.sleep(_POLL_SECONDS)
            self._forget_ended_programs()

    def _forget_ended_programs(self) -> None:
        self._programs -= {p for p in self._programs.copy() if p.exit_code() is not None}


@cache
def track_popen() -> None:
    """Note the programs that are started without the event loop, too."""
    start = subprocess.Popen.__init__

    @wraps(start)
    def start_and_note(popen: Any, *args: Any, **options: Any) -> None:
        start(popen, *args, **options)
        if leftovers := _current.get():
            leftovers.add_program(popen.pid, popen.poll)

    subprocess.Popen.__init__ = start_and_note  # type: ignore[method-assign, assignment]


class ToolLoop(uvloop.Loop):
    """An event loop that notes each program and thread in the current `Leftovers`."""

    _executor: Executor | None = None
    on_program: Callable[[int, Callable[[], int | None]], None] | None = None
    """Also gets each program's process id, and a function that gives its exit code."""

    def set_default_executor(self, executor: Any) -> None:
        super().set_default_executor(executor)
        self._executor = executor

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        if executor is None:
            executor = self._executor or ThreadPoolExecutor(thread_name_prefix="asyncio")
            self.set_default_executor(executor)
        # The executor's own future, since asyncio's is done as soon as it is cancelled.
        future = executor.submit(func, *args)
        if leftovers := _current.get():
            leftovers.add_thread(future)
        return asyncio.wrap_future(future, loop=self)

    async def subprocess_exec(self, *args: Any, **options: Any) -> Any:
        return self._noted(await super().subprocess_exec(*args, **options))

    async def subprocess_shell(self, *args: Any, **options: Any) -> Any:
        return self._noted(await super().subprocess_shell(*args, **options))

    def _noted(self, started: tuple[Any, Any]) -> tuple[Any, Any]:
        program = _Program(started[0].get_pid(), started[0].get_returncode)
        if leftovers := _current.get():
            leftovers.add_program(*program)
        if self.on_program:
            self.on_program(*program)
        return started
