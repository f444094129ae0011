"""Reading TOOLRELAY_KEYS_FILE. An error says where the mistake is, and quotes no value."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from toolrelay.config.toml_files import read_section, validate_table
from toolrelay.errors import ToolrelayError
from toolrelay.jsontext import dumps

from ...service.caller import Caller, Scope

_FORM = "write each key as a [[keys]] table with name, key, tenant and scopes"
_JOINERS = re.compile("[\\u200c\\u200d\\U000e0020-\\U000e007f]")
"""Invisible, but part of emoji, of flags, and of words in Persian and in Indic scripts."""
_MIN_KEY_CHARS = 16
_MAKE_ONE = "make one with `openssl rand -hex 32`"
_UNFILLED = re.compile(r"\$\{\w[^}]*\}|^(\$[A-Z_][A-Z\d_]*|\$\(.*\)|`.*`|\{\{.*\}\}|%\w+%)$")
"""A variable, a command or a template that nothing has filled in."""
_PLACEHOLDER = re.compile(
    r"(replace|(?<!ex)change)[-_ ]?(me|this)|^your[-_ ].*(key|secret|token)([-_ ]here)?$|^<.*>$",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Key:
    caller: Caller
    secret: str = field(repr=False)
    webhook_secret: str | None = field(default=None, repr=False)


class _Entry(BaseModel):
    """Each description completes "FIELD must be ..."."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    name: str = Field(min_length=1, max_length=64, description="1 to 64 characters, in quotes")
    key: str = Field(description="the secret, in quotes")
    # The ledger builds its index keys from the tenant.
    tenant: str = Field(
        pattern=r"^[A-Za-z0-9_.-]{1,64}$", description="1 to 64 of A-Z a-z 0-9 _ . -, in quotes"
    )
    scopes: frozenset[Scope] = Field(
        min_length=1,
        description='a list of one or more of "run", "approve", "operate", "monitor" and "erase"',
    )
    tools: list[Annotated[str, Field(min_length=1)]] | None = Field(
        default=None, description='a list of names or patterns, such as ["get_*"]'
    )
    context: dict[str, Any] = Field(
        default={}, description="a table of values that JSON can hold, with any dates in quotes"
    )
    customer: str | None = Field(
        default=None, min_length=1, max_length=256, description="1 to 256 characters, in quotes"
    )
    webhook_secret: str | None = Field(default=None, description="the secret, in quotes")

    @field_validator("context")
    @classmethod
    def _fits_json(cls, context: dict[str, Any]) -> dict[str, Any]:
        try:
            dumps(context)
        except TypeError:
            raise ValueError from None
        return context


def flaw_in_secret(secret: str) -> str | None:
    if not secret:
        return f"is empty: {_MAKE_ONE}"
    if not (secret.isascii() and secret.isprintable()):
        return "must be one line of ASCII: look for curly quotes or an invisible character"
    if _UNFILLED.search(secret):
        return "holds a variable or a command that was not filled in: write the key itself"
    if _PLACEHOLDER.search(secret):
        return f"is a placeholder, which anyone could guess: {_MAKE_ONE}"
    if len(secret) < _MIN_KEY_CHARS:
        return f"must have {_MIN_KEY_CHARS} characters or more: {_MAKE_ONE}"
    return None


def _flaw_in_name(name: str) -> str | None:
    """A name is shown with each decision, so it may not hold what would disguise it."""
    for character in _JOINERS.sub("", name):
        if unicodedata.category(character) in ("Cc", "Cf"):
            return f"holds the invisible character U+{ord(character):04X}: remove it"
    return None


def read_keys_file(path: Path, *, beside: Sequence[Key]) -> list[Key]:
    """One key or more, none with the name or the secret of another, here or `beside`."""
    source = f"TOOLRELAY_KEYS_FILE ({path})"
    keys: list[Key] = []
    for number, table in enumerate(_tables(path, source), start=1):
        where = f"{source}, [[keys]] table {number}"
        entry = validate_table(_Entry, table, where)
        if flaw := _flaw_in_name(entry.name):
            raise ToolrelayError(f"{where}: `name` {flaw}.")
        if flaw := _flaw_in_name(entry.customer or ""):
            raise ToolrelayError(f"{where}: `customer` {flaw}.")
        if flaw := flaw_in_secret(entry.key):
            raise ToolrelayError(f"{where}: `key` {flaw}.")
        for other in (*beside, *keys):
            if entry.name == other.caller.name or entry.key == other.secret:
                shared = "key" if entry.key == other.secret else "name"
                whose = f"table {keys.index(other) + 1}" if other in keys else "TOOLRELAY_API_KEY"
                raise ToolrelayError(f"{where}: `{shared}` repeats that of {whose}: change one.")
        caller = Caller(**entry.model_dump(exclude={"key", "webhook_secret"}))
        keys.append(Key(caller, entry.key, entry.webhook_secret))
    return keys


def _tables(path: Path, source: str) -> list[dict[str, Any]]:
    tables = read_section(path, source, "keys", _FORM)
    if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
        raise ToolrelayError(f"{source} has no [[keys]] table: {_FORM}.")
    return tables
