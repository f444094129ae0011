"""Tools that pass a secret on in every way they can, or raise what only operators may read."""

import json
import logging
import os
import threading
import time
from urllib.parse import quote

from opentelemetry import trace

from toolrelay import (
    Approval,
    Question,
    Retry,
    ToolContext,
    ToolError,
    agent_tool,
    http_tool,
    mcp_tools,
    tool,
)

log = logging.getLogger("shop")
EXCEPTION = os.environ["LEAK_EXCEPTION"]
HEADERS = {"Authorization": f"Bearer {os.environ['LEAK_HEADER']}"}


def refusal(ctx):
    token = ctx.secrets["token"]
    return f"Refused {token}, {token.split()[1]}, ?t={quote(token, safe='')}, {json.dumps(token)}"


@tool
def returns(ctx: ToolContext) -> dict:
    """Return it."""
    return {"said": refusal(ctx), ctx.secrets["token"]: [1]}


@tool
def returns_much(ctx: ToolContext) -> str:
    """Return so much that it becomes a file."""
    return refusal(ctx) * 50


@tool(render=lambda value: f"Rendered: {value['said']}")
def renders(ctx: ToolContext) -> dict:
    """Render it."""
    return {"said": refusal(ctx)}


@tool
async def declines(ctx: ToolContext) -> str:
    """Put it in a ToolError."""
    raise ToolError(f"Failed: {refusal(ctx)}")


@tool
def logs(ctx: ToolContext) -> str:
    """Log it, report it as progress, and record it in a span."""
    ctx.progress(refusal(ctx))
    try:
        with trace.get_tracer("shop").start_as_current_span("own span"):
            raise PermissionError(refusal(ctx))
    except PermissionError:
        log.exception("From the tool", extra={"why": refusal(ctx)})
    thread = threading.Thread(target=log.error, args=["From its thread: %s", refusal(ctx)])
    thread.start()
    thread.join()
    return "Logged."


@tool(timeout=0.2)
def returns_late(ctx: ToolContext) -> str:
    """Return it after the timeout."""
    while not ctx.cancelled:
        time.sleep(0.01)
    return refusal(ctx)


@tool(deferred=600)
def starts_a_job() -> None:
    """Its job reports it."""


@tool(approval=Approval(preview=lambda arguments, ctx: refusal(ctx)))
def previews() -> str:
    """Show it to an approver."""
    return "Approved."


@tool
def asks(ctx: ToolContext) -> Question:
    """Raise, and then ask about it."""
    if ctx.attempt == 1:
        raise Retry(EXCEPTION, after=0)
    return Question(refusal(ctx), choices=[ctx.secrets["token"], "No"])


@tool(dedupe=True)
def raises(ctx: ToolContext) -> str:
    """Raise."""
    raise RuntimeError(f"{EXCEPTION} {refusal(ctx)}")


@tool(background=True)
def raises_in_the_background() -> str:
    """Raise, so that a webhook has the call."""
    raise RuntimeError(EXCEPTION)


def _fail(*_):
    raise RuntimeError(EXCEPTION)


@tool(render=_fail)
def fails_to_render() -> int:
    """Raise in render."""
    return 1


@tool(approval=Approval(when=_fail))
def fails_in_a_hook() -> int:
    """Raise in an approval hook."""
    return 1


delegates = agent_tool(
    name="delegates",
    description="Hand the task on.",
    instructions="Help.",
    tools=["returns", "raises", "asks"],
)
http_200, http_400, http_500 = (
    http_tool(
        name=f"http_{status}",
        description="A service that quotes its header.",
        url=f"{os.environ['LEAK_SERVICE']}/{status}",
        parameters={"type": "object"},
        headers=HEADERS,
    )
    for status in (200, 400, 500)
)
remote = mcp_tools(url=os.environ["LEAK_MCP"], headers=HEADERS, prefix="mcp_")
