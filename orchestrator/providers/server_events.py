"""Splits a stream of server-sent events. It works on bytes, since JSON is parsed from bytes."""

from codecs import BOM_UTF8
from typing import NamedTuple

from pydantic_core import from_json

from .failures import MAX_REPLY_BYTES, too_large


class ServerEvent(NamedTuple):
    name: bytes
    data: bytes


class EventSplitter:
    def __init__(self) -> None:
        self._open_line = bytearray()
        self._after_cr = False
        self._name = b""
        self._data = bytearray()

    def feed(self, piece: bytes) -> list[ServerEvent]:
        """The events that this piece completes. Raises ModelError if one is too large."""
        if self._after_cr:
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        lines = piece.splitlines()
        unfinished = lines.pop() if lines and not piece.endswith((b"\n", b"\r")) else b""
        if lines and self._open_line:
            lines[0] = bytes(self._open_line) + lines[0]
            self._open_line.clear()
        self._open_line += unfinished

        events = []
        for line in lines:
            field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
            if field == b"data":
                self._data += value.removeprefix(b" ") + b"\n"
            elif field == b"event":
                self._name = value.strip()
            elif field == b"error":  # As llama.cpp wrote one until late 2025.
                events.append(ServerEvent(b"error", value.strip()))
            elif field == b'{"error"':  # A gateway's error page, after the stream has begun.
                events.append(ServerEvent(b"error", line))
            elif not line:
                self._check_size()
                events.append(ServerEvent(self._name, bytes(self._data).strip()))
                self._name = b""
                self._data.clear()
        self._check_size(len(self._open_line))
        return events

    def end(self) -> list[ServerEvent]:
        """The last event, if the server left out the blank line after it and it is whole."""
        return [event for event in self.feed(b"\n\n\n") if _is_whole(event.data)]

    def _check_size(self, more: int = 0) -> None:
        if len(self._data) + more > MAX_REPLY_BYTES:
            raise too_large()


def _is_whole(data: bytes) -> bool:
    try:
        return data == b"[DONE]" or isinstance(from_json(data), dict)
    except ValueError:
        return False
