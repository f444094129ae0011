"""The headers of requests that start a run. Chat and MCP have no fields for most of these."""

import re
from typing import Annotated, Any

from fastapi import Header
from pydantic import AfterValidator
from pydantic_core import PydanticCustomError

from ..service.errors import InvalidRequest
from ..service.requests.inputs import MAX_CONTEXT_BYTES, MAX_NAME_CHARS
from .bodies import json_object

CONTEXT = "X-Toolrelay-Context"
CONVERSATION_ID = "X-Toolrelay-Conversation-Id"
CUSTOMER = "X-Toolrelay-Customer"
TOOLS = "X-Toolrelay-Tools"
RUN_ID = "X-Toolrelay-Run-Id"

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=MAX_NAME_CHARS,
        description="The same key and body give the same run; with another body, 422.",
    ),
]
AutomaticKey = Annotated[
    bool,
    Header(
        alias="X-Toolrelay-Automatic-Key",
        description="The `Idempotency-Key` is only for this request's retries, so it may be "
        "forgotten an hour after its run is archived.",
    ),
]
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{1,200})?")
Traceparent = Annotated[
    str | None,
    Header(description="W3C trace context for the run's spans. A malformed one is ignored."),
    AfterValidator(lambda sent: sent if sent and _TRACEPARENT.fullmatch(sent) else None),
]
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
        description="Send the same id with every request of a conversation. A repeated call is "
        "recognised within one. By default, a chat request joins the one whose history it extends.",
    ),
]


def _read_customer(header: str | None) -> str | None:
    """As UTF-8, so that an id in this header and in a JSON body name the same customer."""
    if header is None:
        return None
    try:
        customer = header.encode("latin-1").decode()
    except UnicodeDecodeError:
        raise PydanticCustomError("encoding", "Must be UTF-8.") from None
    if not 0 < len(customer) <= MAX_NAME_CHARS:
        raise PydanticCustomError("length", f"Must be 1 to {MAX_NAME_CHARS} characters.")
    return customer


Customer = Annotated[
    str | None,
    Header(alias=CUSTOMER, description="Your id for whom the run is for. No model sees it."),
    AfterValidator(_read_customer),
]


Tools = Annotated[
    str | None,
    Header(
        alias=TOOLS,
        max_length=16_384,
        description="Names or patterns, with commas, to offer fewer tools than the key may use.",
    ),
]


def read_tools(header: str | None) -> list[str]:
    """An empty header offers none."""
    names = ["*"] if header is None else header.replace(",", " ").split()
    if len(names) > 1024 or any(len(name) > MAX_NAME_CHARS for name in names):
        raise InvalidRequest(TOOLS, f"Must be up to 1,024 names of {MAX_NAME_CHARS} characters.")
    return names


def read_context(header: str | None) -> dict[str, Any]:
    # Starlette decoded the header's bytes as Latin-1, and JSON is UTF-8.
    return {} if header is None else json_object(CONTEXT, header.encode("latin-1"))
