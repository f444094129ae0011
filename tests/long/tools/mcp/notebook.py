"""An MCP server that keeps a list of lines in memory. It starts quickly."""

import json
import sys
import time

SCHEMA = {"type": "object", "properties": {"line": {"type": "string"}}}
lines = []

for text in sys.stdin:
    match asked := json.loads(text):
        case {"method": "initialize"}:
            hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            reply = {"result": {**hello, "serverInfo": {"name": "notebook", "version": "1"}}}
        case {"method": "tools/list"}:
            reply = {"result": {"tools": [{"name": "write", "inputSchema": SCHEMA}]}}
        case {"method": "tools/call", "params": {"arguments": {"line": line}}}:
            time.sleep(0.1 if len(lines) % 2 else 0.2)  # So that a call could overtake another.
            lines.append(line)
            reply = {"result": {"content": [{"type": "text", "text": json.dumps(lines)}]}}
        case _:
            reply = {"error": {"code": -32601, "message": "No such method"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
