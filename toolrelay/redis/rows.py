"""Reading lists of records from the scripts' replies."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel, ValidationError

_Model = TypeVar("_Model", bound=BaseModel)
_Row = TypeVar("_Row")


def decode_readable(model: type[_Model], texts: Iterable[str]) -> list[_Model]:
    """Without any that is damaged, which must not hide the others."""
    records = []
    for text in texts:
        with suppress(ValidationError):
            records.append(model.model_validate_json(text))
    return records


def decode_rows(decode: Callable[[_Row], _Model], rows: Iterable[_Row]) -> list[_Model]:
    """Without any that is damaged, which must not hide the others."""
    records = []
    for row in rows:
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            records.append(decode(row))
    return records
