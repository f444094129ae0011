"""The JSON Schema keywords that toolrelay checks itself. Each gives its complaint, or None."""

import json
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from .patterns import matches

Rule = Callable[[Any, Any], str | None]

_sorted_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def pattern(expected: Any, value: Any) -> str | None:
    if isinstance(value, str) and not matches(expected, value):
        return f"does not match {getattr(expected, 'pattern', expected)!r}"
    return None


def multiple_of(step: Any, value: Any) -> str | None:
    """As the numbers were written: in binary, 19.99 is no multiple of 0.01."""
    if type(value) not in (int, float) or Fraction(str(value)) % Fraction(str(step)) == 0:
        return None
    # A step such as a third cannot be written out, but dividing by it still gives a whole number.
    if abs(value) < 2**53 * min(1, step) and value / step and (value / step).is_integer():
        return None
    return f"is not a multiple of {step}"


def unique_items(expected: Any, value: Any) -> str | None:
    """By their text, since numbers can be chosen so that their hashes collide."""
    if not (expected and isinstance(value, list)):
        return None
    alike = json.loads(_sorted_json(value), parse_float=_whole_if_possible)
    return None if len(set(map(repr, alike))) == len(alike) else "has non-unique elements"


def _whole_if_possible(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


RULES: dict[str, Rule] = {
    "pattern": pattern,
    "multipleOf": multiple_of,
    "uniqueItems": unique_items,
}
