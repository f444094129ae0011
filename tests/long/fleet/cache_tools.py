"""Cached tools, each of whose runs is a line in a file."""

import asyncio
import os
import secrets
from pathlib import Path

from toolrelay import Batch, Cache, ToolContext, http_tool, tool


async def _look_up(journal: str, ctx: ToolContext) -> dict:
    """Note the run, and go on once the file beside the journal is there."""
    with Path(journal).open("a") as lines:
        lines.write(f"{os.getpid()}\n")
    while not os.path.exists(f"{journal}.open"):  # noqa: PTH110
        await asyncio.sleep(0.05)
    return {"for": ctx.customer, "receipt": secrets.token_hex(8)}


own = tool(_look_up, name="own", idempotent=True, cache=600)
shared = tool(
    _look_up, name="shared", idempotent=True, cache=Cache(seconds=600, per_customer=False)
)
service = http_tool(
    name="service",
    description="Ask a service.",
    url=os.environ["CACHED_SERVICE_URL"],
    parameters={"type": "object", "properties": {}},
    idempotent=True,
    cache=600,
)


@tool(idempotent=True, cache=600, batch=Batch(max_size=8))
def embed(text: list[str]) -> list[str]:
    """Give each text another receipt each time."""
    return [f"{each} {secrets.token_hex(8)}" for each in text]
