"""A prefork worker whose connections go silent, after it has replaced a child."""

import os
import signal

import psutil

from tests.waiting import wait_for
from toolrelay.testing import LocalStack

TOOLS = """
import os

from toolrelay import tool


@tool
def pid() -> int:
    "Say which child this is."
    return os.getpid()
"""


def test_it_starts_afresh_since_the_new_child_holds_the_old_sockets_open(tmp_path):
    (tools := tmp_path / "naming.py").write_text(TOOLS)
    with LocalStack(tools, workers=0) as stack:
        worker = stack.start_worker(pool="prefork", concurrency=1)

        def child():
            call = {"id": "1", "function": {"name": "pid", "arguments": "{}"}}
            return stack.client.call_tools([call], tools=["pid"]).calls[0].result

        os.kill(child(), signal.SIGKILL)
        wait_for(lambda: "exited with" in worker.logs())
        replacement = child()
        redis = psutil.Process(stack.redis.pid)
        redis.suspend()
        try:
            wait_for(lambda: "worker.disconnected" in worker.logs())
        finally:
            redis.resume()
        assert "Redis had stopped answering" in worker.logs()
        assert child() == replacement
