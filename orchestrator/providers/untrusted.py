"""JSON from a server, which may hold anything that Python's parser lets through."""

import json
import math
from collections.abc import Collection
from itertools import chain
from typing import Any

from toolrelay.jsontext import TooDeep, levels

_MAX_DEPTH = 32
_MAX_COUNT = 10**9


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_str(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return int(value) if 0 <= value <= _MAX_COUNT else 0
    return 0


def as_json(value: object) -> str:
    """Any parsed value as text again, with its flaws left in for a later check to find."""
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        return "(nested too deeply)"


def well_formed(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which UTF-8 can't carry."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def joined(pieces: list[str]) -> str:
    """Reunites split surrogate pairs, and leaves lone ones for the reader to judge."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def excerpt(text: str, length: int) -> str:
    return well_formed(text if len(text) <= length else text[:length] + "…")


def flaw(value: object) -> str | None:
    """What, if anything, keeps this value from being stored and sent on as JSON."""
    try:
        for item in chain.from_iterable(levels(value, max_depth=_MAX_DEPTH)):
            text = "\n".join(item) if type(item) is dict else item
            if type(text) is str and well_formed(text) != text:
                return "text that is not valid Unicode"
            if type(item) is float and not math.isfinite(item):
                return "a number that is not finite"
    except TooDeep:
        return f"more than {_MAX_DEPTH} levels of nesting"
    return None


def echoed(fields: dict[str, Any], *, but: Collection[str]) -> dict[str, Any]:
    """The server's own fields, which some demand back, such as a reasoning signature.

    Null and `[]` say nothing, and servers that send them have been known to refuse them.
    """
    kept = {}
    for name, sent in fields.items():
        if name not in but and sent is not None and sent != []:
            value = well_formed(sent) if isinstance(sent, str) else sent
            if not flaw({name: value}):
                kept[name] = value
    return kept
