"""Reading the TOML files of keys and of models. An error names a place, and quotes no value."""

import re
from pathlib import Path
from typing import Any, TypeVar

import tomli
from pydantic import BaseModel, ValidationError

from ..errors import ToolrelayError
from ..spelling import nearest
from .textfiles import read_text

_Table = TypeVar("_Table", bound=BaseModel)


def read_section(path: Path, source: str, section: str, form: str) -> Any:
    """The value under the file's one top-level name, or None if it has none.

    Args:
        source: What errors call the file.
        form: Ends an error, and says how the file should be written.
    """
    try:
        document = tomli.loads(read_text(path, source))
    except tomli.TOMLDecodeError as error:
        why = f" ({error.msg})" if error.msg.startswith("Expected") else ""  # Others may quote.
        found = error.doc[error.pos : error.pos + 1]
        if not (found.isprintable() or found.isascii()):  # Such as a web page's no-break space.
            why = f" (remove the invisible character U+{ord(found):04X})"
        raise ToolrelayError(
            f"{source}, line {error.lineno}, column {error.colno}: not valid TOML{why}. Write "
            'each table and each field once, with text in straight quotes, as in name = "text".'
        ) from None
    value = document.pop(section, None)
    for name in document:
        raise ToolrelayError(f"{source} has {quote_name(name)} outside any table: {form}.")
    return value


def validate_table(model: type[_Table], table: dict[str, Any], where: str) -> _Table:
    """The description of each of the model's fields completes the sentence "It must be ..."."""
    try:
        return model.model_validate(table)
    except ValidationError as invalid:
        raise ToolrelayError(f"{where}: {_explain(model, invalid)}.") from None


def _explain(model: type[BaseModel], invalid: ValidationError) -> str:
    # A misspelt field may also be a missing one, and the spelling is what the reader must see.
    error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    (name, *inner), fields = error["loc"], model.model_fields
    name = str(name)
    if name in fields:
        missing = " is missing, and" if error["type"] == "missing" and not inner else ""
        # Only a nested model has fields. The keys of any other table are the user's own values.
        is_field = inner and _is_table(fields[name].annotation)
        at_fault = f" (see {quote_name(str(inner[-1]))})" if is_field else ""
        return f"`{name}`{missing} must be {fields[name].description}{at_fault}"
    if near := nearest(name, fields):
        return f"{quote_name(name)} is unknown: use `{near}`, which is {fields[near].description}"
    return f"{quote_name(name)} is unknown: the fields are {', '.join(fields)}"


def _is_table(annotation: Any) -> bool:
    kinds = (annotation, *getattr(annotation, "__args__", ()))
    return any(isinstance(kind, type) and issubclass(kind, BaseModel) for kind in kinds)


def quote_name(name: str) -> str:
    """Someone may have written a secret where a field's name belongs. A key has 16 characters."""
    return f"`{name}`" if re.fullmatch(r"[A-Za-z_-]{1,15}", name) else "a field"
