"""Leaving no program of an MCP server or a session behind, however the worker ends."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

_POLL_SECONDS = 0.25
# Each line lists the programs that are alive. The input ends when the worker does, however it does.
_GUARD = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
pids = []
for line in sys.stdin:
    pids = list(map(int, line.split())) if line.endswith("\\n") else pids
if pids:
    sys.path.append(sys.argv[1])
    import contextlib, psutil
    programs = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            programs += [program := psutil.Process(pid), *program.children(recursive=True)]
    for number, pause in ((signal.SIGTERM, 2), (signal.SIGKILL, 0)):
        for pid in pids:
            with contextlib.suppress(OSError):
                os.killpg(pid, number)
        for program in programs:
            with contextlib.suppress(psutil.Error):
                program.send_signal(number)
        time.sleep(pause)
"""


class Guard:
    """Ends these programs and their descendants once the worker has ended.

    With `ends_groups`, each leads a process group, which is also ended when its leader exits.
    """

    def __init__(self, *, ends_groups: bool = True) -> None:
        self._ends_groups = ends_groups
        self._programs: dict[int, Callable[[], int | None]] = {}
        self._process: subprocess.Popen[bytes] | None = None

    def add(self, pid: int, exit_code: Callable[[], int | None]) -> None:
        self._programs[pid] = exit_code
        self._tell()

    async def watch(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self.forget_ended()

    def forget_ended(self) -> None:
        for pid in [pid for pid, code in self._programs.items() if code() is not None]:
            self._end(pid)

    def close(self) -> None:
        for pid in list(self._programs):
            self._end(pid)
        if self._process is not None:
            self._process.kill()
            self._process.communicate()

    def _end(self, pid: int) -> None:
        if self._ends_groups:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        del self._programs[pid]
        self._tell()

    def _tell(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _GUARD, Path(psutil.__file__).parent.parent],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        if pipe := self._process.stdin:
            with suppress(BrokenPipeError):
                pipe.write(f"{' '.join(map(str, self._programs))}\n".encode())
