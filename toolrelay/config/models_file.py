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
from .models import (
    ANTHROPIC_URL,
    OPENAI_URL,
    ModelConfig,
    Price,
    Server,
    default_api,
    default_server,
)
from .settings import ModelApi, Settings
from .toml_files import quote_name, read_section, validate_table

_FORM = "give each model a table such as [models.smart]"
_MAX_NAME_CHARS = 256
# Both OpenAI and Anthropic charge a quarter more for a write to the cache.
_USUAL_SHARES = Price(
    input=Decimal(1), cached_input=Decimal(1), cache_write=Decimal("1.25"), output=Decimal(0)
)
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
        api = _api(entry, settings)
        server = _server(name, entry, default_server(settings, api), where)
        models[name] = _config(name, entry, api, server, settings)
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


def _api(entry: _Entry, settings: Settings) -> ModelApi:
    """As without a file, but the entry's own server and key count before the environment's."""
    if chosen := entry.api or settings.model_api:
        return chosen
    if entry.base_url:
        return "anthropic" if _root(entry.base_url) == ANTHROPIC_URL else "chat"
    if entry.api_key_env:
        is_anthropics = "ANTHROPIC" in entry.api_key_env.upper() and not settings.openai_base_url
        return "anthropic" if is_anthropics else "chat"
    return default_api(settings)


def _server(name: str, entry: _Entry, server: Server, where: str) -> Server:
    """`server` is the one that the environment names."""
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
        if _is_the_other_providers(key.strip(), variable, server.url):
            raise ToolrelayError(
                f"{where}: the key in `api_key_env` is another provider's, and would be sent to "
                f"{_root(server.url)}: correct `api`, or give a `base_url`."
            )
        return replace(server, key=key, key_source=variable)
    if not server.key and _root(server.url) in (_root(OPENAI_URL), ANTHROPIC_URL):
        raise ToolrelayError(
            f"{where}: its provider needs a key. Set {server.key_source}, "
            "or give the `base_url` of another server."
        )
    return server


def _is_the_other_providers(key: str, variable: str, url: str) -> bool:
    if _root(url) == _root(OPENAI_URL):
        return key.startswith("sk-ant-") or variable == "ANTHROPIC_API_KEY"
    is_openais = variable == "OPENAI_API_KEY" or key.startswith("sk-proj-")
    return _root(url) == ANTHROPIC_URL and is_openais and not key.startswith("sk-ant-")


def _root(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def _read_variable(name: str) -> str:
    if value := os.environ.get(name):
        return value
    found, _ = read_env_file([name.upper()])
    return found[name.upper()].value if found else ""


def _config(
    name: str, entry: _Entry, api: ModelApi, server: Server, settings: Settings
) -> ModelConfig:
    return ModelConfig(
        name=name,
        model=entry.model or name,
        server=server,
        api=api,
        api_chosen=bool(entry.api or settings.model_api),
        model_params=entry.model_params,
        strip_fields=frozenset(settings.strip_fields),
        fallback=tuple(dict.fromkeys(entry.fallback)),
        max_concurrency=entry.max_concurrency,
        rate_limit=entry.rate_limit,
        price=_price(entry.price) if entry.price else None,
        images=entry.images,
        context_tokens=entry.context_tokens,
    )


def _price(given: _Rates, usual: Price = _USUAL_SHARES) -> Price:
    """A price for the cache that is not given is the same share of `input` as in `usual`."""
    unless_given: dict[str, Any] = {
        "cached_input": given.input * usual.cached_input / usual.input,
        "cache_write": given.input * usual.cache_write / usual.input,
    }
    price = Price(**unless_given | given.model_dump(exclude_none=True, exclude={"long_prompt"}))
    if isinstance(given, _Price) and given.long_prompt:
        long_prompt = _price(given.long_prompt, price if price.input else usual)
        return replace(price, long_prompt=long_prompt)
    return price


def _check_undotted(name: str, table: dict[str, Any], where: str) -> None:
    """TOML reads [models.gpt-4.1] as a table `1` inside the model `gpt-4`."""
    for field, value in table.items():
        is_unknown = isinstance(value, dict) and not nearest(field, _Entry.model_fields)
        if is_unknown and (field[:1].isdigit() or value.keys() <= _Entry.model_fields.keys()):
            raise ToolrelayError(
                f"{where}: a dot in a name makes another table: quote the name, as in "
                f'[models."{name}.1"].'
            )
