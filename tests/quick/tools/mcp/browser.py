"""An MCP server that remembers one page, and that cleans up nothing. It starts quickly."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(sys.argv[1])
NAMES = ["open", "read", "click", "launch", "freeze", "wait"]
SCHEMA = {"type": "object", "properties": {"page": {"type": "string"}}}
page = "blank"


def call(name, arguments):
    global page
    said = {"pid": os.getpid()}
    match name:
        case "open":
            page = arguments["page"]
        case "launch":
            said["helper"] = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL).pid
        case "freeze":
            (FOLDER / "frozen").touch()
            time.sleep(600)
        case "wait":
            while not (FOLDER / "go").exists():
                time.sleep(0.01)
    return {
        "content": [{"type": "text", "text": page}],
        "structuredContent": {**said, "page": page},
        "isError": name == "click" and page == "blank",
    }


for line in sys.stdin:
    match asked := json.loads(line):
        case {"method": "initialize"}:
            hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            reply = {"result": {**hello, "serverInfo": {"name": "browser", "version": "1"}}}
        case {"method": "tools/list"}:
            tools = [{"name": name, "inputSchema": SCHEMA} for name in NAMES]
            reply = {"result": {"tools": tools}}
        case {"method": "tools/call", "params": params}:
            reply = {"result": call(params["name"], params["arguments"])}
        case _:
            reply = {"error": {"code": -32601, "message": "No such method"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
