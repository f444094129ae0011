"""One JSON form for validated values, so that equal arguments look equal in every process."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from decimal import Context, Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from ...jsontext import dumps
from ...schemas.parsing import MAX_DIGITS
from ..files import File

_ABSENT = object()
_NOT_FINITE = "numbers must be finite, not NaN or Infinity"
STEADY_FACTORIES = (None, dataclasses.MISSING, list, dict, set, frozenset, tuple)


class UnusableNumber(ValueError):
    """pydantic makes such numbers from strings like "nan" and "1e999999999"."""


class _Instant(str):
    """An aware datetime, in the zone that it was given in."""


def canonical(value: Any, given: Any = _ABSENT) -> Any:
    """The JSON form of `value`, which was validated from the JSON `given`.

    A type's own serialiser is not used: it may mask or leave out a field, and then two different
    calls would be taken for one. What has no JSON form is stood for by what was given.
    """
    if type(value) in (str, int):  # The usual case, ahead of the slow tests for abstract classes.
        return value
    if type(value) is dict:
        return _mapping(value, given)
    if isinstance(value, Enum):
        return canonical(value.value, given)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        return _number(value)
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return _Instant(to_jsonable_python(value))
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return canonical(value.get_secret_value(), given)
    if isinstance(value, File):
        return value.id
    if isinstance(value, RootModel):
        return canonical(value.root, given)
    if isinstance(value, BaseModel) or (
        dataclasses.is_dataclass(value) and not isinstance(value, type)
    ):
        return _record(value, given)
    if isinstance(value, Mapping):
        return _mapping(value, given)
    if isinstance(value, set | frozenset):
        return sorted(map(canonical, value), key=lambda form: dumps(for_keys(form)))
    if isinstance(value, list | tuple | deque):
        return [canonical(item, _part(given, index)) for index, item in enumerate(value)]
    try:
        if isinstance(value, Iterator):
            raise ValueError("Reading an iterator would use it up.")
        return to_jsonable_python(value, bytes_mode="base64")
    except ValueError:
        if given is _ABSENT:
            raise
        return canonical(given)


def for_keys(form: Any) -> Any:
    """A canonical form without its time zones, which the tool and the person who approves keep."""
    if isinstance(form, _Instant):
        # Not `astimezone`, which overflows in the years 1 and 9999.
        return f"epoch + {datetime.fromisoformat(form) - datetime.fromtimestamp(0, UTC)}"
    if isinstance(form, dict):
        return {for_keys(key): for_keys(item) for key, item in form.items()}
    return [for_keys(item) for item in form] if isinstance(form, list) else form


def _number(value: float | Decimal) -> float | str:
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise UnusableNumber(_NOT_FINITE)
        if abs(value.adjusted()) > MAX_DIGITS:  # Such a number would stall the tool's arithmetic.
            raise UnusableNumber(f"a number's exponent must be within ±{MAX_DIGITS:,}")
        # With a precision of its own, as the default one rounds to 28 digits.
        exact = value.normalize(Context(prec=len(value.as_tuple().digits), traps=[]))
        return f"{exact:f}" if abs(exact.adjusted()) < 100 else str(exact)
    if not math.isfinite(value):
        raise UnusableNumber(_NOT_FINITE)
    return int(value) if value.is_integer() and abs(value) <= 2**53 else value


def _mapping(value: Mapping[Any, Any], given: Any) -> dict[str, Any]:
    items = {_key(key): canonical(item, _part(given, key)) for key, item in value.items()}
    return dict(sorted(items.items()))


def _record(value: Any, given: Any) -> dict[str, Any]:
    record = {}
    for key, attribute, factory in _fields(value):
        part = _part(given, key)
        unset = part is _ABSENT and isinstance(given, dict)
        if unset and factory not in STEADY_FACTORIES:
            continue  # A default such as `uuid4` or `now` differs on each validation.
        try:
            record[key] = canonical(getattr(value, attribute, None), part)
        except ValueError:
            if not unset:  # A default may be anything: a sentinel, or infinity for "no limit".
                raise
    if isinstance(value, BaseModel) and value.model_extra:
        record.update(canonical(value.model_extra, given))
    return record


def _fields(value: Any) -> Iterator[tuple[str, str, Callable[..., Any] | object]]:
    """Each field's name in JSON, its attribute, and its default factory."""
    declared: dict[str, FieldInfo] | None = getattr(type(value), "__pydantic_fields__", None)
    if declared is None:
        for field in dataclasses.fields(value):
            yield field.name, field.name, field.default_factory
    else:
        for name, info in declared.items():
            alias = info.validation_alias
            yield alias if isinstance(alias, str) else name, name, info.default_factory


def _part(given: Any, key: Any) -> Any:
    if isinstance(given, dict):
        return given.get(key, _ABSENT)
    if isinstance(given, list) and isinstance(key, int) and 0 <= key < len(given):
        return given[key]
    return _ABSENT


def _key(key: Any) -> str:
    form = canonical(key)
    return form if isinstance(form, str) else dumps(form)
