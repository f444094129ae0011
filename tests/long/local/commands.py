"""Running `toolrelay demo` and `toolrelay dev` as a user does, and reading what they print."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.long.local.processes import alive, descendants
from tests.waiting import wait_for
from toolrelay import Client

TOOLRELAY = (sys.executable, "-P", "-m", "toolrelay")

GREETER = '''
from toolrelay import tool

@tool
def greet(name: str) -> str:
    """Greet someone."""
    return f"Hello, {name}"
'''


class Command:
    def __init__(self, process, output):
        self.process = process
        self._output = output
        self._read = 0

    @property
    def printed(self):
        return self._output.read_text(errors="replace")

    def expect(self, pattern):
        """Wait for this to be printed, after whatever was last expected."""
        search = re.compile(pattern).search

        def look():
            ended = self.process.poll() is not None
            found = search(self.printed, self._read)
            assert found or not ended, f"It ended without printing {pattern!r}."
            return found

        found = wait_for(look, timeout=100)
        self._read = found.end()
        return found

    def workers(self):
        """Oldest first. A worker's own children, such as its companion, are left out."""
        children = alive(psutil.Process(self.process.pid).children())
        found = [child for child in children if "worker" in child.cmdline()]
        return sorted(found, key=lambda child: child.create_time())

    def client(self):
        return Client(self.expect(r"Dashboard +(\S+)\n")[1])

    def end(self, signal):
        """Send the signal, see that nothing is left, and give the exit code."""
        family = descendants(self.process.pid)
        assert family
        self.process.send_signal(signal)
        code = self.process.wait(60)
        wait_for(lambda: not alive(family))
        return code


@contextmanager
def running(*arguments, cwd, program=TOOLRELAY, env=None):
    output = cwd / "printed.txt"
    with output.open("wb") as file:
        process = subprocess.Popen(
            [*program, *arguments],
            cwd=cwd,
            env={**os.environ, "TMPDIR": str(cwd), **(env or {})},
            stdout=file,
            stderr=file,
        )
    command = Command(process, output)
    try:
        yield command
    finally:
        process.kill()
        process.wait()
        print(command.printed)


def greet(client):
    call = {"id": "1", "function": {"name": "greet", "arguments": '{"name": "Ada"}'}}
    return client.call_tools([call], tools=["*"]).calls[0]
