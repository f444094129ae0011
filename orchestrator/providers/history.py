"""Turns a run's messages into a history that a provider accepts.

Providers sign their reasoning, and some bind the signature to all that came before it. So a turn
goes back in its native form only to the same server and model, after the very same prefix. In any
other case it is translated from its neutral form, which every provider accepts.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from pydantic_core import from_json

from toolrelay.config.models import ModelConfig
from toolrelay.records import Message

from .failures import encode
from .records import Prompt
from .untrusted import as_list, as_object, as_str

Item = dict[str, Any]

_NO_REPLY = "(No reply was given.)"
_UNDER_WAY = "That is under way."
_NOT_RUN = "This call was not run: there were too many calls at once."
_USUAL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
MISTRALS_ID = re.compile(r"[A-Za-z0-9]{9}")


@dataclass(frozen=True, slots=True)
class Native:
    """A turn as its provider sent it."""

    prefix: str
    """The `Request.prefix` of the request that it answered."""
    items: list[Item] = field(default_factory=list)
    surplus: list[str] = field(default_factory=list)
    """The ids of calls past the turn's limit, which are in `items` and not in the neutral form."""
    restarts: bool = False
    """The server had refused the native turns before this one, so they are never sent again."""

    def dump(self) -> str:
        return encode(self).decode()

    @classmethod
    def load(cls, stored: str) -> "Native":
        fields = from_json(stored)  # A newer process may have stored more.
        return cls(fields["prefix"], fields["items"], fields["surplus"], fields["restarts"])


FOREIGN = Native("").dump()
"""Stands for the native form of a turn that some other model wrote."""


def origin(api: str, config: ModelConfig) -> str:
    """A digest of the API, the server and the model. A new key or password does not change it."""
    return hashlib.sha256(encode([api, config.server.address, config.model])).hexdigest()[:32]


def with_natives(prompt: Prompt) -> Iterator[tuple[Message, Native | None]]:
    """Each message and its native form.

    This also mends the history of a run that ended without an answer and is being continued:
    some servers refuse a user message straight after a tool message, or an empty assistant one.
    """
    natives = {index: Native.load(stored) for index, stored in prompt.natives.items()}
    first = max((index for index, native in natives.items() if native.restarts), default=0)
    previous = None
    for index, message in enumerate(prompt.messages):
        role = message.get("role")
        if role == "user" and previous == "tool":
            yield {"role": "assistant", "content": _reply_at(index, prompt)}, None
        previous = role
        if role != "assistant":
            yield message, None
        elif not (message.get("content") or message.get("tool_calls")):
            yield {**message, "content": _reply_at(index, prompt)}, None
        elif index < first and index in natives:
            yield message, Native("")
        else:
            yield message, natives.get(index)


def _reply_at(index: int, prompt: Prompt) -> str:
    """Stands for a missing reply. A model may copy it, so after a detached call it suits a user."""
    answers = takewhile(lambda m: m.get("role") == "tool", reversed(prompt.messages[:index]))
    is_waiting = any(answer.get("tool_call_id") in prompt.detached_calls for answer in answers)
    return _UNDER_WAY if is_waiting else _NO_REPLY


def translate_history(
    prompt: Prompt, opening: object, translate: Callable[[Message, bool], list[Item]]
) -> tuple[list[tuple[str, list[Item]]], str]:
    """The role and the items of each message, and the digest of them all.

    Args:
        opening: All that comes before the messages, and that a signature may be bound to.
        translate: Gives a neutral message's items. It is told whether that is a failed call's.
    """
    digest = hashlib.sha256(encode(opening))
    history: list[tuple[str, list[Item]]] = []
    ids = CallIds()
    surplus: list[str] = []

    def add(role: str, items: list[Item]) -> None:
        history.append((role, items))
        digest.update(encode(history[-1]))

    def answer_surplus() -> None:
        for call_id in surplus:
            result = {"role": "tool", "tool_call_id": call_id, "content": _NOT_RUN}
            add("tool", translate(result, True))
        surplus.clear()

    for message, native in with_natives(prompt):
        role = as_str(message.get("role"))
        if role != "tool":
            answer_surplus()
        if native and native.prefix == digest.hexdigest() and ids.keep(message, native.surplus):
            add(role, native.items)
            surplus += native.surplus
        else:
            failed = as_str(message.get("tool_call_id")) in prompt.failed_calls
            add(role, translate(ids.rename(message), failed))
    answer_surplus()
    return history, digest.hexdigest()


class CallIds:
    """Gives one server's calls ids that another accepts: short, plain, and used only once."""

    def __init__(self, form: re.Pattern[str] = _USUAL_ID) -> None:
        self._form = form
        self._used: set[str] = set()
        self._renamed: dict[str, list[str]] = {}

    def keep(self, message: Message, more: list[str]) -> bool:
        """Leave the ids of this assistant message as they are. False if one was used before."""
        ids = [*more, *(as_str(call.get("id")) for call in calls_in(message))]
        self._renamed = {}
        unused = self._used.isdisjoint(ids)
        self._used.update(ids)
        return unused

    def rename(self, message: Message) -> Message:
        if waiting := self._renamed.get(as_str(message.get("tool_call_id"))):
            return {**message, "tool_call_id": waiting.pop(0)}
        if calls := calls_in(message):
            self._renamed = {}
            renamed = [{**call, "id": self._fit(as_str(call.get("id")))} for call in calls]
            return {**message, "tool_calls": renamed}
        return message

    def _fit(self, given: str) -> str:
        fitted = given
        while fitted in self._used or not self._form.fullmatch(fitted):
            fitted = hashlib.sha256(encode([fitted, len(self._used)])).hexdigest()[:9]
        self._used.add(fitted)
        self._renamed.setdefault(given, []).append(fitted)
        return fitted


def calls_in(message: Message) -> list[dict[str, Any]]:
    return [as_object(call) for call in as_list(message.get("tool_calls"))]


def parts_of(content: object) -> list[Item]:
    """A message's content as a list of parts."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [as_object(part) for part in as_list(content)]


def text_of(content: object) -> str:
    """The text of a string or a list of parts, leaving out such parts as reasoning."""
    if isinstance(content, str):
        return content
    return "".join(
        as_str(part.get("text") or part.get("refusal"))
        for part in parts_of(content)
        if part.get("type") in ("text", "output_text", "refusal", None)
    )


def has_refusal(message: Item) -> bool:
    return any(as_object(part).get("type") == "refusal" for part in as_list(message.get("content")))
