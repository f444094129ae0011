"""A command on a real pseudo-terminal."""

import os
import pty
import select
import subprocess
import sys
from contextlib import suppress

from tests.waiting import wait_for


class Terminal:
    def __init__(self, *arguments):
        self.shown = b""
        self._seen = 0
        self._ours, theirs = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "toolrelay", *arguments],
            env={**os.environ, "TERM": "xterm", "COLUMNS": "80", "LINES": "24"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        print(self.shown.decode(errors="replace"))

    def expect(self, text):
        """Wait for this text to be drawn, after whatever was expected last."""
        wait_for(lambda: text.encode() in self._read()[self._seen :])
        self._seen = self.shown.index(text.encode(), self._seen) + len(text.encode())

    def answer(self, prompt, reply):
        self.expect(prompt)
        os.write(self._ours, f"{reply}\n".encode())

    def exit_code(self):
        wait_for(lambda: self._read() and self.process.poll() is not None)
        self._read()
        return self.process.returncode

    def _read(self):
        with suppress(OSError):  # Linux's way to say that the other side has closed.
            while select.select([self._ours], [], [], 0)[0] and (data := os.read(self._ours, 9999)):
                self.shown += data
        return self.shown
