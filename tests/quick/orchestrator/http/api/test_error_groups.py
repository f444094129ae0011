"""Listing error groups and retrying one, through the client, the command line and the dashboard."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime

import httpx2
import pytest

from tests.waiting import wait_for
from toolrelay import APIError
from toolrelay.testing import LocalStack

TOOLS = '''
from pathlib import Path
from toolrelay import tool

@tool(idempotent=True, max_attempts=1)
def ship(order: int, trouble: str) -> str:
    """Ship an order."""
    if not Path(__file__).with_name("mended").exists():
        raise RuntimeError(f"{trouble} for order {order}")
    return "shipped"
'''


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    (module := tmp_path_factory.mktemp("shipping") / "shipping.py").write_text(TOOLS)
    with LocalStack(module) as stack:
        for order, trouble in enumerate(["No label"] * 3 + ["<b>No van</b>"] * 2 + ["No box"]):
            arguments = json.dumps({"order": order, "trouble": trouble})
            call = {"id": "c", "function": {"name": "ship", "arguments": arguments}}
            stack.client.call_tools([call], tools=["*"], customer=f"c{order % 2}")
        module.with_name("mended").touch()
        yield stack


def group_of(stack, words):
    return next(group for group in stack.client.error_groups() if words in group.message)


def retried(stack):
    return sorted(call.arguments["order"] for call in stack.client.calls().calls if call.retry_of)


def toolrelay(stack, *arguments, **options):
    command = [sys.executable, "-m", "toolrelay", *arguments]
    return subprocess.check_output(command, env={"TOOLRELAY_URL": stack.url}, text=True, **options)


def test_real_tracebacks_are_grouped_by_their_messages(stack):
    groups = stack.client.error_groups(tool="ship")
    assert [(group.count, group.customers) for group in groups] == [(1, 1), (2, 2), (3, 2)]
    assert stack.client.get_call(groups[0].call_id).error.message == groups[0].message
    assert stack.client.error_groups(since=datetime.now(UTC)) == []


def test_a_group_that_does_not_exist_or_is_another_tools_is_refused(stack):
    since = datetime.fromtimestamp(0, UTC)
    with pytest.raises(APIError, match="no such error group"):
        stack.client.retry_failed("ship", since=since, error_group="err_0")
    with pytest.raises(APIError, match="a group of the tool ship"):
        stack.client.retry_failed("pay", since=since, error_group=group_of(stack, "box").id)


def test_the_command_line_lists_groups_and_retries_only_one(stack):
    before, group = retried(stack), group_of(stack, "label")
    listed = toolrelay(stack, "errors")
    assert "RuntimeError: No label for order 2" in listed
    assert "3 calls · 2 customers" in listed
    assert group.id in listed
    assert "Retried 3 calls" in toolrelay(stack, "retry", "--error-group", group.id, "--yes")
    assert retried(stack) == sorted([0, 1, 2, *before])
    wait_for(lambda: len(stack.client.calls(status="succeeded").calls) == len(before) + 3)


def test_the_dashboard_shows_a_group_as_text_and_retries_it(stack):
    before, group = retried(stack), group_of(stack, "van")
    with httpx2.Client(base_url=stack.url, headers={"Origin": stack.url}, timeout=60) as browser:
        for path in ("/errors", "/tools/ship", f"/errors/{group.id}"):
            page = browser.get(path).text
            assert "&lt;b&gt;No van" in page
            assert "<b>No van" not in page
        asking = browser.get(re.search(r'href="([^"]*)">Retry these', page)[1]).text
        form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', asking))
        assert "2 failed calls queued again" in browser.post("/tools/ship/retry", data=form).text
    assert retried(stack) == sorted([3, 4, *before])


@pytest.mark.parametrize("words", [["errors"], ["calls"], ["retry", "--failed"]], ids=" ".join)
def test_a_command_that_finds_nothing_says_if_the_tools_name_is_unknown(stack, words):
    def said(tool):
        arguments = [*words, "--tool", tool, "--since", "1h"]
        arguments += [] if words == ["errors"] else ["--customer", "nobody"]
        return toolrelay(stack, *arguments, stderr=subprocess.STDOUT)

    assert "No worker offers a tool named 'shpi'" in said("shpi")
    assert "No worker offers" not in said("ship")
