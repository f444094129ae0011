"""What a script answers, as a type. Declare it beside the code that runs the script:

    class _Found(NamedTuple):
        run_id: str | None
        is_open: bool

    _FIND_RUN = Script("find_run", _Found)

A `NamedTuple` is read from a Lua list by position, or from a JSON object by name. Lua leaves out a
nil, so give such a field a default. Lua's false arrives as None, and its true as 1: a `bool` is
read from those. A `dict[str, str]` is read from a list of names, each followed by its value.

Nothing is validated here, since replies are on the path of every call. The ledger's tests check
each reply against its type.
"""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Union, get_args, get_origin

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Reply = TypeVar("Reply")
_Reply_co = TypeVar("_Reply_co", covariant=True)

_Reader = Callable[[Any], Any]


class Script(str, Generic[_Reply_co]):
    """A script's name, with the type of its reply."""

    reply_type: object
    read: Callable[[Any], _Reply_co]
    """Takes the reply as Redis gave it, with any JSON parsed."""

    def __new__(cls, name: str, reply_type: "TypeForm[_Reply_co]") -> Self:
        script = super().__new__(cls, name)
        script.reply_type = reply_type
        script.read = _reader(reply_type) or (lambda reply: reply)
        return script


def pairs(flat: list[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _reader(kind: Any) -> _Reader | None:
    """None where the value is of this type as it comes."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind is bool:
        return bool
    if kind == dict[str, str]:
        return pairs
    if origin is list:
        read_item = _reader(parts[0])
        # In JSON, Lua writes an empty list as {}.
        return (lambda items: list(map(read_item, items))) if read_item else list
    if origin in (Union, UnionType) and parts[1:] == (NoneType,) and (read := _reader(parts[0])):
        return lambda value: None if value is None else read(value)
    if isinstance(kind, type) and hasattr(kind, "_fields"):
        return _row_reader(kind)
    return None


def _row_reader(row_type: Any) -> _Reader:
    fields = enumerate(row_type.__annotations__.values())
    readers = [(at, read) for at, kind in fields if (read := _reader(kind))]

    def read_row(reply: Any) -> Any:
        row = row_type(**reply) if type(reply) is dict else row_type(*reply)
        if not readers:
            return row
        values = list(row)
        for at, read in readers:
            values[at] = read(values[at])
        return tuple.__new__(row_type, values)

    return read_row
