"""Call a slow tool with FastMCP's client, and get its result even if toolrelay restarts meanwhile.

One failed connection ends a FastMCP client, so its polls are tried again underneath it.
"""

import asyncio
import os
from contextlib import suppress
from functools import partial

import fastmcp_tasks  # noqa: F401 - Importing it makes clients follow tasks.
import httpx2
from fastmcp import Client
from fastmcp.client.transports import StreamableHttpTransport

URL = os.environ.get("TOOLRELAY_URL", "http://127.0.0.1:8000")
KEY = os.environ.get("TOOLRELAY_API_KEY", "none")
RETRIES = 300


class RetryTasks(httpx2.AsyncHTTPTransport):
    """Requests about a task are safe to send again. `tools/call` is not."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        is_safe = request.headers.get("Mcp-Method", "").startswith("tasks/")
        for _ in range(RETRIES if is_safe else 0):
            with suppress(httpx2.TransportError):
                response = await super().handle_async_request(request)
                await response.aread()
                if not response.is_server_error:
                    return response
            await asyncio.sleep(1)
        return await super().handle_async_request(request)


def connect(url: str, key: str) -> Client:
    http = partial(httpx2.AsyncClient, transport=RetryTasks(), timeout=60)
    return Client(StreamableHttpTransport(f"{url}/mcp", auth=key, httpx_client_factory=http))


async def main() -> None:
    async with connect(URL, KEY) as client:
        result = await client.call_tool("build_report", {"topic": "sales"})
        print(result.structured_content)


if __name__ == "__main__":
    asyncio.run(main())
