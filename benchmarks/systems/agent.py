"""The tool-calling loop and the model client that the peers share."""

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from orchestrator.providers import Reply
from orchestrator.providers.endpoint import Endpoint
from toolrelay.config.models import Server
from toolrelay.jsontext import to_bytes

from ..tools import mirror
from ..unused_tools import UNUSED
from ..workload import NO_OP, Workload

Message = dict[str, Any]

_CONNECTIONS = 256
_SECONDS = 600


class Model:
    """Asks through toolrelay's own endpoint. Unlike toolrelay, it takes the reply on trust."""

    def __init__(self, url: str, workload: Workload = NO_OP) -> None:
        tools = [mirror.definition, *(tool.definition for tool in UNUSED[: workload.unused_tools])]
        self._request: dict[str, Any] = {"model": "scripted", "tools": tools}
        if workload.stream:
            self._request |= {"stream": True, "stream_options": {"include_usage": True}}
        said = workload.instructions
        self._system = [{"role": "system", "content": said}] if said else []
        server = Server(url, "", "the model's URL", "no key")
        self._endpoint = Endpoint(server, anthropic=False, connections=_CONNECTIONS)

    async def reply(self, messages: list[Message]) -> Message:
        body = to_bytes({**self._request, "messages": [*self._system, *messages]})
        reply = await self._endpoint.complete(
            "/chat/completions", body, _SECONDS, joiner=_Joiner, read=_read, on_delta=None
        )
        return reply.message

    async def aclose(self) -> None:
        await self._endpoint.close()


def _read(body: Any) -> Reply:
    return Reply(message=body["choices"][0]["message"])


class _Joiner:
    finished = False

    def __init__(self) -> None:
        self._text = ""
        self._calls: list[Message] = []

    def add(self, event: Any) -> str:
        for choice in event["choices"]:
            self._text += choice["delta"].get("content", "")
            for piece in choice["delta"].get("tool_calls", ()):
                if (index := piece.pop("index")) == len(self._calls):
                    self._calls.append(piece)
                else:
                    self._calls[index]["function"]["arguments"] += piece["function"]["arguments"]
        return ""

    def whole(self) -> Message:
        calls = {"tool_calls": self._calls} if self._calls else {}
        message = {"role": "assistant", "content": self._text or None, **calls}
        return {"choices": [{"message": message}]}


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
