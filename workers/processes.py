"""Looking at other processes, and killing them.

psutil is imported where it is used: that takes 2 MB, and most processes never come here.
"""

import os
import signal
from contextlib import suppress


def is_stopped(pid: int) -> bool:
    """Whether a signal or a debugger has frozen it."""
    import psutil

    try:
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    except (psutil.Error, OSError):
        return False


def kill_with_descendants(pid: int) -> None:
    for member in [pid, *_descendants(pid)]:
        _kill(member)


def kill_own_programs() -> None:
    """Kill what this process has started, except for daemons that have left its session."""
    for pid in _descendants(os.getpid()):
        with suppress(OSError):
            if os.getsid(pid) == os.getsid(0):
                _kill(pid)


def _descendants(pid: int) -> list[int]:
    """Parents come before their children."""
    import psutil

    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except (psutil.Error, OSError):
        return []


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)
