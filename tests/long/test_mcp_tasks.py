"""MCP's tasks against FastMCP, as a client of /mcp and as a server whose tools need one."""

import asyncio
import socket
import threading
from pathlib import Path

import pytest
import uvicorn
from fastmcp import Client, FastMCP
from fastmcp.utilities.tasks import TaskConfig
from fastmcp_tasks import TasksExtension, call_tool_task

from tests.quick.orchestrator.http.integrations import scene
from tests.quick.orchestrator.http.integrations.scene import OWNER, Balancer, Parcel
from tests.quick.tools.mcp.serving import call_that_gave, with_tools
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


def test_a_tool_that_needs_a_task_is_called_as_one():
    server, runs = FastMCP("reports"), []
    server.add_extension(TasksExtension(url="memory://"))

    @server.tool(task=TaskConfig(mode="required"))
    async def report(year: int) -> str:
        runs.append(year)
        return f"Report for {year}"

    with socket.create_server(("127.0.0.1", 0)) as listener:
        http = uvicorn.Server(uvicorn.Config(server.http_app(), log_config=None, ws="none"))
        serving = threading.Thread(target=http.run, args=[[listener]])
        serving.start()
        try:
            source = mcp_tools(url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
            answer = with_tools(source, lambda tools: tools["report"](ToolContext(), year=2025))
        finally:
            http.should_exit = True
            serving.join()
    assert (call_that_gave(answer).content, runs) == ("Report for 2025", [2025])


async def test_a_client_answers_a_question_and_gets_the_result_from_a_plain_call(stack):
    async def choose(message, response_type, params, context):
        assert message == "Which size?"
        return {"answer": "large"}

    url = f"{stack.orchestrators[-1].url}/mcp"
    async with Client(url, auth=OWNER, elicitation_handler=choose) as client:
        assert (await client.call_tool("ask")).content[0].text == "large"


async def test_a_client_follows_a_task_through_a_restart_of_every_orchestrator(stack, tmp_path):
    parcel = Parcel(tmp_path / "parcel")
    with Balancer(stack.orchestrators[-1].url) as address:
        async with Client(f"{address.url}/mcp", auth=OWNER) as client:
            task = await call_tool_task(client, "send", parcel.arguments)
            await asyncio.to_thread(wait_for, lambda: parcel.marks)
            for orchestrator in stack.orchestrators:
                orchestrator.kill()
            address.cut()
            address.point_at((await asyncio.to_thread(stack.start_orchestrator)).url)
            assert (await task.status()).status == "working"
            parcel.let_through()
            assert (await task.result()).content[0].text == "sent"
    assert parcel.marks == 1
