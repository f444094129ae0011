"""Converting a model's arguments to what the schema asks for, where that loses nothing.

Text is converted only where the schema allows no string. `true` is no number, and NaN and Infinity
are invalid. So is "20270315" for a date or a time, which would be read as seconds, though a Unix
time of 9 to 13 digits is taken. A `Decimal` keeps all its digits.
"""

import re
from decimal import Decimal
from typing import Any

from ..jsontext import levels
from .budget import check_time
from .parsing import MAX_VALUES, Rounded, parse, parse_arguments
from .problems import Location, Problem, refusal
from .rewriting import KINDS
from .shapes import EXACT, MOMENT, TIME_OF_DAY, Place

_BLANK = (None, "")
_NUMBER = re.compile(r"[+-]?(\d*)(\.\d*)?([eE][+-]?\d+)?")
_DATE_AND_TIME = re.compile(r"(19|2\d)\d\d(0[1-9]|1[0-2])[0-3]\d([0-5]\d){2,3}")


def read_arguments(place: Place, arguments: str) -> tuple[dict[str, Any], list[Problem]]:
    """Parse and convert, without validating. The problems are those that validators let pass."""
    conversion = _Conversion()
    values = conversion.convert(parse_arguments(arguments), place, ())
    return values, conversion.problems


class _Conversion:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._unpacked = 0
        """How many values have come out of strings, where the parser could not count them."""

    def convert(self, value: Any, place: Place, location: Location) -> Any:
        if type(value) is str and "string" not in place.kinds:
            value = self._unpack(value, place, location)
        if type(value) is dict:
            return self._object(value, place, location)
        if type(value) is list:
            return [self.convert(it, place.item(i), (*location, i)) for i, it in enumerate(value)]
        if isinstance(value, float):
            value = _number(value, place)
        elif type(value) is bool and "integer" in place.kinds and "boolean" not in place.kinds:
            self.problems.append(Problem(location, "must be a number, not true or false"))
            return int(value)  # As pydantic would. This keeps jsonschema from reporting it too.
        if None not in place.digit_hints and (complaint := _misread_time(value, place)):
            self.problems.append(Problem(location, complaint))
        return value

    def _unpack(self, text: str, place: Place, location: Location) -> Any:
        """The JSON in a string, if it is of a kind that belongs here."""
        check_time()
        try:
            value = parse(text, depth=len(location))
        except ValueError:
            return text
        kind = "integer" if _is_whole(value) else KINDS.get(type(value), "number")
        if kind not in place.kinds:
            return text
        self._unpacked += sum(map(len, levels(value))) - 1
        if self._unpacked > MAX_VALUES:
            raise refusal([Problem((), f"there are more than {MAX_VALUES:,} values")])
        return value

    def _object(self, value: dict[str, Any], place: Place, location: Location) -> dict[str, Any]:
        """Drop the keys that have no place, noting them, and each blank that means "not given"."""
        check_time()
        places, unknown, optional, listed = place.members(tuple(value))
        if unknown:
            known = f"the names here are {', '.join(listed)}" if listed else "none is taken here"
            self.problems += [
                Problem((*location, key), f"unknown name; {known}") for key in unknown[:50]
            ]
        return {
            key: self.convert(value[key], inner, (*location, key))
            for key, inner in places.items()
            if not (value[key] in _BLANK and key in optional and inner.means_not_given(value[key]))
        }


def _is_whole(value: object) -> bool:
    return isinstance(value, float) and value.is_integer()


def _number(value: float, place: Place) -> float | str:
    if isinstance(value, Rounded) and place.number_hints == {EXACT}:
        return str(value.exact)  # pydantic would read the number through a float.
    if _is_whole(value) and "number" not in place.kinds:
        return round(value.exact if isinstance(value, Rounded) else Decimal(repr(value)))
    return float(value)


def _misread_time(value: object, place: Place) -> str | None:
    """pydantic reads digits as seconds, so that 20270315 would be a day in 1970."""
    if not place.digit_hints & {MOMENT, TIME_OF_DAY} or EXACT in place.digit_hints:
        return None
    if not (found := _NUMBER.fullmatch(str(value))):
        return None
    if MOMENT not in place.digit_hints:
        return "must be a time of day like 09:30:00"
    digits = found[1].lstrip("0")
    is_unix_time = not digits or (9 <= len(digits) <= 13 and not _DATE_AND_TIME.fullmatch(digits))
    return None if is_unix_time else "must be a date like 2027-03-15 or 2027-03-15T09:30:00Z"
