"""A secret stays out of the log when a tool's own thread or task quotes it."""

import pytest

from tests.waiting import wait_for
from toolrelay.testing import LocalStack


@pytest.fixture(scope="module")
def stack():
    with LocalStack("tests.long.leaks.logging_tools") as stack:
        yield stack


def call(stack, name, **more):
    asked = {"id": "1", "function": {"name": name, "arguments": "{}"}}
    assert stack.client.call_tools([asked], tools=[name], **more).calls[0].status == "succeeded"


@pytest.mark.parametrize("name", ["thread_raises", "thread_logs", "task_raises_later"])
def test_the_line_is_logged_without_the_secret(stack, name):
    [worker], secret = stack.workers, f"s3cret-{name[::-1]}"
    call(stack, name, secrets={"token": secret})
    if name == "task_raises_later":
        call(stack, "let_go")
    wait_for(lambda: f"{name}: " in worker.logs())
    assert f"{name}: [redacted]" in worker.logs()
    assert secret not in worker.logs()
