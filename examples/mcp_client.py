"""List and call the fleet's tools with the MCP SDK, and hear of a slow one's progress."""

import asyncio
import os

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

URL = os.environ.get("TOOLRELAY_URL", "http://127.0.0.1:8000")
KEY = os.environ.get("TOOLRELAY_API_KEY", "none")


async def show(progress: float, total: float | None, message: str | None) -> None:
    print(f"{progress:4.0%} {message}")


async def main() -> None:
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {KEY}"}, timeout=60) as http,
        Client(streamable_http_client(f"{URL}/mcp", http_client=http)) as client,
    ):
        listed = await client.list_tools()
        print(", ".join(tool.name for tool in listed.tools))
        result = await client.call_tool("build_report", {"topic": "sales"}, progress_callback=show)
        print(result.structured_content)


asyncio.run(main())
