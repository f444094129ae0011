"""A run's messages, with each of its calls in the place where the model asked for it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from toolrelay.records import Call, Event, Message, Run
from toolrelay.records.transcript import CANCEL_CALL, READ_RESULT

from ....service.drafts import draft_after

_ACTIONS = {READ_RESULT: "Got the result of", CANCEL_CALL: "Asked to cancel"}


class Entry(NamedTuple):
    role: str
    text: str = ""
    call: Call | None = None
    draft: bool = False
    """The model is still writing it."""


def build(run: Run, messages: Sequence[Message], events: Sequence[Event]) -> list[Entry]:
    own = [call for call in run.calls if not call.retry_of]
    # The latest message with an id is the one that asked: the input may have used it too.
    asked_in = {
        asked.get("id"): index
        for index, message in enumerate(messages)
        for asked in message.get("tool_calls") or ()
    }
    turns: defaultdict[int, list[Call]] = defaultdict(list)
    for call in own:
        turns[asked_in.get(call.tool_call_id, len(messages))].append(call)
    first_turn = min(turns, default=len(messages))

    entries = []
    by_id = {call.tool_call_id: call for call in own}
    for index, message in enumerate(messages):
        role, text = str(message.get("role")), _text(message.get("content"))
        if index < first_turn:
            text = "\n".join(filter(None, [text, *_earlier_calls(message)]))
        if text and not (role == "tool" and index > first_turn):
            entries.append(Entry(role, text))
        if index >= first_turn:
            entries += _own_calls(message, by_id)
        entries += [Entry("call", call=call) for call in turns[index]]
    if not run.ended and (draft := draft_after("", events)):
        entries.append(Entry("assistant", draft, draft=True))
    return entries + [Entry("call", call=call) for call in run.calls if call.retry_of]


def _own_calls(message: Message, calls: dict[str, Call]) -> Iterator[Entry]:
    """A line for each call to one of toolrelay's own tools, since those have no records."""
    for asked in message.get("tool_calls") or ():
        with suppress(KeyError, TypeError, ValueError):
            action = _ACTIONS[asked["function"]["name"]]
            call = calls.get(json.loads(asked["function"]["arguments"])["tool_call_id"])
            yield Entry("note", f"{action} {call.tool if call else 'an earlier call'}", call)


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return str(content or "")
    parts = (part for part in content if isinstance(part, dict))
    return "\n".join(str(part.get("text") or f"[{part.get('type')}]") for part in parts)


def _earlier_calls(message: Message) -> Iterator[str]:
    for call in message.get("tool_calls") or ():
        match call:
            case {"function": {"name": name, "arguments": arguments}}:
                yield f"{name}({arguments})"
