"""Settings, from the environment or `.env`."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from .errors import ToolrelayError

CommaList = Annotated[list[str], NoDecode]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TOOLRELAY_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
    )

    redis_url: SecretStr = SecretStr("redis://127.0.0.1:6379/0")
    lease_seconds: float = Field(default=10, ge=0.5, le=3600)
    retention_seconds: float = Field(default=7 * 86400, ge=1, le=3650 * 86400)

    openai_base_url: str | None = Field(default=None, validation_alias="OPENAI_BASE_URL")
    openai_api_key: SecretStr | None = Field(default=None, validation_alias="OPENAI_API_KEY")
    model: str | None = None
    model_timeout_seconds: float = Field(default=600, gt=0)
    model_attempts: int = Field(default=5, ge=1)
    model_concurrency: int = Field(default=256, ge=1)
    strip_fields: CommaList = []

    max_backlog: int = Field(default=100_000, ge=1)
    max_calls_per_turn: int = Field(default=128, ge=1, le=1024)
    max_body_bytes: int = Field(default=4 * 2**20, ge=1024)
    max_result_bytes: int = Field(default=2**20, ge=1024)

    url: str = "http://127.0.0.1:8000"
    api_key: SecretStr | None = None
    keys_file: Path | None = None
    allow_anonymous: bool = False

    webhook_secret: SecretStr | None = None
    webhook_hosts: CommaList = []

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "console", "json"] = "auto"

    @field_validator("strip_fields", "webhook_hosts", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value


def load_settings() -> Settings:
    try:
        return Settings(_env_file=os.environ.get("TOOLRELAY_ENV_FILE") or ".env")
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = str(error["loc"][0]).upper()
        variable = name if name.startswith("OPENAI_") else f"TOOLRELAY_{name}"
        raise ToolrelayError(f"{variable} is not usable: {error['msg']}.") from None
