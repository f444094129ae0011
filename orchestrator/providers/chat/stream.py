"""Joins the chunks of a stream into the completion that a plain request would have got."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..calls import arguments_in
from ..history import parts_of, text_of
from ..streamed_calls import StreamedCall, as_text, drop_placeholder, reconcile
from ..streams import SizeLimit, ended_early
from ..untrusted import as_list, as_object, as_str, joined
from .blocks import BlockJoiner
from .reply import (
    as_listed,
    choices_in,
    listed_calls,
    old_call,
    whole_calls,
    with_text,
    worst_reason,
)

# Any other text field, such as `role`, is repeated whole in each chunk.
_SENT_IN_PIECES = ("refusal", "reasoning", "thinking")
_HEAD = ("id", "model", "usage", "system_fingerprint")

_Index = int | str | None


@dataclass(slots=True)
class _Call:
    index: _Index
    id: str
    chunk: int
    """The number of the chunk that began it."""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    successor: "_Call | None" = None
    """The next call at its index."""

    @property
    def may_go_on_in_successor(self) -> bool:
        """As it would if the server gave every piece a new id, and the name again."""
        later = self.successor
        return bool(later and later.arguments and later.name == self.name)

    def add(self, name: str, arguments: str) -> None:
        if name != self.name:
            self.name += name
        if not name:
            drop_placeholder(self.arguments, arguments)
        if arguments:
            self.arguments.append(arguments)


class CompletionJoiner:
    def __init__(self) -> None:
        self.finished = False  # Usage may follow the finish reason, so only `[DONE]` sets this.
        self._head: dict[str, Any] = {}
        self._texts: dict[str, list[str]] = {}
        self._blocks: dict[str, BlockJoiner] = {}
        self._fields: dict[str, Any] = {}
        self._calls: list[_Call] = []
        self._old_call: _Call | None = None
        self._text_so_far = ""
        self._listed: dict[tuple[str, int], StreamedCall] = {}
        self._by_id: dict[tuple[str, _Index], _Call] = {}
        self._by_index: dict[_Index, _Call] = {}
        self._finish_reason = ""
        self._chunks = 0
        self._limit, self._copies = SizeLimit(), SizeLimit()

    def add(self, event: object) -> str:
        choices, chunk = choices_in(event), as_object(event)
        self._head |= {name: chunk[name] for name in _HEAD if chunk.get(name)}
        self._finish_reason = worst_reason(choices, self._finish_reason)
        self._chunks += 1
        if messages := [as_object(choice["message"]) for choice in choices if "message" in choice]:
            self._add_messages(messages)
        return "".join([self._add_delta(with_text(choice.get("delta"))) for choice in choices])

    def whole(self) -> dict[str, Any]:
        if not (self._finish_reason or self.finished):
            raise ended_early()
        message = self._fields | {name: joined(pieces) for name, pieces in self._texts.items()}
        message |= {name: blocks.whole() for name, blocks in self._blocks.items()}
        if self._text_so_far and not message.get("content"):
            message["content"] = self._text_so_far
        streamed = [self._joined(call) for call in self._calls]
        if self._old_call:
            streamed = reconcile(streamed, [self._joined(self._old_call)])
        calls = reconcile(streamed, [*self._listed.values()])
        message["tool_calls"] = [as_listed(call) for call in calls]
        choice = {"message": message, "finish_reason": self._finish_reason}
        return {**self._head, "choices": [choice]}

    def _joined(self, call: _Call) -> StreamedCall:
        return StreamedCall(
            id=call.id,
            name=call.name,
            fields=call.extras,
            pieces=call.arguments,
            # With no finish reason, arguments that are missing may have been cut off.
            ended=bool(call.arguments or (self._finish_reason and not call.may_go_on_in_successor)),
        )

    def _add_messages(self, messages: list[dict[str, Any]]) -> None:
        """Some servers also send the message so far, or the whole of it in the last chunk."""
        self._list([call for message in messages for call in whole_calls(message)])
        for message in messages:
            self._text_so_far = as_str(message.get("content")) or self._text_so_far

    def _list(self, calls: list[StreamedCall]) -> None:
        seen: Counter[str] = Counter()
        for call in calls:
            seen[call.id] += 1
            earlier = self._listed.setdefault((call.id, seen[call.id]), call)
            so_far, text = earlier.versions[-1], call.versions[0]
            if earlier is not call and text.startswith(so_far):
                self._copies.count(text.removeprefix(so_far))
                earlier.versions.pop()
            else:
                self._copies.count(call.fields)
            if earlier is not call:
                earlier.describe(call.fields, call.id, call.name, text)

    def _add_delta(self, delta: dict[str, Any]) -> str:
        self._limit.count(delta)
        for piece in listed_calls(delta):
            if piece := as_object(piece):
                self._add_to_call(piece)
        if "function_call" in delta:
            self._add_to_old_call(delta)
        for name, value in delta.items():
            if name == "content" and isinstance(value, str | list):
                self._add_content(value)
            elif name not in ("tool_calls", "function_call"):
                self._add_to_field(name, value)
        return text_of(delta.get("content")) or as_str(delta.get("refusal"))

    def _add_content(self, content: str | list[Any]) -> None:
        """Content stays a string, unless it turns out to have parts that are not text."""
        parts = parts_of(content) if content else []
        if "content" not in self._blocks:
            if not any("thinking" in as_str(part.get("type")) for part in parts):
                self._texts.setdefault("content", []).append(text_of(content))
                return
            self._blocks["content"] = BlockJoiner()
            if so_far := joined(self._texts.pop("content", [])):
                parts = [*parts_of(so_far), *parts]
        for part in parts:
            self._blocks["content"].add(part)

    def _add_to_field(self, name: str, value: object) -> None:
        if isinstance(value, str) and name.startswith(_SENT_IN_PIECES):
            self._texts.setdefault(name, []).append(value)
        elif isinstance(value, list) and name.startswith(_SENT_IN_PIECES):
            for fragment in value:
                self._blocks.setdefault(name, BlockJoiner()).add(fragment)
        elif isinstance(value, list):
            self._fields[name] = so_far = as_list(self._fields.get(name))
            so_far.extend(value)
        elif value is not None or name not in self._fields:
            self._fields[name] = value

    def _add_to_call(self, piece: dict[str, Any]) -> None:
        index = piece["index"] if isinstance(piece.get("index"), int | str) else None
        call_id = as_str(piece.get("id"))
        function = as_object(piece.get("function"))
        name, arguments = as_str(function.get("name")), as_text(arguments_in(function, piece))

        call = self._continued(index, call_id, name, arguments)
        if call is None:
            self._calls.append(call := _Call(index, call_id, self._chunks))
            if (earlier := self._by_index.get(index)) and earlier.chunk != call.chunk:
                earlier.successor = call
        call.id = call.id or call_id
        self._by_id[call.id, call.index] = self._by_id[call.id, None] = call
        self._by_index[call.index] = self._by_index[None] = call
        call.add(name, arguments)
        call.extras |= {k: v for k, v in piece.items() if v is not None and k != "function"}

    def _add_to_old_call(self, delta: dict[str, Any]) -> None:
        copied = [as_object(piece).get("function") for piece in listed_calls(delta)]
        if (function := old_call(delta)) and function not in copied:
            self._old_call = self._old_call or _Call(None, "", self._chunks)
            self._old_call.add(as_str(function.get("name")), as_text(arguments_in(function)))

    def _continued(self, index: _Index, call_id: str, name: str, text: str) -> _Call | None:
        """The call that this piece belongs to, or None if it begins one.

        Joining two calls makes one that is invalid, whereas splitting one could run a tool twice.
        So a piece begins a call only where it clearly does.
        """
        call = self._by_index.get(index)
        if call_id and (call_id, index) in self._by_id:
            call = self._by_id[call_id, index]
        elif call_id and call:
            # A new id begins a call, except on a bare piece of the arguments or as a late id.
            return call if not name and (text or not call.id) else None
        if call and name and call.arguments and (name != call.name or call.chunk == self._chunks):
            return None
        return call
