"""Reading TOOLRELAY_MODELS_FILE. An error names a line or a field, and never quotes a value."""

import os
import re
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

from ..errors import ToolrelayError
from ..spelling import nearest
from .envfile import read_env_file
from .models import ANTHROPIC_URL, OPENAI_URL, ModelConfig, Price, Server, default_server
from .settings import ModelApi, Settings
from .toml_files import quote_name, read_section, validate_table

_FORM = "give each model a table such as [models.smart]"
_MAX_NAME_CHARS = 256
_CACHE_WRITE_FACTOR = Decimal("1.25")  # What both OpenAI and Anthropic charge.
_SET_BY_RUNS = ("model", "messages", "input", "tools", "tool_choice", "stream", "n")
# Some keys would pass for a variable's name, and must not be quoted.
_PLAINLY_A_NAME = re.compile(r"[A-Z][A-Z0-9]{0,15}(_[A-Z0-9]{1,15})+")

_Text = Annotated[str, Field(min_length=1)]
_Amount = Annotated[Decimal, Field(ge=0, le=10**9, strict=False)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class _Rates(_Table):
    input: _Amount
    output: _Amount
    cached_input: _Amount | None = None
    cache_write: _Amount | None = None


class _LongPrompt(_Rates):
    above: int = Field(ge=1)


class _Price(_Rates):
    long_prompt: _LongPrompt | None = None


class _Entry(_Table):
    """Each description completes the sentence "It must be ..."."""

    api: ModelApi | None = Field(default=None, description='"chat", "responses" or "anthropic"')
    model: _Text | None = Field(default=None, description="the provider's name for it, in quotes")
    base_url: _Text | None = Field(default=None, description="a URL in quotes")
    api_key_env: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z_][A-Za-z0-9_]*$",
        description="the name of the variable that holds the key, and not the key itself",
    )
    model_params: dict[str, JsonValue] = Field(
        default={}, description="a table of JSON values, such as { temperature = 0 }"
    )
    fallback: list[str] = Field(default=[], description='a list of names, such as ["backup"]')
    max_concurrency: int | None = Field(
        default=None, ge=1, le=10**6, description="a whole number from 1 to 1000000"
    )
    rate_limit: str | None = Field(
        default=None,
        pattern=r"^[1-9][0-9]{0,8}/[smh]$",
        description='a number of requests per s, m or h, such as "500/m"',
    )
    price: _Price | None = Field(
        default=None,
        description="a table of prices per million tokens: `input` and `output`, and optionally "
        "`cached_input` and `cache_write`, each a number of 0 or more. A `long_prompt` table has "
        "the same, and `above`, the number of tokens above which they apply",
    )
    images: bool = Field(default=True, description="true or false, without quotes")
    context_tokens: int | None = Field(
        default=None, ge=1000, le=10**9, description="a whole number of tokens, 1000 or more"
    )

    @field_validator("api", "rate_limit", mode="before")
    @classmethod
    def _fold(cls, value: object) -> object:
        return "".join(value.lower().split()) if isinstance(value, str) else value

    @field_validator("model", "base_url", "api_key_env", mode="before")
    @classmethod
    def _trim(cls, value: object) -> object:
        return value.strip() if isinstance(value, str) else value


def read_models_file(path: Path, settings: Settings) -> dict[str, ModelConfig]:
    """The file's models by name, in its order. Raises ToolrelayError for any mistake in it."""
    source = f"TOOLRELAY_MODELS_FILE ({path})"
    tables = _tables(path, source)
    models = {}
    for name, table in tables.items():
        if not (0 < len(name) <= _MAX_NAME_CHARS and name.isprintable()):
            raise ToolrelayError(
                f"{source}: a model's name must be 1 to {_MAX_NAME_CHARS} printable characters."
            )
        where = f"{source}, [models.{name}]"
        _check_undotted(name, table, where)
        entry = validate_table(_Entry, table, where)
        for param in _SET_BY_RUNS:
            if param in entry.model_params:
                raise ToolrelayError(f"{where}: `model_params` cannot set `{param}`: remove it.")
        if not set(entry.fallback) <= tables.keys() - {name}:
            others = ", ".join(other for other in tables if other != name) or "there are none"
            raise ToolrelayError(f"{where}: `fallback` must name the other models ({others}).")
        models[name] = _config(name, entry, _server(name, entry, settings, where), settings)
    if settings.model and settings.model not in models:
        raise ToolrelayError(
            f"TOOLRELAY_MODEL is not a model of {source}: set it to one of {', '.join(models)}."
        )
    return models


def _tables(path: Path, source: str) -> dict[str, dict[str, Any]]:
    tables = read_section(path, source, "models", _FORM)
    if not (isinstance(tables, dict) and tables):
        raise ToolrelayError(f"{source} names no model: {_FORM}.")
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ToolrelayError(
                f"{source} has {quote_name(name)} directly under [models]: {_FORM}."
            )
    return tables


def _server(name: str, entry: _Entry, settings: Settings, where: str) -> Server:
    server = default_server(settings, entry.api or "chat")
    if entry.base_url:
        if _root(entry.base_url) != _root(server.url):  # A key must not go to another server.
            server = replace(server, key="", key_source=f"`api_key_env` in [models.{name}]")
        server = replace(server, url=entry.base_url, url_source=f"`base_url` in [models.{name}]")
    if variable := entry.api_key_env:
        key = _read_variable(variable)
        if not key.strip():
            shown = variable if _PLAINLY_A_NAME.fullmatch(variable) else "a variable"
            raise ToolrelayError(
                f"{where}: `api_key_env` names {shown}, which is not set: "
                "set it in the environment or in .env."
            )
        return replace(server, key=key, key_source=variable)
    if not server.key and _root(server.url) in (_root(OPENAI_URL), ANTHROPIC_URL):
        raise ToolrelayError(
            f"{where}: its provider needs a key. Set {server.key_source}, "
            "or give the `base_url` of another server."
        )
    return server


def _root(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def _read_variable(name: str) -> str:
    if value := os.environ.get(name):
        return value
    found, _ = read_env_file([name.upper()])
    return found[name.upper()].value if found else ""


def _config(name: str, entry: _Entry, server: Server, settings: Settings) -> ModelConfig:
    return ModelConfig(
        name=name,
        model=entry.model or name,
        server=server,
        api=entry.api or "chat",
        api_chosen=entry.api is not None,
        model_params=entry.model_params,
        strip_fields=frozenset(settings.strip_fields),
        fallback=tuple(dict.fromkeys(entry.fallback)),
        max_concurrency=entry.max_concurrency,
        rate_limit=entry.rate_limit,
        price=_price(entry.price) if entry.price else None,
        images=entry.images,
        context_tokens=entry.context_tokens,
    )


def _price(given: _Rates) -> Price:
    unless_given: dict[str, Any]
    unless_given = {"cached_input": given.input, "cache_write": given.input * _CACHE_WRITE_FACTOR}
    fields = unless_given | given.model_dump(exclude_none=True)
    if isinstance(given, _Price) and given.long_prompt:
        fields["long_prompt"] = _price(given.long_prompt)
    return Price(**fields)


def _check_undotted(name: str, table: dict[str, Any], where: str) -> None:
    """TOML reads [models.gpt-4.1] as a table `1` inside the model `gpt-4`."""
    for field, value in table.items():
        if isinstance(value, dict) and not nearest(field, _Entry.model_fields):
            raise ToolrelayError(
                f"{where}: a dot in a name makes another table: quote the name, as in "
                f'[models."{name}.1"].'
            )
