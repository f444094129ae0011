"""Who shares an MCP server's process with whom, on a real worker of each pool."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.paths import ROOT
from tests.waiting import wait_for
from toolrelay import Client
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack

BROWSER = str(ROOT / "tests/quick/tools/mcp/browser.py")
TENANTS = {"acme": "acme", "acme2": "acme", "bolt": "bolt"}
PANEL = """
from toolrelay import mcp_tools

overrides = dict(read=dict(render=lambda said: said["page"].upper()), open=dict(return_direct=True))
panel = mcp_tools(command={command!r}, name="panel", prefix="panel_", overrides=overrides)
"""


@pytest.fixture(scope="module", params=["async", "prefork"])
def pool(request):
    return request.param


@pytest.fixture(scope="module")
def stack(tmp_path_factory, pool):
    """One for each pool, or its conversations would be told of the other's lost sessions."""
    folder = tmp_path_factory.mktemp("sessions")
    program = {"command": sys.executable, "args": ["-S", BROWSER, str(folder)]}
    servers = {
        "browser": {**program, "toolrelay": {"per_worker": 50}},
        "tab": {**program, "toolrelay": {"prefix": "tab_", "session": "conversation"}},
        "kiosk": {**program, "toolrelay": {"prefix": "kiosk_", "session": "shared"}},
    }
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    (folder / "panel.py").write_text(PANEL.format(command=[sys.executable, *program["args"]]))
    (folder / "keys.toml").write_text(
        "".join(
            f'[[keys]]\nname = "{name}"\nkey = "{name * 8}"\ntenant = "{of}"\nscopes = ["run"]\n'
            for name, of in TENANTS.items()
        )
    )
    env = {"TOOLRELAY_KEYS_FILE": str(folder / "keys.toml"), **storage_in(folder)}
    env["TOOLRELAY_API_KEY"] = "owner" * 8
    with LocalStack(folder / "mcp.json", folder / "panel.py", workers=0, env=env) as stack:
        yield stack


@pytest.fixture(scope="module")
def worker(stack, pool):
    worker = stack.start_worker(pool=pool, concurrency=2, drain_timeout=1)
    yield worker
    worker.stop(30)


def call(stack, name, page=None, *, key="acme", **who):
    arguments = json.dumps({"page": page} if page else {})
    calls = [{"id": "1", "function": {"name": name, "arguments": arguments}}]
    with Client(stack.url, api_key=key * 8) as client:
        return client.call_tools(calls, tools=["*"], **who).calls[0]


def pages(stack, name, *readers):
    """What the model is told, apart from the data that follows the text."""
    return [call(stack, name, **who).content.partition("\n{")[0] for who in readers]


def has_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_a_customer_stays_on_one_worker_and_is_told_when_it_has_gone(stack):
    workers = {name: stack.start_worker(name=name, drain_timeout=1) for name in ("a", "b")}
    who = {"customer": "flo", "conversation_id": "c"}
    owner = call(stack, "open", "bank", **who).attempts[0].worker
    call(stack, "tab_open", "mail", **who)
    assert pages(stack, "read", *[who] * 4) == ["bank"] * 4
    for name in sorted(workers, key=lambda name: name != owner):
        assert workers[name].stop() == 0
        if name == owner:
            told, again = (call(stack, "read", **who) for _ in range(2))
    assert [each.result["page"] for each in (told, again)] == ["blank"] * 2
    assert ["has restarted" in each.content for each in (told, again)] == [True, False]
    assert call(stack, "tab_read", **who).error.type == "session_lost"


def test_a_customers_page_is_seen_in_all_their_conversations_and_by_nobody_else(stack, worker):
    ana = {"customer": "ana", "conversation_id": "c"}
    call(stack, "open", "bank", **ana)
    same = [ana, {**ana, "conversation_id": "d"}, {"customer": "ana", "key": "acme2"}]
    others = [{**ana, "key": "bolt"}, {**ana, "customer": "ben"}, {"conversation_id": "c"}, {}]
    assert pages(stack, "read", *same) == ["bank"] * 3
    assert pages(stack, "read", *others) == ["blank"] * 4


def test_with_no_customer_each_conversation_has_its_own(stack, worker):
    mine = {"conversation_id": "eve"}
    call(stack, "open", "mail", **mine)
    others = [{**mine, "key": "bolt"}, {"conversation_id": "e"}, {"customer": "eve"}]
    assert pages(stack, "read", mine, *others) == ["mail", "blank", "blank", "blank"]


def test_with_neither_each_key_and_context_has_its_own(stack, worker):
    mine = {"context": {"user": 1}}
    call(stack, "open", "shop", **mine)
    others = [{**mine, "key": "bolt"}, {**mine, "key": "acme2"}, {"context": {"user": 2}}]
    assert pages(stack, "read", mine, *others) == ["shop", "blank", "blank", "blank"]


def test_a_server_can_be_kept_for_each_conversation_or_be_shared(stack, worker):
    ana = {"customer": "ana", "conversation_id": "c"}
    call(stack, "tab_open", "bank", **ana)
    others = [{**ana, "conversation_id": "d"}, {**ana, "customer": "ben"}]
    assert pages(stack, "tab_read", ana, *others) == ["bank", "blank", "blank"]
    refused = call(stack, "tab_read", customer="ana")
    assert refused.error.type == "missing_conversation"
    assert "X-Toolrelay-Conversation-Id" in refused.content
    call(stack, "kiosk_open", "news", **ana)
    assert pages(stack, "kiosk_read", {"key": "bolt"}) == ["news"]


def test_each_conversation_that_used_a_server_is_told_once_that_it_has_restarted(stack, worker):
    first, second, later = ({"customer": worker.name, "conversation_id": id} for id in "123")
    call(stack, "open", "bank", **first)
    started = call(stack, "launch", **second).result
    psutil.Process(started["pid"]).kill()
    wait_for(lambda: has_gone(started["helper"]))

    read, failed = call(stack, "read", **first), call(stack, "click", **second)
    assert (read.result["page"], failed.error.type) == ("blank", "mcp_tool_error")
    assert all("browser has restarted" in each.content for each in (read, failed))
    assert pages(stack, "read", first, second, later) == ["blank"] * 3


def test_the_note_of_a_restart_survives_render_and_is_never_the_users_answer(stack, worker):
    who = {"customer": "di", "conversation_id": "1"}
    started = call(stack, "panel_launch", **who).result
    psutil.Process(started["pid"]).kill()
    wait_for(lambda: has_gone(started["helper"]))

    direct = call(stack, "panel_open", "bank", **who)
    assert (direct.status, "restarted" in direct.content) == ("succeeded", False)
    told, again = pages(stack, "panel_read", who, who)
    assert told.startswith("[The MCP server panel has restarted")
    assert (told.splitlines()[-1], again) == ("BANK", "BANK")


def test_a_worker_that_ends_leaves_no_process_behind(stack, worker):
    customer = f"dee at {worker.name}"  # The other pool's `freeze` has been left in doubt.
    call(stack, "launch", customer=customer)
    call(stack, "freeze", customer=customer, max_wait=0)
    process = psutil.Process(worker.pid)
    [folder] = {child.cmdline()[-1] for child in process.children() if BROWSER in child.cmdline()}
    wait_for((frozen := Path(folder, "frozen")).exists)
    frozen.unlink()
    started = [child.pid for child in process.children(recursive=True)]
    process.kill()
    wait_for(lambda: all(map(has_gone, started)))
