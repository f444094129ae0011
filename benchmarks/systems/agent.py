"""The tool-calling loop and the model client that the peers share."""

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import httpx2
import openai
from pydantic_core import from_json, to_json

from ..tools import mirror

Message = dict[str, Any]


class Model:
    """The same cheap path as toolrelay's: the SDK's `post()` on its aiohttp transport."""

    def __init__(self, url: str) -> None:
        self._url = f"{url}/chat/completions"
        self._tools = [mirror.definition]
        self._client = openai.AsyncOpenAI(
            base_url=url, api_key="unused", max_retries=0, http_client=openai.DefaultAioHttpClient()
        )

    async def reply(self, messages: list[Message]) -> Message:
        body = to_json({"model": "scripted", "messages": messages, "tools": self._tools})
        response = await self._client.post(self._url, cast_to=httpx2.Response, content=body)
        message: Message = from_json(response.content)["choices"][0]["message"]
        return message

    async def aclose(self) -> None:
        await self._client.close()


async def converse(
    question: str,
    reply: Callable[[list[Message]], Awaitable[Message]],
    mirror_all: Callable[[list[str]], Awaitable[Sequence[str]]],
) -> str:
    """One run. It does no I/O of its own, so it may be the body of a workflow."""
    messages: list[Message] = [{"role": "user", "content": question}]
    while calls := (message := await reply(messages)).get("tool_calls"):
        results = await mirror_all([json.loads(c["function"]["arguments"])["text"] for c in calls])
        messages.append(message)
        messages += (
            {"role": "tool", "tool_call_id": call["id"], "content": result}
            for call, result in zip(calls, results, strict=True)
        )
    return str(message["content"])
