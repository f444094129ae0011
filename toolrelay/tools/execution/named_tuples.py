"""Named tuples, such as a database's rows, of which pydantic drops the names."""

import dataclasses
from collections import deque
from collections.abc import Sequence
from typing import Any

from pydantic import RootModel

_SEQUENCES = (list, tuple, deque)
_SCALARS = (str, int, float)


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(type(value), "_fields")


def with_names(dumped: Any, original: Any) -> Any:
    """What pydantic made of `original` in Python mode, with its named tuples put back."""
    while isinstance(original, RootModel):
        original = original.root
    if dumped is original:
        return dumped
    if isinstance(dumped, dict):
        parts = _parts_by_key(original)
        return {key: with_names(item, parts.get(key, item)) for key, item in dumped.items()}
    if isinstance(dumped, set | frozenset) and isinstance(original, set | frozenset):
        named = {item: item for item in original if is_named_tuple(item)}
        return {named.get(item, item) for item in dumped} if named else dumped
    is_sequence = type(dumped) in _SEQUENCES and isinstance(original, _SEQUENCES)
    if not is_sequence or len(dumped) != len(original):
        return dumped
    items = map(with_names, dumped, original)
    if names_fit(dumped, original):
        return tuple.__new__(type(original), items)
    return type(dumped)(items)


def names_fit(items: Sequence[Any], original: Any) -> bool:
    """Whether that is a named tuple, and no serializer of a model's has reordered its items."""
    is_alike = is_named_tuple(original) and len(items) == len(original)
    return is_alike and not any(map(_is_changed, items, original))


def _parts_by_key(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if (declared := getattr(type(value), "__pydantic_fields__", None)) is not None:
        keys = {name: field.serialization_alias or name for name, field in declared.items()}
    elif dataclasses.is_dataclass(value):
        keys = {field.name: field.name for field in dataclasses.fields(value)}
    else:
        return {}
    extra = getattr(value, "__pydantic_extra__", None) or {}
    return {key: getattr(value, name, None) for name, key in keys.items()} | extra


def _is_changed(dumped: Any, original: Any) -> bool:
    if dumped is original or not isinstance(original, _SCALARS):
        return False
    return not isinstance(dumped, _SCALARS) or dumped != original
