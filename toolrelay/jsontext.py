"""JSON as toolrelay stores and compares it."""

import hashlib
import json
import math
from collections.abc import Iterator
from json.encoder import c_make_encoder, encode_basestring_ascii  # type: ignore[attr-defined]
from typing import Any

import orjson
from pydantic_core import to_json

dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
# What `json.dumps(sort_keys=True, separators=(",", ":"))` would build anew for each value.
_sorted = c_make_encoder(
    None, json.JSONEncoder().default, encode_basestring_ascii, None, ":", ",", True, False, True
)


def to_bytes(value: object) -> bytes:
    """Not for a digest, since a float may be spelt in two ways. NaN becomes null.

    Raises ValueError for a lone surrogate, or for nesting that is too deep.
    """
    try:
        return orjson.dumps(value)
    except TypeError:  # orjson takes no integer of over 64 bits.
        return to_json(value, inf_nan_mode="null")


class TooDeep(ValueError):
    """A value has more levels of objects and arrays than are allowed."""


def levels(value: Any, *, max_depth: float = math.inf) -> Iterator[list[Any]]:
    """A parsed JSON value, then the values that it holds, then those that they hold, and so on.

    Raises `TooDeep` on reaching an object or an array that is inside `max_depth` others.
    """
    level, depth = [value], 0
    while level:
        yield level
        below: list[Any] = []
        for item in level:
            if type(item) is dict or type(item) is list:
                if depth >= max_depth:
                    raise TooDeep
                below += item.values() if type(item) is dict else item
        level, depth = below, depth + 1


def digest(*values: object) -> str:
    """A short name for these JSON values, whatever the order of their keys."""
    return hashlib.sha256("".join(_sorted(values, 0)).encode()).hexdigest()[:32]
