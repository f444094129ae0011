"""Whether a caller's messages are a history that a model can go on from.

Only what every server demands is checked. Any other field is the provider's, and is left alone.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from toolrelay.records import Message

_ROLES = ("system", "developer", "user", "assistant", "tool")


class Flaw(NamedTuple):
    field: str
    """A path within the list, such as `[2].role`."""
    message: str


def find_flaw(messages: Sequence[Message]) -> Flaw | None:
    unanswered: Counter[str] = Counter()
    asked_at = open_calls = 0
    for index, message in enumerate(messages):
        if flaw := _malformed(message):
            return Flaw(f"[{index}].{flaw.field}", flaw.message)
        if message["role"] == "tool":
            if not unanswered[message["tool_call_id"]]:
                return Flaw(
                    f"[{index}].tool_call_id",
                    "Answers no open call: a tool message follows the assistant message that "
                    "made its call, once.",
                )
            unanswered[message["tool_call_id"]] -= 1
            open_calls -= 1
        elif open_calls:
            break
        elif message["role"] == "assistant":
            unanswered = Counter(call["id"] for call in message.get("tool_calls") or ())
            asked_at, open_calls = index, unanswered.total()
    if not open_calls:
        return None
    calls = messages[asked_at]["tool_calls"]
    position = next(i for i, call in enumerate(calls) if unanswered[call["id"]])
    return Flaw(
        f"[{asked_at}].tool_calls[{position}]",
        "This call has no tool message: follow the assistant message with one for each call.",
    )


def _malformed(message: Message) -> Flaw | None:
    role, content = message.get("role"), message.get("content")
    if role not in _ROLES:
        return Flaw("role", f"Must be one of {', '.join(_ROLES)}.")
    if not isinstance(content, str | list) and (content is not None or role != "assistant"):
        return Flaw("content", "Must be text or a list of parts.")
    if isinstance(content, list):
        for index, part in enumerate(content):
            if not isinstance(part, dict):
                return Flaw(f"content[{index}]", 'Must be an object such as {"type": "text", ...}.')
    if role == "tool" and not isinstance(message.get("tool_call_id"), str):
        return Flaw("tool_call_id", "Must be the id of the call that this message answers.")
    calls = message.get("tool_calls")
    if calls is None:
        return None
    if not isinstance(calls, list) or (calls and role != "assistant"):
        return Flaw("tool_calls", "Must be a list, on an assistant message.")
    for index, call in enumerate(calls):
        if not isinstance(call, dict) or not isinstance(call.get("id"), str):
            return Flaw(f"tool_calls[{index}].id", "Each call must be an object with an id.")
    return None
