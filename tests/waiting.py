"""Waiting for a condition, in place of sleeping and hoping."""

import time

import pytest


def wait_for(condition, timeout=60, interval=0.02):
    """Call `condition` until it returns something true, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Waited {timeout:g} s for a condition that still gives {value!r}.")
        time.sleep(interval)
    return value
