"""A run as it travels between Redis and the archive: the same text, in pieces."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, Literal, NamedTuple

from .rows import RunRow


class Piece(NamedTuple):
    """Up to about half a megabyte of a run."""

    kind: Literal["calls", "fields", "transcript", "events"]
    values: list[Any]
    """Calls' rows; or fields, each followed by its value; or events."""


class Copy(NamedTuple):
    row: RunRow
    expires_at: int
    """When its retention ends, in milliseconds."""
    toolset: str | None
    """The JSON of its tools."""
    pieces: Iterable[Piece]


class Version(NamedTuple):
    """Enough to tell Redis's copy of a run from the archive's."""

    id: str
    version: int
    ended_at: int | None


class Effect(NamedTuple):
    """An archived call that left a dedupe entry or a doubt, and its run. Both are JSON."""

    run: str
    call: str


def size_of_piece(piece: Piece) -> int:
    texts = chain.from_iterable(piece.values) if piece.kind == "calls" else piece.values
    return sum(map(len, filter(None, texts)))
