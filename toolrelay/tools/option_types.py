"""The types of tools' options, which pydantic checks. Each description completes "X must be"."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError

from ..errors import ToolDefinitionError

DAY = 86400

Flag = Annotated[bool, Field(description="True or False")]
Count = Annotated[int, Field(ge=1, le=10**9, description="a whole number from 1 to a billion")]
Share = Annotated[float, Field(gt=0, le=1, description="above 0 and at most 1")]
Seconds = Annotated[
    float, Field(gt=0, le=366 * DAY, description="a number of seconds, above 0 and up to a year")
]
Names = Annotated[Sequence[str], Field(description='a list of names, like ["order_id"]')]
QueueName = Annotated[
    str,
    Field(
        pattern=r"^[A-Za-z0-9_.-]{1,64}$", description="1 to 64 ASCII letters, digits, _, . and -"
    ),
]
Rate = Annotated[
    str, Field(pattern=r"^[1-9][0-9]{0,8}/[smh]$", description='like "10/s", "600/m" or "1000/h"')
]


def check(option: str, value: object, kind: Any) -> None:
    """`kind` is one of the types above, or one of them or None. Nothing is converted."""
    if value is None and type(None) in get_args(kind):
        return
    described = _described(kind)
    try:
        _adapter(described).validate_python(value, strict=True)
    except ValidationError:
        raise wrong(option, described.__metadata__[0].description, value) from None


def check_fields(owner: type, values: Mapping[str, object], prefix: str = "") -> None:
    """Check the values of those fields of `owner` that have one of the types above."""
    for name, kind in _checked_fields(owner).items():
        if name in values:
            check(prefix + name, values[name], kind)


def wrong(option: str, expected: str, value: object) -> ToolDefinitionError:
    return ToolDefinitionError(f"{option} must be {expected}, not {value!r}.")


def _described(kind: Any) -> Any:
    return next((each for each in (kind, *get_args(kind)) if get_origin(each) is Annotated), None)


@cache  # Built at the first use, so that a worker pays only for the options that its tools have.
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@cache
def _checked_fields(owner: type) -> dict[str, Any]:
    hints = get_type_hints(owner, include_extras=True)
    return {name: kind for name, kind in hints.items() if _described(kind)}
