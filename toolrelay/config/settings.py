"""Settings, from the environment or `.env`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from ..errors import ToolrelayError
from .envfile import DEFAULT_URL, read_variables

CommaList = Annotated[list[str], NoDecode]
ModelApi = Literal["chat", "responses", "anthropic"]

_OLDER_BASE_URL = "OPENAI_API_BASE"  # LangChain and LiteLLM read it. The openai SDK does not.


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TOOLRELAY_", env_ignore_empty=True, extra="ignore"
    )

    redis_url: SecretStr = SecretStr("redis://127.0.0.1:6379/0")
    redis_wait_replicas: int | None = Field(default=None, ge=0, le=100)
    redis_allow_data_loss: bool = False
    store_url: SecretStr | None = None
    database_url: SecretStr | None = None
    lease_seconds: float = Field(default=10, ge=0.5, le=3600)
    retention_seconds: float = Field(default=7 * 86400, ge=1, le=3650 * 86400)
    idempotency_cache_seconds: float = Field(default=3600, ge=5)
    audit_and_usage_days: float = Field(default=400, ge=1, le=36500)
    redis_start_seconds: float = Field(default=60, ge=0)

    openai_base_url: str | None = Field(default=None, validation_alias="OPENAI_BASE_URL")
    openai_api_key: SecretStr | None = Field(default=None, validation_alias="OPENAI_API_KEY")
    anthropic_base_url: str | None = Field(default=None, validation_alias="ANTHROPIC_BASE_URL")
    anthropic_api_key: SecretStr | None = Field(default=None, validation_alias="ANTHROPIC_API_KEY")
    model: str | None = None
    model_api: ModelApi | None = None
    models_file: Path | None = None
    model_timeout_seconds: float = Field(default=600, gt=0)
    model_retry_seconds: float = Field(default=300, ge=0, le=7 * 86400)
    model_attempts: int = Field(default=5, ge=1)
    model_concurrency: int = Field(default=256, ge=1)
    strip_fields: CommaList = []

    max_backlog: int = Field(default=100_000, ge=1)
    max_calls_per_turn: int = Field(default=128, ge=1, le=1024)
    max_body_bytes: int = Field(default=4 * 2**20, ge=1024)
    max_connections: int = Field(default=10_000, ge=1)
    header_timeout_seconds: float = Field(default=10, gt=0)
    max_result_bytes: int = Field(default=2**20, ge=1024)
    cache_bytes: int = Field(default=64 * 2**20, ge=0, le=2**40)
    max_file_bytes: int = Field(default=2**30, ge=1024)

    url: str = DEFAULT_URL
    public_url: str | None = Field(default=None, pattern=r"^https?://[^\s/?#@]+(/[^\s?#]*)?$")
    api_key: SecretStr | None = None
    keys_file: Path | None = None
    allow_anonymous: bool = False
    allowed_hosts: CommaList = []

    webhook_secret: SecretStr | None = None
    webhook_hosts: CommaList = []
    alert_urls: SecretStr | None = None

    build: str | None = None
    health_file: Path | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "console", "json"] = "auto"

    _left_empty: frozenset[str] = frozenset()
    _warnings: tuple[str, ...] = ()

    @property
    def left_empty(self) -> frozenset[str]:
        """The variables that were set to nothing, and so have their defaults."""
        return self._left_empty

    @property
    def warnings(self) -> tuple[str, ...]:
        """What looks like a mistake in `.env`. They are logged once logging is set up."""
        return self._warnings

    @property
    def model_attempts_set(self) -> bool:
        """Whether TOOLRELAY_MODEL_ATTEMPTS was given, and is not just the default."""
        return "model_attempts" in self.model_fields_set

    def require_database(self) -> str:
        """The database's URL. None is chosen by default: a container would lose its own file."""
        if self.database_url is None:
            raise ToolrelayError(
                "TOOLRELAY_DATABASE_URL is not set, and an orchestrator keeps ended runs in a "
                "database. On one machine, add this line to .env, with a path on a disk that "
                f"lasts:\nTOOLRELAY_DATABASE_URL=sqlite:///{Path('toolrelay.db').absolute()}\n"
                "Several machines need postgresql://user:password@host/database. If other "
                "orchestrators use this Redis, set it as they have it."
            )
        return self.database_url.get_secret_value()

    @field_validator("strip_fields", "allowed_hosts", "webhook_hosts", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        if isinstance(value, str) and re.fullmatch(r"""\[\s*(["'].*)?\]""", value, re.DOTALL):
            value = re.sub("[\"']", "", value[1:-1])  # As pydantic-settings has people write it.
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("keys_file", "models_file", "health_file")
    @classmethod
    def _from_home(cls, path: Path | None) -> Path | None:
        return path.expanduser() if path and path.parts[:1] == ("~",) else path

    @field_validator("log_level", "log_format", "model_api", mode="before")
    @classmethod
    def _lower(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value


VARIABLES = {
    str(field.validation_alias or f"TOOLRELAY_{name.upper()}"): str(field.validation_alias or name)
    for name, field in Settings.model_fields.items()
}
"""Each variable, and what `Settings` takes it as."""


def load_settings() -> Settings:
    found, warnings = read_variables([*VARIABLES, _OLDER_BASE_URL])
    older, newer = found.pop(_OLDER_BASE_URL, None), found.get("OPENAI_BASE_URL")
    if older and older.value and not (newer and newer.value):
        warnings.append(
            f"{_OLDER_BASE_URL} ({older.place}) is not read. "
            "Name it OPENAI_BASE_URL, or requests go to OpenAI."
        )
    given: dict[str, Any] = {VARIABLES[name]: value.strip() for name, (value, _) in found.items()}
    try:
        settings = Settings(**{name: value for name, value in given.items() if value})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        variable = next(name for name in VARIABLES if VARIABLES[name] == error["loc"][0])
        place = f" ({found[variable].place})" if variable in found else ""
        raise ToolrelayError(f"{variable}{place} is not usable: {error['msg']}.") from None
    settings._left_empty = frozenset(name for name in found if not given[VARIABLES[name]])
    settings._warnings = tuple(warnings)
    return settings
