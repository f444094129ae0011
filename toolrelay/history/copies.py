"""A run as it travels between Redis and the archive: the same text, in pieces."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

Row = list[Any]
"""A run's row or a call's, as lua/core/replies.lua makes them."""


class Piece(NamedTuple):
    """Up to about half a megabyte of a run."""

    kind: Literal["calls", "fields", "transcript", "events"]
    values: list[Any]
    """Calls' rows; or fields, each followed by its value; or events."""


class Copy(NamedTuple):
    row: Row
    expires_at: int
    """When its retention ends, in milliseconds."""
    toolset: str | None
    """The JSON of its tools."""
    pieces: Iterable[Piece]


def size_of_piece(piece: Piece) -> int:
    rows = piece.values if piece.kind == "calls" else [piece.values]
    return sum(len(text) for row in rows for text in row if text)
