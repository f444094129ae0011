"""What a call was given and gave back is freed when it ends, and waits for no garbage collector."""

from pathlib import Path

import pytest

from tests.waiting import wait_for


@pytest.mark.parametrize("tool", ["plain", "awaited", "with_checkpoint", "failing"])
def test_a_calls_arguments_do_not_outlive_it(stack, bench, tool):
    stack.start_worker(Path(__file__).with_name("freeing_tools.py"))

    call = bench.call(tool, page={"text": "A private page."})

    assert call.status == ("failed" if tool == "failing" else "succeeded")
    wait_for(lambda: bench.call("pages_left").result == 0, interval=0.05)
