"""What a script is given, and what it gives back."""

import json
import re
import secrets
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from toolrelay.records import Message
from toolrelay.records.transcript import (
    ANSWER_NOW,
    BEFORE_IMAGES,
    CALL_FIRST,
    CORRECTION,
    IMAGES_OF,
)

_BYTES_PER_TOKEN = 4
_WORD = re.compile(r"\s*\S+|\s+")
# How the user messages begin that toolrelay adds to a conversation.
_ADDED = re.compile(
    "|".join(
        re.escape(text).replace(r"\{\}", r"(\S+( or \S+)*|one of your tools)")
        for text in (CORRECTION, IMAGES_OF, CALL_FIRST, ANSWER_NOW)
    )
)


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
    """One request to the model, as a script sees it.

    Args:
        body: The request in the form of Chat Completions, whichever API it came by.
        api: `chat`, `responses` or `anthropic`.
        raw: The body as it was sent.
    """

    body: dict[str, Any]
    api: str = "chat"
    raw: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def messages(self) -> list[Message]:
        messages: list[Message] = self.body["messages"]
        return messages

    @property
    def question(self) -> str:
        """The text of the last user message."""
        at = self._question_index()
        return _text(self.messages[at]) if at >= 0 else ""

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
        later = self.messages[self._question_index() + 1 :]
        match later:  # toolrelay puts a reply of its own between results and such a message.
            case [*earlier, {"role": "assistant"}, {"role": "user"} as last] if _text(
                last
            ).startswith(ANSWER_NOW):
                later = earlier
        return [m for m in later if m["role"] == role and m.get("content") != BEFORE_IMAGES]

    def _question_index(self) -> int:
        messages = self.messages
        asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
        for at in reversed(asked):
            # On Chat Completions, the images of tool results follow them in a user message.
            shows_results = messages[at - 1]["role"] == "tool" and _has_image(messages[at])
            if at == asked[0] or not (shows_results or _ADDED.match(_text(messages[at]))):
                return at
        return -1


def _text(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content)


def _has_image(message: Message) -> bool:
    content = message.get("content")
    return isinstance(content, list) and any(part.get("type") == "image_url" for part in content)


class BadRequest(Exception):
    """A request that the real server would refuse."""

    def __init__(self, message: str, code: str = "invalid_value", status: int = 400) -> None:
        super().__init__(message)
        self.code, self.status = code, status


def error_reply(message: str, code: str, status: int = 400) -> RawReply:
    """An error in a form that both OpenAI's and Anthropic's clients read."""
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return RawReply({"type": "error", "error": error}, status=status)


def as_message(reply: str | ToolCall | Sequence[ToolCall]) -> Message:
    """A script's reply as a Chat Completions message."""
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
    call_id = f"call_{secrets.token_hex(6)}" if call.id is None else call.id
    return chat_call(call_id, call.name, arguments)


def chat_call(call_id: str, name: str, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def count_tokens(request_bytes: int, message: Message) -> tuple[int, int]:
    """Made-up counts for the request and the reply, which grow with their sizes."""
    return request_bytes // _BYTES_PER_TOKEN, len(json.dumps(message)) // _BYTES_PER_TOKEN


def words(text: str) -> list[str]:
    """The pieces in which a text is streamed."""
    return _WORD.findall(text)


def named_events(events: Iterable[dict[str, Any]]) -> RawReply:
    """A stream in which each event is named after its `type`."""
    lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return RawReply(chunks=[line.encode() for line in lines])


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
