"""A tool that is unreliable on purpose, so that the demo has real retries and failures to show."""

import asyncio
import json
from typing import Annotated

from pydantic import Field

from toolrelay import ToolContext, ToolError, tool

ParcelId = Annotated[str, Field(pattern=r"^PCL-[0-9]+$", description="In the form PCL-1.")]


@tool(idempotent=True, timeout=5, max_attempts=2)
async def track_parcel(parcel_id: ParcelId, ctx: ToolContext) -> str:
    """Ask a sample carrier where a parcel is."""
    reply = json.loads(await _ask_carrier(parcel_id, ctx.attempt))
    if not reply:
        raise ToolError(f"The carrier has no parcel {parcel_id}.")
    return f"{parcel_id} is {reply['where']}."


async def _ask_carrier(parcel_id: str, attempt: int) -> str:
    """Stands in for an HTTP service, with a different bad habit for each parcel."""
    await asyncio.sleep(0.08)
    match parcel_id:
        case "PCL-1":
            return '{"where": "at the depot"}'
        case "PCL-2" if attempt == 1:
            raise ConnectionResetError("The carrier closed the connection.")
        case "PCL-2":
            return '{"where": "out for delivery"}'
        case "PCL-3":
            return "<h1>502 Bad Gateway</h1>"
        case "PCL-4":
            await asyncio.Event().wait()
    return "{}"
