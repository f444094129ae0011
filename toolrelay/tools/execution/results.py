"""Turning what a tool returned into JSON, within a size."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

from .plain import COLLECTIONS, MAX_DEPTH, Converter, TooMuch, cells_of, would_be_altered

_CYCLE_CHARS = 200_000
"""A result that contains itself only seems to have no end. It is tried up to this size."""
_GLANCE = 16
_ORDINARY = 1e18  # Smaller numbers need no closer look.


class _Found(Enum):
    NOTHING = auto()
    TOO_MUCH = auto()
    DELICATE_VALUES = auto()


class Presented(NamedTuple):
    """A result that comes with its own text for the model."""

    value: object
    text: str
    note: str = ""
    """For the model to read first, however the result is rendered or cut."""


def encode_result(value: object, max_bytes: int, *, strict: bool = False) -> str | None:
    """None if it is too large. If `strict`, a part of an unknown class raises."""
    found, encoded = _survey(value, max_bytes), None
    if found is _Found.NOTHING:
        with suppress(ValueError):
            encoded = to_json(value, inf_nan_mode="strings")
    if encoded is None:
        room = min(max_bytes, _CYCLE_CHARS) if found is _Found.TOO_MUCH else max_bytes
        try:
            encoded = to_json(Converter(room, strict=strict).plain(value), inf_nan_mode="strings")
        except TooMuch:
            return None
    return encoded.decode() if len(encoded) <= max_bytes else None


def has_work_left(value: object) -> bool:
    """Whether it is an iterator, or holds one among its first fields: the tool has yet to end."""
    fields = islice(dict.values(value), _GLANCE) if isinstance(value, dict) else (value,)
    return any(hasattr(kind, "__next__") for kind in map(type, fields))


def _survey(value: object, budget: int) -> _Found:
    """Count a lower bound of the JSON's size, so that a huge result is never serialised."""
    level: list[Any] = [value]
    delicate = False
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for item in level:
            if item is None or isinstance(item, int | float):
                if item and not -_ORDINARY < item < _ORDINARY:
                    delicate = delicate or would_be_altered(item)
                continue
            if isinstance(item, Iterator):  # pydantic would read it to its end, if it has one.
                delicate = True
            is_text = isinstance(item, str | bytes | bytearray | memoryview)
            parts = item if is_text else _parts(item)
            budget -= len(parts) or cells_of(item)
            if budget < 0:
                return _Found.TOO_MUCH
            if not is_text:
                delicate = delicate or would_be_altered(item)
                below += parts
            if isinstance(item, dict):
                below += item.values()
        if not below:
            return _Found.DELICATE_VALUES if delicate else _Found.NOTHING
        level = below
    return _Found.DELICATE_VALUES


def _parts(item: Any) -> Any:
    if isinstance(item, (dict, *COLLECTIONS)):
        return item
    if isinstance(item, BaseModel):
        fields = type(item).model_fields.items()
        declared = [getattr(item, name, None) for name, field in fields if not field.exclude]
        return [*declared, *(item.model_extra or {}).values()]
    if dataclasses.is_dataclass(item):
        return [getattr(item, field.name, None) for field in dataclasses.fields(item)]
    return ()
