"""Checks each script's reply against the type that is declared for it, which nothing else does."""

from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict


def fits(value, kind):
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any or kind is object:
        return True
    if origin in (Union, UnionType):
        return any(fits(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is list:
        return type(value) is list and all(fits(item, parts[0]) for item in value)
    if origin is dict:
        return type(value) is dict and all(fits(item, parts[1]) for item in value.values())
    if is_typeddict(kind):
        fields = get_type_hints(kind)
        is_whole = type(value) is dict and kind.__required_keys__ <= value.keys() <= fields.keys()
        return is_whole and all(fits(item, fields[name]) for name, item in value.items())
    if hasattr(kind, "_fields"):
        return type(value) is kind and all(map(fits, value, kind.__annotations__.values()))
    return type(value) is kind or (kind is float and type(value) is int)
