"""Three kinds of tool that call one vendor, under one limit."""

import os
import urllib.request
from urllib.error import HTTPError

from toolrelay import Limit, Retry, http_tool, mcp_tools, tool

URL = os.environ["VENDOR"]
vendor = Limit("vendor", rate_limit="12/s", max_concurrency=3)


@tool(idempotent=True, limit=vendor)
def find_company(n: int) -> str:
    """Look a company up."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(URL, b"{}") as reply:
            return reply.read().decode()
    except HTTPError as error:
        raise Retry(after=int(error.headers["Retry-After"]), pause_limit=True) from None


find_person = http_tool(
    name="find_person",
    url=URL,
    parameters={"description": "Look a person up.", "properties": {"n": {"type": "integer"}}},
    limit=vendor,
)
server = mcp_tools(url=f"{URL}/mcp", session="shared", limit=vendor)
