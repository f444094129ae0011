"""Arrays, series and data frames as lists and dicts, with their labels.

They are recognised by their methods, so neither numpy nor pandas is imported.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Labelled(NamedTuple):
    """Values by label. Unlike in a dict, labels may repeat."""

    pairs: list[tuple[Any, Any]]


class Table(NamedTuple):
    columns: list[Any]
    rows: list[Sequence[Any]]


def is_array(value: object) -> bool:
    return any(hasattr(type(value), name) for name in ("tolist", "to_dicts", "to_records"))


def unpack(array: Any) -> Any:
    kind = type(array)
    if hasattr(kind, "to_dicts"):  # A frame of polars.
        return array.to_dicts()
    if hasattr(kind, "to_records"):
        return _table(array)
    if hasattr(kind, "isna"):  # A series, an index or an array of pandas.
        if not hasattr(kind, "index"):
            return array.tolist() if getattr(array, "nlevels", 1) > 1 else _cells(array)
        if array.index.nlevels > 1:
            return _table(array.to_frame("value" if array.name is None else array.name))
        return Labelled(list(zip(array.index.tolist(), _cells(array), strict=True)))
    dtype = getattr(array, "dtype", None)
    if names := getattr(dtype, "names", None):  # numpy's records.
        return list(array) if array.ndim else {name: array[name] for name in names}
    if getattr(dtype, "char", None) in ("M", "m", "g", "G"):
        # `tolist` gives a time as a bare integer, and Python has no float that is as long.
        if array.ndim:
            return list(array)
        return None if getattr(array, "mask", False) else str(array[()])
    return array.tolist()


def _table(frame: Any) -> Table:
    index = frame.index
    only_counts_rows = (
        list(index.names) == [None]
        and index.dtype.kind in "iu"
        and index.tolist() == list(range(len(index)))
    )
    names, columns = [], []
    if not only_counts_rows:
        for level, name in enumerate(index.names):
            is_free = index.nlevels == 1 and "index" not in frame.columns
            unnamed = "index" if is_free else f"level_{level}"
            names.append(unnamed if name is None else name)
            columns.append(_cells(index.get_level_values(level)))
    for name, column in frame.items():
        names.append(name)
        columns.append(_cells(column))
    return Table(names, list(zip(*columns, strict=True)))


def _cells(column: Any) -> list[Any]:
    """pandas marks missing text with NaN too, which would read as the text "NaN"."""
    values: list[Any] = column.tolist()
    if column.dtype.kind == "f":
        return values
    return [None if gone else value for value, gone in zip(values, column.isna(), strict=True)]
