"""Give a Pydantic AI agent the fleet's tools. Needs `pydantic-ai-slim[mcp,openai]`."""

import json
import os

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

URL = os.environ.get("TOOLRELAY_URL", "http://127.0.0.1:8000")
KEY = os.environ.get("TOOLRELAY_API_KEY", "none")

headers = {
    "Authorization": f"Bearer {KEY}",
    "X-Toolrelay-Context": json.dumps({"customer_id": "C-1"}),
}
agent = Agent(
    f"openai-chat:{os.environ['TOOLRELAY_MODEL']}",
    toolsets=[MCPToolset(f"{URL}/mcp", headers=headers)],
)
print(agent.run_sync("Where is order ORD-1001?").output)
