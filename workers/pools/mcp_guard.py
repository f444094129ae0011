"""Leaving no process of an MCP server behind. Each server leads a process group of its own."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

_POLL_SECONDS = 0.25
# Each line lists the groups that are alive. The input ends when the worker does, however it does.
_GUARD = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
groups = []
for line in sys.stdin:
    groups = line.split() if line.endswith("\\n") else groups
for number, pause in ((signal.SIGTERM, 2), (signal.SIGKILL, 0)):
    for group in groups:
        try:
            os.killpg(int(group), number)
        except OSError:
            pass
    time.sleep(pause if groups else 0)
"""


class Guard:
    """Ends what a server started once it has exited, and every server once the worker has."""

    def __init__(self) -> None:
        self._servers: dict[int, Callable[[], int | None]] = {}
        self._process: subprocess.Popen[bytes] | None = None

    def add(self, pid: int, exit_code: Callable[[], int | None]) -> None:
        self._servers[pid] = exit_code
        self._tell()

    async def watch(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for pid in [pid for pid, code in self._servers.items() if code() is not None]:
                self._end(pid)

    def close(self) -> None:
        for pid in list(self._servers):
            self._end(pid)
        if self._process is not None:
            self._process.kill()
            self._process.communicate()

    def _end(self, pid: int) -> None:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        del self._servers[pid]
        self._tell()

    def _tell(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _GUARD],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        if pipe := self._process.stdin:
            with suppress(BrokenPipeError):
                pipe.write(f"{' '.join(map(str, self._servers))}\n".encode())
