"""Parsing a model's JSON, within limits on its depth and size."""

import json
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from pydantic_core import from_json

from ..errors import InvalidArguments
from ..text import shorten

MAX_DEPTH = 32
MAX_VALUES = 50_000
MAX_DIGITS = 4_300
"""Python's own limit for turning text into an integer, which takes quadratic time."""


class Rounded(float):
    """A number that was written with more digits than a float holds."""

    exact: Decimal


def parse_arguments(arguments: str) -> dict[str, Any]:
    """Raises `InvalidArguments`."""
    try:
        values = parse(arguments, depth=0) if arguments.strip() else {}
    except ValueError as error:
        raise InvalidArguments(
            f"The arguments are not usable JSON ({error}): {shorten(arguments, 200)}\n"
            "Call the tool again with one JSON object.",
            summary="The arguments are not usable JSON.",
        ) from None
    if values is not None and not isinstance(values, dict):
        raise InvalidArguments(
            f"The arguments must be a JSON object, not {shorten(arguments, 200)}\n"
            "Call the tool again with one that names each argument.",
            summary="The arguments are not a JSON object.",
        )
    return values or {}


def parse(text: str, depth: int) -> Any:
    """Parse JSON that stands `depth` levels deep in the arguments. Raises `ValueError`."""
    value = from_json(text.encode(), allow_inf_nan=False)
    count, has_floats = 1, False
    for below, level in enumerate(levels(value)):
        for item in level:
            if type(item) is float:
                has_floats = True
            elif type(item) is dict or type(item) is list:
                if depth + below >= MAX_DEPTH:
                    raise ValueError(f"nested more than {MAX_DEPTH} deep")
                if (count := count + len(item)) > MAX_VALUES:
                    raise ValueError(f"more than {MAX_VALUES:,} values")
    # pydantic's parser is the stricter, but only Python's shows how a number was written.
    return json.loads(text, parse_float=_float) if has_floats else value


def levels(value: Any) -> Iterator[list[Any]]:
    """A JSON value, then the values that it holds, then the values that those hold, and so on."""
    level = [value]
    while level:
        yield level
        below: list[Any] = []
        for item in level:
            if type(item) is dict:
                below += item.values()
            elif type(item) is list:
                below += item
        level = below


def _float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is too large")
    try:
        exact = Decimal(text)
    except ArithmeticError:
        raise ValueError("a number's exponent is too large") from None
    if exact == Decimal(repr(number)):
        return number
    rounded = Rounded(number)
    rounded.exact = exact
    return rounded
