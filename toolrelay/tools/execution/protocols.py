"""What a value of an unknown class holds, going by its methods and not by its library."""

import os
from collections import UserString
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from enum import Enum
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any

from .frames import Labelled

_CONVERTERS = ("__json__", "to_dict", "as_dict", "to_pylist", "to_list", "as_py", "getvalue")
_MAX_COMPARED = 1_000


class NoForm(TypeError):
    def __init__(self, value: object) -> None:
        super().__init__(f"A {type(value).__name__} has no JSON form.")


def contents_of(value: Any) -> Any:
    """A simpler value, or an iterator over its items. Raises `NoForm`.

    Its attributes are never read unless it declares them, since they may hold credentials.
    """
    kind = type(value)
    if isinstance(value, BaseException):  # Its message is for operators.
        raise NoForm(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, UserString):
        return value.data
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if hasattr(kind, "raise_for_status") and isinstance(getattr(kind, "text", None), property):
        return {"status_code": value.status_code, "text": value.text}  # Headers may hold cookies.
    if attributes := getattr(kind, "__attrs_attrs__", None):
        return {each.name: getattr(value, each.name) for each in attributes if each.repr is True}
    for name in _CONVERTERS:
        if hasattr(kind, name):
            with suppress(TypeError):  # It needs arguments.
                return getattr(value, name)()
    if hasattr(kind, "itertext"):
        from xml.etree.ElementTree import tostring

        return tostring(value, encoding="unicode")
    if isinstance(value, Iterator):
        return value
    has_text = any("__str__" in vars(base) for base in kind.__mro__[:-1])
    parts = _as_row(value) or (iter(value) if isinstance(value, Iterable) else None)
    if parts is not None and (isinstance(value, Sequence | Set) or not has_text):
        return parts
    text = str(value)
    if not has_text and text.startswith("<"):  # Python's mark for what is not a value.
        raise NoForm(value)
    return text if parts is None else _with_parts(text, parts)


def _with_parts(text: str, parts: Labelled | Iterator[Any]) -> Any:
    """The text of an email or a page is the whole of it. That of a list may be only a summary."""
    if isinstance(parts, Labelled):
        first = [part for _, part in parts.pairs]
    else:
        first = list(islice(parts, _MAX_COMPARED + 1))
        parts = chain(first, parts)
    is_whole = len(first) <= _MAX_COMPARED and all(str(part) in text for part in first)
    return text if is_whole else {"text": text, "items": parts}


def _as_row(value: Any) -> Labelled | None:
    """A database's row gives its values when it is iterated, and its columns' names may repeat."""
    if isinstance(value, Sequence) and hasattr(type(value), "_fields"):
        return Labelled(list(zip(value._fields, value, strict=True)))  # type: ignore[attr-defined]
    if not (hasattr(type(value), "keys") and hasattr(type(value), "__getitem__")):
        return None
    keys = list(value.keys())
    items = list(value) if isinstance(value, Iterable) else keys
    if items == keys or len(items) != len(keys):
        items = [value[key] for key in keys]
    return Labelled(list(zip(keys, items, strict=True)))
