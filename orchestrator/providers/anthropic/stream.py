"""Joins the events of a stream into the message that a plain request would have got."""

from dataclasses import dataclass, field
from typing import Any

from ..calls import arguments_in
from ..failures import raise_if_error
from ..history import Item
from ..streamed_calls import StreamedCall, as_text, drop_placeholder, in_place_of_calls, reconcile
from ..streams import SizeLimit, ended_early
from ..untrusted import as_count, as_list, as_object, as_str, joined

_SENT_IN_PIECES = ("text", "thinking", "signature")
_CALL = "tool_use"


@dataclass(slots=True)
class _Block:
    start: Item
    pieces: dict[str, list[str]] = field(default_factory=dict)
    citations: list[object] = field(default_factory=list)
    call: StreamedCall = field(default_factory=StreamedCall)

    def whole(self) -> Item:
        block = dict(self.start)
        for name, pieces in self.pieces.items():
            block[name] = joined([as_str(block.get(name)), *pieces])
        if self.is_servers_call and (arguments := joined(self.call.pieces)):
            block["input"] = arguments
        if self.citations:
            block["citations"] = [*as_list(block.get("citations")), *self.citations]
        return block

    def add_arguments(self, piece: str) -> None:
        drop_placeholder(self.call.pieces, piece)
        if piece:
            self.call.pieces.append(piece)

    def awaits(self, start: Item) -> bool:
        """A call's block may start twice, or only after its first pieces."""
        if self.call.versions:
            return bool(self.call.id) and self.call.id == start.get("id")
        return bool(self.call.pieces) and not (self.pieces or self.is_servers_call)

    @property
    def is_servers_call(self) -> bool:
        return as_str(self.start.get("type")).endswith(f"_{_CALL}")


def _describe(call: StreamedCall, block: Item) -> StreamedCall:
    call.describe(block, block.get("id"), block.get("name"), arguments_in(block, usual="input"))
    return call


class MessageJoiner:
    def __init__(self) -> None:
        self.finished = False
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._open: set[int] = set()
        self._has_stopped = False
        self._limit = SizeLimit()

    def add(self, event: object) -> str:
        raise_if_error(event)
        fields = as_object(event)
        index, delta = as_count(fields.get("index")), as_object(fields.get("delta"))
        match fields.get("type"):
            case "message_start":
                self._message = as_object(fields.get("message"))
                self._usage = as_object(self._message.get("usage"))
            case "content_block_start":
                start = as_object(fields.get("content_block"))
                self._begin(index, start)
                self._open.add(index)
                return as_str(start.get("text"))
            case "content_block_delta":
                return self._continue(index, delta)
            case "content_block_stop":
                self._open.discard(index)
                if (whole := as_object(fields.get("content_block"))).get("type") == _CALL:
                    self._begin(index, whole)
            case "message_delta":
                usage = as_object(fields.get("usage"))
                self._limit.count(usage)
                self._usage |= {name: count for name, count in usage.items() if count}
                if reason := delta.get("stop_reason"):
                    self._message["stop_reason"], self._has_stopped = reason, True
            case "message_stop":
                self.finished = True
        return ""

    def whole(self) -> dict[str, Any]:
        # A stop reason in `message_start` ends only a message that came whole in it.
        came_whole = self._message.get("stop_reason") and (self.finished or not self._blocks)
        if not (self._has_stopped or came_whole or (self.finished and not self._open)):
            raise ended_early()
        opening = [as_object(block) for block in as_list(self._message.get("content"))]
        listed = [_describe(StreamedCall(), each) for each in opening if each.get("type") == _CALL]
        streamed = [
            block.call
            for block in self._blocks
            if block.call.versions or (block.call.pieces and not block.is_servers_call)
        ]
        # The input stays text, so that a fault in it can be named.
        calls = [
            {**call.fields, "type": _CALL, "input": call.arguments()}
            for call in reconcile(streamed, listed)
        ]
        blocks = [block.whole() for block in self._blocks] or opening
        content = in_place_of_calls(blocks, _CALL, calls)
        return {**self._message, "content": content, "usage": self._usage}

    def _begin(self, index: int, start: Item) -> None:
        self._limit.count(start)
        block, is_call = self._by_index.get(index), start.get("type") == _CALL
        if block and is_call and block.awaits(start):
            block.start = start
        else:
            self._by_index[index] = block = _Block(start)
            self._blocks.append(block)
        if is_call:
            _describe(block.call, start)

    def _continue(self, index: int, delta: dict[str, Any]) -> str:
        self._limit.count(delta)
        if index not in self._by_index:
            self._begin(index, {"type": "text"})
        block = self._by_index[index]
        for name in _SENT_IN_PIECES:
            if name in delta:
                block.pieces.setdefault(name, []).append(as_str(delta[name]))
        if "partial_json" in delta:
            block.add_arguments(as_text(delta["partial_json"]))
        if "citation" in delta:
            block.citations.append(delta["citation"])
        return as_str(delta.get("text"))
