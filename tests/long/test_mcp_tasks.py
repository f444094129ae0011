"""MCP's tasks against FastMCP, as a client of /mcp and as a server whose tools need one."""

import asyncio
import runpy
import socket
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import uvicorn
from fastmcp import Client, FastMCP
from fastmcp.utilities.tasks import TaskConfig
from fastmcp_tasks import TasksExtension
from starlette.responses import Response

from tests.paths import ROOT
from tests.quick.orchestrator.http.integrations import scene
from tests.quick.orchestrator.http.integrations.scene import OWNER, Balancer, Parcel
from tests.quick.tools.mcp.serving import with_tools
from tests.waiting import wait_for
from toolrelay import ToolContext, mcp_tools
from toolrelay.testing import LocalStack

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def stack():
    tools = Path(scene.__file__).with_name("tools.py")
    with LocalStack(tools, env={"TOOLRELAY_API_KEY": OWNER}) as stack:
        yield stack


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        http = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="on"))
        thread = threading.Thread(target=http.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            http.should_exit = True
            thread.join()


@pytest.mark.parametrize(("refusals", "session"), [(0, "customer"), (1, "customer"), (1, "shared")])
def test_a_tool_that_needs_a_task_is_called_as_one(refusals, session):
    """After a 503 for its greeting, the client falls back to a protocol that has no tasks."""
    server, runs, outage = FastMCP("reports"), [], [Response(status_code=503)] * refusals
    server.add_extension(TasksExtension(url="memory://"))

    @server.tool(task=TaskConfig(mode="required"))
    async def report(year: int) -> str:
        runs.append(year)
        return f"Report for {year}"

    @server.tool
    async def wait() -> str:
        runs.append("wait")
        await asyncio.to_thread(wait_for, lambda: 2025 in runs)
        return "Waited"

    app = server.http_app()

    async def gateway(scope, receive, send):
        await (outage.pop() if outage and scope["type"] == "http" else app)(scope, receive, send)

    async def use(tools):
        beside = asyncio.ensure_future(tools["wait"](ToolContext()))
        await asyncio.to_thread(wait_for, lambda: runs)
        return await asyncio.gather(tools["report"](ToolContext(), year=2025), beside)

    with serving(gateway) as url:
        answers = with_tools(mcp_tools(url=url, session=session), use)
    assert [answer.text for answer in answers] == ["Report for 2025", "Waited"]
    assert runs == ["wait", 2025]


async def test_a_client_answers_a_question_and_gets_the_result_from_a_plain_call(stack):
    async def choose(message, response_type, params, context):
        assert message == "Which size?"
        return {"answer": "large"}

    url = f"{stack.orchestrators[-1].url}/mcp"
    async with Client(url, auth=OWNER, elicitation_handler=choose) as client:
        assert (await client.call_tool("ask")).content[0].text == "large"


async def test_a_client_follows_a_task_through_a_restart_of_every_orchestrator(stack, tmp_path):
    """The example's client, in one plain call. Its polls fail while no orchestrator is up."""
    connect = runpy.run_path(str(ROOT / "examples" / "mcp_tasks.py"))["connect"]
    parcel, sent = Parcel(tmp_path / "parcel"), []

    class Gateway(Balancer):
        def _connect(self):
            try:
                return super()._connect()
            except ConnectionError:
                sent.append("in vain")
                ours, theirs = socket.socketpair()
                theirs.close()
                return ours

    async def note(request):
        sent.append(request.headers.get("Mcp-Method"))

    with Gateway(stack.orchestrators[-1].url) as address:
        client = connect(address.url, OWNER)
        http = client.transport.httpx_client_factory
        client.transport.httpx_client_factory = partial(http, event_hooks={"request": [note]})
        async with client:
            calling = asyncio.ensure_future(client.call_tool("send", parcel.arguments))
            await asyncio.to_thread(wait_for, lambda: parcel.marks and "tasks/get" in sent)
            for orchestrator in stack.orchestrators:
                orchestrator.kill()
            await asyncio.to_thread(wait_for, lambda: "in vain" in sent)
            address.point_at((await asyncio.to_thread(stack.start_orchestrator)).url)
            parcel.let_through()
            assert (await calling).content[0].text == "sent"
    assert (parcel.marks, sent.count("tools/call")) == (1, 1)
