"""What a script is given and gives back, and how that looks on the wire."""

import json
import re
import secrets
import time
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from toolrelay.records import Message

_BYTES_PER_TOKEN = 4
_WORD = re.compile(r"\s*\S+|\s+")


@dataclass(frozen=True)
class ToolCall:
    """A call for the model to ask for. `arguments` given as text is sent as it is."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None


@dataclass(frozen=True)
class RawReply:
    """An HTTP response of your own, to imitate a server's errors and habits.

    Args:
        body: A JSON value, or text or bytes to send as they are.
        chunks: Makes the reply a stream of server-sent events. A JSON value or a text, such as
            `"[DONE]"`, is one event's data; bytes are sent as they are. Nothing is added.
    """

    body: Any = b""
    _: KW_ONLY
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    chunks: Iterable[Any] | AsyncIterable[Any] | None = None


ScriptedReply = str | ToolCall | Sequence[ToolCall] | RawReply


@dataclass(frozen=True)
class ScriptedRequest:
    """One request to the model, as a script sees it."""

    body: dict[str, Any]

    @property
    def messages(self) -> list[Message]:
        messages: list[Message] = self.body["messages"]
        return messages

    @property
    def question(self) -> str:
        """The text of the last user message."""
        return next((_text(m) for m in reversed(self.messages) if m["role"] == "user"), "")

    @property
    def turn(self) -> int:
        """How many times the model has replied since the question."""
        return len(self._since_question("assistant"))

    @property
    def results(self) -> list[str]:
        """The contents of the tool messages since the question, in order."""
        return [_text(message) for message in self._since_question("tool")]

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer."""
        return [tool["function"]["name"] for tool in self.body.get("tools") or ()]

    def _since_question(self, role: str) -> list[Message]:
        found = []
        for message in reversed(self.messages):
            if message["role"] == "user":
                break
            if message["role"] == role:
                found.append(message)
        return found[::-1]


def _text(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content)


def error_reply(message: str, code: str, status: int = 400) -> RawReply:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return RawReply({"error": error}, status=status)


def as_raw(reply: ScriptedReply, request: ScriptedRequest, request_bytes: int) -> RawReply:
    """The response that a well-behaved server would send for this reply."""
    if isinstance(reply, RawReply):
        return reply
    message = _message(reply)
    finish_reason = "tool_calls" if "tool_calls" in message else "stop"
    prompt = request_bytes // _BYTES_PER_TOKEN
    completion = len(json.dumps(message)) // _BYTES_PER_TOKEN
    usage = {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }
    head = {
        "id": f"chatcmpl-{secrets.token_hex(8)}",
        "created": int(time.time()),
        "model": request.body.get("model"),
    }
    if not request.body.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return RawReply({**head, "object": "chat.completion", "choices": [choice], "usage": usage})

    head["object"] = "chat.completion.chunk"
    choices: list[dict[str, Any]] = [
        {"index": 0, "delta": delta, "finish_reason": None} for delta in _deltas(message)
    ]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish_reason})
    chunks = [{**head, "choices": [choice]} for choice in choices]
    if (request.body.get("stream_options") or {}).get("include_usage"):
        chunks.append({**head, "choices": [], "usage": usage})
    return RawReply(chunks=[*chunks, "[DONE]"])


def _message(reply: str | ToolCall | Sequence[ToolCall]) -> Message:
    if isinstance(reply, str):
        return {"role": "assistant", "content": reply}
    calls: Sequence[Any] = reply if isinstance(reply, Sequence) else [reply]
    if not calls or not all(isinstance(call, ToolCall) for call in calls):
        raise TypeError(
            f"a reply is a str, a ToolCall, a list of ToolCalls or a RawReply, not {reply!r:.80}"
        )
    return {"role": "assistant", "content": None, "tool_calls": [_call(call) for call in calls]}


def _call(call: ToolCall) -> dict[str, Any]:
    given = call.arguments
    arguments = given if isinstance(given, str) else json.dumps(dict(given))
    return {
        "id": f"call_{secrets.token_hex(6)}" if call.id is None else call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": arguments},
    }


def _deltas(message: Message) -> Iterator[dict[str, Any]]:
    yield {"role": "assistant"}
    for word in _WORD.findall(message["content"] or ""):
        yield {"content": word}
    for index, call in enumerate(message.get("tool_calls", ())):
        function = call["function"]
        yield {"tool_calls": [{"index": index, **call, "function": {**function, "arguments": ""}}]}
        for word in _WORD.findall(function["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": word}}]}


def refusal(body: object) -> str | None:
    """Why a strict server would refuse this request, if it would."""
    messages = body.get("messages") if isinstance(body, dict) else None
    if not isinstance(messages, list) or not messages:
        return "The body must be a JSON object whose `messages` is a list that is not empty."
    unanswered: list[object] = []
    for at, message in enumerate(messages):
        if not isinstance(message, dict) or "role" not in message:
            return f"messages[{at}] must be an object with a `role`."
        if message["role"] == "tool":
            if not unanswered:
                return f"messages[{at}] is a tool message that answers no call."
            if message.get("tool_call_id") != (expected := unanswered.pop(0)):
                return f"messages[{at}] must answer the call {expected!r}: one each, in order."
        elif unanswered:
            break
        elif calls := message.get("tool_calls"):
            if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
                return f"messages[{at}].tool_calls must be a list of objects."
            unanswered = [call.get("id") for call in calls]
    return f"No tool message answers the call {unanswered[0]!r}." if unanswered else None
