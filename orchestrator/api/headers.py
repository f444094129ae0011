"""What a run needs that OpenAI's and MCP's requests have no field for."""

from typing import Annotated, Any

from fastapi import Header
from pydantic_core import from_json

from ..requests import MAX_CONTEXT_BYTES, MAX_NAME_CHARS
from .bodies import flaw_in_json
from .problems import invalid

CONTEXT = "X-Toolrelay-Context"
CONVERSATION_ID = "X-Toolrelay-Conversation-Id"
RUN_ID = "X-Toolrelay-Run-Id"

Context = Annotated[
    str | None,
    Header(
        alias=CONTEXT,
        max_length=MAX_CONTEXT_BYTES,
        description="A JSON object, which tools get as `ctx.values`. The key's own values win.",
    ),
]
ConversationId = Annotated[
    str | None,
    Header(
        alias=CONVERSATION_ID,
        min_length=1,
        max_length=MAX_NAME_CHARS,
        description="The reach of `dedupe`. By default, this one request.",
    ),
]


def read_context(header: str | None) -> dict[str, Any]:
    if header is None:
        return {}
    try:
        # Starlette decoded the header's bytes as Latin-1, and JSON is UTF-8.
        context = from_json(header.encode("latin-1"), allow_inf_nan=False)
    except ValueError:
        context = None
    if not isinstance(context, dict):
        raise invalid(CONTEXT, 'Must be a JSON object, such as {"customer_id": "C-1"}.')
    if flaw := flaw_in_json(context):
        raise invalid(CONTEXT, flaw)
    return context
