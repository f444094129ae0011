"""MCP servers as a worker's tools, over stdio and over HTTP."""

import json
import socket
import sys
from contextlib import suppress

import psutil
import pytest

from tests.paths import ROOT
from tests.waiting import wait_for
from toolrelay.local.ports import ReservedPort
from toolrelay.local.process import Process, wait_until_ready
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack

SERVER = str(ROOT / "tests/quick/tools/mcp/server.py")


class WebServer:
    def __init__(self, folder):
        self.folder, self.port = folder, ReservedPort()
        self.start()

    def start(self):
        self.process = Process(
            "web",
            [sys.executable, SERVER, str(self.port.number)],
            log=self.folder / "log",
            is_ready=self.listens,
            env={"FOLDER": str(self.folder)},
        )

    def listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port.number)):
            return True
        return False


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: tmp_path_factory.mktemp(name) for name in ("own", "web", "storage")}


@pytest.fixture(scope="module")
def web(folders):
    web = WebServer(folders["web"])
    yield web
    web.process.kill()
    web.port.release()


@pytest.fixture(scope="module")
def stack(folders, web):
    own = {
        "command": sys.executable,
        "args": [SERVER],
        "env": {"FOLDER": str(folders["own"]), "TOKEN": "${secrets.token}"},
        "disabledTools": ["hidden"],
        "toolrelay": {"prefix": "own_", "max_attempts": 1},
    }
    remote = {
        "url": f"http://127.0.0.1:{web.port.number}/mcp",
        "headers": {"Authorization": "Bearer ${secrets.token}"},
        "toolrelay": {
            "prefix": "web_",
            "max_attempts": 1,
            "approval": True,
            "overrides": {"*": {"approval": False}, "hid*": {"approval": {"timeout": 60}}},
        },
    }
    file = folders["storage"] / "mcp.json"
    file.write_text(json.dumps({"mcpServers": {"own": own, "web": remote}}))
    with LocalStack(file, workers=0, env=storage_in(folders["storage"])) as stack:
        wait_until_ready([web.process])
        stack.start_worker()
        yield stack


def call(stack, name, token="t0ken-of-ana", **options):
    calls = [{"id": "1", "function": {"name": name, "arguments": "{}"}}]
    secrets = token and {"token": token}
    return stack.client.call_tools(calls, tools=["*"], secrets=secrets, **options).calls[0]


def problems(stack):
    return " ".join(stack.client.workers()[0].problems)


both = pytest.mark.parametrize("server", ["own", "web"])


def test_every_page_is_listed_under_names_that_models_accept(stack):
    tools = {tool.name: tool for tool in stack.client.tools()}
    assert len(tools) == 8 + 9
    assert [name for name, tool in tools.items() if tool.approval] == ["web_hidden"]
    assert not any(tool.idempotent for tool in tools.values())
    renamed = [name for name in tools if name.startswith(("own_who", "own_xx"))]
    assert max(map(len, renamed)) == 64
    reached = [call(stack, name).result["name"] for name in renamed]
    assert reached == ["who_am_i", "who.am.i", "x" * 80]


@both
def test_each_credential_has_its_own_connection_and_a_missing_one_sends_nothing(
    stack, folders, server
):
    tokens = ("t0ken-of-ana", "t0ken-of-ben", "t0ken-of-ana")
    ana, ben, again = (call(stack, f"{server}_who_am_i", token).result for token in tokens)
    assert [each["token"] for each in (ana, ben)] == ["ana", "ben"]
    assert ana == again
    assert server == "web" or ana["pid"] != ben["pid"]
    sent = (folders[server] / "calls").read_text()
    refused = [call(stack, f"{server}_who_am_i", token) for token in (None, "a\0\r\nb")]
    assert [each.error.type for each in refused] == ["missing_secret", "invalid_secret"]
    assert (folders[server] / "calls").read_text() == sent


@both
def test_images_and_other_content_become_files_and_text(stack, server):
    mixed = call(stack, f"{server}_mixed")
    assert [(f.name, f.size) for f in mixed.files] == [("image.png", 2_000_008), ("audio.wav", 3)]
    assert mixed.files[0].id.startswith("file_i")
    said = "A chart.\nfile:///a.txt:\nA note.\n[more](https://example.com/more)\n[Files: file_i"
    assert mixed.content.startswith(said)


@both
def test_an_error_result_is_a_failure_that_the_model_can_read(stack, server):
    failed = call(stack, f"{server}_fail")
    assert (failed.status, failed.error.type) == ("failed", "mcp_tool_error")
    assert failed.content.endswith("Half of it was sent.")


@both
def test_progress_comes_back_and_a_cancellation_reaches_the_server(stack, folders, server):
    id = call(stack, f"{server}_slow", max_wait=0).id
    progress = wait_for(lambda: stack.client.get_call(id).progress)
    assert (progress.message, progress.fraction) == ("A quarter", 0.25)
    stack.client.cancel_call(id)
    wait_for((folders[server] / "stopped").exists)
    assert wait_for(lambda: stack.client.get_call(id).in_doubt)


def test_a_program_that_dies_in_a_call_leaves_a_doubt_and_is_started_again(stack):
    before = call(stack, "own_who_am_i").result["pid"]
    died = call(stack, "own_die")
    assert (died.status, died.in_doubt) == ("lost", True)
    assert call(stack, "own_who_am_i").result["pid"] != before


def test_while_a_program_is_down_doctor_says_why_and_no_call_is_in_doubt(stack, folders):
    (folders["own"] / "broken").touch()
    for child in psutil.Process(stack.workers[0].pid).children():
        if SERVER in child.cmdline():
            child.kill()
    wait_for(lambda: "refused" in problems(stack))
    [check] = [c for c in stack.client.doctor() if c.name.startswith("worker")]
    assert (check.status, check.detail[:26]) == ("failed", "The MCP server own is down")
    unsent = call(stack, "own_who_am_i")
    assert (unsent.status, unsent.in_doubt, unsent.error.type) == ("failed", False, "Retry")
    assert "The key [redacted] was" in unsent.error.message
    (folders["own"] / "broken").unlink()
    wait_for(lambda: not problems(stack))
    logs = stack.workers[0].logs()
    assert "t0ken" not in logs
    assert all(json.loads(line) for line in logs.split("\n")[:-1])


def test_over_http_a_call_that_was_sent_is_in_doubt_and_the_next_is_not(stack, web):
    calls = [call(stack, name) for name in ("web_die", "web_who_am_i")]
    assert [(c.status, c.in_doubt) for c in calls] == [("lost", True), ("failed", False)]
    wait_for(lambda: "web is down" in problems(stack))
    web.start()
    wait_for(lambda: not problems(stack))
    assert call(stack, "web_who_am_i").status == "succeeded"


def test_a_changed_list_is_offered_with_the_same_options_and_a_bad_schema_is_left_out(stack):
    call(stack, "web_grow")
    wait_for(lambda: "web_new" in [tool.name for tool in stack.client.tools()])
    assert call(stack, "web_new").result["name"] == "new"
    assert "web_odd" in problems(stack)


def test_a_worker_that_stops_ends_its_servers(stack):
    worker = stack.workers[0]
    children = psutil.Process(worker.pid).children()
    worker.stop(30)
    assert (worker.returncode, psutil.wait_procs(children, 30)[1]) == (0, [])
