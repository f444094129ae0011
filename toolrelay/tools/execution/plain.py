"""The same data, in types that pydantic writes as JSON without losing any of it.

- numpy's numbers and arrays become numbers and lists. A masked value is null, and a record is an
  object.
- A data frame, or a series with several index levels, becomes a list of rows. They include the
  index unless it is an unnamed 0, 1, 2... If two columns have one name, it is {"columns", "rows"}.
- A dict or a series becomes an object, or a list of [key, value] pairs if two keys would have the
  same text.
- A float that is not finite becomes "NaN", "Infinity" or "-Infinity". pandas's other missing values
  are null.
- An integer that is too long for JSON parsers becomes a string of its digits.
- A database's row, a named tuple, an attrs class, or an object with `keys()` or `to_dict()` becomes
  an object.
- A response of requests or httpx becomes {"status_code", "text"}.
- Any other iterable becomes a list. If it is the result, or one of a dict's first 16 values,
  reading it counts towards the tool's `timeout`, except in a batch.
- An object with a text of its own becomes that text, or {"text", "items"} if it also has items that
  the text leaves out.
- What is nested too deeply becomes a string of its JSON.

With `render`, a result that needs any of the last five, or a note, is not converted: the rendered
text stands for it.
"""

import base64
import codecs
import dataclasses
import json
import math
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from ..files import File, describe
from .frames import Labelled, Table, is_array, unpack
from .named_tuples import is_named_tuple, names_fit, with_names
from .protocols import NoForm, contents_of

COLLECTIONS = (list, tuple, set, frozenset, deque)
MAX_DEPTH = 64
_MAX_INT_BITS = 14_000  # JSON parsers refuse more than 4,300 digits.
# An iterator may have no end, and the thread that reads it cannot be stopped.
_MAX_ITEMS = 1_000_000
_MAX_READING_SECONDS = 60


class TooMuch(Exception):
    """The JSON would be over its size."""


class Converter:
    """For one result. A part that cannot be converted becomes a note, and costs only itself."""

    def __init__(self, max_chars: int, *, strict: bool) -> None:
        """If `strict`, only known types are converted, and any other part raises."""
        self._room = max_chars
        self._strict = strict
        self._within: list[int] = []
        self._iterators_read = 0

    def plain(self, value: Any) -> Any:
        """Raises `TooMuch`. Only for the whole result does it raise anything else."""
        self._spend(len(value) if isinstance(value, str | bytes | bytearray) else 1)
        if value is None or type(value) in (float, bool):
            return value
        if type(value) is str:
            return encodable(value)
        is_part = bool(self._within)
        try:
            return self._descend(value)
        except Exception as error:
            if self._strict or not is_part or isinstance(error, TooMuch):
                raise
            # Another error's message is for operators.
            why = "has no JSON form" if type(error) is NoForm else f"raised {type(error).__name__}"
            return f"[Left out: a {type(value).__name__} that {why}]"

    def _descend(self, value: Any) -> Any:
        if id(value) in self._within:
            if self._strict:
                raise ValueError("The result contains itself.")
            return f"[Left out: the {type(value).__name__} that this is inside of]"
        if len(self._within) >= MAX_DEPTH and not isinstance(value, int):
            return self._as_text(value)
        self._within.append(id(value))
        try:
            return self._convert(value)
        finally:
            self._within.pop()

    def _convert(self, value: Any) -> Any:
        if type(value) is int:
            return _exact_text(value) or value
        if isinstance(value, str):
            return encodable(str.__str__(value))
        if isinstance(value, bytes | bytearray | memoryview):
            try:
                return str(value, "utf-8")
            except UnicodeDecodeError:
                return {"base64": base64.b64encode(value).decode()}
        if isinstance(value, File):
            return describe(value)
        if isinstance(value, Table):
            return self._rows(value)
        if isinstance(value, Mapping | Labelled):
            return self._by_key(value.pairs if isinstance(value, Labelled) else list(value.items()))
        if is_named_tuple(value):
            return self._by_key(list(zip(value._fields, value, strict=True)))
        if _has_keys(value) and len(keys := list(value.keys())) == len(value):
            return self._by_key(list(zip(keys, value, strict=True)))
        if isinstance(value, COLLECTIONS):
            return [self.plain(item) for item in value]
        if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
            return self._fields(value)
        if type(value).__name__ in ("NAType", "NaTType"):  # pandas's marks for a missing value.
            return None
        if (text := _exact_text(value)) is not None:
            return text
        return self._unknown(value)

    def _unknown(self, value: Any) -> Any:
        if is_array(value):
            self._check_room(cells_of(value))
            return self._convert(unpack(value))
        if not isinstance(value, Iterator):
            with suppress(ValueError):  # pydantic knows dates, decimals, UUIDs and the like.
                self._spend(len(to_json(value)))
                return value
        if self._strict:
            raise NoForm(value)
        self._iterators_read += isinstance(value, Iterator)
        contents = contents_of(value)
        return self._items(contents) if isinstance(contents, Iterator) else self.plain(contents)

    def _items(self, iterator: Iterator[Any]) -> list[Any]:
        items: list[Any] = []
        deadline = time.monotonic() + _MAX_READING_SECONDS
        for item in iterator:
            if len(items) == _MAX_ITEMS:
                raise TooMuch
            if time.monotonic() > deadline:
                raise TimeoutError(f"Its items took over {_MAX_READING_SECONDS} s. Return a list.")
            items.append(self.plain(item))
        return items

    def _as_text(self, value: Any) -> str:
        """What is nested too deeply for JSON parsers."""
        if self._strict:
            raise ValueError(f"The result is nested over {MAX_DEPTH} deep.")
        pieces = []
        for piece in json.JSONEncoder(separators=(",", ":")).iterencode(value):
            self._spend(len(piece))
            pieces.append(piece)
        return "".join(pieces)

    def _by_key(self, pairs: list[tuple[Any, Any]]) -> Any:
        keys = [_hashable(self.plain(key)) for key, _ in pairs]
        values = [self.plain(value) for _, value in pairs]
        return (list if _collide(keys) else dict)(zip(keys, values, strict=True))

    def _rows(self, table: Table) -> Any:
        columns = [_hashable(self.plain(name)) for name in table.columns]
        rows = [[self.plain(cell) for cell in row] for row in table.rows]
        if _collide(columns):
            return {"columns": columns, "rows": rows}
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _fields(self, value: Any) -> Any:
        serializer = getattr(value, "__pydantic_serializer__", None)
        if serializer is None:
            names = [field.name for field in dataclasses.fields(value)]
            return {
                name: self.plain(getattr(value, name)) for name in names if hasattr(value, name)
            }
        held = with_names(serializer.to_python(value, by_alias=True, warnings=False), value)
        room, iterators_read = self._room, self._iterators_read
        kept = self._convert(held)
        if self._iterators_read == iterators_read:  # Or pydantic would find them empty.
            left, self._room = self._room, 2 * room
            with suppress(ValueError):
                kept = self._restored(from_json(to_json(value, fallback=self.plain)), held)
            self._room = left
        return kept

    def _restored(self, written: Any, held: Any) -> Any:
        """What a model holds, except where its own serializers have written something else."""
        with suppress(ValueError):
            if from_json(to_json(held, inf_nan_mode="null")) == written:
                return self.plain(held)
        if isinstance(written, dict) and isinstance(held, dict) and len(written) == len(held):
            restored = map(self._restored, written.values(), held.values())
            return dict(zip(written, restored, strict=True))
        if isinstance(written, list) and names_fit(written, held):
            return dict(zip(held._fields, map(self._restored, written, held), strict=True))
        if (
            isinstance(written, list)
            and isinstance(held, list | tuple)
            and len(written) == len(held)
        ):
            return list(map(self._restored, written, held))
        return written

    def _spend(self, chars: int) -> None:
        self._check_room(chars)
        self._room -= chars

    def _check_room(self, chars: int) -> None:
        if chars > self._room:
            raise TooMuch


def cells_of(value: Any) -> int:
    return math.prod(getattr(value, "shape", ())) if is_array(value) else 0


def encodable(text: str) -> str:
    r"""With `\xe9` for a byte of a name that is not UTF-8, and `\ud83d` for half an emoji."""
    return text if text.isascii() else text.encode(errors="toolrelay.escape").decode()


def _escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    code = ord(error.object[error.start])
    is_byte = 0xDC80 <= code <= 0xDCFF  # As `os.listdir` gives it.
    return rf"\x{code & 0xFF:02x}" if is_byte else rf"\u{code:04x}", error.start + 1


codecs.register_error("toolrelay.escape", _escape)


def would_be_altered(value: object) -> bool:
    """Whether pydantic may write this value, apart from what it holds, as another."""
    if isinstance(value, dict):
        try:
            return _collide(value)
        except ValueError:
            return True
    if isinstance(value, float):
        return not math.isfinite(value)  # A model writes null for it.
    if type(value) is list:
        return False
    return is_named_tuple(value) or _has_keys(value) or _exact_text(value) is not None


def _has_keys(value: object) -> bool:
    """Some drivers' rows are lists or tuples, of which pydantic writes only the values."""
    return isinstance(value, (list, tuple)) and hasattr(type(value), "keys")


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


def _hashable(key: Any) -> Any:
    if isinstance(key, dict):
        return to_json(key, inf_nan_mode="strings").decode()
    return tuple(map(_hashable, key)) if isinstance(key, list) else key
