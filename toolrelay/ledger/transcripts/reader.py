"""Reading a run's transcript, in pages and with its large values."""

import asyncio

from ...history.finder import Ask
from ...history.rows import READ_TRANSCRIPT
from ...records import Viewer
from ...redis.replies import pairs
from ...store.values import GONE, Values, is_marked
from .messages import Transcript


async def read_fields(ask: Ask, run_id: str, *, tenant: Viewer) -> dict[str, str]:
    fields: dict[str, str] = {}
    cursor = None
    while True:
        flat, cursor = await ask(READ_TRANSCRIPT, id=run_id, tenant=tenant, cursor=cursor)
        fields |= pairs(flat)
        if cursor is None:
            return fields


async def load_transcript(values: Values, fields: dict[str, str]) -> Transcript:
    """Without its plan or one of its turns, the transcript is lost."""
    names = [name for name, text in fields.items() if is_marked(text) and name[:5] != "text:"]
    if names:
        loaded = await asyncio.gather(*(values.load(fields[name], cache=True) for name in names))
        fields = fields | dict(zip(names, loaded, strict=True))
        if any(fields[name] is GONE and not name.startswith("content:") for name in names):
            return Transcript({})
    return Transcript(fields)
