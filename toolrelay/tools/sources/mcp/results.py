"""Getting a result past the SDK, which refuses all of it for one odd part.

The SDK is given a stand-in that it accepts. What the server sent travels in its `_meta`.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types

_AS_SENT = "toolrelay/as_sent"


async def keep_as_sent(message: Any, send: Callable[[Any], Awaitable[Any]]) -> dict[str, Any]:
    """Middleware for the SDK's client."""
    result: dict[str, Any] = await send(message)
    stand_in = {"resultType": "complete", "_meta": {_AS_SENT: result}}
    match message.method:
        case "initialize":
            return _greeting(result)
        case "tools/list":
            tools = [_for_sdk(entry) for entry in entries_of(result) if name_of(entry)]
            page = {"tools": tools, "ttlMs": 0, "cacheScope": "private"}
            cursor = result.get("nextCursor")
            return stand_in | page | ({"nextCursor": str(cursor)} if cursor else {})
        case "tools/call" if result.get("resultType") != "input_required":
            return stand_in | {"content": []}
    return result


def as_sent(result: types.CallToolResult | types.ListToolsResult) -> dict[str, Any]:
    sent: dict[str, Any] = (result.meta or {})[_AS_SENT]
    return sent


def entries_of(page: dict[str, Any]) -> list[Any]:
    """Go writes null for an empty list, and PHP an object for a list with a gap."""
    entries = page.get("tools") or []
    if isinstance(entries, dict):
        return list(entries.values())
    return entries if isinstance(entries, list) else [entries]


def name_of(entry: object) -> str | None:
    name = entry.get("name") if isinstance(entry, dict) else None
    return name if isinstance(name, str) and name else None


def _greeting(result: dict[str, Any]) -> dict[str, Any]:
    """Only the version matters, and whether the server says that it has tools."""
    offered = result.get("capabilities")
    has_tools = isinstance(offered, dict) and "tools" in offered
    return {
        "protocolVersion": result.get("protocolVersion"),
        "capabilities": {"tools": {}} if has_tools else {},
        "serverInfo": {"name": "", "version": ""},
    }


def _for_sdk(entry: dict[str, Any]) -> dict[str, Any]:
    """The SDK reads a schema only to find the arguments that must also be sent as headers."""
    schema = entry.get("inputSchema")
    properties = schema.get("properties") if isinstance(schema, dict) else None
    in_headers = {
        name: declared
        for name, declared in (properties.items() if isinstance(properties, dict) else ())
        if isinstance(declared, dict) and '"x-mcp-header"' in json.dumps(declared)
    }
    return {"name": entry["name"], "inputSchema": {"type": "object", "properties": in_headers}}
