import signal
import subprocess
import sys

import psutil
import pytest

from tests.long.local.processes import alive, descendants
from tests.waiting import wait_for
from toolrelay.local.process import Process, StartError, wait_until_ready


def shell(script, log):
    return Process("shell", ["/bin/sh", "-c", script], log=log, is_ready=lambda: False)


def test_stop_kills_a_process_that_ignores_sigterm_and_its_children(tmp_path):
    process = shell("trap '' TERM; sleep 600 & echo started; wait", tmp_path / "log")
    wait_for(process.logs)
    children = descendants(process.pid)

    assert children
    assert process.stop(timeout=0.1) == -signal.SIGKILL
    wait_for(lambda: not alive(children))


def test_stop_lets_a_stopped_process_end_in_good_order(tmp_path):
    process = shell("trap 'exit 7' TERM; echo started; sleep 600 & wait", tmp_path / "log")
    wait_for(process.logs)
    process.signal(signal.SIGSTOP)
    assert process.stop() == 7


def test_a_death_during_the_start_is_reported_without_waiting_for_the_others(tmp_path):
    slow = shell("sleep 600", tmp_path / "slow")
    broken = shell("echo the reason >&2; exit 3", tmp_path / "broken")
    with pytest.raises(StartError, match=r"(?s)ended with code 3.*the reason"):
        wait_until_ready([slow, broken])
    slow.kill()
    broken.kill()


PARENT = """
import pathlib, sys
from toolrelay.local.process import Process

log = pathlib.Path(sys.argv[1])
process = Process("shell", ["sh", "-c", "sleep 600 & echo up; wait"], log=log, is_ready=bool)
print(process.pid, flush=True)
input()
"""


def test_a_stopped_child_and_its_own_child_end_when_the_parent_is_killed(tmp_path):
    log = tmp_path / "log"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PARENT, log], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        wait_for(log.read_text)
        family = descendants(parent.pid)
        child.suspend()
        parent.kill()

    assert len(family) == 3
    wait_for(lambda: not alive(family))
