"""An MCP server that writes exactly what it is told to, with no SDK to keep it right.

Its argument is a JSON file of habits. A call's `say` is its reply, in which ID is the request's id.
"""

import json
import subprocess
import sys
from pathlib import Path

HABITS = Path(sys.argv[1])
TOOLS = [{"name": "say", "inputSchema": {"type": "object"}}]
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "scripted", "version": "1"},
}
habits = json.loads(HABITS.read_text())
is_confused = False

for number, line in enumerate(sys.stdin):
    asked = json.loads(line)
    method, params = asked.get("method"), asked.get("params", {})
    with HABITS.with_name("requests").open("a") as requests:
        print(method, file=requests)
    reply = {"error": {"code": -32601, "message": "No such method"}}
    if not number and method != "initialize" and (how := habits.get("unless_initialized")):
        if how == "exits":
            sys.exit("expected an initialize request")
        is_confused = True
    elif is_confused:
        if habits["unless_initialized"] == "answers and exits":
            break
    elif method == "initialize":
        reply = {"result": HELLO | habits.get("hello", {})}
    elif method == "tools/list":
        pages = habits.get("pages", [{"tools": TOOLS}])
        reply = {"result": pages[int(params.get("cursor", 0))]}
    elif method == "tools/call" and params["arguments"]["say"] == "crash":
        subprocess.Popen([sys.executable, "-S", "-c", "import sys; sys.stdin.read()"])
        sys.exit(1)
    elif method == "tools/call":
        said = params["arguments"]["say"].replace("ID", str(asked["id"]))
        sys.stdout.buffer.write(said.encode("latin-1") + habits.get("end", "\n").encode())
        sys.stdout.flush()
        continue
    if method and "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
