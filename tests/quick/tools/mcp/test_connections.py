"""How many processes a stdio server has, and when each is started and closed."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.quick.tools.mcp.serving import with_tools
from toolrelay import Retry, ToolContext, mcp_tools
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


def test_a_crowd_is_served_within_the_limit_and_nobody_inherits_a_page(tmp_path, monkeypatch):
    async def visit(tools, name):
        seen = await tools["read"](as_customer(name))
        await tools["open"](as_customer(name), page=name)
        return seen.value["page"], len(running())

    async def use(tools):
        return await asyncio.gather(*(visit(tools, f"c{number}") for number in range(8)))

    monkeypatch.setattr(connections, "GRACE_SECONDS", 0.05)
    pages, counts = zip(*with_tools(browser(tmp_path, per_worker=2), use), strict=True)
    assert (set(pages), max(counts) <= 2 + 2) == ({"blank"}, True)


@pytest.mark.parametrize("busy", [True, False])
def test_a_process_in_use_or_just_used_is_not_closed_to_make_room(tmp_path, monkeypatch, busy):
    async def use(tools):
        await tools["open"](as_customer("ana"), page="bank")
        work = asyncio.create_task(tools["wait" if busy else "read"](as_customer("ana")))
        await asyncio.sleep(0)
        with pytest.raises(Retry, match="per_worker"):
            await tools["click"](as_customer("ben"))
        (tmp_path / "go").touch()
        await work
        return (await tools["read"](as_customer("ana"))).value["page"]

    monkeypatch.setattr(connections, "GRACE_SECONDS", 0 if busy else 600)
    source = browser(tmp_path, per_worker=1, overrides={"click": {"timeout": 0.5}})
    assert with_tools(source, use) == "bank"


@pytest.mark.parametrize("why", ["idle", "stuck"])
def test_an_idle_or_stuck_process_is_closed_and_the_model_is_told(tmp_path, monkeypatch, why):
    async def use(tools):
        pid = (await tools["open"](ana := as_customer("ana"), page="bank")).value["pid"]
        if why == "stuck":
            frozen = asyncio.create_task(tools["freeze"](ana))
            await until((tmp_path / "frozen").exists)
            monkeypatch.setattr(connection, "START_SECONDS", 0.05)
            frozen.cancel()
        await until(lambda: pid not in running())
        monkeypatch.undo()
        return await tools["read"](ana)

    if why == "idle":
        monkeypatch.setattr(connections, "IDLE_SECONDS", 0.05)
    read = with_tools(browser(tmp_path), use)
    assert read.value["page"] == "blank"
    assert "browser has restarted" in read.note
