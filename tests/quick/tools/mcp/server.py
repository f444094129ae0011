"""An MCP server with awkward habits. With a port, it speaks HTTP."""

import base64
import json
import os
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import stdio_server, types
from mcp.server import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

FOLDER = Path(os.environ["FOLDER"])
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(2_000_000)).decode()
OBJECT = {"type": "object"}
NAMES = ["who.am.i", "who_am_i", "x" * 80, "mixed", "fail", "slow", "die", "grow", "hidden"]

if (FOLDER / "broken").exists():
    sys.exit(f"The key {os.environ.get('TOKEN')} was \x1b[31mrefused.")


async def list_tools(context, params):
    """Two to a page."""
    names = NAMES + (FOLDER / "grown").exists() * ["new"]
    hints = types.ToolAnnotations(idempotent_hint=True, read_only_hint=True)
    tools = [types.Tool(name=name, input_schema=OBJECT, annotations=hints) for name in names]
    tools += (FOLDER / "grown").exists() * [
        types.Tool(name="odd", input_schema={**OBJECT, "properties": {"a": {"$ref": "#/no"}}})
    ]
    start = int(params.cursor or 0) if params else 0
    following = str(start + 2) if start + 2 < len(tools) else None
    return types.ListToolsResult(tools=tools[start : start + 2], next_cursor=following)


def text(said, **more):
    return types.CallToolResult(content=[types.TextContent(text=said)], **more)


async def call_tool(context, params):
    with (FOLDER / "calls").open("a") as calls:
        print(params.name, file=calls)
    match params.name:
        case "mixed":
            note = types.TextResourceContents(uri="file:///a.txt", text="A note.")
            blocks = [
                types.TextContent(text="A chart."),
                types.ImageContent(data=PNG, mime_type="image/png"),
                types.AudioContent(data="AAAA", mime_type="audio/x-wav"),
                types.EmbeddedResource(resource=note),
                types.ResourceLink(name="more", uri="https://example.com/more"),
            ]
            return types.CallToolResult(content=blocks)
        case "fail":
            return text("Half of it was sent.", is_error=True)
        case "die":
            os._exit(1)
        case "grow":
            (FOLDER / "grown").touch()
            await changes.publish(ToolsListChanged())
            return text("Grown.")
        case "slow":
            await context.session.report_progress(1, 4, "A quarter")
            try:
                await anyio.sleep_forever()
            finally:
                (FOLDER / "stopped").touch()
    headers = getattr(context.request, "headers", {})
    me = {"name": params.name, "pid": os.getpid()}
    # Only its end, since a whole secret is redacted from a result.
    me["token"] = (headers.get("authorization") or os.environ.get("TOKEN", ""))[-3:]
    return text(json.dumps(me), structured_content=me)


changes = InMemorySubscriptionBus()
server = Server(
    "awkward",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_subscriptions_listen=ListenHandler(changes),
)


async def serve():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if sys.argv[1:]:
    uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]))
else:
    anyio.run(serve)
