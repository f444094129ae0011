"""Writing log lines, with one system call for each turn of the main thread's event loop.

Each write hands the GIL to another thread, which costs a busy process more than the line does.
"""

import asyncio
import atexit
import os
import threading
from collections import deque
from contextlib import suppress
from typing import TextIO

_MAX_WAITING = 1000
# A pipe takes this much in one piece, so the lines of processes that share it do not mix.
_MAX_JOINED_CHARS = 4096
_writers: list["LogWriter"] = []


def write_waiting_lines() -> None:
    """Call this before a tool begins. It may crash, keep the GIL, or log from another process."""
    for writer in _writers:
        writer.flush()


atexit.register(write_waiting_lines)


class LogWriter:
    """A logger for structlog, and a stream for `logging`. Lines keep their order.

    Only the main thread's routine lines wait. A warning, or a line from another thread, is written
    at once, after those that wait.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)
        _writers.append(self)

    def _start_afresh(self) -> None:
        self._waiting: deque[str] = deque()
        self._lock = threading.RLock()
        self._main_thread = threading.main_thread().ident
        self._flushes_soon: asyncio.AbstractEventLoop | None = None

    def info(self, line: str) -> None:
        self._waiting.append(line + "\n")
        loop = asyncio._get_running_loop() if threading.get_ident() == self._main_thread else None
        if loop is None or len(self._waiting) > _MAX_WAITING:
            self.flush()
        elif self._flushes_soon is not loop:
            self._flushes_soon = loop
            loop.call_soon(self._end_turn)

    def warning(self, line: str) -> None:
        self._waiting.append(line + "\n")
        self.flush()

    debug = info
    error = exception = critical = warning

    def write(self, text: str) -> None:
        self._waiting.append(text)

    def flush(self) -> None:
        with self._lock:
            while self._waiting:
                text = self._waiting.popleft()
                while self._waiting and len(text) + len(self._waiting[0]) <= _MAX_JOINED_CHARS:
                    text += self._waiting.popleft()
                with suppress(OSError, ValueError):  # There is nowhere left to say so.
                    self._stream.write(text)
                    self._stream.flush()

    def _end_turn(self) -> None:
        self._flushes_soon = None
        self.flush()
