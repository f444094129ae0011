"""Give an OpenAI Agents SDK agent the fleet's tools. Needs `openai-agents`."""

import asyncio
import os

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI

URL = os.environ.get("TOOLRELAY_URL", "http://127.0.0.1:8000")
KEY = os.environ.get("TOOLRELAY_API_KEY", "none")

set_tracing_disabled(True)  # Otherwise it sends its traces to OpenAI, whichever model you use.


async def main() -> None:
    fleet = MCPServerStreamableHttp(
        {"url": f"{URL}/mcp", "headers": {"Authorization": f"Bearer {KEY}"}, "timeout": 60},
        client_session_timeout_seconds=600,  # By default it cancels a call after 5 seconds.
    )
    async with fleet, AsyncOpenAI() as openai:
        model = OpenAIChatCompletionsModel(os.environ["TOOLRELAY_MODEL"], openai)
        agent = Agent(name="Assistant", model=model, mcp_servers=[fleet])
        result = await Runner.run(agent, "What is the weather in Paris, and what is 17 * 23?")
        print(result.final_output)


asyncio.run(main())
