"""The same data, in types that pydantic writes as JSON without losing any of it."""

import base64
import dataclasses
import math
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from ..files import File, describe
from .frames import Labelled, Table, is_array, unpack

COLLECTIONS = (list, tuple, set, frozenset, deque)
_MAX_INT_BITS = 14_000  # JSON parsers refuse more than 4,300 digits.


def plain(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return str(value, "utf-8")
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, File):
        return describe(value)
    if isinstance(value, Table):
        return _rows(value)
    if isinstance(value, Mapping | Labelled):
        return _by_key(value.pairs if isinstance(value, Labelled) else list(value.items()))
    if isinstance(value, COLLECTIONS):
        return [plain(item) for item in value]
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return _fields(value)
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas's two marks for a missing value.
        return None
    if (text := _exact_text(value)) is not None:
        return text
    return plain(unpack(value)) if is_array(value) else value


def would_be_altered(value: object) -> bool:
    """Whether pydantic may write this value, apart from what it holds, as another."""
    if isinstance(value, dict):
        try:
            return _collide(value)
        except ValueError:
            return True
    if isinstance(value, float):
        return not math.isfinite(value)  # A model writes null for it.
    return _exact_text(value) is not None


def _exact_text(value: Any) -> str | None:
    if isinstance(value, int):
        return to_json(value).decode() if value.bit_length() > _MAX_INT_BITS else None
    if isinstance(value, datetime | timedelta):  # pandas's have nanoseconds.
        finer = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
        return getattr(value, "isoformat")() if finer > 0 else None  # noqa: B009
    kind = type(value)
    is_span = kind.__name__ in ("Period", "Interval") and kind.__module__.startswith("pandas")
    return str(value) if is_span else None


def _collide(keys: Collection[Any]) -> bool:
    """Whether JSON would give two of these keys the same text, as it does 1 and "1"."""
    distinct = keys if isinstance(keys, dict) else dict.fromkeys(keys)
    if set(map(type, keys)) not in ({str}, {int}):
        distinct = from_json(to_json(dict.fromkeys(keys), inf_nan_mode="strings"))
    return len(distinct) < len(keys)


def _key(key: Any) -> Any:
    return _hashable(plain(key))


def _hashable(key: Any) -> Any:
    if isinstance(key, dict):
        return to_json(key, inf_nan_mode="strings").decode()
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _by_key(pairs: list[tuple[Any, Any]]) -> Any:
    keys, values = [_key(key) for key, _ in pairs], [plain(value) for _, value in pairs]
    return (list if _collide(keys) else dict)(zip(keys, values, strict=True))


def _rows(table: Table) -> Any:
    columns, rows = [_key(name) for name in table.columns], plain(table.rows)
    if _collide(columns):
        return {"columns": columns, "rows": rows}
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _fields(value: Any) -> Any:
    serializer = getattr(value, "__pydantic_serializer__", None)
    if serializer is None:
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    held = serializer.to_python(value, by_alias=True, warnings=False)
    with suppress(ValueError):
        return _restored(from_json(to_json(value, fallback=plain)), held)
    return plain(held)


def _restored(written: Any, held: Any) -> Any:
    """What a model holds, except where its own serializers have written something else."""
    with suppress(ValueError):
        if from_json(to_json(held, inf_nan_mode="null")) == written:
            return plain(held)
    if isinstance(written, dict) and isinstance(held, dict) and len(written) == len(held):
        return dict(zip(written, map(_restored, written.values(), held.values()), strict=True))
    if isinstance(written, list) and isinstance(held, list) and len(written) == len(held):
        return list(map(_restored, written, held))
    return written
