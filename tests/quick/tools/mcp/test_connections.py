"""How many processes a stdio server has, and when each is started and closed."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.quick.tools.mcp.serving import with_tools
from toolrelay import Retry, ToolContext, mcp_tools
from toolrelay.tools.sessions import SessionGone
from toolrelay.tools.sources.mcp import connection, connections

pytestmark = pytest.mark.timeout(60)

BROWSER = str(Path(__file__).with_name("browser.py"))


def browser(folder, **options):
    return mcp_tools(command=[sys.executable, "-S", BROWSER, folder], name="browser", **options)


def running():
    pids = set()
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            pids |= {child.pid} if BROWSER in child.cmdline() else set()
    return pids


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def as_customer(name):
    return ToolContext(customer=name)


def test_a_newcomer_gets_a_process_that_was_already_started(tmp_path):
    async def use(tools):
        for count, name in enumerate(["ana", "ben"], 2):  # One more lists the tools.
            await until(lambda: len(running()) == count)  # noqa: B023
            before = running()
            assert (await tools["read"](as_customer(name))).value["pid"] in before

    with_tools(browser(tmp_path), use)
    assert running() == set()


def test_a_crowd_of_tokens_is_served_within_the_limit_and_inherits_no_page(tmp_path, monkeypatch):
    async def visit(tools, token):
        context = ToolContext(secrets={"token": token})
        seen = await tools["read"](context)
        await tools["open"](context, page=token)
        return seen.value["page"], len(running())

    async def use(tools):
        return [await visit(tools, f"t{number}") for number in range(6)]

    monkeypatch.setattr(connections, "GRACE_SECONDS", 0.05)
    source = browser(tmp_path, per_worker=2, env={"TOKEN": "${secrets.token}"})
    pages, counts = zip(*with_tools(source, use), strict=True)
    assert (set(pages), max(counts) <= 2 + 1) == ({"blank"}, True)


def test_a_process_that_a_session_relies_on_is_left_for_the_ledger_to_close(tmp_path, monkeypatch):
    async def use(tools):
        await tools["open"](as_customer("ana"), page="bank")
        with pytest.raises(Retry, match="per_worker"):
            await tools["click"](as_customer("ben"))
        return (await tools["read"](as_customer("ana"))).value["page"]

    monkeypatch.setattr(connections, "GRACE_SECONDS", 0)
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0)
    source = browser(tmp_path, per_worker=1, overrides={"click": {"timeout": 0.5}})
    assert with_tools(source, use) == "bank"


@pytest.mark.parametrize("session", ["customer", "conversation"])
@pytest.mark.parametrize("why", ["stuck", "new token"])
def test_a_process_is_never_replaced_in_silence(tmp_path, monkeypatch, why, session):
    async def use(tools):
        ana = ToolContext(secrets={"token": "old"})
        pid = (await tools["open"](ana, page="bank")).value["pid"]
        if why == "stuck":
            frozen = asyncio.create_task(tools["freeze"](ana))
            await until((tmp_path / "frozen").exists)
            monkeypatch.setattr(connection, "START_SECONDS", 0.05)
            frozen.cancel()
            await until(lambda: pid not in running())
            monkeypatch.undo()
        else:
            ana.secrets = {"token": "new"}
        return (await asyncio.gather(tools["read"](ana), return_exceptions=True))[0]

    read = with_tools(browser(tmp_path, session=session, env={"TOKEN": "${secrets.token}"}), use)
    if session == "conversation":
        assert isinstance(read, SessionGone)
    else:
        assert (read.value["page"], "browser has restarted" in read.note) == ("blank", True)
