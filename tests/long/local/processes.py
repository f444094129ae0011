"""Looking at the processes that a test's own child has started."""

from contextlib import suppress

import psutil


def descendants(pid):
    return psutil.Process(pid).children(recursive=True)


def alive(processes):
    """A zombie is dead: in a container, nothing may ever reap it."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
