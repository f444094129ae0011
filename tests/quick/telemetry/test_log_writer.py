"""Lines wait for the end of the event loop's turn, and none is lost, repeated or out of order."""

import asyncio
import io
import json
import subprocess
import sys
import threading
from datetime import UTC, datetime

import pytest

from toolrelay.telemetry.log_writer import LogWriter

PROGRAM = """
import asyncio, os, signal, sys, structlog
from toolrelay.config.settings import Settings
from toolrelay.telemetry.logs import configure_logging

async def main():
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    for number in range(2500):
        structlog.get_logger().info("line", number=number)
    {ending}

configure_logging(Settings(log_format="json"))
asyncio.new_event_loop().run_until_complete(main())
"""


class Stream(io.StringIO):
    def __init__(self):
        super().__init__()
        self.writes = []

    def write(self, text):
        self.writes.append(text)


@pytest.mark.parametrize(
    "ending",
    [
        "raise RuntimeError",
        "sys.exit(3)",
        "os.kill(os.getpid(), signal.SIGTERM); await stopped.wait()",
        "await asyncio.sleep(0); os.kill(os.getpid(), signal.SIGKILL)",
        "os.wait() if os.fork() else sys.exit()",
    ],
)
def test_each_line_is_written_once_however_the_process_ends(ending):
    began = datetime.now(UTC)
    command = [sys.executable, "-c", PROGRAM.format(ending=ending)]
    text = subprocess.run(command, capture_output=True, text=True).stderr
    lines = [json.loads(line) for line in text.splitlines() if '"number"' in line]
    assert [line["number"] for line in lines] == list(range(2500))
    assert began < datetime.fromisoformat(lines[0]["timestamp"]) < datetime.now(UTC)


def test_a_turns_lines_are_one_write_unless_a_warning_or_a_thread_comes_between():
    writer = LogWriter(stream := Stream())

    async def log():
        writer.info("a")
        writer.info("b")
        await asyncio.sleep(0)
        writer.info("c")
        writer.warning("d")
        writer.info("e")
        thread = threading.Thread(target=writer.info, args=["f"])
        thread.start()
        thread.join()
        assert stream.writes == ["a\nb\n", "c\nd\n", "e\nf\n"]

    asyncio.run(log())
