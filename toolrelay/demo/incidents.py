"""Two tools with staged faults, so that the demo has a broken worker and a bad deploy to show."""

import asyncio
import json
import os
import random

from toolrelay import Client, tool

FAULT = "DEMO_FAULT"
"""Set for a worker to `no-pillow` or `renamed-field`."""
_CALLS_PER_ROUND = 6


@tool(queue="documents", idempotent=True, max_attempts=1)
async def resize_image(name: str) -> str:
    """Make a thumbnail of a sample image."""
    if os.environ.get(FAULT) == "no-pillow":
        raise ModuleNotFoundError("No module named 'PIL'")
    await asyncio.sleep(random.uniform(0.05, 0.2))
    return f"Made a thumbnail of {name}."


@tool(queue="documents", idempotent=True, max_attempts=1)
async def render_invoice(number: int) -> str:
    """Render a sample invoice."""
    await asyncio.sleep(random.uniform(0.02, 0.1))
    invoice = {"total": 10 + number % 90}
    field = "amount" if os.environ.get(FAULT) == "renamed-field" else "total"
    return f"Invoice {number}: ${invoice[field]}."


def call_both(client: Client) -> None:
    """A few calls to each tool, for one of a few customers."""
    calls = [
        {"id": f"{name}-{number}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for number in random.sample(range(1000, 10_000), _CALLS_PER_ROUND)
        for name, arguments in (
            ("resize_image", {"name": f"photo-{number}.jpg"}),
            ("render_invoice", {"number": number}),
        )
    ]
    client.call_tools(calls, tools=["*"], customer=f"C-{random.randint(1, 8)}")
